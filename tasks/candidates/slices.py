"""Some rows of a batch, and the one way from a policy to its probabilities on them.

A policy either knows only the logged action, and `Slice.logged` asks it for that; or it scores named actions, and
`Slice.distribution` turns those scores into the probabilities that the weights need. `Slice` is for single decisions
and episodes. Slates have a subclass, `ope.tasks.slates.slots.Slots`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from ope._base import Flags, Floats, Ints, once
from ope.config.candidates import Candidate
from ope.data import columns as c
from ope.tasks.candidates.action_sets import ActionSets
from ope.tasks.candidates.audit import draw_sums
from ope.tasks.candidates.distribution import Distribution, Scores
from ope.tasks.candidates.policy import Policy, knob_alias


@dataclass
class Slice:
    """A policy is asked about these rows once, however many candidates share it."""

    frame: pl.DataFrame  # a row for each decision
    cells: int = field(default=0, init=False)  # the most scores or probabilities that any policy needed
    _latest: tuple[Policy, Scores] | None = field(default=None, init=False)

    def with_frame(self, frame: pl.DataFrame) -> Self:
        """For some of these rows, or the same with more columns."""
        return replace(self, frame=frame)

    def part(self, start: int, rows: int) -> Self:
        return self.with_frame(self.frame.slice(start, rows))

    @once
    def starts(self) -> Ints:
        """The first row of each slate, and then the end. A single decision is a slate of one."""
        return np.arange(self.frame.height + 1)

    @once
    def requests(self) -> pl.DataFrame:
        """The rows that a policy is asked to score."""
        return self.frame

    @once
    def taken(self) -> ActionSets:
        return ActionSets.single(self.frame[c.ACTION])

    def logged(self, policy: Policy) -> pl.Series:
        assert policy.logged
        return policy.logged(self.frame)

    def scores(self, policy: Policy) -> Scores:
        """With a row for each request."""
        if self._latest is None or self._latest[0] is not policy:
            assert policy.scores
            self._latest = policy, policy.scores(self.requests)
            self.cells = max(self.cells, len(self._latest[1].values))
        return self._latest[1]

    def conditional(self, policy: Policy, settings: Candidate) -> Distribution:
        """What each decision is drawn from, given all that came before it."""
        if not isinstance(settings.temperature, str) and not isinstance(settings.epsilon, str):
            return self.scores(policy).distribution(settings.temperature, settings.epsilon)
        temperatures, epsilons, sound = self.knobs(settings)
        return self.scores(policy).only(sound).distribution(temperatures, epsilons)

    def knobs(self, settings: Candidate) -> tuple[Floats, Floats, Flags]:
        """Each request's temperature, of which 0 is greedy; its epsilon; and whether both can be right."""
        temperatures, epsilons = (
            self.by_request(knob_alias(knob)) if isinstance(knob, str) else np.full(self.requests.height, knob or 0.0)
            for knob in (settings.temperature, settings.epsilon)
        )
        sound = (temperatures >= 0) & (temperatures < np.inf) & (epsilons >= 0) & (epsilons <= 1)
        return np.where(sound, temperatures, 0.0), np.where(sound, epsilons, 0.0), sound

    def by_request(self, alias: str) -> Floats:
        """A column of numbers."""
        return self.frame[alias].to_numpy()

    def distribution(self, policy: Policy, settings: Candidate) -> Distribution:
        """In the sense that the weights need."""
        return self.conditional(policy, settings)

    def as_logger(self, policy: Policy, settings: Candidate) -> tuple[Distribution, pl.Series, dict[str, Floats]]:
        """Production's distribution, its probability of each logged action, and the sums that audit it."""
        production = self.distribution(policy, settings)
        return production, production.of(self.taken), draw_sums(production, self.taken, self.frame)

    def examination_audit(self, placements: Callable[[Flags], Floats]) -> dict[str, Floats]:
        """The sums that check a declared examination, given where production places some positions' items."""
        return {}

    def logged_propensity(self, policy: Policy, settings: Candidate, declared: pl.Series) -> pl.Series:
        """The logs' propensities, in the form in which they must equal production's `declared` probabilities."""
        return self.frame[c.PROPENSITY]

    def names_shares(self, production: Distribution | None) -> bool:
        """Whether to sum each candidate's probability by action, which tells of those that were never logged."""
        return True

    def explain(self, policy: Policy, settings: Candidate) -> pl.Series | None:
        """What to show of each decision for which the policy has no probability."""
        if settings.knob_columns and not self.knobs(settings)[2].all():
            knobs = {column: pl.col(knob_alias(column)).cast(pl.String) for column in settings.knob_columns}
            seen = (f"{column} is " + value.fill_null("empty") for column, value in knobs.items())
            return self.frame.select(pl.concat_str(seen, separator=", ")).to_series()
        return policy.explain(self.frame) if policy.explain else None
