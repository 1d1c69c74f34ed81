"""Charts with one interval to a line: the candidates' lifts, and predictions beside A/B results."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, isnan

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ope.formatting import NOISE, figure, percent
from ope.result import Outcome, Result
from ope.tasks.report import style, view, wording
from ope.tasks.report.palette import NEUTRAL, VERDICT_SHADES
from ope.tasks.report.style import LINE, REFERENCE, ROUND, WIDTH, Chart, drawable

_BARS_TO_A_PANEL = 10
_LAUNCHES_DRAWN = 20
_BAR = 18  # points of height


@dataclass(frozen=True)
class Bar:
    label: str
    colour: str
    span: Sequence[float]  # the estimate, and its lower and upper bounds


def lifts(result: Result) -> Chart | None:
    shown = {name: candidate for name, candidate in view.listed(result).items() if candidate.lift is not None}
    if not shown:
        return None
    relative = in_percent(list(shown.values()))
    bars = [
        Bar(f"{name}: {candidate.verdict}", VERDICT_SHADES[candidate.verdict][0], lift_span(candidate, relative))
        for name, candidate in shown.items()
    ]
    return forest(bars, _axis_label(result), relative)


def reality(result: Result, launches: Sequence[view.ABTest]) -> Chart | None:
    bars = [
        Bar(
            f"{each.candidate}, {each.date}: {side}",
            colour,
            drawable(lift[key] for key in ("lift", "lift_lower", "lift_upper")),
        )
        for each in launches[-_LAUNCHES_DRAWN:]
        for (side, lift), colour in zip(each.sides.items(), NEUTRAL, strict=False)
    ]
    return forest(bars, _axis_label(result), relative=False) if bars else None


def in_percent(outcomes: Sequence[Outcome]) -> bool:
    """Whether every one of these lifts has a meaning as a share of production's value."""
    return all((outcome.logged_value or 0) > NOISE for outcome in outcomes if outcome.lift is not None)


def lift_span(outcome: Outcome, relative: bool) -> list[float]:
    base = (outcome.logged_value or 1) if relative else 1
    return [lift / base for lift in drawable((outcome.lift, outcome.lift_lower, outcome.lift_upper))]


def lift_tick(value: float, relative: bool) -> str:
    return percent(value, "+", digits=5) if relative else figure(value, "+", digits=6)


def limits(spans: Sequence[Sequence[float]]) -> tuple[float, float]:
    """A range that holds 0 and the spans. A hopeless one runs off it, so as not to squeeze the rest into dots."""
    widths = sorted(high - low for _, low, high in spans if high - low > NOISE)
    reach = 3 * widths[(len(widths) - 1) // 2] if widths else 0
    ends = [x for estimate, *bounds in spans for x in (estimate, *(x for x in bounds if abs(x - estimate) <= reach))]
    shown = [0.0, *(x for x in ends if not isnan(x))]
    room = 0.1 * (max(shown) - min(shown))
    room = room if room > NOISE else 0.01
    return min(shown) - room, max(shown) + room


def forest(bars: Sequence[Bar], across: str, relative: bool) -> Chart:
    """Each bar under its whole label. Many bars are dealt over panels that share a scale."""
    edges = limits([bar.span for bar in bars])
    size = 2 * ceil(len(bars) / ceil(len(bars) / _BARS_TO_A_PANEL) / 2)  # An even number keeps pairs together.
    return Chart([_panel(bars[start : start + size], across, relative, edges) for start in range(0, len(bars), size)])


def _axis_label(result: Result) -> str:
    better = "right" if view.sign(result) == 1 else "left"
    return f"Change in {wording.words(result.reward)}; further {better} is better"


def _panel(bars: Sequence[Bar], across: str, relative: bool, edges: tuple[float, float]) -> str:
    labels, caption = [style.wrapped(bar.label, WIDTH - 8) for bar in bars], style.wrapped(across, WIDTH - 8)
    body = sum(LINE * len(lines) + _BAR for lines in labels)
    foot = 24 + LINE * len(caption)
    page = style.blank(body + foot)
    axes = page.add_axes((28 / WIDTH, foot / (body + foot), 1 - 56 / WIDTH, body / (body + foot)))
    axes.set(xlim=edges, ylim=(body, 0), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=ROUND))
    axes.xaxis.set_major_formatter(lambda value, _: lift_tick(value, relative))
    top = 0
    for bar, lines in zip(bars, labels, strict=True):
        style.write(page, 2, top, lines)
        top += LINE * len(lines) + _BAR
        axes.plot([0, 0], [top - _BAR + 1, top - 1], **{**REFERENCE, "linestyle": "-"})
        _interval(axes, top - _BAR / 2, bar, edges)
    style.write(page, WIDTH / 2, body + 20, caption, ha="center")
    return style.svg(page)


def _interval(axes: Axes, level: float, bar: Bar, edges: tuple[float, float]) -> None:
    estimate, low, high = bar.span
    axes.axhline(level, color="#edf0f3", linewidth=1, zorder=0)
    axes.plot([max(low, edges[0]), min(high, edges[1])], [level, level], color=bar.colour, linewidth=4, alpha=0.5)
    axes.plot(estimate, level, "o", color=bar.colour, markersize=6)
    for edge, beyond, arrow in ((edges[0], low < edges[0], "<"), (edges[1], high > edges[1], ">")):
        if beyond:
            axes.plot(edge, level, arrow, color=bar.colour, markersize=7, clip_on=False)
