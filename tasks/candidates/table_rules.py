"""What a candidate's table must keep to. It is judged a frame at a time, each with whole contexts."""

import numpy as np
import polars as pl

from ope._base import Floats, Ints
from ope.config.candidates import Candidate
from ope.data import columns as c
from ope.errors import Finding, InputError
from ope.tasks.candidates.action_sets import ActionSets, as_action, starts_of
from ope.tasks.candidates.distribution import Scores
from ope.tasks.candidates.lookup import ROWS_IN_MEMORY, VALUE

GIVEN, CONTEXT = "@given", "@context"  # a row's value as the table has it, and the number of its context
_SHOWN = 3
_LEAST_SLACK = 1e-3  # A table's probabilities may always sum to within this of 1.
_MOST_SLACK = 0.02  # However few decimals they have, a table's probabilities must sum to within this of 1.
_MOST_ACTIONS = 1_000_000
_VALUES = {  # by a candidate's form: the test of a value, and what to call one that fails it
    "action": (pl.col(VALUE).is_not_null(), "empty"),
    "scores": (pl.col(VALUE).is_not_nan(), "no number"),
    "probability": (pl.col(VALUE).is_between(0, 1 + 1e-6), "no probability in [0, 1]"),
}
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


def sum_slack(terms: Ints, digits: int) -> Floats:
    """How far from 1 the sum of so many rounded probabilities may be."""
    return np.asarray(np.clip(terms * 0.5 * 10.0**-digits, _LEAST_SLACK, _MOST_SLACK) + 1e-9)


def _misfits(table: pl.DataFrame, context: list[str], partial: bool) -> pl.DataFrame:
    """The contexts whose sum is further from 1 than the rounding of their numbers explains."""
    values = table[VALUE]
    digits = next((n for n in range(1, 9) if ((values.round(n) - values).abs() < 1e-10).all()), 9)
    sums = table.group_by(context or pl.lit(0)).agg(pl.col(VALUE).sum(), pl.len())
    slack = pl.Series(sum_slack(sums["len"].to_numpy(), digits))
    excess = pl.col(VALUE) - 1
    return sums.filter((excess if partial else excess.abs()) > slack)


class TableRules:
    def __init__(self, candidate: Candidate, keys: list[str], action: str | None) -> None:
        """`action` is the key that holds it, or None if each row stands for one decision."""
        self.candidate, self.keys, self.action = candidate, keys, action
        self.context = [key for key in keys if key != action]
        self._faults: dict[str, tuple[int, list[str]]] = {}
        self._shares, self._contexts = pl.DataFrame(schema={"action": pl.String, "share": pl.Float64}), 0
        if candidate.scores and not action:
            message = f"{candidate.table} holds scores, so on must include the logs' action column."
            raise InputError(Finding("table", message, "Add it to on."))
        if candidate.choice and action:
            message = f"{candidate.table} holds chosen actions, so it cannot be joined by the logged one."
            raise InputError(Finding("table", message, "Remove the action from on."))

    @staticmethod
    def find_action(candidate: Candidate, keys: list[str], table: pl.DataFrame, whole: bool) -> str | None:
        """For logs that do not name their action: the key over which the probabilities come nearest to summing to 1."""
        if candidate.partial or (len(keys) == 1 and table[VALUE].sum() >= 2):
            return None  # It has a row for each decision.
        if not whole and len(keys) > 1:
            message = (
                f"{candidate.table} has more than {ROWS_IN_MEMORY:,} rows, the limit for finding out which of its keys "
                "is the action."
            )
            raise InputError(Finding("table", message, "Name the action's column as logs.action."))
        return min(keys, key=lambda key: _misfits(table, [other for other in keys if other != key], False).height)

    def admit(self, table: pl.DataFrame) -> pl.DataFrame:
        """Note the rows' faults, and return them with the number that a lookup should give, a context after another."""
        candidate, value = self.candidate, pl.col(VALUE)
        if self.action:
            table = table.with_columns(as_action(table[self.action]))
        if table.select(self.keys).n_unique() < table.height:
            self._note("table_duplicates", table.group_by(self.keys).len().filter(pl.col("len") > 1), self.keys, "len")
        sound, _ = _VALUES[candidate.form]
        self._note("table_values", table.filter(~sound.fill_null(False)), self.keys, VALUE)
        if not self.action:
            return table
        first = pl.col(CONTEXT).min().over(self.context) if self.context else pl.col(CONTEXT) * 0
        table = table.with_row_index(CONTEXT).with_columns(first, value.alias(GIVEN)).sort(CONTEXT, maintain_order=True)
        lengths = table[CONTEXT].rle().struct.field("len").to_numpy()
        if candidate.scores:
            sets = ActionSets(starts_of(lengths), np.zeros(table.height, np.int32), pl.Series([""]))
            knobs = float(candidate.temperature or 0), float(candidate.epsilon)
            policy = Scores(sets, table[VALUE].to_numpy()).distribution(*knobs)
            shares = np.where(sets.spread(policy.known), policy.probabilities, np.nan)
            table = table.with_columns(pl.Series(VALUE, shares, nan_to_null=True))
        elif not self._faults.keys() - {"sums_to_one"}:
            self._note("sums_to_one", _misfits(table, self.context, candidate.partial), self.context, VALUE)
        self._tally(table.select(action=self.action, share=value), len(lengths))
        return table

    def _note(self, check: str, rows: pl.DataFrame, keys: list[str], shown: str) -> None:
        if rows.height:
            count, examples = self._faults.get(check, (0, []))
            rows = rows.sort(keys) if keys else rows
            unit = " rows" if shown == "len" else ""
            for where, seen in rows.head(_SHOWN).select(describe(keys).alias("where"), shown).iter_rows():
                examples.append(f"{where}: {'empty' if seen is None else format(seen, '.6g')}{unit}")
            self._faults[check] = count + rows.height, examples[:_SHOWN]

    def _tally(self, shares: pl.DataFrame, contexts: int) -> None:
        if self._shares.height <= _MOST_ACTIONS:
            shares = shares.group_by("action").sum().cast(self._shares.schema)
            self._shares = pl.concat([self._shares, shares]).group_by("action").sum()
            self._contexts += contexts

    @property
    def action_shares(self) -> pl.DataFrame | None:
        """As means over the table's contexts. What rounding took from a whole table's sums is restored."""
        if not self._contexts:
            return None
        whole = not self.candidate.partial and self._shares.height <= _MOST_ACTIONS
        return self._shares.with_columns(pl.col("share") / (pl.col("share").sum() if whole else self._contexts))

    def raise_for_faults(self) -> None:
        _, wrong = _VALUES[self.candidate.form]
        findings = []
        for check, (count, examples) in self._faults.items():
            problem, remedy = _FAULTS[check]
            listing = "; ".join(examples) + ("; ..." if count > len(examples) else "")
            message = f"{self.candidate.table} {problem.format(count=count, wrong=wrong)} ({listing})."
            findings.append(Finding(check, message, remedy))
        if findings:
            raise InputError(*findings)
