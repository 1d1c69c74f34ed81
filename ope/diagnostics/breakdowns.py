"""A candidate by segment and by day, and the shape of its weights. These explain a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ope._base import Floats
from ope.aggregates.grouped import GroupedSums
from ope.aggregates.weight_tails import OCTAVES
from ope.data.batch import check_segments
from ope.estimators.terms import Terms, users_of
from ope.formatting import NOISE
from ope.inference.analysis import RewardAnalysis
from ope.inference.bounds import Statistic
from ope.inference.change import Daily
from ope.inference.interval import ALPHA
from ope.inference.lift import self_normalised
from ope.inference.support import SUSPICION
from ope.result import DayFigures, Segment, WeightBin


def _shortfall(terms: Terms) -> Floats:
    """How many standard errors the mean weight lies below 1, which is its expectation under full support."""
    weight = terms.final_weight
    return np.asarray(np.nan_to_num((1 - weight.value) / np.maximum(weight.stderr, 1e-9), nan=np.inf))


def _lost(cells: Terms, analysis: RewardAnalysis) -> Floats:
    """The most weight that each cell may lack: what is known to be lost, or what its mean weight leaves room for."""
    weight, limit = cells.final_weight, -ndtri(SUSPICION)
    room = np.clip(1 - weight.value + limit * weight.stderr, 0, 1)
    if known := analysis.known:
        lost = known.sums.sample(known.lost).mean[-1] / known.steps
        return np.asarray(np.minimum(room, lost * known.sums.count / cells.count))
    return np.where(np.maximum(_shortfall(cells), _shortfall(analysis.uncapped)) > limit, room, 0)


def segments(by_column: Mapping[str, GroupedSums], analysis: RewardAnalysis) -> list[Segment]:
    """A segment is harmed when its lift is on the wrong side of 0 at a level shared among all the segments."""
    tail = ALPHA / 2 / max(sum(len(sums.labels) for sums in by_column.values()), 1)
    return [segment for column, sums in by_column.items() for segment in _segments(column, sums, analysis, tail)]


def _segments(column: str, sums: GroupedSums, analysis: RewardAnalysis, tail: float) -> list[Segment]:
    check_segments(column, len(sums.labels))
    cells, rewards = replace(analysis.uncapped, tally=sums.tally, steps=None), analysis.rewards
    lift, logged = self_normalised(cells), cells.logged.value
    value, lost = logged + lift.value, _lost(cells, analysis)
    # A segment has few rows, and the usual error is 0 when none of the heavy ones was rewarded.
    moves = np.sqrt(np.clip(cells.count / cells.ess - 1, 0, 1))
    one_user = analysis.exposure.user * rewards.user_gap * analysis.users / users_of(cells)

    def bound(side: int) -> Floats:
        one_unit = moves * np.abs(rewards.extreme_seen(side) * cells.length - value) / cells.ess
        units, unseen = np.minimum(cells.independent, cells.ess), np.maximum(one_unit, one_user)
        sampled = Statistic(mean=side * lift.value, stderr=lift.stderr, units=units, unseen=unseen).lower(tail)
        return side * (sampled - lost * np.abs(rewards.extreme(side) * cells.length - value) - analysis.smoothing_bias)

    lower, upper, estimate = bound(1), bound(-1), lift.value
    if analysis.has_returns:  # Weights that are normalised over all steps together can leave the range of a return.
        least, most = analysis.return_range.low - logged, analysis.return_range.high - logged
        lower, upper, estimate = (np.clip(each, least, most) for each in (lower, upper, estimate))
    harmed = (-upper if rewards.sign == 1 else lower) > 1e-12 * np.abs(logged)  # Rounding alone is no harm.
    return [
        Segment(
            column=column,
            segment=label,
            rows=round(cells.count[cell]),
            ess=cells.ess[cell],
            mean_weight=cells.final_weight.value[cell],
            logged_value=logged[cell],
            value=logged[cell] + estimate[cell],
            lift=estimate[cell],
            lift_lower=lower[cell],
            lift_upper=upper[cell],
            harmed=bool(harmed[cell]) and not analysis.acts_as_production,
        )
        for cell, label in enumerate(sums.labels)
        if cells.count[cell]
    ]


def against_incumbent(own: Sequence[Segment], incumbent: Sequence[Segment], sign: int) -> list[Segment]:
    """From two policies' lifts over production. Their errors are added, as if they pulled opposite ways."""
    others = {(each.column, each.segment, each.rows): each for each in incumbent}

    def less(one: float | None, other: float | None) -> float | None:
        return None if one is None or other is None else one - other

    def compared(segment: Segment) -> Segment:
        other = others.get((segment.column, segment.segment, segment.rows))
        if other is None:  # The two were judged on different rows.
            return replace(segment, lift=None, lift_lower=None, lift_upper=None, harmed=False)
        lower, upper = less(segment.lift_lower, other.lift_upper), less(segment.lift_upper, other.lift_lower)
        hopeful = upper if sign == 1 else lower
        harmed = hopeful is not None and sign * hopeful < -NOISE
        return replace(segment, lift=less(segment.lift, other.lift), lift_lower=lower, lift_upper=upper, harmed=harmed)

    return list(map(compared, own))


def by_day(lift: Daily, terms: Terms, rows: Sequence[int]) -> list[DayFigures]:
    """`terms` has a cell for each day."""
    return [
        DayFigures(
            date=day,
            rows=rows[index],
            ess=terms.ess[index],
            mean_weight=terms.final_weight.value[index],
            lift=lift.value[index],
            lift_stderr=lift.stderr[index],
        )
        for index, day in enumerate(lift.days)
    ]


def weight_histogram(analysis: RewardAnalysis) -> list[WeightBin]:
    counts = analysis.summary.tails.histogram
    return [WeightBin(low=2.0 ** (index - OCTAVES), units=int(units)) for index, units in enumerate(counts) if units]


def largest_shares(analysis: RewardAnalysis) -> dict[str, float]:
    held = analysis.shares.cumsum()
    return {str(n): float(held[n - 1]) for n in (1, 3, 10, 30, 100, 300, 1000) if n <= len(held) and held[n - 1] >= 0}
