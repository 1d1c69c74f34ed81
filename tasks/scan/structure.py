"""Users, slates and episodes that the columns show but the config does not declare."""

from collections.abc import Iterator, Sequence
from functools import partial
from uuid import UUID

import numpy as np
import polars as pl

from ope._base import Floats, Ints
from ope.aggregates.samples import Sample
from ope.config import names
from ope.config.logs import Logs
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.data.sequences import FIRST
from ope.errors import Check
from ope.summarise import Days
from ope.tasks.scan.scan_log import ScanLog
from ope.thresholds import ENOUGH_ROWS, FEW_VALUES, NEARLY_ALL

# How many columns named like ids are tried as slates or episodes, with half as many as their places.
_MOST_SUSPECTS = 4
_MOSTLY = 0.75  # The share of an id's groups that must be numbered, or share a time, for it to name slates or episodes.
_LONGEST_RUN = 200  # A column that counts further than this, on average, numbers a file's rows and not positions.
_MOST_CATEGORIES = 5  # With so few values, a column such as `subject` or `client_id` is a category and not the user.
_STAND_INS = ("anonymous", "anon", "guest", "unknown", "none", "null", "undefined", "n/a", "-", "-1", str(UUID(int=0)))
_NOBODY = [spelled(name) for name in _STAND_INS for spelled in (str.lower, str.upper, str.title)]

# "slate" or "episode", the group's column, the place's column, and the sign to look for. An empty column is one that
# the logs lack, and the order of the rows stands in for it.
Suspect = tuple[str, ...]
_SHARED = "shared"  # Several rows have one id.
_FEW_USERS = "few users"  # The same, unless many users do.
_AT_ONCE = "at once"  # Such rows also share their time, or else their user.
_NUMBERED = "numbered"  # Their places count up one by one.
_FLAGGED = "flagged"  # The column holds both 0 and 1.


def spare_columns(study: Study, header: Sequence[str]) -> tuple[str, ...]:
    """The columns to which the config gives no role."""
    logs = study.logs
    declared = [logs.action, logs.id, logs.time, logs.sequence, logs.place, logs.embedding, logs.markov_state]
    declared += [column for name, reward in study.rewards.items() for column in reward.columns(name)]
    taken = {plain_name(column) for column in (*declared, not logs.user_is_guessed and logs.user) if column}
    return tuple(column for column in header if plain_name(column) not in taken)


def is_category(column: str, values: pl.Series) -> bool:
    """Whether a column that may name either users or a category has too few values to be users."""
    if names.matching(names.SURELY_USER, [column]) or len(values) < ENOUGH_ROWS:
        return False
    return values.head(ENOUGH_ROWS).n_unique() <= _MOST_CATEGORIES and values.n_unique() <= _MOST_CATEGORIES


def with_user_filled_in(rows: pl.DataFrame, is_guessed: bool, log: ScanLog) -> pl.DataFrame:
    """A row whose user is empty, as a logged-out visitor's is, counts as a user of its own.

    A guess must not spoil the logs, so under one the same goes for a stand-in such as "anonymous", and for a file that
    lacks the column.
    """
    if c.USER not in rows:
        return rows.with_columns(_own_users(rows)) if is_guessed else rows
    users = rows[c.USER]
    if not (is_guessed or users.has_nulls()):
        return rows
    is_nobody = users.is_null()
    if is_guessed:
        is_nobody = (users.is_in(_NOBODY) if users.dtype == pl.String else users == -1).fill_null(True)
    if not is_nobody.any():
        return rows
    log.note(rows, is_nobody, "rows_without_user")
    return rows.with_columns(_own_users(rows).cast(users.dtype).zip_with(is_nobody, users))


def _own_users(rows: pl.DataFrame) -> pl.Series:
    """The rows of one episode or slate share one."""
    numbers = -_row_numbers(rows).alias(c.USER)
    return numbers.set(~rows[FIRST], None).forward_fill() if FIRST in rows else numbers


def _row_numbers(rows: pl.DataFrame) -> pl.Series:
    return rows[c.PART].cast(pl.Int64) * 2**32 + rows[c.ROW]


def suspects(logs: Logs, header: Sequence[str]) -> list[Suspect]:
    """The columns that may tie rows into slates or episodes, judged by their names alone."""
    if logs.sequence:
        return []
    has_people = logs.user and (not logs.user_is_guessed or names.matching(names.PERSON, [logs.user]))
    suspected: list[Suspect] = []
    for kind, own, places in (("slate", names.SLATE, names.POSITION), ("episode", names.EPISODE, names.STEP)):
        if getattr(logs, kind) is None:
            numbers = names.matching(places, header)[: _MOST_SUSPECTS // 2]
            named = names.matching(own, header)[:1]
            sign = _FEW_USERS if kind == "episode" and has_people and not numbers else _SHARED
            suspected += [(kind, group, numbers[0] if numbers else "", sign) for group in named]
            groups = [group for group in names.matching(names.GROUP, header) if group not in (*named, *numbers)]
            suspected += [(kind, group, place, _NUMBERED) for group in groups[:_MOST_SUSPECTS] for place in numbers]
    if logs.slate is None and (requests := names.matching(names.REQUEST, header)):
        signs = (_NUMBERED, _AT_ONCE) if logs.time or logs.user else (_NUMBERED,)
        suspected += [("slate", group, "", sign) for group in requests[:_MOST_SUSPECTS] for sign in signs]
    elif logs.slate is None and not logs.id:
        suspected += [("slate", "", place, _NUMBERED) for place in names.matching(names.POSITION, header)[:1]]
    if logs.episode is None:
        suspected += [("episode", flag, flag, _FLAGGED) for flag in names.matching(names.TERMINAL, header)[:1]]
    return suspected


def suspect_columns(suspected: Sequence[Suspect]) -> dict[str, Column]:
    columns = (column for _, group, place, _ in suspected for column in (group, place) if column)
    return {suspect_alias(column): Column(column, Kind.RAW) for column in columns}


def suspect_alias(column: str) -> str:
    return f"@suspect:{column}"


def structure_samples(rows: pl.DataFrame, suspected: Sequence[Suspect]) -> dict[tuple[str, ...], Sample]:
    """For each suspect, a sample of its groups with the values that their rows hold."""
    samples: dict[tuple[str, ...], Sample] = {}
    hashes: dict[str, pl.Series] = {}  # Several suspects may share a column.
    for suspect in suspected:
        _, group, place, sign = suspect
        values = _values(rows, place, sign)
        # Along a run of positions, a row's number less its position stays the same.
        groups = rows.get_column(suspect_alias(group), default=None) if group else _row_numbers(rows) - values
        if groups is not None and not groups.dtype.is_nested():
            keys = hashes[group] = hashes[group] if group and group in hashes else groups.hash()
            if groups.has_nulls() or values.has_nulls():
                known = groups.is_not_null() & values.is_not_null()
                keys, values = keys.filter(known), values.filter(known)
            samples[suspect] = Sample.of(keys.to_numpy(), partial(_at, values.to_numpy()))
    return samples


def _values(rows: pl.DataFrame, place: str, sign: str) -> pl.Series:
    """For each row, the number in which the sign shows. It is 0 if the logs lack the column."""
    values = rows.get_column(suspect_alias(place), default=None)
    if sign == _AT_ONCE and c.TIME in rows:
        values = rows[c.TIME].to_physical()
    elif sign in (_AT_ONCE, _FEW_USERS) and c.USER in rows:
        is_nobody = rows[c.USER] == _own_users(rows).cast(rows[c.USER].dtype)  # Such rows may all be one user's.
        values = rows[c.USER].hash() * ~is_nobody
    elif sign in (_AT_ONCE, _NUMBERED) and not place:
        values = rows[c.ROW]
    if values is not None and (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.String)):
        numbers: pl.Series = values.cast(pl.Float64, strict=False).fill_nan(None)
        if numbers.count():
            return numbers
    return pl.zeros(rows.height, eager=True)


def _at(values: Floats, chosen: Ints) -> tuple[Floats, Ints]:
    return values[chosen], np.zeros(len(chosen), np.intp)


def borne_out(suspect: Suspect, samples: Sequence[Sample]) -> bool:
    """Whether the values show the structure. Each sample is of one day, as ids may start afresh each day."""
    _, group, _, sign = suspect
    rows, distinct, low, high = map(pl.col, ("rows", "distinct", "low", "high"))
    by_group = {"rows": rows.sum(), "distinct": pl.len(), "low": pl.min("value"), "high": pl.max("value")}
    groups = pl.concat(sample.entries.group_by("key").agg(**by_group) for sample in samples)
    if sign == _FLAGGED:
        return set(groups["low"]) == {0, 1}
    several = groups.filter(rows > 1)
    in_company, whole = int(several["rows"].sum()), int(groups["rows"].sum())
    if not several.height or whole - in_company > NEARLY_ALL * whole:
        return False
    if not group and not NEARLY_ALL * whole <= in_company <= _LONGEST_RUN * several.height:
        return False
    if sign == _FEW_USERS:  # A podcast's episode has many listeners.
        return bool(several.filter(distinct <= FEW_VALUES)["rows"].sum() >= in_company / 2)
    shows_sign = {
        _SHARED: rows > 1,
        _AT_ONCE: distinct == 1,
        _NUMBERED: (distinct == rows) & (high - low + 1 == rows),
    }
    return several.filter(shows_sign[sign]).height >= _MOSTLY * several.height


def structure_checks(logs: Logs, days: Days) -> Iterator[Check]:
    if logs.user_is_guessed:
        yield Check(
            check="guessed_user",
            column=str(logs.user),
            kind="watch",
            severity="warning",
            observed=1,
            message=f"Column {logs.user!r} was taken to be the user, so rows that share it count as one unit.",
            remedy=f'Set logs.user = "{logs.user}" to confirm it, or user = false if it names no user.',
        )
    by_suspect: dict[Suspect, list[Sample]] = {}
    for day in days.values():
        for suspect, sample in day.logged.samples.items():
            if suspect[0] in ("slate", "episode"):
                by_suspect.setdefault(suspect, []).append(sample)
    shown = [suspect for suspect, samples in by_suspect.items() if borne_out(suspect, samples)]
    for kind, group, place, sign in {suspect[0]: suspect for suspect in reversed(shown)}.values():
        place_key = "position" if kind == "slate" else "step"
        keys = f'{kind} = "{group or "..."}" and {place_key} = "{place or "..."}"'
        seen = f"ties rows into {kind}s" if group else "numbers the rows of slates"
        if sign == _FLAGGED:
            keys, seen = f'terminal = "{group}"', "flags the ends of episodes"
        yield Check(
            check=f"undeclared_{kind}",
            column=group or place,
            kind="watch",
            severity="hold",
            observed=1,
            message=f"It looks as if column {group or place!r} {seen}, but each row was weighed as a decision of "
            f"its own. That is wrong if an action bears on the rest of its {kind}.",
            remedy=f"Set {keys} under [logs], or {kind} = false if the rows are single decisions.",
        )
