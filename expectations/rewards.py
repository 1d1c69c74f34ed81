"""Whether each reward was logged, and in the same units, on every day. These need only the days' summaries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import accumulate, groupby
from math import isclose, log, log2, sqrt
from statistics import median_low

from scipy.special import log_ndtr

from ope._base import total
from ope.aggregates.magnitudes import STEPS_PER_OCTAVE, Magnitudes
from ope.config.pipeline import Config, Watch
from ope.config.study import Study
from ope.data.profile import EVALUATED
from ope.errors import Check
from ope.expectations.volume import SIGMAS, hold, listed
from ope.formatting import counted, figure
from ope.summarise import Days
from ope.thresholds import ENOUGH_EVENTS

_MISSED_EVENTS = -float(log_ndtr(-SIGMAS))  # expected in a silence that chance leaves as rarely as it gives `SIGMAS`
_LARGEST_BURST = 4  # Rewards are taken to come in bursts of at most so many, when a day without any is judged.
_FEWEST_VALUES = 3  # Each side of a change of units needs so many rewards, lest one jackpot pass for one.


def reward_checks(study: Study, days: Days) -> Iterator[Check]:
    watch = study.watch if isinstance(study, Config) else Watch()
    dated = {day: days[day].logged for day in sorted(filter(None, days)) if days[day].logged.rewards}
    rows = {day: logged.profile.counts[EVALUATED] for day, logged in dated.items()}
    for name, reward in study.rewards.items():
        if has_a_say := study.has_a_say(name):
            # A percentile's limit is best kept when no row lies above it, so that is worth a warning at most.
            is_percentile = reward.known_range and not reward.range and name != study.deciding and reward.margin is None
            for check in _constant(name, days, bool(reward.companions)):
                yield replace(check, severity="warning") if is_percentile else check
        sizes = {day: logged.rewards[name].magnitudes for day, logged in dated.items()}
        yield from _silent(name, {day: each.count for day, each in sizes.items()}, rows, watch.max_reward_change)
        yield from _rescaled(name, sizes, watch.max_reward_scale, has_a_say)
        for key, column in reward.companions.items():
            sizes = {day: logged.rewards[name].companions[key].magnitudes for day, logged in dated.items()}
            yield from _rescaled(column, sizes, watch.max_reward_scale, has_a_say)


def _constant(name: str, days: Days, is_ratio: bool) -> Iterator[Check]:
    """Every policy ties on a reward that never varies, and so passes any margin."""
    if observed := total(summary.logged.rewards.get(name) for summary in days.values()):
        # One reward on every step still varies with an episode's length, and a ratio with its denominator.
        alike = observed.span.low == observed.span.high and isclose(
            observed.squares * observed.units, observed.total * observed.total
        )
        message = f"{name} is {figure(observed.span.low)} on every row, so the logs cannot show a change in it."
        remedy = "Check that it is still logged. If it is that rare, lengthen the window or remove its margin."
        yield hold("constant_reward", int(alike and not (is_ratio and observed.total)), 0, message, remedy, name)


def _silent(name: str, events: Mapping[date, int], rows: Mapping[date, int], allowed: float) -> Iterator[Check]:
    """Runs of days without the reward, where the other days lead one to expect too many events for chance."""
    alive = [day for day in events if events[day]]
    if not alive or len(events) < 2:
        return
    count = _independent_events([events[day] for day in alive], [rows[day] for day in alive])
    whole = sum(rows.values())
    runs = [list(run) for heard, run in groupby(events, key=lambda day: events[day] > 0) if not heard]
    # The chance that all the events miss a run is (1 - its share of the rows) to the power of their count.
    shares = [sum(rows[day] for day in run) / whole for run in runs]
    missed = [run for run, share in zip(runs, shares, strict=True) if -count * log(1 - share) >= _MISSED_EVENTS]
    dead = [day for run in missed for day in run]
    elsewhere = f"the other days have it on {counted(sum(events.values()), 'row')}"
    message = f"{name} is 0 on every row of {listed(dead)}; {elsewhere}." if dead else f"No day lacks {name}."
    remedy = "Check that those days' rewards have arrived. If they have, raise watch.max_reward_change to 1."
    lost = 1 if dead else 0  # the share of the mean
    yield hold("no_rewards", lost, allowed, message, remedy, name)


def _independent_events(events: Sequence[int], rows: Sequence[int]) -> float:
    """A cautious count. It takes the leaner days' rate, so that a weekend is not held to the rate of a sale, and
    allows for bursts, such as one user's, as far as the days vary by more than chance.
    """
    rate, days = sum(events) / sum(rows), list(zip(events, rows, strict=True))
    dispersion = sum((seen - rate * size) ** 2 / (rate * size) for seen, size in days) / max(len(days) - 1, 1)
    lean = median_low(seen / size for seen, size in days)
    return min(lean, rate) * sum(rows) / min(max(dispersion, 1), _LARGEST_BURST)


def _rescaled(name: str, sizes: Mapping[date, Magnitudes], allowed: float, has_a_say: bool) -> Iterator[Check]:
    """The stretch of days whose values differ most surely in size from the others'. How often they come is not used."""
    sizes = {day: each for day, each in sizes.items() if each.count}
    whole = total(sizes.values())
    if not whole or len(sizes) < 2 or whole.count - len(sizes) < ENOUGH_EVENTS:
        return
    variance = sum(each.scatter for each in sizes.values()) / (whole.count - len(sizes))
    suspects = []
    for days, own in _stretches(sizes):
        if min(own.count, others := whole.count - own.count) >= _FEWEST_VALUES:
            gap = own.mean - (whole.total - own.total) / others
            error = sqrt(max(variance, own.scatter / (own.count - 1)) / own.count + variance / others)
            # The gap must be beyond chance, and beyond the limit by its own error.
            if abs(gap) > max(SIGMAS * error, STEPS_PER_OCTAVE * log2(allowed) + error):
                suspects.append((gap**2 * own.count * others, days, gap / STEPS_PER_OCTAVE))
    message, factor = f"{name} is of one size on all days.", 1.0
    if suspects:
        _, days, octaves = max(suspects)
        factor, direction = 2 ** min(abs(octaves), 1000), "larger" if octaves > 0 else "smaller"
        message = (
            f"Where {name} is not 0, it is about {figure(factor, digits=1)} times {direction} on {listed(days)} "
            "than on the other days, as if it were in other units."
        )
    remedy = "Put all days in the same units. If the change is real, raise watch.max_reward_scale."
    check = hold("reward_scale", factor, allowed, message, remedy, name)
    yield check if has_a_say else replace(check, severity="warning")


def _stretches(sizes: Mapping[date, Magnitudes]) -> Iterator[tuple[Sequence[date], Magnitudes]]:
    """Each day alone, and the first and the last days up to half of them. The rest are these stretches' complements."""
    yield from (([day], each) for day, each in sizes.items())
    for order in (sorted(sizes), sorted(sizes, reverse=True)):
        half = order[: len(order) // 2]
        for length, each in enumerate(accumulate(sizes[day] for day in half), 1):
            yield sorted(half[:length]), each
