"""Charts with a line for each thing: the candidates' lifts, predictions beside A/B results, and a plan's options."""

from collections.abc import Iterable, Iterator, Sequence
from math import isnan
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from ope.formatting import NOISE, figure
from ope.planning.plan import CandidatePlan, Plan
from ope.result import CandidateResult, Outcome, Result
from ope.tasks.report import style, view, wording
from ope.tasks.report.palette import GREY, NEUTRAL, VERDICT_SHADES
from ope.tasks.report.style import LINE, REFERENCE, WIDE, WIDTH, Chart, drawable

Whisker = Sequence[float]  # an estimate, and its lower and upper bounds
_TESTS_DRAWN = 20
_BAR = 18  # points of height
_LONGEST_TEXT = 170  # points of width, either side of the bars on a wide page


class Bar(NamedTuple):
    label: str
    colour: str
    span: Whisker
    figures: str


def lifts(result: Result) -> Chart | None:
    shown = {name: each for name, each in view.contenders(result).items() if each.lift is not None}
    drawn, relative = spans(list(shown.values()))
    bars = [
        Bar(f"{name}: {each.verdict}", VERDICT_SHADES[each.verdict][0], span, view.Change.of(each, relative).bounds)
        for (name, each), span in zip(shown.items(), drawn, strict=True)
    ]
    return _forest(result, bars, relative, limits(drawn, list(shown.values()))) if bars else None


def ab_results(result: Result, ab_tests: Sequence[view.ABTest]) -> Chart | None:
    def pair(test: view.ABTest) -> Iterator[Bar]:
        for (side, lift), colour in zip(test.sides.items(), NEUTRAL, strict=False):
            ends = (lift.lift, lift.lift_lower, lift.lift_upper)
            yield Bar(f"{test.candidate}, {test.date}: {side}", colour, drawable(ends), figure(lift.lift, "+", 3))

    bars = [bar for test in ab_tests[-_TESTS_DRAWN:] for bar in pair(test)]
    return _forest(result, bars, False, limits([bar.span for bar in bars])) if bars else None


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
    """Their lifts on one scale, and whether that is a share of the value to beat."""
    relative = all(view.Change.of(outcome).relative for outcome in outcomes if outcome.lift is not None)
    changes = (view.Change.of(outcome, relative) for outcome in outcomes)
    return [drawable((change.estimate, change.lower, change.upper)) for change in changes], relative


def limits(spans: Sequence[Whisker], candidates: Sequence[CandidateResult] = ()) -> tuple[float, float]:
    """A range that holds 0 and the bars that decide: the launches, or else the narrowest of the best verdict.

    The other bars are added as far as they lie near those. A hopeless one runs off, so as not to squeeze them to dots.
    """
    ranks = [view.VERDICTS.index(candidate.verdict) for candidate in candidates] or [0] * len(spans)
    bounded = [(rank, span) for rank, span in zip(ranks, spans, strict=True) if span[2] - span[1] > NOISE]
    bounded.sort(key=lambda pair: (pair[0], pair[1][2] - pair[1][1]))
    deciding = [span for rank, span in bounded if rank == 0] or [span for _, span in bounded[:1]] or spans
    low, high = _extent(end for span in deciding for end in span)
    reach = high - low
    low, high = _extent(end for span in spans for end in span if low - reach <= end <= high + reach)
    room = 0.06 * (high - low) if high - low > NOISE else 0.01
    return low - room, high + room


def _extent(ends: Iterable[float]) -> tuple[float, float]:
    with_zero = [0.0, *(end for end in ends if not isnan(end))]
    return min(with_zero), max(with_zero)


def _forest(result: Result, bars: Sequence[Bar], relative: bool, edges: tuple[float, float]) -> Chart:
    """Drawn twice: for a phone with each bar under its label, and for a page with each between label and figures."""
    better = "right" if view.sign(result) == 1 else "left"
    caption = f"Change in {wording.words(result.reward)}; further {better} is better"
    return Chart.of([_narrow(bars, caption, relative, edges)], wide=_wide(bars, caption, relative, edges))


def _narrow(bars: Sequence[Bar], caption: str, relative: bool, edges: tuple[float, float]) -> Axes:
    labels = [style.wrapped(f"{bar.label}, {bar.figures}") for bar in bars]
    axes = _scale(sum(LINE * len(lines) + _BAR for lines in labels), caption, relative, edges, WIDTH, (28, 28))
    top = 0
    for bar, lines in zip(bars, labels, strict=True):
        style.write(axes, 2, top, lines)
        top += LINE * len(lines) + _BAR
        axes.plot([0, 0], [top - _BAR + 1, top - 1], color=GREY, linewidth=1)
        _interval(axes, top - _BAR / 2, bar, edges)
    return axes


def _wide(bars: Sequence[Bar], caption: str, relative: bool, edges: tuple[float, float]) -> Axes:
    texts = [[style.wrapped(text, _LONGEST_TEXT) for text in (bar.label, bar.figures)] for bar in bars]
    names, numbers = (max(style.width(line) for lines in side for line in lines) for side in zip(*texts, strict=True))
    heights = [LINE * max(map(len, pair)) + 10 for pair in texts]
    axes = _scale(sum(heights), caption, relative, edges, WIDE, (names + 14, numbers + 14))
    axes.axvline(0, color=GREY, linewidth=1)
    top = 0
    for bar, (label, figures), height in zip(bars, texts, heights, strict=True):
        for left, lines in ((2, label), (WIDE - numbers, figures)):
            style.write(axes, left, top + (height - LINE * len(lines)) / 2, lines)
        _interval(axes, top + height / 2, bar, edges)
        top += height
    return axes


def _scale(
    height: float, caption: str, relative: bool, edges: tuple[float, float], width: float, margins: tuple[float, float]
) -> Axes:
    """Empty axes, measured down in points, with the ticks and the caption below."""
    (left, right), lines = margins, style.wrapped(caption)
    axes = style.framed(height, top=0, bottom=24 + LINE * len(lines), left=left, right=right, across=width)
    axes.set(xlim=edges, ylim=(height, 0), yticks=[])
    axes.spines["left"].set_visible(False)
    style.round_ticks(axes.xaxis, 4 if width == WIDTH else 6)
    style.lift_ticks(axes.xaxis, relative)
    style.write(axes, (left + width - right) / 2, height + 20, lines, ha="center")
    return axes


def _interval(axes: Axes, level: float, bar: Bar, edges: tuple[float, float]) -> None:
    estimate, low, high = bar.span
    axes.axhline(level, color="#edf0f3", linewidth=1, zorder=0)
    axes.plot(np.clip([low, high], *edges), [level, level], color=bar.colour, linewidth=4, alpha=0.5)
    axes.plot(estimate, level, "o", color=bar.colour, markersize=6)
    for edge, beyond, arrow in ((edges[0], low < edges[0], "<"), (edges[1], high > edges[1], ">")):
        if beyond:
            axes.plot(edge, level, arrow, color=bar.colour, markersize=7, clip_on=False)
