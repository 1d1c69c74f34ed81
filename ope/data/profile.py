"""What validation measured: how many rows went where, and which broke which rule. It adds up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, groupby
from typing import Self

import polars as pl

from ope._base import Additive, add
from ope.data import columns as c
from ope.data.batch import Batch
from ope.data.rules import Rule
from ope.data.sequences import FIRST

EXAMPLES = 5
PARTS_NAMED = 8
READ, EVALUATED, SET_ASIDE, COLUMN_ABSENT = "read", "evaluated", "set_aside", "column_absent"
PENDING = "pending"  # decisions whose reward events may still come


@dataclass(frozen=True, order=True)
class Example:
    part: str
    row: int
    seen: str


@dataclass(frozen=True)
class Violation:
    rows: int
    examples: tuple[Example, ...]
    by_part: dict[str, int] = field(default_factory=dict)  # the rows of the first few parts, each with its own examples
    negative: bool = False  # whether any of the values is

    def __add__(self, other: Self) -> "Violation":
        by_part = dict(sorted(add(self.by_part, other.by_part).items())[:PARTS_NAMED])
        examples = sorted({*self.examples, *other.examples})
        kept = [each for part in by_part for each in [e for e in examples if e.part == part][:EXAMPLES]]
        return Violation(
            self.rows + other.rows, tuple(kept or examples[:EXAMPLES]), by_part, self.negative or other.negative
        )

    def __str__(self) -> str:
        """Each part with its own count and values."""
        pieces = []
        for part, group in groupby(self.examples, lambda example: example.part):
            seen = [f"row {example.row}: {example.seen}" if example.row else example.seen for example in group]
            rows = self.by_part.get(part, len(seen))
            count = f" ({rows:,} in all)" if len(self.by_part) > 1 else ""
            pieces.append(f"{part} {', '.join(seen)}{', ...' if rows > len(seen) else ''}{count}")
        if rest := self.rows - (sum(self.by_part.values()) or len(self.examples)):
            pieces.append(f"and {rest:,} more{' in other files' if self.by_part else ''}")
        return "; ".join(pieces)


@dataclass(frozen=True)
class Profile(Additive):
    """`counts[READ]` is the sum of the other counts: each row is evaluated, or left out for one named reason."""

    counts: dict[str, int] = field(default_factory=dict)
    violations: dict[str, Violation] = field(default_factory=dict)  # by rule name
    absent: dict[str, Violation] = field(default_factory=dict)  # by the name of a column that some parts lack


def input_rows(batch: Batch) -> int:
    """How many rows of the logs the batch holds: where one of those is a whole slate, it counts once."""
    return len(batch.starts) if c.SLATE_ROW in batch else len(batch)


def leave_out(batch: Batch, reason: pl.Expr) -> tuple[Batch, Profile | None]:
    """Take out the rows that have a reason, and count them by it."""
    given = reason.drop_nulls().first().over(c.SLATE_ROW).filter(FIRST) if c.SLATE_ROW in batch else reason
    reasons = batch.frame.select(given.alias("reason")).to_series().drop_nulls()
    if reasons.is_empty():
        return batch, None
    counts = Counter(dict(reasons.value_counts().sort("reason").iter_rows()))
    kept = batch.without(reason.is_not_null())
    rest_of_their_episodes = input_rows(batch) - input_rows(kept) - len(reasons)
    counts[counts.most_common(1)[0][0]] += rest_of_their_episodes
    return kept, Profile(dict(counts))


def screen(batch: Batch, rules: Sequence[Rule], parts: Sequence[str]) -> tuple[Batch, Profile | None]:
    """Measure every row against the rules, and set aside those that break one."""
    rules = [rule for rule in rules if rule.alias in batch and not rule.is_plainly_kept(batch)]
    # A batch that lacks a column is reported for that.
    rules = [_sparing_fillers(batch, rule) for rule in rules if all(n in batch for n in rule.broken.meta.root_names())]
    if not rules:
        return batch, None
    broken = batch.frame.select(rule.broken.any().alias(str(index)) for index, rule in enumerate(rules)).row(0)
    failed = list(compress(rules, broken))
    if not failed:
        return batch, None
    violations = {rule.name: _violation(batch, rule, parts) for rule in failed}
    kept = batch.without(pl.any_horizontal(rule.broken for rule in failed))
    return kept, Profile({SET_ASIDE: input_rows(batch) - input_rows(kept)}, violations)


def _sparing_fillers(batch: Batch, rule: Rule) -> Rule:
    """Fillers stand in for a value that is judged elsewhere."""
    filler = c.filler(rule.alias)
    return replace(rule, broken=rule.broken & ~pl.col(filler)) if filler in batch else rule


def _violation(batch: Batch, rule: Rule, parts: Sequence[str]) -> Violation:
    spellings = [pl.col(alias).cast(pl.String) for alias in (c.unparsed(rule.alias), rule.alias) if alias in batch]
    seen = pl.coalesce(*spellings, pl.lit("empty"))
    if not rule.alias.startswith(c.list_fault("")):  # A list's fault is in our words, and a cell may be of any length.
        seen = seen.str.head(70)
    if c.SEQUENCE in batch and rule.alias == c.PLACE:
        seen = pl.format("{} of {}", seen.str.strip_suffix(".0"), pl.col(c.SEQUENCE).cast(pl.String).fill_null("?"))
    rows = batch.frame.filter(rule.broken)
    negative = bool(rule.if_negative) and (rows[rule.alias] < 0).any()
    if c.SLATE_ROW in batch:
        rows = rows.unique(c.SLATE_ROW, keep="first")
    counts = sorted((parts[part], part, count) for part, count in rows[c.PART].value_counts().iter_rows())[:PARTS_NAMED]
    examples = (
        Example(name, *example)
        for name, part, _ in counts
        for example in rows.filter(pl.col(c.PART) == part)
        .bottom_k(EXAMPLES, by=c.ROW)
        .select(c.SOURCE_ROW if c.SOURCE_ROW in batch else c.ROW, seen.alias("seen"))
        .rows()
    )
    return Violation(rows.height, tuple(sorted(examples)), {name: count for name, _, count in counts}, negative)
