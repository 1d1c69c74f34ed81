"""A plan's options side by side: how long each takes, and what it costs."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from ope.planning.plan import CandidatePlan, Plan
from ope.tasks.report import style, wording
from ope.tasks.report.palette import GREY, NEUTRAL, VERDICT_SHADES
from ope.tasks.report.style import LINE, REFERENCE, ROUND, WIDTH, Chart

_ROW, _LABELS, _FOOT = 20, 112, 24  # in points
_LONGEST = 365  # days; the cost of anything longer would squeeze the rest


def chart(candidate: CandidatePlan, labels: Sequence[str], plan: Plan) -> Chart:
    options, in_days = candidate.options, any(option.days for option in candidate.options)
    colours = [VERDICT_SHADES["launch"][0] if option == candidate.cheapest else NEUTRAL[0] for option in options]
    present = (plan.window_days if in_days else candidate.rows) or 0
    with style.styled():
        line = "" if not present else "; the line is the window" if in_days else "; the line is the present logs"
        length = _panel(f"{'Days' if in_days else 'Rows'} to a verdict{line}", labels)
        sizes = [option.days if in_days else option.rows for option in options]
        known = [size for size in (*sizes, present) if size] or [1]
        length.set(xscale="log", xlim=(min(known) / 3, max(*known, 4 * min(known)) * 3))
        length.xaxis.set_major_locator(LogLocator(numticks=4))
        length.xaxis.set_minor_locator(NullLocator())
        length.xaxis.set_major_formatter(style.tick)
        length.barh(range(len(sizes)), [size or 0 for size in sizes], 0.6, color=colours)
        if present:
            length.axvline(present, **REFERENCE)
        cost = _panel(f"Expected cost in {wording.words(plan.reward)}, with a line to the worst case", labels)
        cost.xaxis.set_major_locator(MaxNLocator(3, steps=ROUND))
        cost.xaxis.set_major_formatter(style.tick)
        cost.axvline(0, **REFERENCE)
        for place, (option, colour) in enumerate(zip(options, colours, strict=True)):
            if option.rows is None:
                length.text(0.02, place, "never", va="center", color=GREY, transform=length.get_yaxis_transform())
            elif option.cost is not None and (option.days or 0) <= _LONGEST:
                cost.plot(
                    style.drawable([option.cost, option.worst_cost]), [place] * 2, "o-", color=colour, markevery=[0]
                )
        return Chart([style.svg(length), style.svg(cost)])


def _panel(title: str, labels: Sequence[str]) -> Axes:
    lines, body = style.wrapped(title, WIDTH - 8), _ROW * len(labels)
    height = LINE * max(len(lines), 2) + 6 + body + _FOOT
    page = style.blank(height)
    style.write(page, 2, 0, lines)
    axes = page.add_axes((_LABELS / WIDTH, _FOOT / height, 1 - (_LABELS + 28) / WIDTH, body / height))
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="x")
    return axes
