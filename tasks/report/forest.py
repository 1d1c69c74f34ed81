"""Charts with one interval to a line: the candidates' lifts, and predictions beside A/B results."""

from collections.abc import Sequence
from math import isnan

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ope.tasks.report.palette import GREY, INK, PALETTE, VERDICT_COLOURS
from ope.tasks.report.style import ROUND, WIDTH, drawable, label, tick
from ope.tasks.report.view import Document, ranked, sign

LAUNCHES_DRAWN = 20


def lifts(result: Document) -> Figure | None:
    rows = {name: found for name, found in ranked(result).items() if found["lift"] is not None}
    if not rows:
        return None
    page, axes = _forest([label(name) for name in rows], result, 0.34)
    # One hopeless interval must not squeeze the rest into dots: it runs off the chart instead.
    spans = [_span(found) for found in rows.values()]
    widths = sorted(high - low for _, low, high in spans if not isnan(high - low))
    reach = 3 * widths[(len(widths) - 1) // 2] if widths else 0
    edges = _fit(axes, [x for lift, *ends in spans for x in (lift, *(x for x in ends if abs(x - lift) <= reach))])
    for line, found in enumerate(rows.values()):
        colour = VERDICT_COLOURS[found["verdict"]]
        _interval(axes, line, _span(found), colour, edges)
        axes.text(1.02, line, found["verdict"], transform=axes.get_yaxis_transform(), color=colour, va="center")
    return page


def reality(result: Document, launches: Sequence[Document]) -> Figure | None:
    if not (launches := launches[-LAUNCHES_DRAWN:]):
        return None
    page, axes = _forest([f"{label(each['candidate'], 18)}, {each['date']}" for each in launches], result, 0.55)
    sides = {"predicted": (-0.16, PALETTE[0]), "observed": (0.16, INK)}
    edges = _fit(axes, [x for each in launches for side in sides for x in _span(each[side])])
    for line, each in enumerate(launches):
        for side, (shift, colour) in sides.items():
            _interval(axes, line + shift, _span(each[side]), colour, edges)
    marks = [Line2D([], [], color=colour, linewidth=3) for _, colour in sides.values()]
    page.legend(marks, list(sides), loc="upper right", borderaxespad=0, handlelength=1)
    return page


def _span(found: Document) -> list[float]:
    return drawable(found[key] for key in ("lift", "lift_lower", "lift_upper"))


def _forest(names: Sequence[str], result: Document, pitch: float) -> tuple[Figure, Axes]:
    height, left = 0.8 + pitch * len(names), 0.3 + 0.085 * max(map(len, names))
    page = Figure(figsize=(WIDTH, height))
    axes = page.add_axes((left / WIDTH, 0.52 / height, (WIDTH - left - 1) / WIDTH, 1 - 0.8 / height))
    for line, name in enumerate(names):  # far quicker than as many ticks
        axes.text(-0.015, line, name, transform=axes.get_yaxis_transform(), ha="right", va="center", size=10)
    better = "right" if sign(result) == 1 else "left"
    axes.set(yticks=[], ylim=(len(names) - 0.5, -0.5))
    axes.set_xlabel(f"Change in {label(result['reward'])} per {result['unit']}; further {better} is better")
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(9, steps=ROUND))
    axes.xaxis.set_major_formatter(lambda x, _: "+" * int(x > 0) + tick(x))
    axes.grid(axis="x")
    axes.axvline(0, color=GREY, linewidth=1, linestyle="--")
    axes.text(0, 1.02, "production", transform=axes.get_xaxis_transform(), color=GREY, ha="center", va="bottom")
    return page, axes


def _fit(axes: Axes, values: Sequence[float]) -> tuple[float, float]:
    shown = [0.0, *(value for value in values if not isnan(value))]
    room = 0.1 * (max(shown) - min(shown)) or 1
    return axes.set_xlim(min(shown) - room, max(shown) + room)


def _interval(axes: Axes, line: float, span: Sequence[float], colour: str, edges: tuple[float, float]) -> None:
    lift, low, high = span
    axes.plot([max(low, edges[0]), min(high, edges[1])], [line, line], color=colour, linewidth=3, alpha=0.55)
    axes.plot(lift, line, "o", color=colour, markersize=7)
    for edge, beyond, arrow in ((edges[0], low < edges[0], "<"), (edges[1], high > edges[1], ">")):
        if beyond:
            axes.plot(edge, line, arrow, color=colour, markersize=7, clip_on=False)
