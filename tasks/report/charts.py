"""The report's charts. Each is None when the result has nothing for it."""

from collections.abc import Sequence
from math import log2

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ope.formatting import figure
from ope.tasks.report import forest
from ope.tasks.report.palette import ESTIMATOR_COLOURS, GREY, PALETTE
from ope.tasks.report.style import drawable, label, log_scale, name_places, panels, styled, svg
from ope.tasks.report.view import Document, estimates, featured, share

Curve = dict[float, float | None]


def charts(result: Document, launches: Sequence[Document] = ()) -> dict[str, str]:
    """SVG text by name."""
    with styled():
        pages = {"lifts": forest.lifts(result), "reality": forest.reality(result, launches)}
        if shown := featured(result):
            for chart in (sweep, clipping, weights, steps, days, outcomes):
                pages[chart.__name__] = chart(shown, result["unit"])
        return {name: svg(page) for name, page in pages.items() if page}


def sweep(shown: dict[str, Document], unit: str) -> Figure:
    names = ["pdis", "wpdis"] if any("wpdis" in estimates(found)[1] for found in shown.values()) else ["ips", "snips"]
    has_model = any("dr" in estimates(found)[1] for found in shown.values())
    colours = dict(zip(names + ["dr"] * has_model, ESTIMATOR_COLOURS, strict=False))
    page, made = panels([label(name, 24) for name in shown], "Cap", [*colours.items(), ("production", GREY)])
    for axes, found in zip(made, shown.values(), strict=True):
        caps, by_estimator = estimates(found)
        for estimator in (name for name in colours if name in by_estimator):
            points = [by_estimator[estimator].get(cap, {}) for cap in caps]
            value, error = (np.array(drawable(point.get(key) for point in points)) for key in ("value", "stderr"))
            band = value - 1.96 * error, value + 1.96 * error
            axes.fill_between(range(len(caps)), *band, color=colours[estimator], alpha=0.15, linewidth=0)
            axes.plot(value, "o-", color=colours[estimator])
            if chosen := [place for place, point in enumerate(points) if point.get("chosen_by")]:
                axes.plot(chosen, value[chosen], "o", color=colours[estimator], markersize=10, fillstyle="none")
        axes.plot([-1, len(caps)], drawable([found["logged_value"]] * 2), "--", color=GREY, linewidth=1)
        name_places(axes, _cap_names(caps), 5)
    return page


def clipping(shown: dict[str, Document], unit: str) -> Figure:
    caps = [*sorted({each["cap"] for found in shown.values() for each in found["sweep"]} - {None}), None]
    page, (size, lost) = panels(["Effective sample size after capping", "Share of weight lost"], "Cap", _key(shown))
    for axes, key in ((size, "ess"), (lost, "weight_lost")):
        curves: list[Curve] = [
            {caps.index(each["cap"]): each[key] for each in found["sweep"]} for found in shown.values()
        ]
        _lines(axes, curves, log=key == "ess", shares=key != "ess")
        name_places(axes, _cap_names(caps), 10)
    return page


def weights(shown: dict[str, Document], unit: str) -> Figure:
    titles = [f"Number of {unit}s by weight", f"Share of all weight held by the heaviest {unit}s"]
    page, (spread, held) = panels(titles, "Weight", _key(shown))
    bins = [{round(log2(each["low"])): each["units"] for each in found["weight_histogram"]} for found in shown.values()]
    # The smallest weights count for nothing, and share a bin.
    first = max(min((power for counts in bins for power in counts), default=0), -7)
    powers = range(first, max([first, *(power for counts in bins for power in counts)]) + 1)
    width = 0.9 / len(bins)
    for index, counts in enumerate(bins):
        heights = [sum(n for power, n in counts.items() if max(power, first) == each) for each in powers]
        bars = [(power + 0.05 + index * width, height) for power, height in zip(powers, heights, strict=True) if height]
        corners = [[(x, 0.1), (x, height), (x + width, height), (x + width, 0.1)] for x, height in bars]
        spread.add_collection(PolyCollection(corners, color=PALETTE[index], linewidth=0))  # `bar` is ten times slower
    spread.set_xlim(first, powers.stop)
    log_scale(spread, max(sum(counts.values()) for counts in bins))
    spread.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    spread.xaxis.set_major_formatter(lambda x, _: "0" if x <= -7 else f"1/{2**-x:.0f}" if x < 0 else figure(2**x))
    sizes = sorted({int(size) for found in shown.values() for size in found["largest_shares"]}) or [1]
    shares = [found["largest_shares"] for found in shown.values()]
    _lines(held, [{sizes.index(int(size)): part for size, part in each.items()} for each in shares], shares=True)
    name_places(held, [f"{size:,}" for size in sizes], 10)
    held.set_xlabel(f"Number of {unit}s")
    return page


def steps(shown: dict[str, Document], unit: str) -> Figure | None:
    if not any(found["ess_by_step"] for found in shown.values()):
        return None
    page, (axes,) = panels(["Effective sample size"], f"Steps into the {unit}", _key(shown))
    _lines(axes, [dict(enumerate(found["ess_by_step"], 1)) for found in shown.values()], log=True)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    return page


def days(shown: dict[str, Document], unit: str) -> Figure | None:
    dates = [np.datetime64(day["date"]) for found in shown.values() for day in found["days"]]
    if len(set(dates)) < 2:
        return None
    place = {str(date): index for index, date in enumerate(np.arange(min(dates), max(dates) + 1))}
    page, made = panels(["Lift", "Effective sample size", "Mean weight (should be near 1)"], "Day", _key(shown))
    gaps: Curve = dict.fromkeys(place.values())  # a day without logs breaks the line
    for axes, key in zip(made, ("lift", "ess", "mean_weight"), strict=True):
        curves = [gaps | {place[day["date"]]: day[key] for day in found["days"]} for found in shown.values()]
        _lines(axes, curves, log=key == "ess")
        name_places(axes, [date[5:] for date in place], 5)
        if key != "ess":
            axes.axhline(key == "mean_weight", color=GREY, linewidth=1, linestyle="--")
    return page


def outcomes(shown: dict[str, Document], unit: str) -> Figure | None:
    curves = [found["distribution"] for found in shown.values()]
    if not any(curves):
        return None
    page, (axes,) = panels([f"Share of {unit}s at or below"], "Reward", [*_key(shown), ("production", GREY)])
    lines = [(curve, "share", colour) for curve, colour in zip(curves, PALETTE, strict=False)]
    for curve, key, colour in [*lines, (next(filter(None, curves)), "logged_share", GREY)]:
        axes.step(*(drawable(point[each] for point in curve) for each in ("value", key)), where="post", color=colour)
    _lines(axes, [], shares=True)
    return page


def _key(shown: dict[str, Document]) -> list[tuple[str, str]]:
    return list(zip(shown, PALETTE, strict=False))


def _cap_names(caps: Sequence[float | None]) -> list[str]:
    return ["none" if cap is None else figure(cap) for cap in caps]


def _lines(axes: Axes, curves: Sequence[Curve], *, log: bool = False, shares: bool = False) -> None:
    for curve, colour in zip(curves, PALETTE, strict=False):
        places = sorted(curve)
        axes.plot(places, drawable(curve[x] for x in places), "o-" if len(curve) <= 40 else "-", color=colour)
    if log:
        log_scale(axes, max((value or 0 for curve in curves for value in curve.values()), default=0))
    if shares:
        axes.set(ylim=(-0.03, 1.03), yticks=[0, 0.25, 0.5, 0.75, 1])
        axes.yaxis.set_major_formatter(lambda value, _: share(value))
