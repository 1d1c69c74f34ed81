"""Charts with a line for each thing: the candidates' lifts, predictions beside A/B results, and a plan's options."""

from collections.abc import Iterator, Sequence
from math import isnan
from typing import NamedTuple

from matplotlib.axes import Axes

from ope.formatting import NOISE
from ope.planning.plan import CandidatePlan, Plan
from ope.result import Outcome, Result
from ope.tasks.report import style, view, wording
from ope.tasks.report.palette import GREY, NEUTRAL, VERDICT_SHADES
from ope.tasks.report.style import LINE, REFERENCE, WIDTH, Chart, drawable

Whisker = Sequence[float]  # an estimate, and its lower and upper bounds
_BARS_TO_A_PANEL = 10
_TESTS_DRAWN = 20
_BAR = 18  # points of height


class Bar(NamedTuple):
    label: str
    colour: str
    span: Whisker


def lifts(result: Result) -> Chart | None:
    shown = {name: candidate for name, candidate in view.listed(result).items() if candidate.lift is not None}
    drawn, relative = spans(list(shown.values()))
    bars = [
        Bar(f"{name}: {candidate.verdict}", VERDICT_SHADES[candidate.verdict][0], span)
        for (name, candidate), span in zip(shown.items(), drawn, strict=True)
    ]
    return _forest(result, style.dealt(bars, _BARS_TO_A_PANEL), relative)


def ab_results(result: Result, ab_tests: Sequence[view.ABTest]) -> Chart | None:
    def bars(test: view.ABTest) -> Iterator[Bar]:
        for (side, lift), colour in zip(test.sides.items(), NEUTRAL, strict=False):
            span = drawable((lift.lift, lift.lift_lower, lift.lift_upper))
            yield Bar(f"{test.candidate}, {test.date}: {side}", colour, span)

    groups = style.dealt(ab_tests[-_TESTS_DRAWN:], _BARS_TO_A_PANEL // 2)
    return _forest(result, [[bar for test in group for bar in bars(test)] for group in groups], relative=False)


def options(plan: Plan, candidate: CandidatePlan) -> Chart:
    """How long each takes, and what it costs."""
    in_days = any(option.days for option in candidate.options)
    sizes = [(option.days if in_days else option.rows) or 0 for option in candidate.options]
    present = plan.window_days if in_days else candidate.rows
    line = f"; the line is {'the window' if in_days else 'the present logs'}" if present else ""
    titles = (f"{'Days' if in_days else 'Rows'} to a verdict{line}", "Expected cost, with a line to the worst case")
    with style.styled():
        length, cost = (style.bar_panel(title, [each.label for each in candidate.options]) for title in titles)
        known = [size for size in (*sizes, present) if size] or [1]
        length.set(xscale="log", xlim=(min(known) / 3, max(*known, 4 * min(known)) * 3))
        style.log_ticks(length.xaxis, 4)
        if present:
            length.axvline(present, **REFERENCE)
        style.round_ticks(cost.xaxis, 3)
        cost.axvline(0, **REFERENCE)
        for place, option in enumerate(candidate.options):
            colour = VERDICT_SHADES["launch"][0] if option == candidate.proposed else NEUTRAL[0]
            length.barh(place, sizes[place], 0.6, color=colour)
            if option.rows is None:
                length.text(0.02, place, "never", va="center", color=GREY, transform=length.get_yaxis_transform())
            if option.within_a_year:  # The cost of anything longer would squeeze the rest.
                cost.plot(drawable([option.cost, option.worst_cost]), [place] * 2, "o-", color=colour, markevery=[0])
        return Chart.of([length, cost])


def spans(outcomes: Sequence[Outcome]) -> tuple[list[Whisker], bool]:
    """Their lifts on one scale, and whether that is a share of production's value."""
    relative = all(view.Change.of(outcome).relative for outcome in outcomes if outcome.lift is not None)
    changes = (view.Change.of(outcome, relative) for outcome in outcomes)
    return [drawable((change.estimate, change.lower, change.upper)) for change in changes], relative


def limits(spans: Sequence[Whisker]) -> tuple[float, float]:
    """A range that holds 0 and the spans. A hopeless one runs off it, so as not to squeeze the rest into dots."""
    widths = sorted(high - low for _, low, high in spans if high - low > NOISE)
    reach = 3 * widths[(len(widths) - 1) // 2] if widths else 0
    ends = [x for estimate, *bounds in spans for x in (estimate, *(x for x in bounds if abs(x - estimate) <= reach))]
    shown = [0.0, *(x for x in ends if not isnan(x))]
    room = 0.1 * (max(shown) - min(shown))
    room = room if room > NOISE else 0.01
    return min(shown) - room, max(shown) + room


def _forest(result: Result, groups: Sequence[Sequence[Bar]], relative: bool) -> Chart | None:
    """A panel for each group, on a scale that they share."""
    better = "right" if view.sign(result) == 1 else "left"
    caption = style.wrapped(f"Change in {wording.words(result.reward)}; further {better} is better")
    edges = limits([bar.span for bars in groups for bar in bars])
    return Chart.of([_panel(bars, caption, relative, edges) for bars in groups]) if groups else None


def _panel(bars: Sequence[Bar], caption: Sequence[str], relative: bool, edges: tuple[float, float]) -> Axes:
    """Each bar under its whole label."""
    labels = [style.wrapped(bar.label) for bar in bars]
    body = sum(LINE * len(lines) + _BAR for lines in labels)
    axes = style.framed(body, top=0, bottom=24 + LINE * len(caption), left=28, right=28)
    axes.set(xlim=edges, ylim=(body, 0), yticks=[])
    axes.spines["left"].set_visible(False)
    style.round_ticks(axes.xaxis, 4)
    style.lift_ticks(axes.xaxis, relative)
    top = 0
    for bar, lines in zip(bars, labels, strict=True):
        style.write(axes, 2, top, lines)
        top += LINE * len(lines) + _BAR
        axes.plot([0, 0], [top - _BAR + 1, top - 1], color=GREY, linewidth=1)
        _interval(axes, top - _BAR / 2, bar, edges)
    style.write(axes, WIDTH / 2, body + 20, caption, ha="center")
    return axes


def _interval(axes: Axes, level: float, bar: Bar, edges: tuple[float, float]) -> None:
    estimate, low, high = bar.span
    axes.axhline(level, color="#edf0f3", linewidth=1, zorder=0)
    axes.plot([max(low, edges[0]), min(high, edges[1])], [level, level], color=bar.colour, linewidth=4, alpha=0.5)
    axes.plot(estimate, level, "o", color=bar.colour, markersize=6)
    for edge, beyond, arrow in ((edges[0], low < edges[0], "<"), (edges[1], high > edges[1], ">")):
        if beyond:
            axes.plot(edge, level, arrow, color=bar.colour, markersize=7, clip_on=False)
