"""The means that estimators are made of, read from a tally: one value per cap or segment, each with its error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ope._base import Floats, Span
from ope.aggregates.delta_method import Mean
from ope.aggregates.steps import Steps
from ope.aggregates.summary import RewardSummary, geometric_sum
from ope.aggregates.sums import Tally
from ope.config.logs import Logs
from ope.config.sweep import Sweep
from ope.data.clusters import effective_users
from ope.metrics import MEAN, Metric
from ope.weights import layout_of

UNCAPPED = float("inf")


@dataclass(frozen=True)
class Terms:
    """Means are per unit. For sequences, weights and rewards are discounted sums over steps, padded to the horizon."""

    tally: Tally
    reward_range: Span  # of one row
    length: float = 1  # the discounted number of steps in a unit
    steps: Steps | None = None  # present when every cell has per-step sums
    by_position: bool = False  # each position has a weight of its own, so the last says nothing of the rest
    metric: Metric = MEAN
    horizon: int = 1  # the most decisions in a unit
    marginal: bool = False  # each step's weight is its own ratio, whatever those of the other steps

    @classmethod
    def at(cls, caps: Sequence[float], summary: RewardSummary, sweep: Sweep, reward_range: Span, logs: Logs) -> Self:
        """The terms of a summary at some of the caps of the sweep that it was made with."""
        steps, reportable = summary.steps, (*sweep.reportable, UNCAPPED)
        by_position = steps is not None and steps.independent
        by_step = steps and len(steps.log_squares) > 1 and set(caps) <= set(reportable)
        steps = steps.at([reportable.index(cap) for cap in caps]) if steps and by_step else None
        cells = [-1 if cap == UNCAPPED else sweep.tallied.index(cap) for cap in caps]
        horizon = max(summary.horizon, logs.horizon or 1)
        length = geometric_sum(logs.discount, horizon)
        marginal = layout_of(logs).independent
        return cls(summary.at(cells), reward_range, length, steps, by_position, horizon=horizon, marginal=marginal)

    @property
    def has_model(self) -> bool:
        return "model" in self.tally.names

    @property
    def ends(self) -> Floats:
        """The least and the most that a unit can earn."""
        return np.array([self.reward_range.low * self.length, self.reward_range.high * self.length])

    @property
    def count(self) -> Floats:
        """The number of rows, episodes or slates."""
        return self.tally.term("count")[:, 0]

    @cached_property
    def independent(self) -> Floats:
        """The effective number of independent units: a few heavy users, or rows that stand for many, count as few."""
        return _effective(self.tally) if self.tally.grouped or "sample_weight" in self.tally.names else self.count

    @cached_property
    def independent_by_step(self) -> Floats:
        """The same, for the error of a `normalised` mean."""
        return np.minimum(self.independent, _effective(self.steps.plain)[0]) if self.steps else self.independent

    def ratio(self, name: str, per: str = "sample_weight") -> Mean:
        return self.tally.ratio(name, per, components_of(self.tally))

    def of_totals(self, tally: Tally, prefix: str, components: Floats) -> Mean:
        """The metric of some tally's plain totals, or with the prefix "weighted_" of its weighted ones."""
        return tally.ratio(f"{prefix}reward", "weight" if prefix else "sample_weight", components)

    def range_of_row(self, spans: Mapping[str, Span]) -> Span:
        """Of one row's reward, from those of the metric's columns."""
        return spans["reward"]

    @cached_property
    def logged(self) -> Mean:
        return self.of_totals(self.tally, "", components_of(self.tally))

    @cached_property
    def final_weight(self) -> Mean:
        """The mean weight of a whole unit, or over positions that each have their own."""
        return self.weight * (1 / self.length) if self.by_position else self.ratio("final_weight")

    @cached_property
    def weight(self) -> Mean:
        if "excess_weight" in self.tally.names:
            return self.ratio("excess_weight") + self.length * self.ratio("final_weight")
        return self.ratio("final_weight")

    @cached_property
    def weighted_reward(self) -> Mean:
        return self.ratio("weighted_reward")

    def normalised(self, name: str, plus: str | None = None) -> Mean:
        """sum_t sum(name_t) / sum(W_t), plus the plain mean of another term."""
        if not self.steps:
            return self.ratio(name, per="final_weight") + (self.ratio(plus) if plus else 0)
        components = components_of(self.steps.plain)
        each = self.steps.weighted.ratio(name, "weight", components)
        mean = Mean(each.value.sum(axis=1), each.influence.sum(axis=1))
        if not plus:
            return mean
        extra = self.steps.plain.ratio(plus, "sample_weight", components)
        return mean + Mean(extra.value[0], extra.influence[0])

    @cached_property
    def ess(self) -> Floats:
        """(sum w)^2 / sum w^2, of the last step's weights; 0 if negative weights cancel the rest.

        Positions that each have their own weight are as weak as the weakest.
        """
        if self.steps and self.by_position:
            return whole_if_close(self.steps.ess.min(axis=1))
        weight = self.tally.term("final_weight")
        squares = self.tally.term("weight_squared")[:, 0] if self.tally.grouped else (weight[:, 1:] ** 2).sum(axis=1)
        return whole_if_close(np.where((squares > 0) & (weight[:, 0] > 0), weight[:, 0] ** 2 / squares, 0))


@dataclass(frozen=True)
class EpisodeTerms(Terms):
    """The same sums read as one row an episode: its weight is the last step's, and its reward is the return."""

    @classmethod
    def of(cls, by_step: Terms, returns: Span) -> Self:
        return cls(by_step.tally, returns, horizon=by_step.horizon)

    @cached_property
    def weight(self) -> Mean:
        return self.final_weight

    @cached_property
    def weighted_reward(self) -> Mean:
        return self.ratio("final_reward")


def whole_if_close(size: Floats) -> Floats:
    """Rounding error must not take an effective size of exactly 100 under a threshold of 100."""
    return np.where(np.abs(size - size.round()) < 1e-12 * size, size.round(), size)


def components_of(tally: Tally) -> Floats:
    count = tally.term("count")
    return np.asarray(np.count_nonzero(count[..., 1:], axis=-1), np.float64) if tally.grouped else count[..., 0]


def _effective(tally: Tally) -> Floats:
    terms = map(tally.term, ("count", "sample_weight"))
    return whole_if_close(np.minimum(*(term[..., 0] ** 2 / (term[..., 1:] ** 2).sum(axis=-1) for term in terms)))


def users_of(terms: Terms) -> Floats:
    """The effective number of users in each cell. With none declared, each unit is its own."""
    if not terms.tally.grouped:
        return terms.independent
    return np.minimum(*(effective_users(terms.tally.term(name)[:, 1:]) for name in ("count", "sample_weight")))
