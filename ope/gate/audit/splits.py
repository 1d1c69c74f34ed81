"""The places in which the draws are tested: the whole window, and each day, position, segment and logger."""

from collections.abc import Iterator
from dataclasses import dataclass

from ope.aggregates.logs import LogSummary
from ope.aggregates.propensities import Audit
from ope.config.study import Study
from ope.data import columns as c
from ope.diagnostics.loggers import is_balanced
from ope.summarise import Days
from ope.thresholds import FEW_VALUES

FIND_THE_CAUSE = (
    "Look for rows of one action that were lost, filtered out or logged twice, for a split that was changed, and for "
    "traffic that followed another policy. Give each row the probability that it really had, or leave out those days "
    "or segments whole with logs.where. If rows share an assignment, name its column as logs.user."
)


@dataclass(frozen=True)
class Split:
    """A way to divide the rows into places."""

    noun: str  # what one place is called; empty if the one place is the whole window
    column: str | None = None

    def at(self, label: str) -> str:
        """The words that put something in the place of that label, with a space before them."""
        wordings = {"": "", "day": f" on {label}", "position": f" in place {label} of the slate"}
        wordings["logger"] = f" on the rows of logger {label!r}"
        return wordings.get(self.noun, f" where {self.column} is {label!r}")

    @property
    def may_follow_the_action(self) -> bool:
        """Nothing says that a segment was known before the draw, so what it shows holds, and is never invalid."""
        return self.noun == "segment"

    def remedy(self, usual: str) -> str:
        if self.may_follow_the_action:
            return f"If the action can change {self.column}, remove it from logs.segments. Otherwise: {usual}"
        if self.noun == "logger":
            return (
                "Give each row its own logger's propensity. If the column is the mixture's, name it as "
                "mixture_propensity too."
            )
        return usual


WINDOW, DAYS, POSITIONS = Split(""), Split("day"), Split("position")


def audits_by_split(study: Study, logged: LogSummary, days: Days) -> Iterator[tuple[Split, Audit]]:
    """The sums by action, under each split that the logs allow."""
    if not logged.audit:
        return
    yield WINDOW, logged.audit
    if is_balanced(study.logs):  # A mixture's propensity is right only over all the rows together.
        return
    daily = {str(day): each.logged.audit for day, each in days.items() if day and each.logged.audit}
    if len(daily) > 1:
        yield DAYS, Audit.side_by_side(daily)
    if len(logged.audit.actions) <= FEW_VALUES:
        splits = {c.PLACE: POSITIONS, c.LOGGER: Split("logger", study.logs.logger)}
        splits |= {c.key(column): Split("segment", column) for column in study.logs.segments}
        yield from ((splits[alias], audit) for alias, audit in logged.audit_within.items())
