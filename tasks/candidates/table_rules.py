"""What a candidate's table must keep to. It is judged a frame at a time, each with whole contexts."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ope.config.candidates import Candidate
from ope.data import columns as c
from ope.errors import Finding, InputError
from ope.tasks.candidates.action_sets import Ragged
from ope.tasks.candidates.lookup import VALUE
from ope.tasks.candidates.scores import shares_of

_SHOWN = 3
_LEAST_SLACK, _MOST_SLACK = 1e-3, 0.02  # for sums of rounded probabilities
_MOST_HABITS = 1_000_000
_FAULTS = {
    "table_duplicates": ("gives more than one row for {count:,} key(s)", "Keep one row for each, or add a key to on."),
    "table_values": ("has {count:,} row(s) whose value is {wrong}", "Correct those rows."),
    "sums_to_one": (
        "has {count:,} context(s) whose probabilities do not sum to 1",
        "Normalise them. If the table leaves out actions on purpose, declare partial = true; if it holds scores, "
        "name that column as scores. Check too that logs.action names the action.",
    ),
}


def describe(keys: list[str]) -> pl.Expr:
    """A row's keys as text, such as `item=3, position=2`."""
    pairs = [
        key.removeprefix(c.key("")).removeprefix("@") + "=" + pl.col(key).cast(pl.String).fill_null("empty")
        for key in keys
    ]
    return pl.concat_str(pairs, separator=", ") if pairs else pl.lit("the whole table")


def as_code(actions: pl.Series) -> pl.Series:
    """Actions as numbers that a float holds exactly, so that one index serves every kind of table."""
    return (actions.cast(pl.String).hash() // 2**11).cast(pl.Float64).set(actions.is_null(), None)


def _misfits(table: pl.DataFrame, context: list[str], partial: bool) -> pl.DataFrame:
    """The contexts whose sum is further from 1 than the rounding of their numbers explains."""
    values = table[VALUE]
    digits = next((n for n in range(1, 9) if ((values.round(n) - values).abs() < 1e-10).all()), 9)
    sums = table.group_by(context or pl.lit(0)).agg(pl.col(VALUE).sum(), pl.len())
    slack = (pl.col("len") * 0.5 * 10.0**-digits).clip(_LEAST_SLACK, _MOST_SLACK) + 1e-9
    excess = pl.col(VALUE) - 1
    return sums.filter((excess if partial else excess.abs()) > slack)


@dataclass
class TableRules:
    candidate: Candidate
    keys: list[str]
    action: str | None  # the key that holds it; None if each row stands for one decision
    _faults: dict[str, tuple[int, list[str]]] = field(default_factory=dict)
    _mass: pl.DataFrame | None = None
    _contexts: int = 0

    def __post_init__(self) -> None:
        if self.candidate.scores and not self.action:
            message = f"{self.candidate.table} holds scores, so on must include the logs' action column."
            raise InputError(Finding("table", message, "Add it to on."))
        if self.candidate.choice and self.action:
            message = f"{self.candidate.table} holds chosen actions, so it cannot be joined by the logged one."
            raise InputError(Finding("table", message, "Remove the action from on."))

    @staticmethod
    def find_action(candidate: Candidate, keys: list[str], table: pl.DataFrame, whole: bool) -> str | None:
        """For logs that do not name their action: the key over which the probabilities come nearest to summing to 1."""
        if candidate.partial or (len(keys) == 1 and table[VALUE].sum() >= 2):
            return None  # a row for each decision
        if not whole and len(keys) > 1:
            message = f"{candidate.table} is too large to find out which of its keys is the action."
            raise InputError(Finding("table", message, "Name the action's column as logs.action."))
        return min(keys, key=lambda key: _misfits(table, [other for other in keys if other != key], False).height)

    @property
    def context(self) -> list[str]:
        return [key for key in self.keys if key != self.action]

    def admit(self, table: pl.DataFrame) -> pl.DataFrame:
        """Note the rows' faults, and return them with the number that a lookup should give."""
        candidate, value = self.candidate, pl.col(VALUE)
        if table.select(self.keys).n_unique() < table.height:
            self._note("table_duplicates", table.group_by(self.keys).len().filter(pl.col("len") > 1), self.keys, "len")
        sound = (
            value.is_not_null()
            if candidate.choice
            else value.is_not_nan()
            if candidate.scores
            else value.is_between(0, 1 + 1e-6)
        )
        self._note("table_values", table.filter(~sound.fill_null(False)), self.keys, VALUE)
        if candidate.choice:
            self._tally(table.select(action=value, share=1 - candidate.epsilon), table.height)
            return table.with_columns(as_code(table[VALUE]))
        if self.action:
            first = pl.col("index").min().over(self.context) if self.context else pl.col("index") * 0
            row = table.with_row_index().select(first).to_series().to_numpy().astype(np.intp)
            if candidate.scores:
                shares = shares_of(candidate, table[VALUE].to_numpy(), Ragged(row, table[self.action]))
                table = table.with_columns(pl.Series(VALUE, shares, nan_to_null=True))
            elif not self._faults.keys() - {"sums_to_one"}:
                self._note("sums_to_one", _misfits(table, self.context, candidate.partial), self.context, VALUE)
            self._tally(table.select(action=self.action, share=value), int((row == np.arange(len(row))).sum()))
        return table

    def _note(self, check: str, rows: pl.DataFrame, keys: list[str], shown: str) -> None:
        if rows.height:
            count, examples = self._faults.get(check, (0, []))
            rows = rows.sort(keys) if keys else rows
            for where, seen in rows.head(_SHOWN).select(describe(keys).alias("where"), shown).iter_rows():
                examples.append(
                    f"{where}: {'empty' if seen is None else format(seen, '.6g')}{' rows' * (shown == 'len')}"
                )
            self._faults[check] = count + rows.height, examples[:_SHOWN]

    def _tally(self, shares: pl.DataFrame, contexts: int) -> None:
        if self._mass is None or self._mass.height <= _MOST_HABITS:
            shares = shares.group_by("action").sum().cast({"action": pl.String, "share": pl.Float64})
            self._mass = shares if self._mass is None else pl.concat([self._mass, shares]).group_by("action").sum()
            self._contexts += contexts

    @property
    def action_shares(self) -> pl.DataFrame | None:
        return None if self._mass is None else self._mass.with_columns(pl.col("share") / self._contexts)

    def raise_for_faults(self) -> None:
        wrong = (
            "empty" if self.candidate.choice else "no number" if self.candidate.scores else "no probability in [0, 1]"
        )
        findings = []
        for check, (count, examples) in self._faults.items():
            problem, remedy = _FAULTS[check]
            listing = "; ".join(examples) + "; ..." * (count > len(examples))
            findings.append(
                Finding(
                    check, f"{self.candidate.table} {problem.format(count=count, wrong=wrong)} ({listing}).", remedy
                )
            )
        if findings:
            raise InputError(*findings)
