"""A candidate given as a table, which is joined to the logs by value."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

import polars as pl

from ope import columns as c
from ope.columns import Column, Kind
from ope.errors import Finding, InputError, nearest
from ope.ledger import Ledger
from ope.settings.candidates import Candidate
from ope.settings.source import Source
from ope.settings.study import plain_name
from ope.tasks.policies.choosing import action_column, exploring
from ope.tasks.policies.lookup import VALUE, InMemory, OnDisk
from ope.tasks.policies.policy import Policy
from ope.tasks.policies.table_rules import TableRules, as_code, describe
from ope.tasks.regroup import regroup, stack
from ope.tasks.sources import Part, column_names, list_parts, read

ROWS_IN_MEMORY = 200_000  # past this, hashing the table anew for each batch's join costs more than the index


def table_policy(candidate: Candidate, action: str | None) -> Policy:
    """Tables are kept between calls for as long as their files do not change."""
    try:
        parts = tuple(list_parts(Source(path=str(candidate.table))))
    except InputError as error:
        findings = (Finding("table", f.message.replace("log files", "table files"), f.remedy) for f in error.findings)
        raise InputError(*findings) from None
    return _load(candidate, action, parts)


@lru_cache(maxsize=16)
def _load(candidate: Candidate, action: str | None, parts: tuple[Part, ...]) -> Policy:
    needs = {c.key(column): Column(column, Kind.KEY) for column in candidate.on}
    keys, batches = list(needs), _rows(candidate, needs, parts)
    head: list[pl.DataFrame] = []
    while sum(map(len, head)) <= ROWS_IN_MEMORY and (batch := next(batches, None)) is not None:
        head.append(batch)
    if not head:
        raise InputError(Finding("table", f"{candidate.table} has no rows.", "Check the path, or write it again."))
    first = stack(head)
    declared = next((c.key(key) for key in candidate.on if action and plain_name(key) == plain_name(action)), None)
    small = first.height <= ROWS_IN_MEMORY
    rules = TableRules(candidate, keys, declared if action else TableRules.find_action(candidate, keys, first, small))
    lookup: InMemory | OnDisk
    if small:
        lookup = InMemory(rules.admit(first))
    else:
        lookup = OnDisk(map(rules.admit, regroup(chain([first], batches), rules.context or keys)), keys)
    rules.raise_for_faults()

    def chances(frame: pl.DataFrame, others: Sequence[str]) -> list[pl.Series]:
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
        chances,
        explain=lambda frame: frame.select(describe(keys)).to_series(),
        habits=rules.habits,
    )


def _rows(candidate: Candidate, keys: dict[str, Column], parts: Sequence[Part]) -> Iterator[pl.DataFrame]:
    value = candidate.choice or str(candidate.scores or candidate.probability)
    columns = keys | {VALUE: Column(value, Kind.KEY if candidate.choice else Kind.NUMBER)}
    source, ledger = Source(path=str(candidate.table)), Ledger()
    for batch in read(source, parts, columns, ledger):
        if absent := [column.name for alias, column in columns.items() if alias not in batch.columns]:
            part = parts[batch[c.PART][0]]
            header = column_names(source, part)
            message = f"{part.name} has no column {absent[0]!r}. It has {', '.join(header[:20])}."
            raise InputError(Finding("table", message + nearest(absent[0], header), "Name its columns in the config."))
        yield batch.select(*columns)
    if ledger.unreadable:
        raise InputError(*ledger.unreadable.values())
