"""Each day of the window against the days before it. Only a change that chance cannot explain is reported."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from functools import partial
from math import inf, sqrt
from statistics import median, stdev
from typing import Literal

import numpy as np

from ope._base import total
from ope.aggregates.logs import LogSummary
from ope.config.pipeline import Config
from ope.errors import Check
from ope.expectations.volume import EARLIER_DAYS, SIGMAS, count_bounds

_FEWEST_EARLIER_DAYS = 2
_FEWEST_REWARDS = 20  # non-zero ones, in effect; with fewer a mean is far from normal

Days = Mapping[date, LogSummary]
Change = tuple[float, str]  # its size, less what chance could explain, and a description
_Measure = Callable[[LogSummary, Sequence[LogSummary]], Change | None]


def drift_checks(config: Config, days: Days) -> Iterator[Check]:
    watch, pasts = config.watch, _pasts(days)

    def worst(
        name: str, changes: Mapping[date, Change], high: float, remedy: str, severity: Literal["hold", "warning"]
    ) -> Iterator[Check]:
        if changes:
            ranked = sorted(changes, key=lambda day: (changes[day][0], day), reverse=True)
            shown = sorted([day for day in ranked if changes[day][0] > high][:3] or ranked[:1])
            message = " ".join(f"{day} {changes[day][1]}." for day in shown)
            size = changes[ranked[0]][0]
            yield Check(
                check=name, kind="watch", severity=severity, observed=size, high=high, message=message, remedy=remedy
            )

    def each(measure: _Measure, against: Mapping[date, Sequence[date]]) -> dict[date, Change]:
        found = {day: measure(days[day], [days[other] for other in others]) for day, others in against.items()}
        return {day: change for day, change in found.items() if change}

    excess = {day: _excess(days, day, past) for day, past in pasts.items()}
    remedy = "Check that no file was delivered twice: repeated rows overstate the evidence."
    yield from worst("high_volume", excess, watch.max_volume, remedy, "warning")

    for reward in config.rewards:
        measure = partial(_reward_change, reward=reward)
        seen = {day: found for day in days if (found := days[day].rewards.get(reward))}
        alive = {day: abs(found.total) / found.units for day, found in seen.items() if found.squares}
        # A day without rewards is set against later days too, or its hold would lift as it became the window's oldest;
        # and against the leaner half, since one rich day would widen their spread enough to excuse it.
        lean = sorted(alive, key=alive.__getitem__)[: max((len(alive) + 1) // 2, _FEWEST_EARLIER_DAYS)]
        dead = each(measure, {day: lean for day in days if day not in alive})
        changes = each(measure, {day: past for day, past in pasts.items() if day in alive})
        remedy = "Check that the day's rewards have arrived. If they have, raise watch.max_reward_change."
        yield from worst("no_rewards", dead, watch.max_reward_change, remedy, "hold")
        yield from worst("reward_rate", changes, watch.max_reward_change, remedy, "warning")
    remedy = "If the logging policy changed, lifts are against a mix of old and new; consider a shorter window."
    yield from worst("propensity_shift", each(_propensity_shift, pasts), watch.max_propensity_shift, remedy, "warning")


def _pasts(days: Days) -> dict[date, list[date]]:
    order = sorted(day for day in days if days[day].rows)
    return {day: order[max(at - EARLIER_DAYS, 0) : at] for at, day in enumerate(order) if at >= _FEWEST_EARLIER_DAYS}


def _excess(days: Days, day: date, past: Sequence[date]) -> Change:
    """The least that the day's rate can be, as a share of the usual one. A weekday may have its own."""
    seen, typical = days[day].rows, median(days[before].rows for before in past)
    weekly = [days[other].rows for other in days if other != day and (other - day).days % 7 == 0]
    usual = max(typical, median(weekly)) if weekly else typical
    return count_bounds(seen)[0] / usual, f"has {seen:,} rows, where earlier days have about {typical:,.0f}"


def _reward_change(day: LogSummary, past: Sequence[LogSummary], reward: str) -> Change | None:
    own, others = day.rewards.get(reward), [each.rewards[reward] for each in past if reward in each.rewards]
    if not own or len(others) < _FEWEST_EARLIER_DAYS or not (before := total(others)):
        return None
    both = own + before
    if both.total**2 <= _FEWEST_REWARDS * both.squares:
        return None
    mean, usual = own.total / own.units, before.total / before.units
    variance = max(max(each.squares / each.units - (each.total / each.units) ** 2, 0) for each in (own, before))
    # Rows of one user make a day noisier than its rows suggest, which the spread between days shows.
    spread = stdev(each.total / each.units for each in others)
    noise = max(sqrt(variance * (1 / own.units + 1 / before.units)) * SIGMAS, spread * 3)
    size = 0 if abs(mean - usual) <= noise else min(abs(mean / usual - 1) if usual else inf, 1e6)
    return size, f"has a mean {reward} of {mean:.4g}, where other days have {usual:.4g}"


def _propensity_shift(day: LogSummary, past: Sequence[LogSummary]) -> Change | None:
    own, before = day.propensities, total(each.propensities for each in past)
    if own is None or before is None:
        return None
    distance = float(np.abs(own / own.sum() - before / before.sum()).sum() / 2)
    pooled, scale = (own + before) / (own + before).sum(), sqrt(1 / own.sum() + 1 / before.sum())
    # By chance the distance averages at most the first term, and McDiarmid's inequality bounds the rest.
    chance = scale * (float(np.sqrt(pooled * (1 - pooled)).sum()) + SIGMAS) / 2
    return max(distance - chance, 0), f"has propensities that differ from earlier days' on {distance:.0%} of its rows"
