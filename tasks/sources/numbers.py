"""Numbers as people and spreadsheets spell them."""

from collections.abc import Iterable

import polars as pl

from ope.tasks.sources.cells import as_text, leftovers
from ope.tasks.sources.faults import Unreadable

_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0", "t": "1", "f": "0"}
_WITH_DECIMALS = r"^[^{0}\pL]*[{0}]\d+([eE][-+]?\d+)?\s*%?\s*$"
_EITHER_WAY = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*%?\s*$"


def decimal_mark(columns: Iterable[pl.Series], usual: str | None) -> str | None:
    """The mark that these columns use, or None if they show both or cannot tell."""
    texts = [series for series in columns if series.dtype == pl.String]
    if usual and not any(text.str.contains(",", literal=True).any() for text in texts):
        return usual
    clear = [text.filter(~text.str.contains(_EITHER_WAY)) for text in texts]
    marks = [mark for mark in ".," if any(text.str.contains(_WITH_DECIMALS.format(mark)).any() for text in clear)]
    return marks[0] if len(marks) == 1 else None


def respell(text: pl.Series, mark: str | None) -> pl.Series:
    """With a decimal point and no thousands marks. Text that goes against a known mark is no longer a number."""
    if mark is None:
        return text.str.replace(",", ".", literal=True)
    other = "," if mark == "." else "."
    grouping = rf"[{other}'\u2019\s]"
    if text.str.contains(grouping).any():
        grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+([{mark}]\d*)?$").fill_null(False)
        text = text.str.replace_all(grouping, "").zip_with(grouped, text.str.replace(other, "?", literal=True))
    return text.str.replace(",", ".", literal=True) if mark == "," else text


def as_number(series: pl.Series, mark: str | None, rows: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """The numbers, and the text of those that are none."""
    if series.dtype == pl.Float64:
        return series, None
    if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null):
        return series.cast(pl.Float64), None
    text = as_text(series)
    if mark is None and len(unsure := text.str.contains(_EITHER_WAY).arg_true()):
        raise Unreadable(
            f"has {text[unsure[0]]!r} in column {series.name}, row {rows[unsure[0]]:,}: "
            "the mark could stand for decimals or for thousands.",
            'Set decimal = "," or decimal = ".".',
        )
    numbers = (text if mark == "." else respell(text, mark)).cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        words = text.str.to_lowercase().replace(_TRUTH).str.replace("\u2212", "-", literal=True)
        numbers = respell(words.str.replace(r"\s*%$", ""), mark).cast(pl.Float64, strict=False)
        numbers = (numbers / 100).zip_with(text.str.ends_with("%").fill_null(False), numbers)
    unparsed = leftovers(text, numbers)
    return (numbers if unparsed is None else numbers.set(unparsed.is_not_null(), float("nan"))), unparsed
