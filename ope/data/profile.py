"""What validation measured: how many rows went where, and which broke which rule. It adds up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from ope._base import Additive
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.rules import Rule

EXAMPLES = 5
READ, EVALUATED, SET_ASIDE, COLUMN_ABSENT = "read", "evaluated", "set_aside", "column_absent"


@dataclass(frozen=True, order=True)
class Example:
    part: str
    row: int
    seen: str


@dataclass(frozen=True)
class Violation:
    rows: int
    examples: tuple[Example, ...]

    def __add__(self, other: Self) -> "Violation":
        return Violation(self.rows + other.rows, tuple(sorted({*self.examples, *other.examples})[:EXAMPLES]))


@dataclass(frozen=True)
class Profile(Additive):
    """`counts[READ]` is the sum of the other counts: each row is evaluated, or left out for one named reason."""

    counts: dict[str, int] = field(default_factory=dict)
    violations: dict[str, Violation] = field(default_factory=dict)  # by rule name
    absent: dict[str, Violation] = field(default_factory=dict)  # by the name of a column that some parts lack


def leave_out(batch: Batch, reason: pl.Expr) -> tuple[Batch, Profile | None]:
    """Take out the rows that have a reason, and count them by it."""
    reasons = batch.frame.select(reason.alias("reason")).to_series().drop_nulls()
    if reasons.is_empty():
        return batch, None
    counts = Counter(dict(reasons.value_counts().sort("reason").iter_rows()))
    kept = batch.without(reason.is_not_null())
    counts[counts.most_common(1)[0][0]] += len(batch) - len(kept) - len(reasons)  # the rest of their episodes
    return kept, Profile(dict(counts))


def screen(batch: Batch, rules: Sequence[Rule], parts: Sequence[str]) -> tuple[Batch, Profile | None]:
    """Measure every row against the rules, and set aside those that break one."""
    rules = [rule for rule in rules if rule.alias in batch and not (rule.safe and batch.within(rule.alias, rule.safe))]
    # A batch that lacks a column is reported for that.
    rules = [rule for rule in rules if all(name in batch for name in rule.broken.meta.root_names())]
    if not rules:
        return batch, None
    broken = batch.frame.select(rule.broken.sum().alias(str(index)) for index, rule in enumerate(rules)).row(0)
    failed = [(rule, rows) for rule, rows in zip(rules, broken, strict=True) if rows]
    if not failed:
        return batch, None
    violations = {rule.name: Violation(rows, _examples(batch, rule, parts)) for rule, rows in failed}
    kept = batch.without(pl.any_horizontal(rule.broken for rule, _ in failed))
    return kept, Profile({SET_ASIDE: len(batch) - len(kept)}, violations)


def _examples(batch: Batch, rule: Rule, parts: Sequence[str]) -> tuple[Example, ...]:
    spellings = [pl.col(alias).cast(pl.String) for alias in (c.unparsed(rule.alias), rule.alias) if alias in batch]
    seen = pl.coalesce(*spellings, pl.lit("empty")).str.head(40)
    if c.SEQUENCE in batch and rule.alias == c.PLACE:
        seen = pl.format("{} of {}", seen.str.strip_suffix(".0"), pl.col(c.SEQUENCE).cast(pl.String).fill_null("?"))
    rows = (
        batch.frame.filter(rule.broken).select(c.PART, c.ROW, seen.alias("seen")).bottom_k(EXAMPLES, by=[c.PART, c.ROW])
    )
    return tuple(sorted(Example(parts[part], row, seen) for part, row, seen in rows.iter_rows()))
