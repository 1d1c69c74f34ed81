"""A sample of the logs, and what its values say of the roles that its columns could have."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from ope._base import Floats
from ope.config import names
from ope.config.logs import Logs
from ope.config.source import Source
from ope.data import columns as c
from ope.data.sequences import MAX_HORIZON
from ope.errors import Finding, InputError
from ope.tasks.candidates.scores import as_lists
from ope.tasks.scan import structure
from ope.tasks.sources import list_parts, read
from ope.tasks.sources.base import FROM_READERS, ReadLog, of_part
from ope.tasks.sources.coerce import as_number, decimal_mark
from ope.tasks.sources.faults import Unreadable
from ope.tasks.sources.shuffle import stack
from ope.tasks.sources.times import as_time

Test = Callable[[pl.Series], bool]

_MOST_PARTS, _ROWS_A_PART, _ENOUGH_ROWS = 20, 50_000, 100_000
_ROWS_SCORED = 200


@dataclass
class LogSample:
    pieces: list[pl.DataFrame]  # the first rows of each of the newest parts
    unclaimed: pl.DataFrame  # all of them, less the columns that have been given a role
    in_days: bool
    unfit: set[str] = field(default_factory=set)  # the columns that were claimed for their names alone

    @classmethod
    def of(cls, source: Source) -> Self:
        parts, read_log, pieces = list_parts(source), ReadLog(), list[pl.DataFrame]()
        for part in reversed(parts[-_MOST_PARTS:]):
            if sum(map(len, pieces)) < _ENOUGH_ROWS:
                rows = next(read(source, [part], {}, read_log, everything=True), pl.DataFrame()).head(_ROWS_A_PART)
                pieces.append(_with_numbers(_with_lists(rows.drop(FROM_READERS, strict=False))))
        if not (pieces := [rows for rows in pieces if rows.height]):
            empty = Finding("source", f"{source.path} has no rows.", "Point at logs that hold decisions.")
            raise InputError(*read_log.unreadable.values() or [empty])
        alike = [rows for rows in pieces if rows.schema == pieces[0].schema]
        in_days = parts[-1].day is not None
        claimed = [column for column in alike[0].columns if in_days and column.casefold() == "date"]
        return cls(alike, stack(alike).drop(claimed), in_days)

    def fitting(self, usual: names.Names, fits: Test) -> Iterator[pl.Series]:
        return filter(fits, map(self.unclaimed.get_column, names.matching(usual, self.unclaimed.columns)))

    def claim(self, usual: names.Names, fits: Test) -> pl.Series | None:
        """The likeliest column of such a name whose values fit. No later role can take it."""
        column = next(self.fitting(usual, fits), None)
        return None if column is None else self.unclaimed.drop_in_place(column.name)

    def claim_anyway(self, sure: names.Names) -> pl.Series | None:
        """A column whose name leaves no doubt. To pass it over would hide its fault behind a wrong config."""
        column = self.claim(sure, lambda column: column.dtype != pl.Struct)
        if column is not None:
            self.unfit.add(column.name)
        return column

    def claim_all(self, usual: names.Names, fits: Test) -> list[pl.Series]:
        return [self.unclaimed.drop_in_place(column.name) for column in list(self.fitting(usual, fits))]

    def sequences(self) -> structure.Suspect | None:
        """The columns that tie the rows into slates or episodes, as a run would see them."""
        suspects = structure.suspects(Logs(), self.unclaimed.columns)
        pieces = (of_part(piece.rename(structure.suspect_alias).with_row_index(c.ROW), 0) for piece in self.pieces)
        samples = [structure.structure_samples(piece, suspects) for piece in pieces]
        sampled = {suspect: [each[suspect] for each in samples if suspect in each] for suspect in samples[0]}
        shown = [suspect for suspect in sampled if structure.borne_out(suspect, sampled[suspect])]
        return min(shown, key=lambda suspect: not all(suspect), default=None)

    def names_decisions(self, ids: pl.Series) -> bool:
        """Whether each id has one row, but for copies. Where folders give the days, those are taken one by one."""

        def is_unique(rows: pl.DataFrame) -> bool:
            return rows.height / 10 < rows[ids.name].n_unique() == rows.select(~pl.selectors.nested()).n_unique()

        days = self.pieces if self.in_days else [pl.concat(self.pieces)]
        return is_id(ids) and not ids.has_nulls() and all(map(is_unique, days))


def _with_lists(rows: pl.DataFrame) -> pl.DataFrame:
    """Arrays become lists, and so does the text in which a CSV file spells them."""
    for column in rows.select(pl.selectors.string() | pl.selectors.array()):
        if column.count() and (lists := as_lists(column)) is not None:
            kinds = (pl.Int64, pl.Float64) if column.dtype == pl.String else ()
            typed = (lists.cast(pl.List(kind), strict=False) for kind in kinds)
            rows = rows.with_columns(next((each for each in typed if len(items(each)) == len(items(lists))), lists))
    return rows


def _with_numbers(rows: pl.DataFrame) -> pl.DataFrame:
    """A run reads "0.5", "25%" and "yes" as numbers in a column whose role needs one, so the sample does too."""
    named = names.matching(names.PROPENSITY + names.REWARD + names.COST + names.TARGET, rows.columns)
    for column in (rows[name] for name in named if rows[name].dtype == pl.String):
        numbers = as_number(column, decimal_mark([column], ".") or ".", None)[0].fill_nan(None)
        if numbers.count() > 0.9 * column.count():
            rows = rows.with_columns(numbers.alias(column.name))
    return rows


def items(column: pl.Series) -> pl.Series:
    """The values of a column, or of all its lists."""
    return (column.explode() if is_list(column) else column).drop_nulls()


def is_list(column: pl.Series) -> bool:
    return column.dtype == pl.List


def runs_beside(column: pl.Series, other: pl.Series | None) -> bool:
    """Whether both hold lists, of the same lengths in nearly every row."""
    if other is None or not (is_list(column) and is_list(other)):
        return False
    return (column.list.len() == other.list.len()).sum() > 0.9 * len(column)


def is_key(column: pl.Series) -> bool:
    return not column.dtype.is_nested() and column.null_count() < len(column)


def is_id(column: pl.Series) -> bool:
    return is_key(column) and column.dtype != pl.Boolean


def names_users(column: pl.Series) -> bool:
    return is_id(column) and not structure.is_category(column.name, column.drop_nulls())


def is_id_list(column: pl.Series) -> bool:
    return is_list(column) and is_id(ids := items(column)) and not ids.dtype.is_float()


def is_number(column: pl.Series) -> bool:
    return (column.dtype.is_numeric() or column.dtype == pl.Boolean) and column.count() > 0


def is_flag(column: pl.Series) -> bool:
    return is_number(column) and column.cast(pl.Float64).is_in([0.0, 1.0]).all()


def is_probability(column: pl.Series) -> bool:
    return column.dtype.is_numeric() and column.cast(pl.Float64).is_between(0, 1).sum() > 0.9 * len(column)


def is_logarithm(column: pl.Series) -> bool:
    """A logger that never explores writes 0 on every row, which only the column's name tells from a probability."""
    if not (column.dtype.is_numeric() and column.count() and "log" in column.name.lower() and (column <= 0).all()):
        return False
    return bool((column < 0).any() or names.matching(names.LOGARITHM, [column.name]))


def is_propensity(column: pl.Series) -> bool:
    """A flag is none, though a logger that never explores writes 1.0 on every row."""
    flag = is_flag(column) and not (column.dtype.is_float() and column.min() == 1)
    return is_logarithm(column) or (is_probability(column) and not flag)


def is_time(column: pl.Series) -> bool:
    try:
        times, _ = as_time(column.head(1000), None, "UTC", pl.int_range(1000, eager=True))
    except Unreadable:  # These are times whose order of day and month `ope check` will ask about.
        return column.dtype == pl.String
    return times.is_not_null().any()


def counts_steps(episodes: pl.Series, steps: pl.Series) -> bool:
    """Whether the steps look like counts, in which a gap is a missing row. To take them for times would hide that."""
    if not steps.dtype.is_numeric():
        return False
    rows = pl.DataFrame({"episode": episodes, "step": steps.cast(pl.Float64)}).sort("episode", "step")
    gaps = rows.select(pl.col("step").diff().over("episode")).to_series().drop_nulls()
    return (gaps == 1).any() and (gaps % 1 == 0).all() and (steps <= MAX_HORIZON).all()


def probabilities(column: pl.Series) -> Floats:
    numbers = column.cast(pl.Float64).to_numpy()
    return np.exp(numbers) if is_logarithm(column) else numbers


def weighs_like_a_policy(target: pl.Series, propensity: pl.Series | None) -> bool:
    """A policy's mean weight is 1, less what production cannot take. A feature's could be anything."""
    if propensity is None or len(target) != len(propensity):
        return True
    with np.errstate(all="ignore"):
        weights = probabilities(target) / probabilities(propensity)
    weights = weights[np.isfinite(weights)]
    return len(weights) < 30 or bool(abs(weights.mean() - 1) < 0.5 + 4 * weights.std() / np.sqrt(len(weights)))


def ignores_both_actions(column: pl.Series, action: pl.Series) -> bool:
    """With two actions, any feature whose mean is a half weighs like a policy. But the action does not move it."""
    rows = pl.DataFrame({"action": action, "value": column.cast(pl.Float64)}).drop_nulls()
    value = pl.col("value")
    sides = rows.group_by("action").agg(mean=value.mean(), variance=value.var(ddof=0) / pl.len())
    return sides.height == 2 and bool((sides["mean"][0] - sides["mean"][1]) ** 2 < 16 * sides["variance"].sum())


def temperature_behind(
    scores: pl.Series, offered: pl.Series | None, action: pl.Series, given: pl.Series
) -> float | None:
    """The temperature at which a softmax of the scores gives that probability of the action, if one does."""
    lists: Sequence[list[float | None] | None] = scores.head(_ROWS_SCORED).to_list()
    table = np.full((len(lists), max(len(each or ()) for each in lists)), -np.inf)
    chosen = np.full(len(lists), np.nan)
    for row, values in enumerate(lists):
        table[row, : len(values or ())] = [-np.inf if value is None else value for value in values or ()]
        actions = list(range(table.shape[1]) if offered is None or offered[row] is None else offered[row])
        if action[row] in actions[: table.shape[1]]:
            chosen[row] = table[row, actions.index(action[row])]
    logged = probabilities(given.head(_ROWS_SCORED))

    def misfit(log_temperature: float) -> float:
        sharpness = np.exp(-log_temperature)
        return float(np.abs(sharpness * chosen - logsumexp(sharpness * table, axis=1) - np.log(logged)).mean())

    with np.errstate(all="ignore"):
        best = minimize_scalar(misfit, bounds=(-7, 7), method="bounded", options={"xatol": 1e-8}).x
        fitting = (t for digits in (1, 2, 3, 6) if misfit(np.log(t := float(f"{np.exp(best):.{digits}g}"))) < 1e-3)
        return 1.0 if misfit(0) < 1e-3 else next(fitting, None)
