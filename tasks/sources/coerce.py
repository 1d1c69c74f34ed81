"""Cells as the kinds that were asked for: text, ids, lists and numbers."""

import ast
import json
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope.data.groups import factorised
from ope.tasks.sources.faults import Unreadable


def as_text(series: pl.Series) -> pl.Series:
    """Any column as text without surrounding spaces, null where that leaves nothing."""
    if series.dtype.is_nested() or series.dtype == pl.Object:
        raise Unreadable(
            f"has {series.dtype.base_type()} values in column {series.name}, where single values are required.",
            "Name a column with one value a row, or derive one with prepare.",
        )
    if series.dtype == pl.Duration:
        return series.dt.to_string("polars")
    text = series.bin.encode("hex") if series.dtype == pl.Binary else series.cast(pl.String).str.strip_chars()
    return _empty_as_null(text)


def _empty_as_null(text: pl.Series) -> pl.Series:
    return text.replace("", None) if text.str.len_bytes().min() == 0 else text


def cell(series: pl.Series, place: int, rows: pl.Series | None) -> str:
    """For messages: a value and where it is."""
    return f"{series[place]!r} in column {series.name}" + ("" if rows is None else f", row {rows[place]:,}")


def leftovers(text: pl.Series, parsed: pl.Series) -> pl.Series | None:
    """The text that gave no value, if there is any."""
    return text.set(parsed.is_not_null(), None) if parsed.null_count() > text.null_count() else None


WHOLE_FLOAT = r"^(-?\d+)\.0+$"
ID_LIKE = r"^(0\d|\d{19,}$)"  # digits that a number would not keep
_PROBED = 1000  # rows


def as_key(series: pl.Series) -> pl.Series:
    """An id as Int64 or String, spelled the same whether it came as 7, 7.0 or "7". "007" is another id."""
    if series.dtype.is_float():
        series = series.fill_nan(None)
        if (series.abs() > (2**24 if series.dtype == pl.Float32 else 2**53)).any():
            raise Unreadable(
                f"holds the ids in column {series.name} as floats, too long to have kept their last digits.",
                "Write them as integers or text.",
            )
    if series.dtype.is_numeric():
        whole = series.cast(pl.Int64, strict=False)
        if whole.null_count() == series.null_count() and (series.dtype.is_integer() or (whole == series).all()):
            return whole
    if series.dtype in (pl.Categorical, pl.Enum):
        series = series.cast(pl.String)
    if series.dtype == pl.String and _is_plain(series):
        return series
    text = as_text(series)
    return text.str.replace(WHOLE_FLOAT, "${1}") if text.str.contains(".0", literal=True).any() else text


def _is_plain(ids: pl.Series) -> bool:
    """Whether every id starts and ends with visible ASCII, and none could be a whole float. Respelling is slower."""
    if len(ids) > _PROBED and ids.head(_PROBED).n_unique() < _PROBED / 2:  # Ids that repeat need one look each.
        ids = ids.gather(factorised(ids)[1])
    lengths = ids.drop_nulls().str.len_bytes().to_numpy()
    if not len(lengths) or not lengths.min():
        return False
    text = ids.str.join("").cast(pl.Binary).item()
    codes = np.frombuffer(text, np.uint8)
    if _are_visible(codes) and b"." not in text:
        return True
    ends = lengths.cumsum(dtype=np.intp)
    first, last = codes[ends - lengths], codes[ends - 1]
    may_be_floats = b"." in text and ((last == ord("0")) & (first <= ord("9"))).any()
    return _are_visible(first) and _are_visible(last) and not may_be_floats


def _are_visible(codes: NDArray[np.uint8]) -> bool:
    return bool(codes.min() > ord(" ") and codes.max() <= ord("~"))


def as_natural(series: pl.Series, mark: str | None) -> pl.Series:
    """Text without surrounding spaces as whole numbers, numbers or booleans, where every value is one."""
    if series.dtype != pl.String or series.null_count() == len(series):
        return series
    if len(series) > 100 and (head := series.drop_nulls().head(100)).dtype == as_natural(head, mark).dtype:
        return series
    text = _empty_as_null(series)
    if text.str.contains(ID_LIKE).any():
        return series
    for dtype in (pl.Int64, pl.Float64):
        typed = (respell(text, mark) if mark == "," else text).cast(dtype, strict=False)
        if typed.null_count() == text.null_count():
            return typed
    lower = text.str.to_lowercase()
    return lower == "true" if lower.is_in(["true", "false"]).all() else series


_ITEM = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\[\],\s"'][^\[\],]*"""


def lists_from_text(series: pl.Series) -> pl.Series:
    """Lists of text, where every value is a list as JSON or Python spells it. Any other column is left as it is."""
    if series.dtype != pl.String or not series.str.starts_with("[").all():
        return series
    lists = series.str.extract_all(_ITEM)
    item = pl.element().str.strip_chars_end().replace(["null", "None"], None)
    if series.str.contains("\\", literal=True).any():
        items = lists.explode(empty_as_null=False, keep_nulls=False).unique()
        escaped = items.filter(items.str.contains(r"""^["'].*\\"""))
        item = item.replace(escaped, pl.Series([f'"{_unescaped(each)}"' for each in escaped], dtype=pl.String))
    if series.str.contains("[\"']").any():
        is_quoted = item.str.starts_with('"') | item.str.starts_with("'")
        item = pl.when(is_quoted).then(item.str.slice(1).str.head(-1).str.strip_chars()).otherwise(item)
    return lists.list.eval(item)


def _unescaped(quoted: str) -> str:
    for decode in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return str(decode(quoted)).encode().decode()  # Half of a surrogate pair is no text, and raises.
    return quoted[1:-1]


_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0", "t": "1", "f": "0"}
_TYPOGRAPHIC = {"\u2212": "-"} | {chr(ord(sign) + 0xFEE0): sign for sign in "0123456789.+-"}  # full-width forms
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


def as_number(series: pl.Series, mark: str | None, rows: pl.Series | None) -> tuple[pl.Series, pl.Series | None]:
    """The numbers, and the text of those that are none."""
    if series.dtype == pl.Float64:
        return series, None
    if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null):
        return series.cast(pl.Float64), None
    text = as_text(series)
    if mark is None and len(unsure := text.str.contains(_EITHER_WAY).arg_true()):
        raise Unreadable(
            f"has {cell(text, unsure[0], rows)}: the mark could stand for decimals or for thousands.",
            'Set decimal = "," or decimal = ".".',
        )
    numbers = (text if mark == "." else respell(text, mark)).cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        words = text.str.to_lowercase().replace(_TRUTH).str.replace_many(_TYPOGRAPHIC)
        numbers = respell(words.str.replace(r"\s*%$", ""), mark).cast(pl.Float64, strict=False)
        numbers = (numbers / 100).zip_with(text.str.ends_with("%").fill_null(False), numbers)
    unparsed = leftovers(text, numbers)
    return (numbers if unparsed is None else numbers.set(unparsed.is_not_null(), float("nan"))), unparsed
