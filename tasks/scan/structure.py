"""Users, slates and episodes that the columns show but the config does not declare."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from ope._base import Floats, Ints
from ope.aggregates.samples import Sample
from ope.config import names
from ope.config.logs import Logs
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import Check, InputError
from ope.summarise import Days
from ope.tasks.sources import Part, column_names, read
from ope.tasks.sources.base import ReadLog

S = TypeVar("S", bound=Study)
_PARTS_TRIED = 3  # the newest may be empty or half written
_MOST_GROUPS, _MOST_PLACES = 4, 2  # columns that are read on suspicion
_COMMON = 0.1  # the share of rows that must have company in their group
_MOSTLY = 0.75  # of such groups; two rows with random places out of two are numbered one by one half the time

_NEARLY_ALL = 0.9  # of rows; of those with random positions, under two in three seem to continue a run
_LONGEST_RUN = 200  # a mean; beyond it, a column numbers a file's rows
_MOST_CATEGORIES, _ROWS_TO_TELL = 5, 100

# "slate" or "episode", the group's column, the place's column, and the sign to look for. An empty column is one that
# the logs lack, and the order of the rows stands in for it.
Suspect = tuple[str, ...]
_SHARED, _NUMBERED, _FLAGGED = "shared", "numbered", "flagged"


def with_guessed_user(study: S, parts: Sequence[Part]) -> S:
    """The study, with the column that is named like a user if it declares none.

    It goes by the name and the kind of values, and not by repeats, which depend on how much has been read.
    """
    if study.logs.user is None:
        part, header = spare_columns(study, parts)
        segments, sure = {*map(plain_name, study.logs.segments)}, names.matching(names.SURELY_USER, header)
        for column in names.matching(names.USER, header):
            if (column in sure or plain_name(column) not in segments) and _holds_ids(study.logs, part, column):
                return replace(study, logs=replace(study.logs, user=column, user_is_guessed=True))
    return study


def spare_columns(study: Study, parts: Sequence[Part]) -> tuple[Sequence[Part], list[str]]:
    """The newest part that can be read, and those of its columns to which the config gives no role."""
    logs = study.logs
    declared = [logs.action, logs.id, logs.time, logs.sequence, logs.place, logs.embedding, logs.markov_state]
    declared += [column for name, reward in study.rewards.items() for column in reward.columns(name)]
    taken = {plain_name(column) for column in (*declared, not logs.user_is_guessed and logs.user) if column}
    for part in reversed(parts[-_PARTS_TRIED:]):
        with suppress(InputError):
            if header := column_names(logs, part):
                return [part], [column for column in header if plain_name(column) not in taken]
    return [], []


def _holds_ids(logs: Logs, parts: Sequence[Part], column: str) -> bool:
    """A flag holds none, nor does a category or a column that cannot be read as a key."""
    read_log = ReadLog()
    rows = next(read(logs, parts, {c.USER: Column(column, Kind.KEY)}, read_log), pl.DataFrame())
    if c.USER not in rows.columns:
        return not read_log.unreadable
    users = rows[c.USER].drop_nulls()
    return str(users.first()).lower() not in ("true", "false") and not is_category(column, users)


def is_category(column: str, values: pl.Series) -> bool:
    """Whether a column that may name either users or a category has too few values to be users."""
    if names.matching(names.SURELY_USER, [column]) or len(values) < _ROWS_TO_TELL:
        return False
    return values.head(_ROWS_TO_TELL).n_unique() <= _MOST_CATEGORIES and values.n_unique() <= _MOST_CATEGORIES


def with_user_filled_in(rows: pl.DataFrame) -> pl.DataFrame:
    """A guess must not spoil the logs, so a row that has no user is a user of its own."""
    users = rows.get_column(c.USER, default=None)
    if users is not None and not users.has_nulls():
        return rows
    own = -rows[c.ROW] - rows[c.PART].cast(pl.Int64) * 2**32
    return rows.with_columns((own if users is None else users.fill_null(own.cast(users.dtype))).alias(c.USER))


def suspects(logs: Logs, header: Sequence[str]) -> list[Suspect]:
    """The columns that may tie rows into slates or episodes, judged by their names alone."""
    if logs.sequence:
        return []
    suspected: list[Suspect] = []
    for kind, own, places in (("slate", names.SLATE, names.POSITION), ("episode", names.EPISODE, names.STEP)):
        if getattr(logs, kind) is None:
            numbers = names.matching(places, header)[:_MOST_PLACES]
            named = names.matching(own, header)[:1]
            suspected += [(kind, group, numbers[0] if numbers else "", _SHARED) for group in named]
            groups = [group for group in names.matching(names.GROUP, header) if group not in (*named, *numbers)]
            suspected += [(kind, group, place, _NUMBERED) for group in groups[:_MOST_GROUPS] for place in numbers]
    if logs.slate is None and (requests := names.matching(names.REQUEST, header)):
        suspected += [("slate", group, "", _NUMBERED) for group in requests[:_MOST_GROUPS]]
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
    """For each suspect, a sample of its groups with the places that their rows hold."""
    samples: dict[tuple[str, ...], Sample] = {}
    for suspect in suspected:
        _, group, place, sign = suspect
        groups, places = (rows.get_column(suspect_alias(column), default=None) for column in (group, place))
        if sign == _NUMBERED and not place:
            places = rows[c.ROW]
        places = _numbers(places) if places is not None else pl.zeros(rows.height, eager=True)
        if not group:  # Along a run of positions, a row's number less its position stays the same.
            groups = rows[c.PART].cast(pl.Float64) * 2**32 + rows[c.ROW] - places
        if groups is None or groups.dtype.is_nested():
            continue
        known = pl.DataFrame({"group": groups, "value": places}).drop_nulls()
        samples[suspect] = Sample.of(known["group"].hash().to_numpy(), partial(_places, known["value"].to_numpy()))
    return samples


def _numbers(places: pl.Series) -> pl.Series:
    if places.dtype.is_numeric() or places.dtype in (pl.Boolean, pl.String):
        numbers = places.cast(pl.Float64, strict=False).fill_nan(None)
        if numbers.count():
            return numbers
    return pl.zeros(len(places), eager=True)


def _places(places: Floats, chosen: Ints) -> tuple[Floats, Ints]:
    return places[chosen], np.zeros(len(chosen), np.intp)


def borne_out(suspect: Suspect, samples: Sequence[Sample]) -> bool:
    """Whether the values show the structure. Each sample is of one day, as ids may start afresh each day."""
    value, sign = pl.col("value"), suspect[3]
    by_group = {"rows": pl.col("rows").sum(), "places": pl.len(), "low": value.min(), "high": value.max()}
    groups = pl.concat(sample.entries.group_by("key").agg(**by_group) for sample in samples)
    if sign == _FLAGGED:
        return set(groups["low"]) == {0, 1}
    several = groups.filter(pl.col("rows") > 1)
    in_company, whole = int(several["rows"].sum()), int(groups["rows"].sum())
    if not several.height or in_company < _COMMON * whole:
        return False
    if not suspect[1] and not _NEARLY_ALL * whole <= in_company <= _LONGEST_RUN * several.height:
        return False
    one_by_one = (pl.col("places") == pl.col("rows")) & (pl.col("high") - pl.col("low") + 1 == pl.col("rows"))
    return sign == _SHARED or several.filter(one_by_one).height >= _MOSTLY * several.height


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
