"""Users, slates and episodes that the columns show but the config does not declare."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import polars as pl

from ope.config import names
from ope.config.logs import Logs
from ope.config.study import Study, plain_name
from ope.data.columns import Column, Kind
from ope.errors import InputError
from ope.tasks.sources import Part, column_names, read
from ope.tasks.sources.base import ReadLog

S = TypeVar("S", bound=Study)
_PARTS_TRIED = 3  # the newest may be empty or half written


def with_guessed_user(study: S, parts: Sequence[Part]) -> S:
    """The study, with the column that is named like a user if it declares none.

    It goes by the name and the type, and not by repeats, since those depend on which rows have been read so far.
    """
    if study.logs.user is None:
        part, header = spare_columns(study, parts)
        for column in names.matching(names.USER, header):
            if _holds_ids(study.logs, part, column):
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
    """A flag holds none, and neither does a column that cannot be read as a key."""
    read_log = ReadLog()
    ids = next(read(logs, parts, {"ids": Column(column, Kind.KEY)}, read_log), pl.DataFrame()).get_column(
        "ids", default=None
    )
    if ids is None:
        return not read_log.unreadable
    return str(ids.drop_nulls().first()).lower() not in ("true", "false")
