"""One type for each column of a source: the narrowest that holds all its values, in every part.

Only the columns that are read in their natural type need this, since a role or an expression says what the others are.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import polars as pl

from ope.data.columns import Kind
from ope.tasks.sources.coerce import as_text

if TYPE_CHECKING:
    from ope.tasks.sources.base import Request

ROWS_LOOKED_AT, _BYTES_LOOKED_AT = 500_000, 64 << 20  # before the first batch is handed on
_VIEW_BYTES = 16  # for each text, which Polars leaves out of a frame's size
SPARSE = "@sparse"  # present in the batches of a format, such as JSON, whose rows leave out the keys that are empty
_WRITTEN = "@written:"


def written(alias: str) -> str:
    """The text of a column whose type a reader has guessed from one block, in case other blocks need a wider one."""
    return _WRITTEN + alias


def spells_the_same(guessed: pl.Series, text: pl.Series, mark: str | None) -> bool:
    """Whether the text can be had again from the guessed values. If so it need not be kept, which saves much memory."""
    if guessed.dtype != pl.Int64 or mark == ",":
        return guessed.dtype == pl.String
    return not (text.str.starts_with("+") | text.str.starts_with("-0")).any()


@dataclass
class Schema:
    """What a read has learnt of the types. If `is_outgrown`, early batches had narrower ones: read again with these."""

    types: dict[str, pl.DataType] = field(default_factory=dict)  # by alias
    before_prepare: dict[str, pl.DataType] = field(default_factory=dict)  # of the columns that `prepare` is given
    is_outgrown: bool = False
    events: dict[str, "Schema"] = field(default_factory=dict)  # of the further sources in the same pass, by reward

    @property
    def needs_another_pass(self) -> bool:
        return self.is_outgrown or any(each.is_outgrown for each in self.events.values())

    def afresh(self) -> "Schema":
        """For another pass, which starts from all that this one has learnt."""
        return replace(self, is_outgrown=False, events={name: each.afresh() for name, each in self.events.items()})

    def named(self) -> frozenset[tuple[str, str]]:
        """Each column with its type, in words that can be stored and compared."""
        unprepared = {f"{name} before prepare": dtype for name, dtype in self.before_prepare.items()}
        own = {(alias, str(dtype)) for alias, dtype in (self.types | unprepared).items()}
        others = {(f"{alias} of {name}", dtype) for name, each in self.events.items() for alias, dtype in each.named()}
        return frozenset(own | others)

    def settled(
        self,
        batches: Iterator[pl.DataFrame],
        request: "Request",
        types: dict[str, pl.DataType],
        found_elsewhere: Callable[[set[str]], set[str]] = lambda _: set(),
    ) -> Iterator[pl.DataFrame]:
        """The batches, with one type for each column that is asked for in its natural one. `types` learns them.

        A sparse batch gets nulls for those, and for the columns of expressions, wherever other batches have them.
        `found_elsewhere` says which of the latter the source has in parts that were not looked at.
        """
        natural = {alias for alias, column in request.columns.items() if column.kind is Kind.RAW}
        cells = {alias for alias, column in request.columns.items() if column.kind is Kind.CELL}
        everything, cells_seen = request.everything and not request.as_written, set[str]()

        def learn(batch: pl.DataFrame) -> bool:
            """Whether the batch needs other types than those before it."""
            before = dict(types)
            cells_seen.update(cells.intersection(batch.columns))
            for column in batch:
                is_own = column.name not in request.columns and not column.name.startswith("@")
                if column.name in natural or (everything and is_own):
                    dtype = pl.Null() if column.dtype == pl.String and not column.count() else column.dtype
                    types[column.name] = _common_type(types.get(column.name, dtype), dtype)
            has_new_key = SPARSE in batch.columns and types.keys() != before.keys()
            return has_new_key or any(types[alias] != dtype for alias, dtype in before.items())

        first, rows, size = deque[pl.DataFrame](), 0, 0.0
        while natural or everything or cells_seen != cells:
            if rows >= ROWS_LOOKED_AT or size >= _BYTES_LOOKED_AT or (batch := next(batches, None)) is None:
                break
            learn(batch)
            first.append(batch)
            rows += batch.height
            size += batch.estimated_size() + _VIEW_BYTES * batch.height * batch.dtypes.count(pl.String())
        if cells_seen != cells and any(SPARSE in batch.columns for batch in first):
            cells_seen |= found_elsewhere(cells - cells_seen)
        while first:
            yield _conformed(first.popleft(), types, cells_seen)
        for batch in batches:
            self.is_outgrown |= learn(batch)
            yield _conformed(batch, types, cells_seen)


def _conformed(batch: pl.DataFrame, types: Mapping[str, pl.DataType], cells: Iterable[str]) -> pl.DataFrame:
    columns = batch.to_dict()
    if columns.pop(SPARSE, None) is not None:
        empty = pl.Series(dtype=pl.Null).clear(batch.height)
        columns |= {alias: empty for alias in (*types, *cells) if alias not in columns}
    for alias, dtype in types.items():
        if alias in columns and dtype not in (columns[alias].dtype, pl.Null):
            text = columns.get(written(alias))
            columns[alias] = text if dtype == pl.String and text is not None else _as_type(columns[alias], dtype)
    return pl.DataFrame({alias: column for alias, column in columns.items() if not alias.startswith(_WRITTEN)})


def _common_type(one: pl.DataType, other: pl.DataType) -> pl.DataType:
    """A list and a single value have none, so the first stands. Those who take lists also read them from text."""
    if one == other or pl.Null in (one, other):
        return other if one == pl.Null else one
    if one.is_nested() != other.is_nested():
        return one
    if isinstance(one, pl.Datetime) and isinstance(other, pl.Datetime) and one.time_zone and other.time_zone:
        return pl.Datetime("us", "UTC")
    if one.is_nested() or (one.is_temporal() == other.is_temporal() and pl.String not in (one, other)):
        with suppress(pl.exceptions.PolarsError):
            return _stacked(pl.Series(dtype=one), pl.Series(dtype=other)).dtype
    return one if one.is_nested() else pl.String()


def _as_type(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    if column.dtype == pl.Null or (column.dtype == pl.String and not column.count()):
        return pl.Series(dtype=dtype).clear(len(column))
    if not (column.dtype.is_nested() or dtype.is_nested()):
        return as_text(column) if dtype == pl.String else column.cast(dtype)
    if column.dtype.is_nested() and dtype.is_nested():
        with suppress(pl.exceptions.PolarsError):  # Unlike a cast, this matches the fields of structs by name.
            return _stacked(pl.Series(dtype=dtype), column)
    return column


def _stacked(*columns: pl.Series) -> pl.Series:
    return pl.concat([column.to_frame("values") for column in columns], how="vertical_relaxed").to_series()
