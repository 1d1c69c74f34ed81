"""The report's charts. Each is None when the result has nothing for it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from math import ceil, log2

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ope.formatting import figure
from ope.result import CandidateResult, Result
from ope.tasks.report import forest, view, wording
from ope.tasks.report.notebook import Picture, Pictures
from ope.tasks.report.palette import GREY, INK, NEUTRAL, VERDICT_SHADES
from ope.tasks.report.style import (
    MARKERS,
    REFERENCE,
    ROUND,
    Chart,
    Pen,
    drawable,
    joined,
    key,
    log_scale,
    name_places,
    panel,
    pen,
    share_scale,
    styled,
    svg,
)
from ope.tasks.report.view import Candidates

Curve = Mapping[float, float | None]
_LEAST_POWER = -7  # Smaller weights count for nothing, and share a bin.
_MOST_MARKERS = 12
_THRESHOLD: Pen = {"color": INK, "linewidth": 1, "linestyle": ":"}
_REACHING: Pen = {"color": "#cbd2d9", "linewidth": 6, "zorder": 1}


def charts(result: Result, launches: Sequence[view.ABTest] = ()) -> dict[str, list[Chart]]:
    """By name. There is a chart for each family, and for each group of as many candidates as can be told apart."""
    shown = list(view.estimated(result).items())
    size = ceil(len(shown) / ceil(len(shown) / len(MARKERS))) if shown else 1
    groups = [dict(shown[start : start + size]) for start in range(0, len(shown), size)]
    with styled():
        drawn: dict[str, list[Chart | None]] = {
            "lifts": [forest.lifts(result)],
            "reality": [forest.reality(result, launches)],
            "families": [family(result, members) for members in view.families(result).values()],
        }
        for chart in (sweep, clipping, weights, steps, days, outcomes):
            drawn[chart.__name__] = [chart(result, group) for group in groups]
    return {name: list(filter(None, each)) for name, each in drawn.items() if any(each)}


def pictures(result: Result) -> Pictures:
    return Pictures({name: Picture(joined(drawn)) for name, drawn in charts(result).items()})


def family(result: Result, members: Candidates) -> Chart:
    """Lift, bounds and ESS against the knob."""
    candidates = list(members.values())
    name, knob, places = candidates[0].family, str(candidates[0].knob), range(len(members))
    relative = forest.in_percent(candidates)
    spans = [forest.lift_span(candidate, relative) for candidate in candidates]
    lift = panel(f"{name}: change in {wording.words(result.reward)}, with its bounds", knob.capitalize())
    lift.set_ylim(forest.limits(spans))
    lift.yaxis.set_major_formatter(lambda value, _: forest.lift_tick(value, relative))
    lift.axhline(0, **REFERENCE)
    size = panel(f"{name}: effective sample size", knob.capitalize())
    _ess_scale(size, result, [candidate.ess for candidate in candidates])
    sizes = drawable(candidate.ess for candidate in candidates)
    dots: dict[str, Pen] = {
        verdict: {"color": shades[0], "marker": "o", "linewidth": 0} for verdict, shades in VERDICT_SHADES.items()
    }
    ring: Pen = {"color": INK, "marker": "o", "markersize": 13, "fillstyle": "none", "linewidth": 0}
    for place, candidate, (_, low, high) in zip(places, candidates, spans, strict=True):
        lift.plot([place, place], [low, high], color=dots[candidate.verdict]["color"], linewidth=4, alpha=0.5)
    for axes, values in ((lift, [span[0] for span in spans]), (size, sizes)):
        axes.plot(places, values, color=GREY, linewidth=1)
        for place, (member, candidate) in enumerate(members.items()):
            axes.plot(place, values[place], **dots[candidate.verdict])
            if member in result.best.values():
                axes.plot(place, values[place], **ring)
        name_places(axes, [figure(candidate.setting) for candidate in candidates])
    named: list[tuple[str, Pen]] = [(each, dots[each]) for each in dict.fromkeys(one.verdict for one in candidates)]
    if name in result.best:
        named.append(("the best that may launch", ring))
    return Chart([svg(lift), svg(size)], key([*named, *_threshold(result)]))


def sweep(result: Result, group: Candidates) -> Chart:
    known = {estimate.estimator for candidate in group.values() for estimate in candidate.estimates}
    names = [
        name for name in (("pdis", "wpdis", "dr") if "wpdis" in known else ("ips", "snips", "dr")) if name in known
    ]
    pens = {name: pen(index, NEUTRAL[index]) for index, name in enumerate(names)}
    panels = []
    for name, candidate in group.items():
        axes, caps, by_estimator = panel(name, "Cap"), view.caps(candidate), view.by_estimator(candidate)
        for estimator in (estimator for estimator in pens if estimator in by_estimator):
            points = [by_estimator[estimator].get(cap) for cap in caps]
            value = np.array(drawable(point.value if point else None for point in points))
            error = 1.96 * np.array(drawable(point.stderr if point else None for point in points))
            colour = pens[estimator]["color"]
            axes.fill_between(range(len(caps)), value - error, value + error, color=colour, alpha=0.12, linewidth=0)
            axes.plot(value, **pens[estimator])
            if chosen := [place for place, point in enumerate(points) if point and point.chosen_by]:
                axes.plot(chosen, value[chosen], "o", color=colour, markersize=13, fillstyle="none")
        axes.plot([-1, len(caps)], drawable([candidate.logged_value] * 2), **REFERENCE)
        name_places(axes, _cap_names(caps))
        panels.append(svg(axes))
    return Chart(panels, key([*pens.items(), ("production", REFERENCE)]))


def clipping(result: Result, group: Candidates) -> Chart:
    caps = view.caps(*group.values())
    size, lost = panel("Effective sample size after capping", "Cap"), panel("Share of weight lost", "Cap")
    _lines(size, group, lambda one: {caps.index(each.cap): each.ess for each in one.sweep})
    log_scale(size, max((each.ess or 0 for one in group.values() for each in one.sweep), default=0))
    _lines(lost, group, lambda one: {caps.index(each.cap): each.weight_lost for each in one.sweep})
    share_scale(lost)
    for axes in (size, lost):
        name_places(axes, _cap_names(caps))
    return Chart([svg(size), svg(lost)], _key(group))


def weights(result: Result, group: Candidates) -> Chart:
    def histogram(candidate: CandidateResult) -> Curve:
        counts: Counter[float] = Counter()
        for each in candidate.weight_histogram:
            counts[max(round(log2(each.low)), _LEAST_POWER)] += each.units
        return counts

    def weight(power: float, _: object) -> str:
        return "0" if power <= _LEAST_POWER else f"1/{2**-power:.0f}" if power < 0 else figure(2**power, digits=2)

    spread = panel(f"Number of {result.unit}s by weight", "Weight")
    _lines(spread, group, histogram, joined=False)
    log_scale(spread, max(sum(each.units for each in one.weight_histogram) for one in group.values()))
    spread.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    spread.xaxis.set_major_formatter(weight)
    held = panel(f"Share of all weight on the heaviest {result.unit}s", f"Number of {result.unit}s")
    sizes = sorted({int(size) for candidate in group.values() for size in candidate.largest_shares}) or [1]
    _lines(held, group, lambda one: {sizes.index(int(size)): share for size, share in one.largest_shares.items()})
    share_scale(held)
    name_places(held, [f"{size:,}" for size in sizes])
    return Chart([svg(spread), svg(held)], _key(group))


def steps(result: Result, group: Candidates) -> Chart | None:
    if not any(candidate.ess_by_step for candidate in group.values()):
        return None
    axes = panel("Effective sample size", f"Steps into the {result.unit}")
    _lines(axes, group, lambda one: dict(enumerate(one.ess_by_step, 1)))
    reaching = max((candidate.units_by_step for candidate in group.values()), key=sum)
    axes.plot(range(1, len(reaching) + 1), reaching, **_REACHING)
    _ess_scale(axes, result, [*reaching, *(ess for one in group.values() for ess in one.ess_by_step)])
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=ROUND))
    named = [(f"{result.unit}s that reach the step", _REACHING)] if reaching else []
    return Chart([svg(axes)], _key(group, *named, *_threshold(result)))


def days(result: Result, group: Candidates) -> Chart | None:
    dates = {day.date for candidate in group.values() for day in candidate.days}
    if len(dates) < 2:
        return None
    first, count = min(dates), (max(dates) - min(dates)).days + 1
    gaps: dict[float, float | None] = dict.fromkeys(range(count))  # A day without logs breaks the line.
    lift = panel(f"Change in {wording.words(result.reward)}", "Day")
    size, weight = panel("Effective sample size", "Day"), panel("Mean weight (should be near 1)", "Day")
    relative = forest.in_percent(list(group.values()))

    def lifts(candidate: CandidateResult) -> Curve:
        base = (candidate.logged_value or 1) if relative else 1
        return gaps | {(day.date - first).days: day.lift and day.lift / base for day in candidate.days}

    _lines(lift, group, lifts)
    lift.yaxis.set_major_formatter(lambda value, _: forest.lift_tick(value, relative))
    _lines(size, group, lambda one: gaps | {(day.date - first).days: day.ess for day in one.days})
    _lines(weight, group, lambda one: gaps | {(day.date - first).days: day.mean_weight for day in one.days})
    lift.axhline(0, **REFERENCE)
    log_scale(size, max(day.ess or 0 for candidate in group.values() for day in candidate.days))
    weight.axhline(1, **REFERENCE, zorder=1)
    for axes in (lift, size, weight):
        name_places(axes, [f"{first + timedelta(offset):%m-%d}" for offset in range(count)])
    return Chart([svg(lift), svg(size), svg(weight)], _key(group))


def outcomes(result: Result, group: Candidates) -> Chart | None:
    logged = next((candidate.distribution for candidate in group.values() if candidate.distribution), None)
    if not logged:
        return None
    axes = panel(f"Share of {result.unit}s at or below", "Reward")
    for candidate, style in zip(group.values(), _pens(group), strict=True):
        points = candidate.distribution
        values, shares = drawable(point.value for point in points), drawable(point.share for point in points)
        axes.step(values, shares, where="post", markevery=ceil(len(points) / _MOST_MARKERS) or 1, **style)
    shares = [point.logged_share for point in logged]
    axes.step(drawable(point.value for point in logged), shares, where="post", **REFERENCE)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(lambda value, _: figure(value))
    share_scale(axes)
    return Chart([svg(axes)], _key(group, ("production", REFERENCE)))


def _pens(group: Candidates) -> list[Pen]:
    """A candidate's line is a shade of its verdict's colour."""
    shades = [VERDICT_SHADES[candidate.verdict] for candidate in group.values()]
    return [pen(index, own[shades[:index].count(own) % len(own)]) for index, own in enumerate(shades)]


def _key(group: Candidates, *others: tuple[str, Pen]) -> str:
    names = [f"{name}: {candidate.verdict}" for name, candidate in group.items()]
    return key([*zip(names, _pens(group), strict=True), *others])


def _cap_names(caps: Sequence[float | None]) -> list[str]:
    return ["none" if cap is None else figure(cap) for cap in caps]


def _threshold(result: Result) -> list[tuple[str, Pen]]:
    return [(f"the least sample for a launch: {figure(result.min_ess)}", _THRESHOLD)] if result.min_ess else []


def _ess_scale(axes: Axes, result: Result, sizes: Sequence[float | None]) -> None:
    log_scale(axes, max(size or 0 for size in (*sizes, result.min_ess)))
    if result.min_ess:
        axes.axhline(result.min_ess, **_THRESHOLD)


def _lines(axes: Axes, group: Candidates, curve_of: Callable[[CandidateResult], Curve], joined: bool = True) -> None:
    """A line for each candidate. Each is moved a little sideways, so that equal values do not hide one another."""
    for index, (candidate, style) in enumerate(zip(group.values(), _pens(group), strict=True)):
        curve = curve_of(candidate)
        places = sorted(curve)
        shift = 0.5 * (index - (len(group) - 1) / 2) / max(len(group), 3)
        (line,) = axes.plot([place + shift for place in places], drawable(curve[place] for place in places), **style)
        if not joined:
            line.set_linestyle("none")
        elif None not in curve.values():  # Between two gaps, only its marker shows a point.
            line.set_markevery(ceil(len(places) / _MOST_MARKERS) or 1)
