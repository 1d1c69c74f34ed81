"""Means that right propensities keep at or below 1: a candidate's weight, and 1[action = A] / propensity for each A.

These tests need only the logged action's probability. They are one-sided, since missing support lowers a mean too.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from math import log

import numpy as np
from scipy.special import stdtrit

from ope._base import Floats, Span
from ope.aggregates.delta_method import Mean
from ope.aggregates.logs import LogSummary
from ope.aggregates.propensities import EVERYWHERE, Audit
from ope.aggregates.sums import Tally
from ope.config.study import Study
from ope.data.clusters import effective_users
from ope.data.rules import ROUNDING
from ope.diagnostics.loggers import is_balanced
from ope.errors import Check
from ope.estimators.terms import UNCAPPED, Terms, users_of
from ope.formatting import percent
from ope.gate.audit.splits import DAYS, FIND_THE_CAUSE, POSITIONS, WINDOW, Split, audits_by_split
from ope.inference.analysis import RewardAnalysis
from ope.inference.support import Misstatement, mean_weight_range
from ope.summarise import CandidateSummary, Days

_LOG_THE_CHANCE = (
    "Log the probability with which the action was really taken, unrounded and after any filter, fallback or override. "
    "If users keep their action from row to row, declare the user column."
)


@dataclass(frozen=True)
class Excess:
    """In each place of a split, the mean that is surest to exceed 1."""

    split: Split
    labels: Sequence[str]
    shares: Floats  # of the rows
    mean: Floats
    lower: Floats  # limits that hold for all the split's means at once
    actions: Sequence[str] | None = None  # whose mean that is, unless it is a candidate's weight

    @property
    def worst(self) -> int:
        """A tie goes to the first label, so that the order of the rows does not matter."""
        return int(min(np.flatnonzero(self.lower == self.lower.max()).tolist(), key=lambda place: self.labels[place]))

    @property
    def seen(self) -> str:
        place = self.worst
        where, mean, lower = self.split.at(self.labels[place]), self.mean[place], self.lower[place]
        if self.actions is None:
            return f"Mean weight{where} is {mean:.4g} (at least {lower:.4g}); right probabilities give at most 1."
        return (
            f"Action {self.actions[place]!r} was logged {mean:.4g} times as often as its propensities say{where} "
            f"(at least {lower:.4g}); right propensities give at most 1."
        )


def _lower_limits(mean: Floats, stderr: Floats, quantile: Floats, users: Floats, tail: float) -> Floats:
    """The error reads 0 if a few units all took one action, so the limit allows for some that did not."""
    lower: Floats = mean + log(tail) * abs(mean) / users + quantile.clip(-1e100) * stderr
    return np.nan_to_num(lower, nan=-np.inf)


@np.errstate(all="ignore")
def _of_actions(split: Split, audit: Audit, level: float) -> Excess:
    """The figures are worked out for each action in each place, and the worst of each place is kept."""
    sizes, weight_squares = audit.sizes, audit.weight_squares[:, None]
    rows = sizes.sum(axis=1, keepdims=True)
    mean = audit.totals.sum(axis=2) / rows
    units = components = rows**2 / weight_squares
    spread = audit.squares - mean**2 * rows
    if sizes.shape[1] > 1:  # The independent pieces are then the groups of users.
        weight_squares = (sizes**2).sum(axis=1, keepdims=True)
        units, components = np.minimum(units, effective_users(sizes)[:, None]), (sizes > 0).sum(axis=1, keepdims=True)
        products = np.vecdot(audit.totals, audit.totals) - 2 * mean * np.vecdot(audit.totals, sizes[:, None])
        spread = products + mean**2 * weight_squares
    stderr = np.sqrt(spread.clip(0) * components / (components - 1)) / rows
    tail = level / max(int(np.count_nonzero(mean)), 1)
    lower = _lower_limits(mean, stderr, stdtrit(rows**2 / weight_squares - 1, tail), units, tail)
    # A tie goes to the last name, so that the order of the rows does not matter.
    tied = [np.flatnonzero(limits == limits.max()) for limits in lower]
    worst = [int(each[audit.actions.gather(each).arg_max() or 0]) for each in tied]
    mean, lower = (each[np.arange(len(worst)), worst] for each in (mean, lower))
    return Excess(split, audit.places, rows[:, 0] / rows.sum(), mean, lower, audit.actions.gather(worst).to_list())


def action_excesses(study: Study, logged: LogSummary, days: Days, level: float) -> list[Excess]:
    """Under each split, right propensities give a lower limit above 1 with a chance of at most `level`."""
    return [_of_actions(split, audit, level) for split, audit in audits_by_split(study, logged, days)]


@np.errstate(all="ignore")
def weight_excesses(
    study: Study, summary: CandidateSummary, days: Mapping[date, CandidateSummary], level: float
) -> list[Excess]:
    """The same for a candidate's weights, from the sums that its figures need anyway."""
    logs, deciding = study.logs, summary.rewards[study.deciding]
    whole = Terms.at([UNCAPPED], deciding, study.sweep, Span(0, 1), logs)

    def excess(split: Split, labels: Sequence[str], mean: Mean, units: Floats, users: Floats, sizes: Floats) -> Excess:
        tail = level / len(labels)
        lower = _lower_limits(mean.value, mean.stderr, stdtrit(units - 1, tail), users, tail)
        return Excess(split, labels, sizes / sizes.sum(), mean.value, lower)

    def of_cells(split: Split, labels: Sequence[str], tally: Tally) -> Excess:
        cells = replace(whole, tally=tally, steps=None)
        return excess(split, labels, cells.final_weight, cells.independent, users_of(cells), cells.count)

    excesses = [of_cells(WINDOW, [EVERYWHERE], whole.tally)]
    if is_balanced(logs):
        return excesses
    if len(days) > 1:
        daily = Tally.stack([each.rewards[study.deciding].uncapped for each in days.values()])
        excesses.append(of_cells(DAYS, list(map(str, days)), daily))
    for column, sums in summary.segments.items():
        excesses.append(of_cells(Split("segment", column), sums.labels, sums.tally))
    if loggers := summary.extras.loggers:
        excesses.append(of_cells(Split("logger", logs.logger), loggers.labels, loggers.tally))
    if logs.ranked and whole.steps:
        weighted, units = whole.steps.weighted, whole.steps.plain.term("sample_weight")[0]
        weight = weighted.term("weight")[0] * np.exp(weighted.scale("weight")[0])[:, None] / units[0, 0]
        mean = Mean(weight[:, 0], weight[:, 1:] - weight[:, :1] * units[:, 1:] / units[0, 0])
        labels = [str(place) for place in range(1, len(weight) + 1)]
        excesses.append(
            excess(POSITIONS, labels, mean, whole.independent_by_step, users_of(whole), np.ones(len(labels)))
        )
    return excesses


def excess_check(excesses: Sequence[Excess], tolerance: float, candidate: str | None = None) -> Iterator[Check]:
    """One check, of the gravest excess: that of the whole window if it fails, and a segment's only if no other does."""
    if not excesses:
        return

    def gravity(excess: Excess) -> tuple[bool, bool, float]:
        fails = bool(excess.lower.max() > 1 + tolerance)
        return fails and not excess.split.may_follow_the_action, fails and excess.split == WINDOW, excess.lower.max()

    worst = max(excesses, key=gravity)
    if worst.lower.max() <= 1 + tolerance:  # A check that passes shows the window's figure.
        worst = excesses[0]
    remedy = _LOG_THE_CHANCE
    if candidate:
        given = "marginal probabilities" if worst.split == POSITIONS else "probabilities"
        remedy += f" Check too that the candidate's {given} sum to 1."
    yield Check(
        check=f"{worst.split.noun or 'mean'}_weight" if candidate else "propensity_audit",
        candidate=candidate,
        kind="audit",
        severity="hold" if worst.split.may_follow_the_action else "invalid",
        observed=max(float(worst.lower.max()), 0),
        measured=float(worst.mean[worst.worst]),
        high=1 + tolerance,
        message=worst.seen,
        remedy=worst.split.remedy(remedy),
    )


def misstatement(excesses: Sequence[Excess], logged: LogSummary) -> Misstatement:
    """The error to charge to a candidate's bounds, from excesses at the level `CONTRADICTION`.

    Each place that shows an error counts by its share of the rows. An error that rounding cannot explain is taken at
    its upper limit, since what it does to the lift is as uncertain as its size.
    """
    rounding = max(ROUNDING, logged.rounding_error)
    found = [Misstatement()]
    for excess in excesses:
        if (beyond := excess.lower > 1 + rounding).any():
            upper = 2 * excess.mean[beyond] - excess.lower[beyond]
            remedy = excess.split.remedy(FIND_THE_CAUSE)
            found.append(Misstatement(float(excess.shares[beyond] @ (upper - 1)), True, excess.seen, remedy))
        elif (shown := excess.lower > 1).any():
            found.append(Misstatement(float(excess.shares[shown] @ (excess.mean[shown] - 1)), False, excess.seen))
    gravest = max(found, key=lambda each: (each.beyond_rounding, each.size))
    return replace(gravest, size=max(each.size for each in found))


def canary_checks(name: str, analysis: RewardAnalysis) -> Iterator[Check]:
    """The score test for the share: the mean of candidate / mixture is 1 if it is right, and more if it is too small.

    A wrong share spoils production's value, so the check concerns every candidate.
    """
    if not analysis.canary:
        return
    mean = analysis.uncapped.final_weight.value[0]
    low, high = mean_weight_range(analysis.uncapped, heavy=1 / analysis.canary / analysis.users)
    error = max(low - 1, 1 - high, 0)
    yield Check(
        check="canary_share",
        kind="audit",
        severity="invalid" if error > analysis.study.gate.propensity_tolerance else "hold",
        observed=error,
        measured=mean,
        high=ROUNDING,
        message=f"The logs do not fit a canary that gives {name} {percent(analysis.canary)} of the traffic: its mean "
        f"weight is {mean:.3g}, where that would give 1. It seems to have had {'more' if mean > 1 else 'less'}.",
        remedy="Declare canary, canary_since and canary_until as it really ran. Without [production], the propensity "
        "must be production's probability on the canary's rows too, or else set logs.propensity_is_mixture. If a user "
        "stays in the canary, name logs.user.",
    )
