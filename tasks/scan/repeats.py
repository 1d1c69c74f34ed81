"""Rows that were logged twice. Counted twice, they would make every interval too narrow.

With `id`, each counts once. Without it, samples of hashes tell when rows repeat more than chance allows.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import bdtrc

from ope._base import Floats, Ints, total
from ope.aggregates.samples import Sample
from ope.config import names
from ope.config.logs import Logs
from ope.data import columns as c
from ope.data.clusters import ODD, Hashes
from ope.data.columns import Column, Kind
from ope.data.compiled import compiled, read_only
from ope.errors import Check, Finding, InputError
from ope.formatting import percent
from ope.summarise import Days
from ope.tasks.scan.ordering import all_different
from ope.tasks.scan.scan_log import ScanLog
from ope.tasks.sources import Part
from ope.tasks.sources.base import BATCH_ROWS
from ope.tasks.sources.coerce import WHOLE_FLOAT, lists_from_text
from ope.tasks.sources.shuffle import hashed, shuffle
from ope.thresholds import ENOUGH_EVENTS, ENOUGH_ROWS, NEARLY_ALL

REPEATED = "repeated"  # how the counts name the repeats of an id
LIKELY_ID = "@likely_id"  # an undeclared column that is named like an id
BY_ID, _BY_MOMENT, _BY_RUN = ("repeats", "id"), ("repeats", "moment"), ("repeats", "run")
_HARMLESS = 0.02  # The share of repeated rows above which the logs are invalid. It narrows an interval by 2%.
_MOST_COPIES = 5  # Rows that return more often within one file are taken for a cycle, and not for copies.
_REMEDY = (
    "Remove the copies, or set logs.id to the column that names a decision, so that each counts once. "
    "If rows that are alike are different decisions, set id = false."
)


def with_ids(batches: Iterable[pl.DataFrame], keys: Sequence[str], parts: Sequence[Part]) -> Iterator[pl.DataFrame]:
    for rows in batches:
        if c.ID not in rows.columns:
            message = f"{parts[rows[c.PART][0]].name} has no column of the name that logs.id gives."
            raise InputError(Finding("column", message, "Name the right column in the config, or add it to the logs."))
        yield rows.with_columns(pl.lit(None, pl.Float64).alias(key) for key in keys if key not in rows.columns)


def if_none_repeat(batches: Iterable[pl.DataFrame], keys: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Most logs have no repeats, and then only their hashes need be spilled. Raises OutOfOrder if there are any."""
    with all_different() as see:
        for rows in batches:
            see(hashed(rows, (key for key in keys if key in rows)))
            yield rows


def without_repeats(
    batches: Iterable[pl.DataFrame], keys: Sequence[str], days_apart: int | None, parts: Sequence[Part], log: ScanLog
) -> Iterator[pl.DataFrame]:
    """Each decision's earliest row. A row is a repeat if the one before it with its keys is so few days earlier."""
    for rows in shuffle(batches, [c.ID]):
        shared = pl.Series(hashed(rows, keys)).is_duplicated() & rows[c.ID].is_not_null()
        if shared.any():
            repeats = _repeats(rows.with_row_index("@index").filter(shared), keys, days_apart, parts)
            rows = log.leave_out(rows, pl.repeat(False, rows.height, eager=True).scatter(repeats, True), REPEATED)
        yield from rows.iter_slices(BATCH_ROWS)


def _repeats(rows: pl.DataFrame, keys: Sequence[str], days_apart: int | None, parts: Sequence[Part]) -> pl.Series:
    def as_before(alias: str) -> pl.Expr:
        return pl.col(alias).eq_missing(pl.col(alias).shift())

    rows = rows.sort([key for key in (*keys, c.DAY, c.TIME, c.PART, c.ROW) if key in rows.columns], nulls_last=True)
    if c.ACTION in rows:  # Files that differ in type may spell one item 7, "7" and 7.0.
        rows = rows.with_columns(lists_from_text(rows[c.ACTION]))
    if rows.schema.get(c.ACTION) == pl.List(pl.String):
        rows = rows.with_columns(pl.col(c.ACTION).list.eval(pl.element().str.replace(WHOLE_FLOAT, "${1}")))
    repeat = pl.all_horizontal(map(as_before, keys))
    if c.PLACE in keys:  # Rows whose places are unknown may well be different decisions.
        repeat &= pl.col(c.PLACE).is_finite().fill_null(False)
    if c.DAY in rows.columns and days_apart is not None:
        repeat &= (pl.col(c.DAY).diff().dt.total_days() <= days_apart).fill_null(True)
    # The flags give away an id that names a whole episode, whose steps may be alike in all else.
    flags = [alias for alias in rows.columns if alias.startswith(c.terminal(""))]
    same = pl.all_horizontal(True, *(as_before(alias) for alias in (c.ACTION, c.USER, *flags) if alias in rows.columns))
    if c.PROPENSITY in rows.columns and rows[c.PROPENSITY].dtype == pl.Float64:
        same &= pl.col(c.PROPENSITY).is_close(pl.col(c.PROPENSITY).shift(), rel_tol=1e-3, nans_equal=True)
    if len(clashes := rows.select(repeat & ~same).to_series().arg_true()):
        one, other = (f"{parts[rows[c.PART][at]].name}, row {rows[c.ROW][at]:,}" for at in (clashes[0] - 1, clashes[0]))
        roles = "action, user, propensity or terminal flag" if flags else "action, user or propensity"
        message = f"The id {rows[c.ID][clashes[0]]!r} names two decisions that differ in {roles}: {one}, and {other}."
        remedy = "Name a column with one value a decision. If ids start afresh each day, set logs.id_days = 0; if "
        remedy += "they name episodes, remove logs.id." if flags else "they name rankings, set slate and position too."
        raise InputError(Finding("id", message, remedy))
    return rows.filter(repeat)["@index"].sort()


def likely_id(logs: Logs, header: Sequence[str]) -> dict[str, Column]:
    named = names.matching(names.ID, header) if logs.id is None else []
    return {LIKELY_ID: Column(named[0], Kind.RAW)} if named else {}


def repeat_samples(rows: pl.DataFrame, logs: Logs, parts: Sequence[Part]) -> dict[tuple[str, ...], Sample]:
    """Of one day's rows."""
    if logs.id is False or logs.slate or (logs.episode and not logs.terminal):  # A repeated step breaks a rule.
        return {}
    part_names, part = tuple(each.name for each in parts), rows[c.PART].to_numpy()
    content = list(filter(_is_content, rows.columns))

    def plain(places: Ints) -> tuple[Floats, Ints]:
        return np.zeros(len(places)), part[places].astype(np.intp)

    def with_content(places: Ints) -> tuple[Floats, Ints]:
        digest = hashed(pl.DataFrame([rows[alias] for alias in (c.PART, *content)])[places], content)
        return (digest >> np.uint64(11)).astype(np.float64), part[places].astype(np.intp)

    if logs.id:
        return {BY_ID: id_sample(rows, parts)} if logs.id_days else {}
    samples: dict[tuple[str, ...], Sample] = {}
    if moment := _moment(rows):
        samples[_BY_MOMENT] = Sample.of(rows[moment].hash().to_numpy(), with_content, part_names)
    varied = sorted(content, key=lambda alias: not alias.startswith((c.reward(""), c.target(""))))
    wide = [rows[alias] for alias in (c.TIME, *varied) if alias in rows and _is_64_bits(rows[alias])]
    is_lone_part = parts[0].origin != "file" or parts[0].name == logs.path
    if wide and not (is_lone_part and logs.user):  # See `repeat_checks` on copies within one part.
        first, second, third = (read_only(each.to_physical().to_numpy().view(np.uint64)) for each in (wide * 3)[:3])
        runs, places = _run_hashes(first, second, third, read_only(part))
        samples[_BY_RUN] = Sample.of(runs, lambda chosen: plain(places[chosen]), part_names)
    return samples


def id_sample(rows: pl.DataFrame, parts: Sequence[Part]) -> Sample:
    def describe(places: Ints) -> tuple[Floats, Ints]:
        return np.zeros(len(places)), rows[c.PART].to_numpy()[places].astype(np.intp)

    return Sample.of(rows[c.ID].hash().to_numpy(), describe, tuple(part.name for part in parts))


def _is_content(alias: str) -> bool:
    roles = (c.PROPENSITY, c.ACTION, c.USER, c.reward(""), c.target(""), c.key(""))
    return alias.startswith(roles) and not alias.endswith(c.unparsed(""))


def _is_64_bits(column: pl.Series) -> bool:
    """Such values need no hashing, and no copy."""
    return column.dtype in (pl.Int64, pl.Float64, pl.Datetime) and not column.has_nulls()


def _moment(rows: pl.DataFrame) -> str | None:
    """The column that two different decisions seldom share."""
    if LIKELY_ID in rows.columns and not rows[LIKELY_ID].has_nulls() and not rows[LIKELY_ID].dtype.is_nested():
        return LIKELY_ID
    if c.TIME not in rows.columns or rows[c.TIME].has_nulls():
        return None
    # One user may well have two like rows within a second, and is one unit whatever those are.
    in_seconds = not (rows[c.TIME].head(100).to_physical().to_numpy() % 10**6).any()
    return None if in_seconds and c.USER in rows.columns else c.TIME


@compiled
def _run_hashes(first: Hashes, second: Hashes, third: Hashes, part: NDArray[np.uint32]) -> tuple[Hashes, Ints]:
    """At each row that differs from the last, a hash of the latest 64 such changes and the distances between them.

    Single rows may be alike by chance, but so many in the same order cannot. Each shift forgets the oldest change.
    """
    hashes, places = np.empty(len(part), np.uint64), np.empty(len(part), np.intp)
    count, changes, latest, rolling, before = 0, 0, 0, np.uint64(0), np.uint64(0)
    for row in range(1, len(part)):
        digest = (first[row] * ODD + second[row]) * ODD + third[row]
        if part[row] != part[row - 1]:
            changes = 0
        elif digest != before:
            mixed = (digest ^ (digest >> np.uint64(32)) ^ np.uint64(row - latest)) * ODD
            rolling = (rolling << np.uint64(1)) + (mixed ^ (mixed >> np.uint64(32)))
            changes, latest = changes + 1, row
            hashes[count], places[count] = rolling * ODD, row
            count += changes > 64
        before = digest
    return hashes[:count], places[:count]


def repeat_checks(logs: Logs, days: Days) -> Iterator[Check]:
    """One check: the gravest, on the day with the most repeats."""
    checks: list[Check] = []
    for day, summary in days.items():
        moments, runs = map(summary.logged.samples.get, (_BY_MOMENT, _BY_RUN))
        if moments and moments.repeats > ENOUGH_EVENTS:
            checks += _checks(_identical(moments.entries), moments, day, "invalid")
        if runs and runs.repeats > ENOUGH_EVENTS:
            checks += _checks(_copied(runs.entries), runs, day, "invalid")
            if not logs.user:  # A user's rows are one unit anyway. It only holds, as such copies may be meant.
                checks += _checks(_appended_again(runs.entries), runs, day, "hold")
    if (ids := total(day.logged.samples.get(BY_ID) for day in days.values())) and ids.repeats:
        remedy = f"Some ids return after more than {logs.id_days} day(s): raise logs.id_days to cover that."
        checks += _checks(ids.entries.filter(pl.col("rows").sum().over("key") > 1), ids, None, "invalid", remedy)
    if checks:
        yield max(checks, key=lambda check: (check.severity == "invalid", check.observed))


def _checks(
    repeated: pl.DataFrame,
    sample: Sample,
    day: date | None,
    severity: Literal["invalid", "hold"],
    remedy: str = _REMEDY,
) -> Iterator[Check]:
    """On those entries of the sample, if there are any. The first row of each key is no repeat."""
    if repeated.height:
        share = float(repeated["rows"].sum() - repeated["key"].n_unique()) / float(sample.rows.sum())
        *others, first = repeated.filter(key=repeated["key"][0])["part"].unique().sort(descending=True)
        where = f"{others[-1]} repeats the rows of {first}" if others else f"Rows of {first} repeat each other"
        rows = f"the rows of {day}" if day else "the rows"
        yield Check(
            check="copied_file" if others else "repeated_rows",
            severity=severity if share > _HARMLESS else "warning",
            observed=share,
            message=f"{where}: about {percent(share, digits=2)} of {rows} would count twice.",
            remedy=remedy,
        )


def _identical(entries: pl.DataFrame) -> pl.DataFrame:
    """Rows that share an id or a time, if nearly all such rows are alike, and far more often than any two are."""
    keys = entries.group_by("key").agg(pl.col("rows").sum(), alike=pl.col("value").n_unique() == 1)
    shared = keys.filter(pl.col("rows") > 1)
    alike = shared.filter("alike")["key"]
    values = entries.group_by("value").agg(pl.col("rows").sum())["rows"].to_numpy()
    by_chance = bdtrc(len(alike) - 1, shared.height, ((values / values.sum()) ** 2).sum())
    telling = len(alike) >= max(ENOUGH_EVENTS, NEARLY_ALL * shared.height) and by_chance < 1e-9
    return entries.filter(pl.col("key").is_in(alike.implode()) & telling)


def _copied(entries: pl.DataFrame) -> pl.DataFrame:
    """Runs that several files hold, unless the rows follow a cycle, which repeats its runs within one file too."""
    copied = entries.filter(pl.len().over("key") > 1)
    return copied if (copied["rows"] == 1).sum() >= max(ENOUGH_EVENTS, NEARLY_ALL * copied.height) else copied.clear()


def _appended_again(entries: pl.DataFrame) -> pl.DataFrame:
    """Runs that one file holds a few times. A cycle has fewer runs, and they return more often."""
    copied = entries.filter(pl.col("rows") > 1)
    return copied if copied.height >= ENOUGH_ROWS and (copied["rows"] <= _MOST_COPIES).all() else copied.clear()
