"""Each day of the window against the days before it. Only a change that chance cannot explain is reported."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from math import inf, sqrt
from statistics import stdev

import numpy as np

from ope._base import total
from ope.aggregates.logs import LogSummary
from ope.config.pipeline import Watch
from ope.errors import Check
from ope.expectations.volume import SIGMAS, count_bounds, earlier_days, usual_rows, warning
from ope.formatting import figure
from ope.thresholds import ENOUGH_EVENTS

FEWEST_EARLIER_DAYS = 2  # A day is compared with no fewer earlier ones. A shorter window borrows the week before it.

Change = tuple[float, str]  # its size, less what chance could explain, and a description


def drift_checks(
    watch: Watch, rewards: Iterable[str], days: Mapping[date, LogSummary], rows: Mapping[date, int]
) -> Iterator[Check]:
    """`rows` counts each of the days, and perhaps some before them."""
    pasts = {day: [days[before] for before in earlier_days(day, days)] for day in sorted(days)[FEWEST_EARLIER_DAYS:]}

    remedy = "Check that no file was delivered twice: repeated rows make the bounds too narrow."
    yield from _largest("high_volume", {day: _excess(day, rows) for day in pasts}, watch.max_volume, remedy)
    remedy = "Check that the day's rewards have arrived. If they have, raise watch.max_reward_change."
    for reward in rewards:
        changes = {day: _reward_change(days[day], past, reward) for day, past in pasts.items()}
        yield from _largest("reward_rate", changes, watch.max_reward_change, remedy)
    remedy = "If the logging policy changed, lifts are against a mix of old and new; consider a shorter window."
    shifts = {day: _propensity_shift(days[day], past) for day, past in pasts.items()}
    yield from _largest("propensity_shift", shifts, watch.max_propensity_shift, remedy)


def _largest(name: str, by_day: Mapping[date, Change | None], high: float, remedy: str) -> Iterator[Check]:
    """A warning of the largest changes."""
    if changes := {day: change for day, change in by_day.items() if change}:
        ranked = sorted(changes, key=lambda day: (changes[day][0], day), reverse=True)
        shown = sorted([day for day in ranked if changes[day][0] > high][:3] or ranked[:1])
        message = " ".join(f"{day} {changes[day][1]}." for day in shown)
        yield warning(name, changes[ranked[0]][0], high, message, remedy)


def _excess(day: date, rows: Mapping[date, int]) -> Change:
    """The least that the day's rate can be, as a share of the usual one."""
    typical, weekly = usual_rows(day, rows)
    least, _ = count_bounds(rows[day])
    return least / max(typical, weekly), f"has {rows[day]:,} rows, where earlier days have about {typical:,.0f}"


def _reward_change(day: LogSummary, past: Sequence[LogSummary], reward: str) -> Change | None:
    own, others = day.rewards.get(reward), [each.rewards[reward] for each in past if reward in each.rewards]
    # A day with no rewards at all has a check of its own.
    if not own or not own.squares or len(others) < FEWEST_EARLIER_DAYS or not (before := total(others)):
        return None
    both = own + before
    if both.total**2 <= ENOUGH_EVENTS * both.squares:  # The mean of so few rewards is far from normal.
        return None
    mean, usual = own.total / own.units, before.total / before.units
    variance = max(max(each.squares / each.units - (each.total / each.units) ** 2, 0) for each in (own, before))
    # Rows of one user make a day noisier than its rows suggest, which the spread between days shows.
    spread = stdev(each.total / each.units for each in others)
    noise = max(sqrt(variance * (1 / own.units + 1 / before.units)) * SIGMAS, spread * 3)
    size = 0 if abs(mean - usual) <= noise else min(abs(mean / usual - 1) if usual else inf, 1e6)
    return size, f"has a mean {reward} of {figure(mean)}, where other days have {figure(usual)}"


def _propensity_shift(day: LogSummary, past: Sequence[LogSummary]) -> Change | None:
    own, before = day.propensities, total(each.propensities for each in past)
    if own is None or before is None:
        return None
    distance = float(np.abs(own / own.sum() - before / before.sum()).sum() / 2)
    pooled, scale = (own + before) / (own + before).sum(), sqrt(1 / own.sum() + 1 / before.sum())
    # By chance the distance averages at most the first term, and McDiarmid's inequality bounds the rest.
    chance = scale * (float(np.sqrt(pooled * (1 - pooled)).sum()) + SIGMAS) / 2
    return max(distance - chance, 0), f"has propensities that differ from earlier days' on {distance:.0%} of its rows"
