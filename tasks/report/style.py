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
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from ope.formatting import figure, one_line, percent
from ope.tasks.report.palette import GREY, INK

WIDTH, TEXT, LINE = 330, 11, 14  # in points: a panel, its letters, and a line of them
ROUND = (1, 2, 5, 10)  # the steps between ticks
MARKERS = "osD^vP"

_DASHES = ("-", (0, (4, 2)), (0, (1, 1.5)), (0, (6, 2, 1, 2)), (1, (2, 4)), (3, (8, 5)))
_SIZE = re.compile(r'width="([\d.]+)pt" height="([\d.]+)pt"')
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

Pen = Mapping[str, Any]  # the keywords of a Matplotlib line
REFERENCE: Pen = {"color": GREY, "linewidth": 1, "linestyle": "--"}


@dataclass(frozen=True)
class Chart:
    """SVG text. The key names the lines of all the panels."""

    panels: Sequence[str]
    key: str = ""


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


def blank(height: float) -> Figure:
    return Figure(figsize=(WIDTH / 72, height / 72))


def write(page: Figure, left: float, top: float, lines: Sequence[str], **style: Any) -> None:
    """Lines of text, placed in points from the top left."""
    for index, line in enumerate(lines):
        page.text(left / WIDTH, 1 - (top + TEXT + index * LINE) / (72 * page.get_figheight()), line, **style)


def panel(title: str, across: str) -> Axes:
    """Axes on a page of their own, under a title that is never cut."""
    lines = wrapped(title, WIDTH - 8)
    height = LINE * len(lines) + 200
    page = blank(height)
    write(page, 2, 0, lines)
    axes = page.add_axes((66 / WIDTH, 42 / height, (WIDTH - 90) / WIDTH, 148 / height), xlabel=across)
    axes.xaxis.set_label_coords(0.5, -0.16)
    axes.yaxis.set_label_coords(0, 0)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=ROUND))
    axes.yaxis.set_major_formatter(tick)
    axes.grid(axis="y")
    return axes


def key(pens: Iterable[tuple[str, Pen]]) -> str:
    """Each line's pen beside its whole name."""
    entries = [(wrapped(name, WIDTH - 46), style) for name, style in pens]
    height = sum(LINE * len(lines) + 3 for lines, _ in entries) + 2
    page, top = blank(height), 0
    for lines, style in entries:
        level = 1 - (top + LINE / 2) / height
        page.add_artist(Line2D([2 / WIDTH, 19 / WIDTH, 36 / WIDTH], [level] * 3, markevery=[1], **style))
        write(page, 42, top, lines)
        top += LINE * len(lines) + 3
    return svg(page)


def log_scale(axes: Axes, largest: float) -> None:
    axes.set_ylim(0.7, max(largest * 1.5, 12))
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(numticks=6))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(tick)


def share_scale(axes: Axes) -> None:
    axes.set(ylim=(-0.04, 1.04), yticks=[0, 0.25, 0.5, 0.75, 1])
    axes.yaxis.set_major_formatter(lambda value, _: percent(value))


def name_places(axes: Axes, names: Sequence[str]) -> None:
    """Names for x = 0, 1, ..., thinned to those that fit, and always with the last."""
    fitting = (WIDTH - 90) // (max(map(_width, names)) + 10)
    places = range(len(names) - 1, -1, -ceil(len(names) / max(fitting, 1)))
    axes.set_xticks(places, [names[place] for place in places])
    axes.set_xlim(-0.4, len(names) - 0.6)


def tick(value: float, _: object = None) -> str:
    """Enough digits to keep close ticks apart, in the room beside the axes."""
    for size, suffix in ((1e9, "B"), (1e6, "M")):
        if size <= abs(value) < 1e15:
            return figure(value / size, digits=6) + suffix
    return figure(value, digits=7)


def wrapped(text: str, width: float) -> list[str]:
    """The whole text, in lines that fit so many points. A line ends at a space or a dash if one is near."""
    lines = [""]
    for character in one_line(text):
        if _width(lines[-1] + character) > width:
            line = lines.pop()
            end = max(map(line.rfind, " -_/")) + 1
            end = end if end > len(line) / 2 else len(line)
            lines += [line[:end], line[end:]]
        lines[-1] += character
    return lines


def _width(text: str) -> float:
    """In points, and on the generous side, since the browser picks the font."""

    def ems(character: str) -> float:
        if unicodedata.east_asian_width(character) in "WFA" or character in "MWmw@%":
            return 1
        return 0.78 if character.isupper() else 0.64

    return TEXT * sum(map(ems, text))


def drawable(values: Iterable[float | None]) -> list[float]:
    """Gaps stand for figures that are absent, or so large that an axis would overflow."""
    return [nan if value is None or abs(value) > 1e100 else value for value in values]


def svg(drawn: Figure | Axes) -> str:
    page = drawn.get_figure(root=True)
    assert page is not None
    # Panels share a page, so each needs ids of its own.
    matplotlib.rcParams["svg.hashsalt"] = str(int(matplotlib.rcParams["svg.hashsalt"]) + 1)
    text = io.StringIO()
    page.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]


def joined(charts: Iterable[Chart], columns: int = 3) -> str:
    """The charts as one SVG picture. A lone panel is that already."""
    rows: list[Sequence[str]] = []
    for chart in charts:
        rows += [[chart.key]] if chart.key else []
        rows += [chart.panels[start : start + columns] for start in range(0, len(chart.panels), columns)]
    if sum(map(len, rows)) == 1:
        return rows[0][0]
    placed, top = [], 0.0
    for row in rows:
        placed += [
            f'<g transform="translate({index * WIDTH} {top})">{_unitless(part)}</g>' for index, part in enumerate(row)
        ]
        top += max(float(_SIZE.findall(part)[0][1]) for part in row)
    width = WIDTH * max(map(len, rows))
    size = f'width="{width}" height="{top}" viewBox="0 0 {width} {top}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(placed)}</svg>'


def _unitless(part: str) -> str:
    return _SIZE.sub(r'width="\1" height="\2"', part, count=1)
