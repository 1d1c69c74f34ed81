"""The report's charts. Each is None when the result has nothing for it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from math import ceil, log2

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ope.formatting import figure
from ope.result import CandidateResult, DayFigures, Result
from ope.tasks.report import forest, style, view, wording
from ope.tasks.report.notebook import Picture, Pictures
from ope.tasks.report.palette import GREY, INK, NEUTRAL, VERDICT_SHADES
from ope.tasks.report.style import REFERENCE, Chart, Pen, drawable
from ope.tasks.report.view import CandidateResults

Curve = Mapping[float, float | None]
_LEAST_POWER = -7  # Smaller weights count for nothing, and share a bin.
_MOST_MARKERS = 12
_THRESHOLD: Pen = {"color": INK, "linewidth": 1, "linestyle": ":"}
_REACHING: Pen = {"color": "#cbd2d9", "linewidth": 6, "zorder": 1}
_RING: Pen = {"color": INK, "marker": "o", "markersize": 13, "fillstyle": "none", "linewidth": 0}


def charts(result: Result, ab_tests: Sequence[view.ABTest] = ()) -> dict[str, list[Chart]]:
    """By name. There is a chart for each family, and for each group of as many candidates as can be told apart."""
    weighed, valued = _groups(view.estimated(result)), _groups(view.valued(result))
    with style.styled():
        drawn: dict[str, list[Chart | None]] = {
            "lifts": [forest.lifts(result)],
            "ab_results": [forest.ab_results(result, ab_tests)],
            "families": [family(result, name, members) for name, members in view.families(result).items()],
        }
        for chart in (sweep, clipping, weights, steps, days, outcomes):
            groups = weighed if chart in (weights, steps, days) else valued
            drawn[chart.__name__] = [chart(result, group) for group in groups]
    return {name: list(filter(None, each)) for name, each in drawn.items() if any(each)}


def _groups(candidates: CandidateResults) -> list[CandidateResults]:
    return [dict(group) for group in style.dealt(list(candidates.items()), len(style.MARKERS))]


def pictures(result: Result) -> Pictures:
    return Pictures({name: Picture(style.joined(drawn)) for name, drawn in charts(result).items()})


def family(result: Result, name: str, members: CandidateResults) -> Chart:
    """Lift, bounds and ESS against the knob."""
    candidates = list(members.values())
    knob, (spans, relative) = str(candidates[0].knob).capitalize(), forest.spans(candidates)
    lift = style.panel(f"{name}: change in {wording.words(result.reward)}, with its bounds", knob)
    lift.set_ylim(forest.limits(spans, candidates))
    style.lift_ticks(lift.yaxis, relative)
    lift.axhline(0, **REFERENCE)
    size = style.panel(f"{name}: effective sample size", knob)
    pens: dict[str, Pen] = {}
    for place, (candidate, (_, low, high)) in enumerate(zip(candidates, spans, strict=True)):
        colour = VERDICT_SHADES[candidate.verdict][0]
        pens[candidate.verdict] = {"color": colour, "marker": "o", "linewidth": 0}
        lift.plot([place, place], [low, high], color=colour, linewidth=4, alpha=0.5)
    for axes, values in ((lift, [span[0] for span in spans]), (size, drawable(each.ess for each in candidates))):
        axes.plot(values, color=GREY, linewidth=1)
        for place, (member, candidate) in enumerate(members.items()):
            axes.plot(place, values[place], **pens[candidate.verdict])
            if member == result.best.get(name):
                axes.plot(place, values[place], **_RING)
                pens["the best that may launch"] = _RING
        style.name_places(axes, [figure(candidate.setting) for candidate in candidates])
    return Chart.of([lift, size], pens | _with_threshold(size, result.min_ess))


def sweep(result: Result, group: CandidateResults) -> Chart:
    known = {estimate.estimator for candidate in group.values() for estimate in candidate.estimates}
    wanted = ("pdis", "snips", "dr") if "pdis" in known else ("ips", "snips", "dr")
    pens = {name: style.pen(index, NEUTRAL[index]) for index, name in enumerate(wanted) if name in known}
    panels = [style.panel(name, "Cap") for name in group]
    for axes, candidate in zip(panels, group.values(), strict=True):
        for estimator, pen in pens.items():
            points = [each for each in candidate.estimates if each.estimator == estimator]
            value = np.array(drawable(point.value if point.possible else None for point in points))
            error = 1.96 * np.array(drawable(point.stderr for point in points))
            axes.fill_between(range(len(value)), value - error, value + error, color=pen["color"], alpha=0.12, lw=0)
            axes.plot(value, **pen)
            if chosen := [place for place, point in enumerate(points) if point.chosen_by]:
                axes.plot(chosen, value[chosen], **{**_RING, "color": pen["color"]})
        caps = _caps(candidate)
        axes.plot([-1, len(caps)], drawable([candidate.logged_value] * 2), **REFERENCE)
        style.name_places(axes, list(caps.values()))
    return Chart.of(panels, pens | {"production": REFERENCE})


def clipping(result: Result, group: CandidateResults) -> Chart:
    caps = _caps(*group.values())
    size, lost = style.panel("Effective sample size after capping", "Cap"), style.panel("Share of weight lost", "Cap")
    _lines(size, result, group, lambda one: {list(caps).index(each.cap): each.ess for each in one.sweep})
    style.log_scale(size)
    _lines(lost, result, group, lambda one: {list(caps).index(each.cap): each.weight_lost for each in one.sweep})
    style.share_scale(lost)
    for axes in (size, lost):
        style.name_places(axes, list(caps.values()))
    return Chart.of([size, lost], _pens(result, group))


def weights(result: Result, group: CandidateResults) -> Chart:
    def histogram(candidate: CandidateResult) -> Curve:
        counts: Counter[float] = Counter()
        for each in candidate.weight_histogram:
            counts[max(round(log2(each.low)), _LEAST_POWER)] += each.units
        return counts

    def weight(power: float, _: object) -> str:
        return "0" if power <= _LEAST_POWER else f"1/{2**-power:.0f}" if power < 0 else figure(2**power, digits=2)

    spread = style.panel(f"Number of {result.unit}s by weight", "Weight")
    _lines(spread, result, group, histogram, joined=False)
    style.log_scale(spread)
    spread.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    spread.xaxis.set_major_formatter(weight)
    held = style.panel(f"Share of all weight on the heaviest {result.unit}s", f"Number of {result.unit}s")
    _lines(held, result, group, lambda one: dict(enumerate(one.largest_shares.values())))
    style.share_scale(held)
    sizes = max((list(candidate.largest_shares) for candidate in group.values()), key=len) or ["1"]
    style.name_places(held, [f"{int(size):,}" for size in sizes])
    return Chart.of([spread, held], _pens(result, group))


def steps(result: Result, group: CandidateResults) -> Chart | None:
    if not any(candidate.ess_by_step for candidate in group.values()):
        return None
    word, pens = wording.step_word(result), _pens(result, group)
    axes = style.panel("Effective sample size", f"{word.capitalize()}s into the {result.unit}")
    _lines(axes, result, group, lambda one: dict(enumerate(one.ess_by_step, 1)))
    if reaching := max((candidate.units_by_step for candidate in group.values()), key=sum):
        axes.plot(range(1, len(reaching) + 1), reaching, **_REACHING)
        pens[f"{result.unit}s that reach the {word}"] = _REACHING
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=style.ROUND))
    return Chart.of([axes], pens | _with_threshold(axes, result.min_ess))


def days(result: Result, group: CandidateResults) -> Chart | None:
    dates = {day.date for candidate in group.values() for day in candidate.days}
    if len(dates) < 2:
        return None
    first, count = min(dates), (max(dates) - min(dates)).days + 1
    gaps: dict[float, float | None] = dict.fromkeys(range(count))  # A day without logs breaks the line.

    def daily(title: str, figure_of: Callable[[CandidateResult, DayFigures], float | None]) -> Axes:
        axes = style.panel(title, "Day")
        _lines(
            axes, result, group, lambda one: gaps | {(day.date - first).days: figure_of(one, day) for day in one.days}
        )
        style.name_places(axes, [f"{first + timedelta(offset):%m-%d}" for offset in range(count)])
        return axes

    _, relative = forest.spans(list(group.values()))

    def change(candidate: CandidateResult, day: DayFigures) -> float | None:
        if view.is_invalid(candidate):
            return None
        return view.Change.over(view.value_to_beat(candidate), day.lift).estimate if relative else day.lift

    lift = daily(f"Change in {wording.words(result.reward)}", change)
    style.lift_ticks(lift.yaxis, relative)
    lift.axhline(0, **REFERENCE)
    size = daily("Effective sample size", lambda _, day: day.ess)
    style.log_scale(size)
    weight = daily("Mean weight (should be near 1)", lambda _, day: day.mean_weight)
    weight.axhline(1, **REFERENCE, zorder=1)
    has_lifts = not all(map(view.is_invalid, group.values()))
    return Chart.of([lift, size, weight] if has_lifts else [size, weight], _pens(result, group))


def outcomes(result: Result, group: CandidateResults) -> Chart | None:
    logged = next((candidate.distribution for candidate in group.values() if candidate.distribution), None)
    if not logged:
        return None
    axes = style.panel(f"Share of {result.unit}s at or below", "Reward")
    for candidate, pen in zip(group.values(), _pens(result, group).values(), strict=True):
        points = candidate.distribution
        values, shares = drawable(point.value for point in points), drawable(point.share for point in points)
        axes.step(values, shares, where="post", markevery=ceil(len(points) / _MOST_MARKERS) or 1, **pen)
    shares = [point.logged_share for point in logged]
    axes.step(drawable(point.value for point in logged), shares, where="post", **REFERENCE)
    style.round_ticks(axes.xaxis, 3)
    style.share_scale(axes)
    return Chart.of([axes], _pens(result, group) | {"production": REFERENCE})


def _pens(result: Result, group: CandidateResults) -> dict[str, Pen]:
    """By label. A candidate's line is a shade of its verdict's colour."""
    pens, used = {}, Counter[str]()
    for index, name in enumerate(group):
        standing = view.standing(result, name)
        shades = VERDICT_SHADES[standing]
        pens[f"{name}: {standing}"] = style.pen(index, shades[used[standing] % len(shades)])
        used[standing] += 1
    return pens


def _caps(*candidates: CandidateResult) -> dict[float | None, str]:
    """Every cap that they were estimated at, in order, with its label."""
    caps = sorted({each.cap for candidate in candidates for each in candidate.sweep if each.cap is not None})
    return {**{cap: figure(cap) for cap in caps}, None: "none"}


def _with_threshold(axes: Axes, min_ess: float | None) -> dict[str, Pen]:
    """Finish a panel of effective sample sizes, and return what that adds to the key."""
    if min_ess:
        axes.axhline(min_ess, **_THRESHOLD)
    style.log_scale(axes)
    return {f"the least sample for a launch: {figure(min_ess)}": _THRESHOLD} if min_ess else {}


def _lines(
    axes: Axes,
    result: Result,
    group: CandidateResults,
    curve_of: Callable[[CandidateResult], Curve],
    joined: bool = True,
) -> None:
    """A line for each candidate. Each is moved a little sideways, so that equal values do not hide one another."""
    for index, (candidate, pen) in enumerate(zip(group.values(), _pens(result, group).values(), strict=True)):
        curve = curve_of(candidate)
        places = sorted(curve)
        shift = 0.5 * (index - (len(group) - 1) / 2) / max(len(group), 3)
        (line,) = axes.plot([place + shift for place in places], drawable(curve[place] for place in places), **pen)
        if not joined:
            line.set_linestyle("none")
        elif None not in curve.values():  # Between two gaps, only its marker shows a point.
            line.set_markevery(ceil(len(places) / _MOST_MARKERS) or 1)
