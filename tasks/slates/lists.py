"""Logs with a row for each slate, and the row for each position that the statistics take."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Ints, once
from ope.aggregates.events import EVENT_COUNTS
from ope.config.logs import Logs, is_log
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data import sequences
from ope.data.columns import Column, Kind
from ope.errors import Finding, InputError, require
from ope.tasks.candidates.action_sets import items_of, lengths_of, starts_of
from ope.tasks.candidates.scores import as_lists
from ope.tasks.sources.coerce import as_key, as_number
from ope.tasks.sources.faults import Unreadable
from ope.weights import layout_of

Batches = Iterable[pl.DataFrame]


def as_read(columns: Mapping[str, Column], logs: Logs) -> dict[str, Column]:
    """The columns to ask the readers for: those that may hold lists are taken as they come."""

    def may_be_list(alias: str, column: Column) -> bool:
        is_number = column.kind is Kind.NUMBER and alias != c.DROP_PROBABILITY
        return is_number or plain_name(column.name) == plain_name(str(logs.shown))

    return {
        alias: replace(each, kind=Kind.RAW) if may_be_list(alias, each) else each for alias, each in columns.items()
    }


@dataclass(frozen=True)
class _Positions:
    """Where a batch's slates go. One that shows nothing keeps a position without an item, so that it counts."""

    shown: pl.Series

    @classmethod
    def of(cls, column: pl.Series, name: str) -> "_Positions":
        if (lists := as_lists(column)) is None or lists.dtype.inner.is_nested():  # type: ignore[attr-defined]
            message = f"Column {name!r} must hold a list of item ids on each row; it holds {column.dtype}."
            raise InputError(
                Finding(
                    "shown",
                    message,
                    "Derive the ids with prepare. For a row a position, name slate and position instead.",
                )
            )
        return cls(lists)

    @once
    def lengths(self) -> Ints:
        return lengths_of(self.shown)

    @once
    def sizes(self) -> Ints:
        return self.lengths.clip(min=1)

    @once
    def starts(self) -> Ints:
        return starts_of(self.sizes)

    @once
    def slate(self) -> NDArray[np.uint32]:
        return np.repeat(np.arange(len(self.sizes), dtype=np.uint32), self.sizes)

    @once
    def place(self) -> Ints:
        return np.arange(len(self.slate)) - np.repeat(self.starts[:-1], self.sizes)

    @once
    def above_last(self) -> pl.Series:
        return pl.Series(np.diff(self.slate, append=self.slate[-1:] + 1) == 0)

    def items(self, lists: pl.Series) -> pl.Series:
        """The value at each position, which is null where a list is too short."""
        lengths, values = lengths_of(lists), items_of(lists)
        if np.array_equal(lengths, self.sizes):
            return values
        cells = pl.Series(starts_of(lengths)[self.slate] + self.place)
        return values.gather(cells.set(pl.Series(self.place >= lengths[self.slate]), None))


def unfolded(slates: pl.DataFrame, study: Study, numbers: Mapping[str, str], part_offsets: Ints) -> pl.DataFrame:
    """A row for each position, arranged as `sequences` would. `numbers` names the columns of numbers, by alias.

    Lists that are not beside `shown`, such as scores, are left behind: `c.SLATE_ROW` says where to find them.
    """
    logs = study.logs
    positions = _Positions.of(slates[c.ACTION], str(logs.shown))
    slate, rows = pl.Series(positions.slate), slates[c.ROW].gather(positions.slate)
    try:
        columns = {c.ROW: rows, c.ACTION: as_key(positions.items(positions.shown))}
        for alias in filter(slates.columns.__contains__, numbers):
            columns |= _numbers(slates[alias], positions, study, numbers[alias], rows)
        for counts in slates.select(pl.selectors.starts_with(EVENT_COUNTS)):
            is_by_item = counts.dtype.is_nested()
            columns[counts.name] = positions.items(counts) if is_by_item else counts[slate].set(positions.above_last, 0)
    except Unreadable as fault:
        raise InputError(fault.finding("The logs")) from None
    left_behind = pl.Series([None]).new_from_index(0, len(slate))
    for column in slates:
        if column.name not in columns:
            columns[column.name] = left_behind if column.dtype.is_nested() else column[slate]
    ids = slates[c.ROW].to_numpy() + part_offsets[slates[c.PART].to_numpy()]
    columns |= {
        c.SLATE_ROW: slate,
        c.SEQUENCE: pl.Series(np.repeat(ids, positions.sizes)),
        c.PLACE: pl.Series(positions.place + 1.0),
        sequences.NUMBER: slate,
        sequences.FIRST: pl.Series(positions.place == 0),
    }
    if positions.lengths.all():
        return pl.DataFrame(columns)
    if positions.shown.has_nulls():
        columns[c.list_fault("empty_slate")] = _where(positions.shown.is_null().to_numpy(), pl.lit("no list"))[slate]
    return _with_empty_slates(pl.DataFrame(columns), pl.Series(positions.lengths == 0)[slate], numbers)


def _with_empty_slates(positions: pl.DataFrame, is_empty: pl.Series, numbers: Iterable[str]) -> pl.DataFrame:
    """Where a slate showed nothing, a number that is missing is 0, and no rule holds that against it."""
    columns = [is_empty.alias(c.EMPTY_SLATE), is_empty.alias(c.filler(c.ACTION))]
    for alias in {*numbers} & {*positions.columns} - {c.PROPENSITY, c.DROP_PROBABILITY}:
        missing = is_empty & positions[alias].is_null()
        before = positions.get_column(c.filler(alias), default=False)
        columns += [positions[alias].set(missing, 0), (missing | before).alias(c.filler(alias))]
    if c.PROPENSITY in positions.columns:
        columns.append(positions[c.PROPENSITY].set(is_empty, None))
    return positions.with_columns(columns)


def _where(rows: NDArray[Any], text: pl.Expr) -> pl.Series:
    return pl.select(pl.when(pl.Series(rows)).then(text)).to_series()


def _numbers(
    column: pl.Series, positions: _Positions, study: Study, name: str, rows: pl.Series
) -> dict[str, pl.Series]:
    """A column's number at each position, and the columns that go with it."""
    alias, lists = column.name, None if column.dtype == pl.Null else as_lists(column)
    given = column[positions.slate] if lists is None else positions.items(lists)
    numbers, unparsed = as_number(given.alias(repr(name)), study.logs.decimal or ".", rows)
    columns = {alias: numbers} if unparsed is None else {alias: numbers, c.unparsed(alias): unparsed}
    if lists is None:
        return columns | _on_last_position(numbers.alias(alias), positions, study, name)
    lengths = lengths_of(lists)
    unequal = (lengths != positions.lengths) & positions.shown.is_not_null().to_numpy()
    if unequal.any() and (unequal := unequal & lists.is_not_null().to_numpy()).any():
        seen = pl.format("{} shown, {} in {}", pl.Series(positions.lengths), pl.Series(lengths), pl.lit(name))
        columns[c.list_fault("list_length")] = _where(unequal, seen)[positions.slate]
    return columns


def _on_last_position(numbers: pl.Series, positions: _Positions, study: Study, name: str) -> dict[str, pl.Series]:
    """One number for a whole slate stands where the weight is the whole slate's."""
    logs, alias, layout = study.logs, numbers.name, layout_of(study.logs)
    if numbers.null_count() == len(numbers) or not positions.above_last.any():
        return {}
    is_companion = any(alias == c.companion(key, of) for of, each in study.rewards.items() for key in each.companions)
    if is_companion and (numbers == pl.Series(positions.lengths[positions.slate])).all():
        return {alias: numbers.clip(upper_bound=1)}  # It counts the items shown, so each position has 1.
    if is_companion or alias in map(c.reward, study.rewards):
        require(
            not layout.independent,
            f'{name!r} is one number for each slate, but weighting = "{logs.weighting}" needs that of each position. '
            f'Give a list beside {logs.shown!r}, or use the weighting "whole".',
        )
        return {alias: numbers.set(positions.above_last, 0), c.filler(alias): positions.above_last}
    scales = {each.target: study.scale_of(each) for each in (study.production, *study.candidates.values()) if each}
    if scale := logs.scale if alias == c.PROPENSITY else scales.get(name):
        require(
            layout.conditional and not layout.cumulative,
            f'{name!r} is one probability for each slate, but weighting = "{logs.weighting}" needs that of each '
            f'position. Give a list beside {logs.shown!r}, or use the weighting "whole".',
        )
        certain = 0 if is_log(scale) else 1
        joint = {c.JOINT: positions.above_last} if alias == c.PROPENSITY else {}
        return {alias: numbers.set(positions.above_last, certain), **joint}
    require(
        alias not in (c.q_logged(study.deciding), *map(c.v_target, study.candidates)),
        f"{name!r} is one number for each slate, but a reward model predicts each position; give a list.",
    )
    return {}


def item_key(logs: Logs, keys: Sequence[str]) -> str | None:
    """The key of some reward events that is the shown item, if they have one."""
    return next((key for key in keys if logs.shown and plain_name(key) == plain_name(logs.shown)), None)


def joined_by_item(
    batches: Batches, key: str, reward: str, join: Callable[[Batches], Batches]
) -> Iterator[pl.DataFrame]:
    """The slates with a list of rewards, from a join that takes a row for each item. Both names are aliases."""

    before: set[str] = set()  # the columns that the join did not add

    def items(slates: pl.DataFrame) -> pl.DataFrame:
        before.update(slates.columns)
        if key not in slates.columns:  # The join reports it.
            return slates
        positions = _Positions.of(slates[key], key.removeprefix(c.key("")))
        once_each = pl.Series(positions.slate).set(pl.Series(positions.place > 0), None)
        columns = {each.name: each[once_each if each.dtype.is_nested() else positions.slate] for each in slates}
        return pl.DataFrame(columns | {key: as_key(positions.items(positions.shown)), c.PLACE: positions.place})

    for rows in join(map(items, batches)):  # They come back whole and in order.
        added = [reward, *(alias for alias in rows.columns if alias.startswith(EVENT_COUNTS) and alias not in before)]
        rewards = rows.group_by(c.PART, c.ROW, maintain_order=True).agg(added).select(added)
        slates = rows.filter(pl.col(c.PLACE) == 0).drop(c.PLACE, c.unparsed(reward), strict=False)
        lengths = _Positions.of(slates[c.ACTION], key.removeprefix(c.key(""))).shown.list.len()
        rewards = rewards.select(pl.all().list.head(pl.lit(lengths)))  # An empty slate had a row without an item.
        yield slates.with_columns(*rewards, slates[c.ACTION].alias(key))
