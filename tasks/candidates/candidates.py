"""The candidates of one pass. One that breaks is set aside, and the others go on."""

from collections.abc import Iterable, Sequence

import polars as pl

from ope.config.study import Study
from ope.data import columns as c
from ope.errors import ConfigError, Finding, InputError
from ope.tasks.candidates.load import load_policy
from ope.tasks.candidates.policy import Policy
from ope.tasks.sources.faults import Unreadable


class Candidates:
    def __init__(self, study: Study, names: Iterable[str]) -> None:
        self.study = study
        self.policies: dict[str, Policy] = {}
        self.broken: dict[str, tuple[Finding, ...]] = {}
        for name in names:
            try:
                self.policies[name] = load_policy(study, name)
            except ConfigError:
                raise
            except InputError as error:
                self.broken[name] = error.findings

    def probabilities(self, name: str, frame: pl.DataFrame, others: Sequence[str] = ()) -> list[pl.Series]:
        """See `Probabilities`. Empty if the batch lacks a column, which validation reports; zeros once it is broken."""
        policy = self.policies[name]
        if not {*policy.needs, *[c.ACTION] * bool(self.study.logs.action)} <= {*frame.columns}:
            return []
        if name not in self.broken:
            try:
                return policy.probabilities(frame, others)
            except InputError as error:
                self.broken[name] = error.findings
            except Unreadable as fault:
                self.broken[name] = (fault.finding("The candidate"),)
        return [pl.zeros(frame.height, eager=True)]

    def columns(self, name: str, frame: pl.DataFrame, probabilities: list[pl.Series]) -> list[pl.Series]:
        """The candidate's column, and what to show of the rows where it is empty."""
        found = [chance.alias(c.target(name)) for chance in probabilities[:1]]
        if found and found[0].has_nulls() and (explain := self.policies[name].explain):
            found.append(explain(frame).set(found[0].is_not_null(), None).alias(c.unparsed(c.target(name))))
        return found

    def with_targets(self, frame: pl.DataFrame) -> pl.DataFrame:
        added = (name for name, policy in self.policies.items() if c.target(name) not in policy.needs)
        columns = [column for name in added for column in self.columns(name, frame, self.probabilities(name, frame))]
        return frame.hstack(columns) if columns else frame
