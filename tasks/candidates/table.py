"""A candidate given as a table, which is joined to the logs by value."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

import polars as pl

from ope.config.candidates import Candidate
from ope.config.source import Source
from ope.config.study import MAX_CANDIDATES, plain_name
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import Finding, InputError, nearest
from ope.tasks.candidates.lookup import VALUE, head_of, lookup_of
from ope.tasks.candidates.policy import Policy
from ope.tasks.candidates.scores import action_column, exploring
from ope.tasks.candidates.table_rules import TableRules, as_code, describe
from ope.tasks.sources import Part, column_names, list_parts, read
from ope.tasks.sources.base import ReadLog
from ope.tasks.sources.shuffle import shuffle, stack


def table_policy(candidate: Candidate, action: str | None) -> Policy:
    """Tables are kept between calls for as long as their files do not change."""
    parts, kept = table_parts(str(candidate.table)), _kept(candidate, action)
    if (policy := kept.get(parts)) is None:
        kept.clear()
        policy = kept[parts] = _load(candidate, action, parts)
    return policy


@lru_cache(maxsize=MAX_CANDIDATES)
def _kept(candidate: Candidate, action: str | None) -> dict[tuple[Part, ...], Policy]:
    """Room for the latest version alone."""
    return {}


def table_parts(path: str) -> tuple[Part, ...]:
    try:
        return tuple(list_parts(Source(path=path)))
    except InputError as error:
        findings = (Finding("table", f.message.replace("log files", "table files"), f.remedy) for f in error.findings)
        raise InputError(*findings) from None


def table_rows(path: str, columns: dict[str, Column], parts: Sequence[Part]) -> Iterator[pl.DataFrame]:
    """At least one frame, each with all the columns."""
    source, read_log, rows = Source(path=path), ReadLog(), 0
    for batch in read(source, parts, columns, read_log):
        if absent := [column.name for alias, column in columns.items() if alias not in batch.columns]:
            part = parts[batch[c.PART][0]]
            header = column_names(source, part)
            message = f"{part.name} has no column {absent[0]!r}. It has {', '.join(header[:20])}."
            raise InputError(Finding("table", message + nearest(absent[0], header), "Name its columns in the config."))
        rows += batch.height
        yield batch.select(*columns)
    if read_log.unreadable:
        raise InputError(*read_log.unreadable.values())
    if not rows:
        raise InputError(Finding("table", f"{path} has no rows.", "Check the path, or write it again."))


def checked_rows(
    candidate: Candidate, action: str | None, parts: Sequence[Part]
) -> tuple[TableRules, Iterator[pl.DataFrame]]:
    """Frames of whole contexts. All of the table's faults are raised after the last."""
    columns = {c.key(column): Column(column, Kind.KEY) for column in candidate.on}
    keys, value = list(columns), candidate.choice or str(candidate.scores or candidate.probability)
    columns[VALUE] = Column(value, Kind.KEY if candidate.choice else Kind.NUMBER)
    rest = table_rows(str(candidate.table), columns, parts)
    head, whole = head_of(rest)
    declared = next((c.key(key) for key in candidate.on if action and plain_name(key) == plain_name(action)), None)
    rules = TableRules(candidate, keys, declared if action else TableRules.find_action(candidate, keys, head, whole))

    def admitted() -> Iterator[pl.DataFrame]:
        frames = chain([head], rest)
        yield from map(rules.admit, shuffle(frames, rules.context) if rules.context and not whole else [stack(frames)])
        rules.raise_for_faults()

    return rules, admitted()


def _load(candidate: Candidate, action: str | None, parts: tuple[Part, ...]) -> Policy:
    rules, frames = checked_rows(candidate, action, parts)
    keys, lookup = rules.keys, lookup_of(frames, rules.keys)
    needs = {c.key(column): Column(column, Kind.KEY) for column in candidate.on}

    def probabilities(frame: pl.DataFrame, others: Sequence[str]) -> list[pl.Series]:
        asked = frame.select(keys)
        found = [lookup(asked)]
        if candidate.choice:
            codes = [as_code(frame[c.ACTION]), *as_code(pl.Series(others, dtype=pl.String))]
            found = [found[0] == code for code in codes]
        elif rules.action and not candidate.partial:
            found += [lookup(asked.with_columns(pl.lit(other).alias(rules.action))).fill_null(0) for other in others]
        if candidate.uncovered == "zero":
            found = [column.cast(pl.Float64).fill_null(0) for column in found]
        return exploring(candidate, found, frame, others) if candidate.choice else found

    return Policy(
        needs | action_column(candidate.actions),
        probabilities,
        explain=lambda frame: frame.select(describe(keys)).to_series(),
        action_shares=rules.action_shares,
    )
