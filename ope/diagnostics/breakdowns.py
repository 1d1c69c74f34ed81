"""A candidate by segment, by day and by step. These explain a verdict, and never decide one."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date

import numpy as np
from scipy.special import ndtri

from ope._base import Floats
from ope.aggregates.delta_method import Mean
from ope.aggregates.grouped import GroupedSums
from ope.aggregates.summary import RewardSummary
from ope.aggregates.sums import Tally
from ope.aggregates.weight_tails import OCTAVES
from ope.data.batch import check_segments
from ope.estimators.terms import Terms, users_of, whole_if_close
from ope.inference.analysis import RewardAnalysis
from ope.inference.interval import ALPHA, margin, shortfall
from ope.inference.support import SUSPICION
from ope.result import DayFigures, Segment, WeightBin


def _lift(terms: Terms) -> Mean:
    """Weighted reward over weight, less the logged value: snips, or for sequences its form pooled over steps."""
    per_step = terms.weighted_reward.value / terms.weight.value
    error = (terms.weighted_reward - per_step * terms.weight) * (terms.length / terms.weight.value)
    return error + per_step * terms.length - terms.logged


def _unseen(terms: Terms, measure: RewardAnalysis) -> Floats:
    """The most weight that each cell may lack, where it or the whole window shows that some is missing."""
    weight, limit = terms.final_weight, -ndtri(SUSPICION)
    shown = np.maximum(shortfall(terms), shortfall(measure.uncapped)) > limit
    return np.where(shown, np.clip(1 - weight.value + limit * weight.stderr, 0, 1), 0)


def segments(by_column: Mapping[str, GroupedSums], measure: RewardAnalysis, bias: float) -> list[Segment]:
    """A segment is harmed when its lift is on the wrong side of 0 at a level shared among all the segments."""
    tail = ALPHA / 2 / max(sum(len(cells.labels) for cells in by_column.values()), 1)
    found = []
    for column, cells in by_column.items():
        check_segments(column, len(cells.labels))
        terms = replace(measure.uncapped, tally=cells.tally, steps=None)
        lift, logged = _lift(terms), terms.logged.value
        value = logged + lift.value
        # A segment has few rows, and the usual error is 0 when none of the heavy ones was rewarded.
        room, units = np.abs(terms.ends[:, None] - value), np.minimum(terms.independent, terms.ess)
        reach = margin(lift.stderr, units, tail, room / np.minimum(users_of(terms), terms.ess))
        below, above = reach + room * _unseen(terms, measure) + bias
        lower, upper = lift.value - below, lift.value + above
        harmed = (-upper if measure.reward.sign == 1 else lower) > 1e-12 * np.abs(logged)  # not by rounding alone
        found += [
            Segment(
                column=column,
                segment=label,
                rows=round(terms.count[cell]),
                ess=terms.ess[cell],
                mean_weight=terms.final_weight.value[cell],
                logged_value=logged[cell],
                value=value[cell],
                lift=lift.value[cell],
                lift_lower=lower[cell],
                lift_upper=upper[cell],
                harmed=bool(harmed[cell]),
            )
            for cell, label in enumerate(cells.labels)
            if terms.count[cell]
        ]
    return found


def by_day(days: Mapping[date, RewardSummary], rows: Mapping[date, int], measure: RewardAnalysis) -> list[DayFigures]:
    if not days:
        return []
    tallies = [summary.tally[[-1]] for summary in days.values()]
    terms = Terms(Tally.stack(tallies), measure.reward_range, measure.uncapped.length)
    lift = _lift(terms)
    return [
        DayFigures(
            date=day,
            rows=rows[day],
            ess=terms.ess[index],
            mean_weight=terms.final_weight.value[index],
            lift=lift.value[index],
            lift_stderr=lift.stderr[index],
        )
        for index, day in enumerate(days)
    ]


def ess_by_step(measure: RewardAnalysis) -> list[float]:
    steps = measure.summary.steps
    if not steps:
        return []
    log_total = np.log(np.abs(steps.weighted.term("weight")[-1, :, 0])) + steps.weighted.scale("weight")[-1]
    return [float(ess) for ess in whole_if_close(np.nan_to_num(np.exp(2 * log_total - steps.log_squares)))]


def weight_histogram(measure: RewardAnalysis) -> list[WeightBin]:
    counts = measure.summary.tails.histogram
    return [WeightBin(low=2.0 ** (index - OCTAVES), units=int(units)) for index, units in enumerate(counts) if units]


def largest_shares(measure: RewardAnalysis) -> dict[str, float]:
    held = measure.shares.cumsum()
    return {str(n): float(held[n - 1]) for n in (1, 3, 10, 30, 100, 300, 1000) if n <= len(held) and held[n - 1] >= 0}
