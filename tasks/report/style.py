"""Matplotlib, set up to draw small SVG panels quickly. Layout is by hand, since its layout engines draw twice.

A chart is several panels, each as wide as a phone. The page sets them side by side where there is room.
"""

import io
import re
import threading
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil, nan
from typing import Any, Self, TypeVar

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from ope.formatting import figure, one_line, percent
from ope.tasks.report.palette import GREY, INK

WIDTH, TEXT, LINE = 330, 11, 14  # in points: a panel, its letters, and a line of them
WIDE = 720  # in points: a panel across the whole page
ROUND = (1, 2, 5, 10)  # the steps between ticks
MARKERS = "osD^vP"

_DASHES = ("-", (0, (4, 2)), (0, (1, 1.5)), (0, (6, 2, 1, 2)), (1, (2, 4)), (3, (8, 5)))
_HEIGHT = re.compile(r'height="([\d.]+)pt"')
_LOCK = threading.Lock()  # Matplotlib's settings are global.
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "0",
    "text.parse_math": False,  # A `$` in a name is a dollar.
    "font.size": TEXT,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": INK,
    "axes.edgecolor": "#cbd2d9",
    "axes.labelcolor": "#52606d",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}

Item = TypeVar("Item")
Pen = Mapping[str, Any]  # the keywords of a Matplotlib line
REFERENCE: Pen = {"color": GREY, "linewidth": 1, "linestyle": "--"}


@dataclass(frozen=True)
class Chart:
    """SVG text. The key names the lines of all the panels."""

    panels: Sequence[str]
    key: str = ""
    wide: str = ""  # one panel that stands for them all, where the page has room

    @classmethod
    def of(cls, panels: Iterable[Axes], pens: Mapping[str, Pen] | None = None, wide: Axes | None = None) -> Self:
        return cls([_svg(axes) for axes in panels], _svg(_key(pens)) if pens else "", _svg(wide) if wide else "")


@contextmanager
def styled() -> Iterator[None]:
    """Everything is drawn inside this."""
    with _LOCK, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, in its own fonts.
        yield


def pen(index: int, colour: str) -> Pen:
    """Each has its own dashes and hollow marker, and the first is broad, so that lines which coincide all show."""
    return {
        "color": colour,
        "linestyle": _DASHES[index],
        "linewidth": 1.4 if index else 3,
        "marker": MARKERS[index],
        "markersize": 5,
        "fillstyle": "none" if index else "full",
    }


def dealt(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """In as few groups as hold them, of about one size."""
    size = ceil(len(items) / ceil(len(items) / most)) if items else 1
    return [items[start : start + size] for start in range(0, len(items), size)]


def framed(body: float, top: float, bottom: float, left: float, right: float, across: float = WIDTH) -> Axes:
    """Axes on a page of their own, with their height and margins in points."""
    height = top + body + bottom
    page = Figure(figsize=(across / 72, height / 72))
    return page.add_axes((left / across, bottom / height, 1 - (left + right) / across, body / height))


def write(axes: Axes, left: float, top: float, lines: Sequence[str], **style: Any) -> None:
    """Lines of text, placed in points from the top left of the page."""
    for index, line in enumerate(lines):
        place = (left, -top - TEXT - index * LINE)
        axes.annotate(line, (0, 1), place, "figure fraction", "offset points", **style)


def panel(title: str, across: str) -> Axes:
    """For lines, under a title that is never cut."""
    lines = wrapped(title)
    axes = framed(148, top=LINE * len(lines) + 10, bottom=42, left=66, right=24)
    write(axes, 2, 0, lines)
    axes.set_xlabel(across)
    axes.xaxis.set_label_coords(0.5, -0.16)  # A label with no fixed place has Matplotlib measure every tick.
    axes.yaxis.set_label_coords(0, 0)
    round_ticks(axes.yaxis, 5)
    axes.grid(axis="y")
    return axes


def bar_panel(title: str, labels: Sequence[str]) -> Axes:
    """With a row for each label, from the top."""
    axes = framed(20 * len(labels), top=2 * LINE + 6, bottom=24, left=112, right=28)
    write(axes, 2, 0, wrapped(title))
    axes.set(ylim=(len(labels) - 0.5, -0.5), yticks=range(len(labels)), yticklabels=labels)
    axes.grid(axis="x")
    return axes


def _key(pens: Mapping[str, Pen]) -> Axes:
    """Each line's pen beside its whole name."""
    names = [wrapped(name, WIDTH - 46) for name in pens]
    height, top = sum(LINE * len(lines) + 3 for lines in names) + 2, 0
    axes = framed(height, 0, 0, 0, 0)
    axes.set(xlim=(0, WIDTH), ylim=(height, 0))
    axes.set_axis_off()
    for lines, style in zip(names, pens.values(), strict=True):
        axes.plot([2, 19, 36], [top + LINE / 2] * 3, markevery=[1], **style)
        write(axes, 42, top, lines)
        top += LINE * len(lines) + 3
    return axes


def round_ticks(axis: Axis, most: int) -> None:
    axis.set_major_locator(MaxNLocator(most, steps=ROUND))
    axis.set_major_formatter(_tick)


def log_ticks(axis: Axis, most: int) -> None:
    axis.set_major_locator(LogLocator(numticks=most))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(_tick)


def lift_ticks(axis: Axis, relative: bool) -> None:
    axis.set_major_formatter(lambda value, _: percent(value, "+", 5) if relative else figure(value, "+", 6))


def log_scale(axes: Axes) -> None:
    """For counts that have been drawn."""
    axes.set_ylim(0.7, max(axes.dataLim.y1 * 1.5, 12))
    axes.set_yscale("log")
    log_ticks(axes.yaxis, 6)


def share_scale(axes: Axes) -> None:
    axes.set(ylim=(-0.04, 1.04), yticks=[0, 0.25, 0.5, 0.75, 1])
    axes.yaxis.set_major_formatter(lambda value, _: percent(value))


def name_places(axes: Axes, names: Sequence[str]) -> None:
    """Names for x = 0, 1, ..., thinned to those that fit, and always with the last."""
    fitting = (WIDTH - 90) // (max(map(width, names)) + 10)
    places = range(len(names) - 1, -1, -ceil(len(names) / max(fitting, 1)))
    axes.set_xticks(places, [names[place] for place in places])
    axes.set_xlim(-0.4, len(names) - 0.6)


def _tick(value: float, _: object) -> str:
    """Enough digits to keep close ticks apart, in the room beside the axes."""
    for size, suffix in ((1e9, "B"), (1e6, "M")):
        if size <= abs(value) < 1e15:
            return figure(value / size, digits=6) + suffix
    return figure(value, digits=7)


def wrapped(text: str, room: float = WIDTH - 8) -> list[str]:
    """The whole text, in lines that fit so many points. A line ends at a space or a dash if one is near."""
    lines = [""]
    for character in one_line(text):
        if width(lines[-1] + character) > room:
            line = lines.pop()
            end = max(map(line.rfind, " -_/")) + 1
            end = end if end > len(line) / 2 else len(line)
            lines += [line[:end], line[end:]]
        lines[-1] += character
    return lines


def width(text: str) -> float:
    """In points, and on the generous side, since the browser picks the font."""

    def ems(character: str) -> float:
        if unicodedata.east_asian_width(character) in "WFA" or character in "MWmw@%":
            return 1
        return 0.78 if character.isupper() else 0.64

    return TEXT * sum(map(ems, text))


def drawable(values: Iterable[float | None]) -> list[float]:
    """Gaps stand for figures that are absent, or so large that an axis would overflow."""
    return [nan if value is None or abs(value) > 1e100 else value for value in values]


def _fit_ticks(axes: Axes) -> None:
    """Widen the left margin where the figures beside it are long, as very small ones are."""
    labels = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks())) if axes.axison else []
    longest, box = max((width(label) + 4 for label in labels), default=0), axes.get_position()
    needed = min(longest / WIDTH, 0.5)
    if needed > box.x0:
        axes.set_position((needed, box.y0, box.x1 - needed, box.height))


def _svg(axes: Axes) -> str:
    _fit_ticks(axes)
    page = axes.get_figure(root=True)
    assert page is not None
    # Panels share a page, so each needs ids of its own.
    matplotlib.rcParams["svg.hashsalt"] = str(int(matplotlib.rcParams["svg.hashsalt"]) + 1)
    text = io.StringIO()
    page.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]


def joined(charts: Sequence[Chart], columns: int = 3) -> str:
    """The charts as one SVG picture. A lone panel is that already."""
    if len(charts) == 1 and charts[0].wide:
        return charts[0].wide
    rows: list[Sequence[str]] = []
    for chart in charts:
        rows += [[chart.key]] if chart.key else []
        rows += [chart.panels[start : start + columns] for start in range(0, len(chart.panels), columns)]
    if sum(map(len, rows)) == 1:
        return rows[0][0]
    placed, top = [], 0.0
    for row in rows:
        for index, part in enumerate(row):
            placed.append(part.replace("<svg", f'<svg x="{index * WIDTH}pt" y="{top}pt"', 1))
        top += max(float(_HEIGHT.findall(part)[0]) for part in row)
    across = WIDTH * max(map(len, rows))
    size = f'width="{across}" height="{top}" viewBox="0 0 {across * 4 / 3} {top * 4 / 3}"'  # A point is 4/3 of a unit.
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(placed)}</svg>'
