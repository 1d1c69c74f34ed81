"""A verdict is about production as it is now. After a change within the window, the days since must bear it out."""

from collections.abc import Iterator
from datetime import date

from scipy.special import ndtri

from ope.errors import Finding
from ope.gate import wording
from ope.gate.window import WindowAnalysis
from ope.inference.analysis import RewardAnalysis
from ope.inference.change import LASTING, lasting_rise, latest_change
from ope.inference.requirements import Requirement

_REMEDY = "Find out what changed. Then wait, or shorten the window to start on {}."


def changes(window: WindowAnalysis, name: str, analysis: RewardAnalysis) -> list[Finding]:
    """At most one, for a reward that has passed or failed on the whole window."""
    if len(window.dated(name)) < 2:
        return []
    found = (each for requirement in analysis.requirements for each in _changed(window, name, analysis, requirement))
    first = next(found, None) or next(_production_moved(window, name, analysis), None)
    return [first] if first else []


def as_it_is_now(window: WindowAnalysis, name: str, analysis: RewardAnalysis) -> RewardAnalysis:
    """On the days since the lift changed, or else on them all."""
    since = latest_change(window.daily_lift(name, analysis)) if len(window.dated(name)) > 1 else None
    return _split(window, name, analysis, since)[1] if since else analysis


def _split(
    window: WindowAnalysis, name: str, analysis: RewardAnalysis, since: date
) -> tuple[RewardAnalysis, RewardAnalysis]:
    """The same reward on the days before, and on the days since."""
    days, place = list(window.dated(name)), list(window.study.rewards).index(analysis.reward_name)
    earlier, later = [day for day in days if day < since], [day for day in days if day >= since]
    return window.analyses_on(name, earlier)[place], window.analyses_on(name, later)[place]


def _changed(
    window: WindowAnalysis, name: str, analysis: RewardAnalysis, requirement: Requirement
) -> Iterator[Finding]:
    daily = window.daily_lift if requirement.is_on_lift else window.daily_value
    if not (since := latest_change(daily(name, analysis))):
        return
    before, after = _split(window, name, analysis, since)
    if after.status != analysis.status:
        subject, reward = "The lift in" if requirement.is_on_lift else "The candidate's", analysis.reward_name
        was, now = (wording.estimate(each, requirement.key) for each in (before, after))
        message = (
            f"{subject} {reward} changed on {since}, from {was} to {now}, by more than chance explains. Since then, "
            f"{subject.lower()} {reward} {wording.extent(after, requirement.key)}."
        )
        yield Finding("lift_changed", message, _REMEDY.format(since))


def _production_moved(window: WindowAnalysis, name: str, analysis: RewardAnalysis) -> Iterator[Finding]:
    """Production's value is measured far better than the lift of a distant candidate, so it shows a change first.

    If it has risen, the candidate's value may have risen with it, as in a good season, or stayed where it was. A launch
    stands if the lift's own days rule out the second, or if the candidate would win even so. A reject is the mirror.
    An incumbent, which may be retrained as production is, takes production's place.
    """
    requirement = analysis.requirements[0]
    side = 1 if analysis.status == "pass" else -1
    direction = side * requirement.direction
    if not requirement.is_on_lift or not side * requirement.clearance(side) > 0:
        return
    to_beat = window.daily_reference(name, analysis).usable
    if not (since := lasting_rise(to_beat, direction)):
        return
    before, after = _split(window, name, analysis, since)
    _, now = _split(window, name, analysis, list(window.dated(name))[-LASTING])
    # If production is still learning, even the last few days' mean falls short of the very last day's value.
    gained = max(direction * (value - analysis.reference_value) for value in (now.reference_value, to_beat.value[-1]))
    wins_even_so = side * requirement.clearance(side) > gained
    lift = window.daily_lift(name, analysis).usable
    later = lift.since(since)
    change, stderr = lift.contrast(later, ~later)
    candidates_rise = direction * (after.reference_value - before.reference_value + change)
    rose_with_it = candidates_rise > -ndtri(window.study.gate.alpha) * stderr
    if not (wins_even_so or rose_with_it or now.status == analysis.status):
        was, has_become = (wording.level(each, each.reference_value) for each in (before, now))
        policy = window.study.gate.incumbent or "Production"
        message = (
            f"{policy}'s {analysis.reward_name} was {was} before {since}, and is {has_become} over the last "
            f"{LASTING} days. The logs do not show that the candidate's moved with it: on those days, the lift in "
            f"{analysis.reward_name} {wording.extent(now)}."
        )
        yield Finding("production_changed", message, _REMEDY.format(since))
