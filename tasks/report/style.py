"""Matplotlib, set up to draw small SVG charts quickly. Layout is by hand, since its layout engines draw twice."""

import io
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import ceil, nan

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from ope.formatting import printable
from ope.tasks.report.palette import INK

WIDTH = 11.0  # inches
ROUND = (1, 2, 5, 10)  # the steps between ticks

_LOCK = threading.Lock()  # Matplotlib's settings are global
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ope",
    "text.parse_math": False,  # a `$` in a name is a dollar
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": INK,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.edgecolor": "#cbd2d9",
    "axes.labelcolor": "#52606d",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.markersize": 3.5,
    "legend.frameon": False,
}


@contextmanager
def styled() -> Iterator[None]:
    with _LOCK, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        yield


def panels(titles: Sequence[str], across: str, key: Sequence[tuple[str, str]]) -> tuple[Figure, list[Axes]]:
    """Rows of up to four panels that share an x label, under a key of names and colours."""
    rows = ceil(len(titles) / 4)
    columns, head = ceil(len(titles) / rows), 0.1 + 0.22 * ceil(len(key) / 4)
    height, step = head + 2.6 * rows, WIDTH / columns
    page, made = Figure(figsize=(WIDTH, height)), []
    for index, title in enumerate(titles):
        row, column = divmod(index, columns)
        left, bottom = column * step + 0.7, (rows - 1 - row) * 2.6 + 0.5
        axes = page.add_axes((left / WIDTH, bottom / height, (step - 0.9) / WIDTH, 1.8 / height), title=title)
        axes.set_xlabel(across)
        axes.xaxis.set_label_coords(0.5, -0.14)
        axes.yaxis.set_label_coords(0, 0)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=ROUND))
        axes.yaxis.set_major_formatter(tick)
        axes.grid(axis="y")
        made.append(axes)
    marks = [Line2D([], [], color=colour, linewidth=3) for _, colour in key]
    page.legend(marks, [label(name) for name, _ in key], loc="upper left", ncols=4 + (len(key) == 5), borderaxespad=0)
    return page, made


def log_scale(axes: Axes, largest: float) -> None:
    axes.set_ylim(0.8, max(largest * 1.5, 12))
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(numticks=6))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(tick)


def name_places(axes: Axes, names: Sequence[str], most: int) -> None:
    """Names for x = 0, 1, ..., thinned to `most`, and always with the last."""
    places = range(len(names) - 1, -1, -ceil(len(names) / most))
    axes.set_xticks(places, [names[place] for place in places])
    axes.set_xlim(-0.4, len(names) - 0.6)


def tick(value: float, _: object = None) -> str:
    """Enough digits to keep close ticks apart."""
    return f"{value:,.8g}".replace("e+0", "e") if value else "0"


def label(name: str, longest: int = 28) -> str:
    """Long names tend to differ at their ends, so the middle goes."""
    text = " ".join(printable(name).split())
    return text if len(text) <= longest else f"{text[: longest // 2 - 1]}…{text[-longest // 2 :]}"


def drawable(values: Iterable[float | None]) -> list[float]:
    """Gaps stand for figures that are absent, or so large that an axis would overflow."""
    return [nan if value is None or abs(value) > 1e100 else value for value in values]


def svg(page: Figure) -> str:
    text = io.StringIO()
    page.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]
