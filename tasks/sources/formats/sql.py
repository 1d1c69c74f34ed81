"""A table or view in a SQL database, through SQLAlchemy. On PostgreSQL each day is a part; elsewhere the whole is."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from hashlib import blake2b
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from ope.config.source import Source
from ope.errors import ConfigError, Finding, InputError, ServiceError, nearest, require
from ope.tasks.sources.faults import first_line, optional
from ope.tasks.sources.listing import Part

if TYPE_CHECKING:
    import polars as pl

    from ope.tasks.sources.base import Request

sa: Any = optional("sqlalchemy", "sql")

_FETCH = 50_000  # rows; as Python objects they are far larger than in a batch
_NO_TIME = " (rows with no time)"


@contextmanager
def _connect(source: Source) -> Iterator[tuple[Any, Any]]:
    """A connection and the table. The driver's words are passed on only with the password taken out."""
    require(os.environ.get(source.url_env), f"Set the environment variable {source.url_env} to the database's URL.")
    try:
        url = sa.make_url(os.environ[source.url_env])
        require("@" not in (url.host or ""), "")
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        patience = {"connect_timeout": 15} if url.get_backend_name() == "postgresql" else {}
        engine = sa.create_engine(
            url, poolclass=sa.NullPool, connect_args=patience | dict(url.query) if patience else {}
        )
    except ImportError as error:
        raise ConfigError(f"The database driver {error.name} is not installed: pip install 'opegate[sql]'") from None
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError(
            f"{source.url_env} is not a URL such as postgresql://user:password@host/database. "
            "Percent-encode any @, : or / in the password."
        ) from None
    try:
        with engine.connect() as connection:
            schema, _, name = (source.table or "").rpartition(".")
            try:
                table = sa.Table(
                    name, sa.MetaData(), schema=schema or None, autoload_with=connection, resolve_fks=False
                )
            except sa.exc.NoSuchTableError:
                hint = nearest(name, sa.inspect(connection).get_table_names(schema or None))
                raise InputError(Finding("source", f"The database has no table {source.table!r}.{hint}")) from None
            yield connection, table
    except sa.exc.SQLAlchemyError as error:
        cause = str(getattr(error, "orig", None) or error)
        for secret in filter(None, (url.password, url.query.get("password"))):
            cause = cause.replace(secret, "***")
        message = f"The table {source.table!r} could not be read: {first_line(Exception(cause))}."
        if isinstance(error, sa.exc.ProgrammingError | sa.exc.DataError) or "authentication failed" in cause:
            raise ConfigError(message) from None
        raise ServiceError(message) from None


def _time_column(connection: Any, table: Any, source: Source) -> Any:
    """The column that the server can split into days, if there is one."""
    named = [column for column in table.c if column.name.casefold() == (source.time or "").casefold()]
    typed = len(named) == 1 and isinstance(named[0].type, sa.Date | sa.DateTime)
    return named[0] if typed and connection.dialect.name == "postgresql" else None


def _midnight(column: Any, day: date, timezone: str) -> datetime:
    return datetime.combine(day, time(), ZoneInfo(timezone) if getattr(column.type, "timezone", False) else None)


def list_days(source: Source, timezone: str, since: date | None) -> list[Part]:
    """A version is a count and an order-free sum of the rows' hashes, so late, changed and deleted rows all show."""
    with _connect(source) as (connection, table):
        column = _time_column(connection, table, source)
        if connection.dialect.name == "postgresql":
            whole_row = sa.cast(sa.func.row(*table.c), sa.Text)
            version = sa.func.concat(sa.func.count(), "-", sa.func.sum(sa.func.hashtextextended(whole_row, 0)))
            query = sa.select(sa.null(), version)
            if column is not None:
                local = sa.func.timezone(timezone, column) if getattr(column.type, "timezone", False) else column
                query = sa.select(sa.cast(local, sa.Date), version).group_by(sa.text("1")).order_by(sa.text("1"))
                if since:
                    query = query.where((column >= _midnight(column, since, timezone)) | column.is_(None))
            versions = connection.execute(query).all()
        else:
            rows = connection.execution_options(yield_per=_FETCH).execute(sa.select(*map(_untyped, table.c)))
            hashes = (int.from_bytes(blake2b(repr(tuple(row)).encode(), digest_size=8).digest()) for row in rows)
            versions = [(None, str(sum(hashes)))]
        names = blake2b(repr(table.c.keys()).encode(), digest_size=4).hexdigest()
    if not versions and not since:
        raise InputError(Finding("source", f"The table {source.table!r} has no rows."))
    undated = "" if column is None else _NO_TIME
    return [
        Part(f"{source.table}{f' on {day}' if day else undated}", f"{version}-{names}", day, origin="sql")
        for day, version in versions
    ]


def _untyped(column: Any) -> Any:
    """The driver's own values, as plain numbers, times or text."""
    if isinstance(column.type, sa.Uuid):
        return sa.cast(column, sa.String)
    return sa.type_coerce(column, sa.types.NullType())


def header(request: "Request", index: int) -> list[str]:
    with _connect(request.source) as (_, table):
        return [str(column.name) for column in table.c]


def stream(request: "Request", index: int) -> Iterator["pl.DataFrame"]:
    """One statement sees one snapshot, so the rows are whole even while others write."""
    import polars as pl

    from ope.tasks.sources.base import numbered

    def series(name: str, values: tuple[Any, ...]) -> pl.Series:
        try:
            return pl.Series(name, values)
        except (TypeError, OverflowError, RuntimeError):  # SQLite lets a column mix types
            return pl.Series(name, [None if value is None else str(value) for value in values])

    day = request.parts[index].day
    with _connect(request.source) as (connection, table):
        names = [str(column.name) for column in table.c]
        names = list(request.pick(names)) or names[:1]
        query = sa.select(*(_untyped(table.c[name]) for name in names))
        if (column := _time_column(connection, table, request.source)) is not None:
            if day:
                start, end = (_midnight(column, day + timedelta(days), request.timezone) for days in (0, 1))
            query = query.where((column >= start) & (column < end) if day else column.is_(None))
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SET LOCAL TIME ZONE 'UTC'")
        before = 0
        for fetched in connection.execution_options(yield_per=_FETCH).execute(query).partitions():
            rows = pl.DataFrame([series(*each) for each in zip(names, zip(*fetched, strict=True), strict=True)])
            yield request.batch(numbered(rows, index, before))
            before += rows.height
