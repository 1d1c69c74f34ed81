"""Guessing the column of the user, where the config names none."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import TypeVar

import numpy as np
import polars as pl

from ope.config import names
from ope.config.logs import Logs
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import InputError
from ope.tasks.scan.batches import dated
from ope.tasks.scan.structure import is_category, spare_columns
from ope.tasks.sources import Part, column_names, read
from ope.tasks.sources.base import ReadLog

S = TypeVar("S", bound=Study)
_PARTS_TRIED = 8  # How many files, from all over the window, are opened to guess the user.


def with_user_of_window(study: S, parts: Sequence[Part], days: Sequence[date]) -> S:
    """The user is guessed from the window's own parts if it has any, since those of other days may lack the column."""
    not_later = [part for part in parts if not part.day or part.day <= days[-1]]
    inside = [part for part in not_later if not part.day or part.day >= days[0]]
    own = inside or not_later or parts
    guessed = with_guessed_user(study, own)
    if guessed.logs.user is not None or not study.logs.time or len(own) < 2:
        return guessed
    if not _starts_after(study, own[-1], days[-1]):
        return guessed
    # A backfill may have thousands of later files, too many to open each.
    later = bisect_left(own, True, 1, len(own) - 1, key=lambda part: _starts_after(study, part, days[-1]))
    return with_guessed_user(study, own[:later])


def _starts_after(study: Study, part: Part, day: date) -> bool:
    """Outside `date=` folders only the rows can tell, and the first batch of them will do."""
    if part.day:
        return False
    zone, read_log = study.window.timezone, ReadLog()
    batches = read(study.logs, [part], {c.TIME: Column(str(study.logs.time), Kind.TIME)}, read_log, timezone=zone)
    next(dated(batches, [part], zone, read_log), None)
    return all(each and each > day for each in read_log.part_days[part.name])


def with_guessed_user(study: S, parts: Sequence[Part]) -> S:
    """The study, with the column that is named like a user if it declares none.

    It goes by the name and the kind of values, and not by repeats, which depend on how much has been read.
    """
    if study.logs.user is not None:
        return study
    segments = {*map(plain_name, study.logs.segments)}
    for header, part in _headers(study.logs, parts).items():
        spare = spare_columns(study, header)
        sure = names.matching(names.SURELY_USER, spare)
        for column in names.matching(names.USER, spare):
            if (column in sure or plain_name(column) not in segments) and _holds_ids(study.logs, [part], column):
                return replace(study, logs=replace(study.logs, user=column, user_is_guessed=True))
    return study


def _headers(logs: Logs, parts: Sequence[Part]) -> dict[tuple[str, ...], Part]:
    """The headers of parts from all over the logs, newest first, since a column may begin or end among them.

    Each comes with the newest of those parts that has it. A user whom they all lack is left to the test of dependence.
    """
    headers: dict[tuple[str, ...], Part] = {}
    for index in np.linspace(len(parts) - 1, 0, min(len(parts), _PARTS_TRIED)).round().astype(int):
        with suppress(InputError):  # A part may be empty, or half written.
            headers.setdefault(tuple(column_names(logs, parts[index])), parts[index])
    return headers


def _holds_ids(logs: Logs, parts: Sequence[Part], column: str) -> bool:
    """A flag holds none, nor does a category or a column that cannot be read as a key."""
    read_log = ReadLog()
    rows = next(read(logs, parts, {c.USER: Column(column, Kind.KEY)}, read_log), pl.DataFrame())
    if c.USER not in rows.columns:
        return not read_log.unreadable
    users = rows[c.USER].drop_nulls()
    return str(users.first()).lower() not in ("true", "false") and not is_category(column, users)
