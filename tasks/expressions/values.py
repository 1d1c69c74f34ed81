"""What a term of an expression gives, and how it is read as the type that an operator needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import polars as pl

from ope.tasks.sources.coerce import as_number, as_text, lists_from_text
from ope.tasks.sources.faults import Unreadable
from ope.tasks.sources.times import as_time

_OFFSET = r":\d\d(\.\d+)? ?[-+ZU]"
_SAMPLE = 1000  # cells


class Misfit(Exception):
    """The expression cannot be worked out on these columns. `row` is the place in the batch, if one is to blame."""

    def __init__(self, problem: str, remedy: str, row: int | None = None) -> None:
        super().__init__(problem)
        self.remedy, self.row = remedy, row


@dataclass(frozen=True)
class Value:
    """A cell for each row, or for each item of the rows' lists. A constant has one for all, and a set its members."""

    cells: pl.Series
    name: str = ""  # of the column that the cells came from, for messages
    is_constant: bool = False
    is_untyped: bool = False  # whether its format leaves open if 7 is a number or a text
    mark: str | None = "."  # the decimal mark of its text, or None if that could not be told
    lengths: pl.Series | None = None  # of the rows' lists, if the cells are their items; null for a missing list
    bad: pl.Series | None = None  # beside the cells: what could not be read, or null

    @property
    def is_text(self) -> bool:
        return self.cells.dtype == pl.String

    @property
    def is_quoted(self) -> bool:
        return self.is_constant and self.is_text

    def holding(self, cells: pl.Series, unread: pl.Series | None = None, required: str = "") -> "Value":
        """With other cells. `unread` has the text of those that were not what is `required`, which become null."""
        if unread is None or not unread.count():
            return replace(self, cells=cells)
        if self.is_constant:
            raise Misfit(f"{unread.drop_nulls()[0]!r} is not {required}", "Correct the expression.")
        bad = unread.str.head(20) + f"{f' in {self.name}' if self.name else ''} is not {required}"
        return replace(self, cells=cells.set(unread.is_not_null(), None), bad=first_bad([self.bad, bad]))


def first_bad(faults: Iterable[pl.Series | None]) -> pl.Series | None:
    given = [each for each in faults if each is not None]
    return reduce(pl.Series.fill_null, given) if given else None


def of_cells(cells: pl.Series, name: str = "", is_untyped: bool = False) -> Value:
    """A column, with its lists laid out as items."""
    lengths = None
    if cells.dtype == pl.Array:
        cells = cells.arr.to_list()
    if cells.dtype == pl.List:
        cells, lengths = cells.explode(empty_as_null=False, keep_nulls=False), cells.list.len()
    if cells.dtype in (pl.Categorical, pl.Enum):
        cells = cells.cast(pl.String)
    return Value(without_nan(cells), name, is_untyped=is_untyped, lengths=lengths)


def without_nan(cells: pl.Series) -> pl.Series:
    """NaN is an empty cell, as it is to pandas and NumPy."""
    return cells.fill_nan(None) if cells.dtype.is_float() and cells.is_nan().any() else cells


def numbers(value: Value) -> Value:
    """Whole numbers keep every digit, since they may be ids."""
    cells, dtype = value.cells, value.cells.dtype
    if dtype.is_float():
        return value
    if dtype in (pl.UInt64, pl.Int128) or (isinstance(dtype, pl.Decimal) and not dtype.scale):
        return value.holding(cells.cast(pl.Int128))
    if dtype.is_integer() or dtype in (pl.Boolean, pl.Null):
        return value.holding(cells.cast(pl.Int64))
    if dtype.is_numeric():
        return value.holding(cells.cast(pl.Float64))
    if not value.is_text:
        raise Misfit(f"{value.name or 'a part of it'} is {dtype.base_type()}, not a number", "Correct the expression.")
    if not cells.head(_SAMPLE).str.contains(".", literal=True).any():
        whole = cells.cast(pl.Int64, strict=False)
        if whole.null_count() == cells.null_count():
            return value.holding(whole)
    try:
        floats, unread = as_number(cells.alias(value.name), value.mark, None)
    except Unreadable as fault:
        raise Misfit(f"it {fault}", fault.remedy) from None
    floats = floats.fill_nan(None)
    whole = as_text(cells).cast(pl.Int128, strict=False) if (floats == floats.floor()).all() else floats
    return value.holding(whole if whole.count() == floats.count() else floats, unread, "a number")


def is_mostly_numbers(value: Value) -> bool:
    if not value.is_text:
        return value.cells.dtype.is_numeric()
    sample = value.cells.drop_nulls().head(_SAMPLE)
    return 2 * sample.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).count() > len(sample)


def flags(value: Value) -> Value:
    if value.cells.dtype == pl.Boolean:
        return value
    number = numbers(value)
    is_other = ((number.cells != 0) & (number.cells != 1)).fill_null(False)
    unread = value.cells.cast(pl.String).set(~is_other, None) if is_other.any() else None
    return number.holding(number.cells == 1, unread, "true or false")


def text(value: Value) -> Value:
    return replace(value, cells=value.cells.cast(pl.String), is_untyped=False)


def times(value: Value) -> Value:
    """Text that gives no offset stays without a zone."""
    if value.cells.dtype.is_temporal():
        return value
    cells = value.cells.cast(pl.String) if value.cells.dtype == pl.Null else value.cells
    try:
        moments, unread = as_time(cells.alias(value.name), None, "UTC", None)
    except Unreadable as fault:
        raise Misfit(f"it {fault}", "Read it with strptime(column, format).") from None
    is_local = value.is_text and not cells.str.contains(_OFFSET).any()
    return value.holding(moments.dt.replace_time_zone(None) if is_local else moments, unread, "a time")


def in_one_zone(values: Sequence[Value], timezone: str) -> list[Value]:
    """A time without a zone is in that of the column that it meets, or else in the window's."""
    zones = [getattr(value.cells.dtype, "time_zone", None) for value in values]
    if not any(zones):
        return list(values)
    zone = next((zone for zone, value in zip(zones, values, strict=True) if zone and not value.is_constant), timezone)

    def zoned(cells: pl.Series) -> pl.Series:
        if getattr(cells.dtype, "time_zone", None):
            return cells.dt.convert_time_zone(zone)
        if cells.dtype not in (pl.Date, pl.Datetime):
            return cells
        return cells.cast(pl.Datetime).dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")

    return [value.holding(zoned(value.cells)) for value in values]


def owners(lengths: pl.Series) -> pl.Series:
    """The row of each item."""
    return pl.Series(pl.int_range(len(lengths), eager=True).to_numpy().repeat(lengths.fill_null(0).to_numpy()))


def as_lists(items: pl.Series, lengths: pl.Series) -> pl.Series:
    """The items, dealt out in order into lists of those lengths."""
    if not lengths.has_nulls() and lengths.min() == lengths.max() != 0 and not items.dtype.is_nested():
        return items.reshape((len(lengths), -1)).arr.to_list()
    ends = lengths.cast(pl.Int64).cum_sum()
    places = pl.int_ranges(ends - lengths, ends, eager=True)
    return places.list.eval(pl.lit(items).gather(pl.element())) if len(items) else places.cast(pl.List(items.dtype))


def whole_lists(value: Value) -> Value:
    """The value with one cell for each row, which is a list if it had items."""
    if value.lengths is None:
        return value
    bad = None if value.bad is None else as_lists(value.bad, value.lengths).list.drop_nulls().list.first()
    return replace(value, cells=as_lists(value.cells, value.lengths), lengths=None, bad=bad)


def side_by_side(values: Sequence[Value]) -> list[Value]:
    """If any of the values has items, the others are repeated for each item of their row."""
    lists = [value.lengths for value in values if value.lengths is not None]
    if not lists:
        return list(values)
    for lengths in lists[1:]:
        if len(unequal := (lengths.fill_null(0) != lists[0].fill_null(0)).arg_true()):
            raise Misfit("its lists differ in length", "Give each item one value.", unequal[0])

    def repeated(value: Value) -> Value:
        if value.is_constant or value.lengths is not None:
            return value
        rows = owners(lists[0])
        bad = None if value.bad is None else value.bad.gather(rows)
        return replace(value, cells=value.cells.gather(rows), lengths=lists[0], bad=bad)

    return [repeated(value) for value in values]


def listed(value: Value, height: int) -> Value:
    """A value where a list is required. A CSV file spells one as text, and an empty column has no type."""
    if value.lengths is not None:
        return value
    if not value.cells.count():
        return Value(pl.Series(dtype=pl.Null), value.name, lengths=pl.Series(dtype=pl.UInt32).clear(height))
    lists = with_lists(value)
    if lists.lengths is None:
        problem = f"a list is required in {value.name!r}" if value.name else "a list is required"
        raise Misfit(problem, "Compare single values with =, or split the text with prepare.")
    return lists


def with_lists(value: Value) -> Value:
    """Text as lists, if it spells them. Quotes say that the items are text."""
    if not value.is_text or value.is_constant or not value.cells.count():
        return value
    lists = lists_from_text(value.cells)
    if lists.dtype == pl.String:
        return value
    return laid_out(lists, replace(value, is_untyped=not value.cells.str.contains("[\"']").any()))


def laid_out(cells: pl.Series, source: Value) -> Value:
    """These cells in place of those of the source, as items if they are lists."""
    value = of_cells(cells, source.name, source.is_untyped)
    if source.bad is None:
        return value
    return replace(value, bad=source.bad if value.lengths is None else source.bad.gather(owners(value.lengths)))
