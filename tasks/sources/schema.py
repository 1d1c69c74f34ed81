"""One type for each column of a source: the narrowest that holds all its values, in every part.

Only the columns that are read in their natural type need this, since a role or an expression says what the others are.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

import polars as pl

from ope.tasks.sources.coerce import as_text

ROWS_LOOKED_AT, _BYTES_LOOKED_AT = 500_000, 48 << 20  # before the first batch is handed on
SPARSE = "@sparse"  # present in the batches of a format, such as JSON, whose rows leave out the keys that are empty
_WRITTEN = "@written:"

Types = Mapping[str, pl.DataType]  # by alias


def written(alias: str) -> str:
    """The text of a column whose type a reader has guessed from one block, in case other blocks need a wider one."""
    return _WRITTEN + alias


@dataclass
class Schema:
    """What a read has learnt of the types. If `is_outgrown`, early batches had narrower ones: read again with these."""

    types: dict[str, pl.DataType] = field(default_factory=dict)
    is_outgrown: bool = False

    def settled(
        self, batches: Iterator[pl.DataFrame], natural: Collection[str], optional: Collection[str], everything: bool
    ) -> Iterator[pl.DataFrame]:
        """The batches, with one type for each `natural` alias, and with `everything` for all the source's own names.

        A sparse batch gets nulls for those that it lacks, and for the `optional` aliases, if other batches have them.
        """
        seen: set[str] = set()

        def learn(batch: pl.DataFrame) -> bool:
            """Whether the batch needs wider types than those before it."""
            before = dict(self.types)
            seen.update(alias for alias in batch.columns if alias in optional)
            for column in batch:
                if column.name in natural or (everything and not column.name.startswith("@")):
                    is_empty = column.null_count() == len(column) and column.dtype == pl.String
                    dtype = pl.Null() if is_empty else column.dtype
                    self.types[column.name] = _common_type(self.types.get(column.name, dtype), dtype)
            is_new = SPARSE in batch.columns and self.types.keys() != before.keys()
            return is_new or any(self.types[alias] != dtype for alias, dtype in before.items())

        first = _first_batches(batches, until_whole=not (natural or everything), aliases=optional)
        for batch in first:
            learn(batch)
        for batch in chain((first.pop(0) for _ in range(len(first))), batches):
            self.is_outgrown |= learn(batch)
            yield self._conformed(batch, seen)

    def _conformed(self, batch: pl.DataFrame, optional: Iterable[str]) -> pl.DataFrame:
        columns = batch.to_dict()
        if columns.pop(SPARSE, None) is not None:
            empty = pl.Series(dtype=pl.Null).clear(batch.height)
            columns |= {alias: empty for alias in (*self.types, *optional) if alias not in columns}
        for alias, dtype in self.types.items():
            if alias in columns and dtype not in (columns[alias].dtype, pl.Null):
                text = columns.get(written(alias))
                columns[alias] = text if dtype == pl.String and text is not None else _as_type(columns[alias], dtype)
        return pl.DataFrame({alias: column for alias, column in columns.items() if not alias.startswith(_WRITTEN)})


def _first_batches(batches: Iterator[pl.DataFrame], until_whole: bool, aliases: Collection[str]) -> list[pl.DataFrame]:
    """Those to learn from before any is used. With `until_whole`, one that has all the aliases is enough."""
    first, rows, size = [], 0, 0.0
    for batch in batches:
        first.append(batch)
        rows, size = rows + batch.height, size + batch.estimated_size()
        if rows >= ROWS_LOOKED_AT or size >= _BYTES_LOOKED_AT or (until_whole and {*aliases} <= {*batch.columns}):
            break
    return first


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
