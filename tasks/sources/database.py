"""A table or view in a SQL database, through SQLAlchemy. On PostgreSQL each day is a part; elsewhere the whole is."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from hashlib import blake2b
from typing import Any
from zoneinfo import ZoneInfo

from ope.config.source import Source
from ope.errors import ConfigError, ServiceError, nearest, require
from ope.tasks.sources.faults import bad_source, first_line, optional
from ope.tasks.sources.parts import Part

sa: Any = optional("sqlalchemy", "sql")

_FETCH = 50_000  # Rows are far larger as Python objects than in a batch.
_NO_TIME = " (rows with no time)"
_QUARTER_HOUR = 900  # seconds; every zone's days begin on one
# A day's version is a hash of its rows as text, which PostgreSQL spells by the settings of the session.
_SPELLINGS = ("TIME ZONE 'UTC'", "DateStyle = 'ISO'", "IntervalStyle = 'postgres'", "extra_float_digits = 1")
_EARLIEST, _LATEST = "'0001-01-02'", "'9999-12-30'"  # Python can hold these in any time zone.


@contextmanager
def _connect(source: Source) -> Iterator[tuple[Any, Any]]:
    """A connection and the table. The driver's words are passed on only with the password taken out."""
    require(os.environ.get(source.url_env), f"Set the environment variable {source.url_env} to the database's URL.")
    try:
        url = sa.make_url(os.environ[source.url_env])
        if "@" in (url.host or ""):
            raise ValueError("A password with an @ has run into the host.")
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        options = {"connect_timeout": 15, **url.query} if url.get_backend_name() == "postgresql" else {}
        engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
    except ImportError as error:
        raise ConfigError(f"The database driver {error.name} is not installed: pip install 'opegate[sql]'") from None
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError(
            f"{source.url_env} is not a URL such as postgresql://user:password@host/database. "
            "Percent-encode any @, : or / in the password."
        ) from None
    try:
        with engine.connect() as connection:
            if connection.dialect.name == "postgresql":
                for setting in _SPELLINGS:
                    connection.exec_driver_sql(f"SET LOCAL {setting}")
            yield connection, _table(connection, str(source.table))
    except sa.exc.SQLAlchemyError as error:
        cause = str(getattr(error, "orig", None) or error)
        for secret in filter(None, (url.password, url.query.get("password"))):
            cause = cause.replace(secret, "***")
        message = f"The table {source.table!r} could not be read: {first_line(Exception(cause))}."
        if isinstance(error, sa.exc.ProgrammingError | sa.exc.DataError) or "authentication failed" in cause:
            raise ConfigError(message) from None
        raise ServiceError(message) from None


def _table(connection: Any, full_name: str) -> Any:
    schema, _, name = full_name.rpartition(".")
    try:
        return sa.Table(name, sa.MetaData(), schema=schema or None, autoload_with=connection, resolve_fks=False)
    except sa.exc.NoSuchTableError:
        hint = nearest(name, sa.inspect(connection).get_table_names(schema or None))
        raise bad_source(f"The database has no table {full_name!r}.{hint}") from None


def _time_column(connection: Any, table: Any, source: Source) -> Any:
    """The column that the server can split into days, if there is one."""
    named = [column for column in table.c if column.name.casefold() == (source.time or "").casefold()]
    typed = len(named) == 1 and isinstance(named[0].type, sa.Date | sa.DateTime)
    return named[0] if typed and connection.dialect.name == "postgresql" else None


def _midnight(column: Any, day: date, timezone: str) -> datetime:
    return datetime.combine(day, time(), ZoneInfo(timezone) if getattr(column.type, "timezone", False) else None)


def _has_no_day(column: Any) -> Any:
    """Null, infinity and the ends of the calendar have no day, and share a part."""
    return column.is_(None) | (column < datetime(1950, 1, 1)) | (column >= datetime(9000, 1, 1))


def _hash_days(connection: Any, table: Any, column: Any, timezone: str, since: date | None) -> dict[date | None, str]:
    """The server sums by the quarter of an hour, as it would take a zone such as CET for a fixed offset."""
    row_hash = sa.func.hashtextextended(sa.cast(sa.func.row(*table.c), sa.Text), 0)
    query = sa.select(sa.null(), sa.func.count(), sa.func.sum(row_hash))
    if column is not None:
        quarter = sa.case((~_has_no_day(column), sa.func.floor(sa.func.date_part("epoch", column) / _QUARTER_HOUR)))
        query = sa.select(quarter, sa.func.count(), sa.func.sum(row_hash)).group_by(sa.text("1"))
        if since:
            query = query.where((column >= _midnight(column, since, timezone)) | _has_no_day(column))
    zone = ZoneInfo(timezone if column is not None and getattr(column.type, "timezone", False) else "UTC")
    counts, sums = Counter[date | None](), Counter[date | None]()
    for quarter, count, total in connection.execute(query):
        day = None if quarter is None else datetime.fromtimestamp(float(quarter) * _QUARTER_HOUR, zone).date()
        counts[day] += count
        sums[day] += int(total or 0)
    return {day: f"{counts[day]}-{sums[day]}" for day in sorted(counts, key=lambda day: day or date.max)}


def list_days(source: Source, timezone: str, since: date | None) -> list[Part]:
    """A version is a count and an order-free sum of the rows' hashes, so late, changed and deleted rows all show."""
    with _connect(source) as (connection, table):
        column = _time_column(connection, table, source)
        if connection.dialect.name == "postgresql":
            versions = _hash_days(connection, table, column, timezone, since)
        else:
            rows = connection.execution_options(yield_per=_FETCH).execute(sa.select(*map(_untyped, table.c)))
            hashes = (int.from_bytes(blake2b(repr(tuple(row)).encode(), digest_size=8).digest()) for row in rows)
            versions = {None: str(sum(hashes))}
        names = blake2b(repr(table.c.keys()).encode(), digest_size=4).hexdigest()
    if not versions and not since:
        raise bad_source(f"The table {source.table!r} has no rows.")
    undated = "" if column is None else _NO_TIME
    return [
        Part(f"{source.table}{f' on {day}' if day else undated}", f"{version}-{names}", day, origin="sql")
        for day, version in versions.items()
    ]


def _untyped(column: Any) -> Any:
    """The driver's own values, as plain numbers, times, lists or text."""
    if isinstance(column.type, sa.Uuid | sa.JSON):
        column = sa.cast(column, sa.Text)
    return sa.type_coerce(column, sa.types.NullType())


def _as_postgresql_means(column: Any) -> Any:
    """The padding of char(n) means nothing. Python has no time `infinity`, so the calendar's end stands in for it."""
    if isinstance(column.type, sa.CHAR):
        return sa.cast(column, sa.Text)
    if isinstance(column.type, sa.ARRAY) and isinstance(column.type.item_type, sa.CHAR):
        return sa.cast(column, sa.ARRAY(sa.Text))
    if isinstance(column.type, sa.Date | sa.DateTime):
        earliest, latest = map(sa.literal_column, (_EARLIEST, _LATEST))
        return sa.case((column < earliest, earliest), (column > latest, latest), else_=column)
    return column


def column_names(source: Source) -> list[str]:
    with _connect(source) as (_, table):
        return [str(column.name) for column in table.c]


def fetch(
    source: Source, day: date | None, timezone: str, pick: Callable[[list[str]], list[int]]
) -> Iterator[list[tuple[str, Sequence[Any], bool]]]:
    """A day's rows in pieces: each picked column's name, its values, and whether they are the text of JSON.

    One statement sees one snapshot, so the rows are whole even while others write.
    """
    with _connect(source) as (connection, table):
        picked = [table.c[place] for place in pick(table.c.keys())]
        values = map(_as_postgresql_means, picked) if connection.dialect.name == "postgresql" else picked
        query = sa.select(*map(_untyped, values))
        if (column := _time_column(connection, table, source)) is not None:
            if day:
                start, end = (_midnight(column, day + timedelta(days), timezone) for days in (0, 1))
                query = query.where(column >= start, column < end)
            query = query.where(~_has_no_day(column) if day else _has_no_day(column))
        has_lists = any(isinstance(each.type, sa.JSON | sa.ARRAY) for each in picked)
        result = connection.execution_options(yield_per=_FETCH // 10 if has_lists else _FETCH).execute(query)
        for rows in result.partitions():
            columns = zip(picked, zip(*rows, strict=True), strict=True)
            yield [(str(each.name), values, isinstance(each.type, sa.JSON)) for each, values in columns]
