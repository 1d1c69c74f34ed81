import math
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime

import pytest
import sqlalchemy as sa

from ope.config.source import Source
from ope.errors import ConfigError, InputError, ServiceError
from ope.tasks.sources import column_names, list_parts
from tests.services import free_ports, postgres
from tests.tasks.sources.reading import KEY, NUMBER, RAW, TIME, batches, rows

TABLE = '"Lo;g ""s"'
SOURCE = Source(format="sql", table='Lo;g "s', time="at")


@pytest.fixture(scope="module")
def server():
    with postgres() as url:
        yield url


@pytest.fixture
def execute(server, monkeypatch):
    monkeypatch.setenv("OPE_DATABASE_URL", server.replace("+psycopg", ""))
    with sa.create_engine(server, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
        connection.exec_driver_sql(f"""
            DROP TABLE IF EXISTS {TABLE};
            CREATE TABLE {TABLE} ("At" timestamptz, "p %%" numeric, click boolean, id uuid DEFAULT gen_random_uuid());
            INSERT INTO {TABLE} VALUES ('2024-03-30 22:59Z', 0.5, true), ('2024-03-30 23:00Z', 0.125, false),
                ('2024-03-31 21:59Z', 1, NULL), ('2024-03-31 22:00Z', 0.25, true)""")
        yield connection.exec_driver_sql


@pytest.mark.slow
def test_days_follow_the_time_zone_through_a_clock_change(execute):
    parts = list_parts(SOURCE, "Europe/Berlin")
    assert [part.day for part in parts] == [date(2024, 3, 30), date(2024, 3, 31), date(2024, 4, 1)]
    assert list_parts(SOURCE, "Europe/Berlin", since=date(2024, 3, 31)) == parts[1:]
    assert column_names(SOURCE, parts[0]) == ["At", "p %", "click", "id"]
    table = rows(SOURCE, timezone="Europe/Berlin", at=TIME, click=NUMBER, id=KEY, **{"p %": NUMBER})
    assert table.select("@part", "p %", "click").rows() == [(0, 0.5, 1), (1, 0.125, 0), (1, 1, None), (2, 0.25, 1)]
    assert table["at"][0] == datetime(2024, 3, 30, 22, 59, tzinfo=UTC)
    assert table["id"].str.len_chars().to_list() == [36] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        f"INSERT INTO {TABLE} VALUES ('2024-03-30 10:00Z', 0.5, true)",
        f"UPDATE {TABLE} SET click = NOT click WHERE \"At\" < '2024-03-31 00:00Z'",  # keeps the count and the sum
        f"DELETE FROM {TABLE} WHERE NOT click",
    ],
)
def test_a_change_reopens_just_its_day(execute, change):
    before = list_parts(SOURCE)
    execute(change)
    assert [old == new for old, new in zip(before, list_parts(SOURCE), strict=True)] == [False, True]


@pytest.mark.slow
def test_rows_with_no_time_are_not_lost(execute):
    execute(f"INSERT INTO {TABLE} VALUES (NULL, 0.5, true)")
    assert rows(SOURCE, at=TIME)["at"].is_null().to_list() == [False] * 4 + [True]
    assert rows(Source(format="sql", table=SOURCE.table), click=NUMBER).height == 5


@pytest.mark.slow
def test_a_large_day_streams(execute):
    execute("CREATE VIEW many AS SELECT date '2024-01-01' AS at, n FROM generate_series(1, 320000) n")
    pieces = batches(Source(format="sql", table="public.many", time="at"), n=NUMBER)
    assert len(pieces) > 1
    assert sum(batch["n"].sum() for batch in pieces) == 320_000 * 320_001 / 2


@pytest.mark.slow
def test_a_wrong_table_or_password_is_not_worth_retrying(execute, server, monkeypatch):
    with pytest.raises(InputError, match="no table 'clicks'"):
        list_parts(Source(format="sql", table="clicks"))
    monkeypatch.setenv("OPE_DATABASE_URL", server.replace("ope:", "ope:hunter2"))
    with pytest.raises(ConfigError, match="authentication failed") as caught:
        list_parts(SOURCE)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{port}/logs", ServiceError),
        ("postgresql://me:x@hunter2@127.0.0.1:{port}/logs", ConfigError),
        ("hunter2", ConfigError),
        ("", ConfigError),
    ],
)
def test_faults_keep_the_password_out(monkeypatch, url, error):
    monkeypatch.setenv("OPE_DATABASE_URL", url.format(port=free_ports(1)[0]))
    with pytest.raises(error) as caught:
        list_parts(SOURCE)
    assert "hunter2" not in str(caught.value)


def test_sqlite_is_one_part_whose_version_follows_its_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("OPE_DATABASE_URL", f"sqlite:///{tmp_path}/log.db")
    source = Source(format="sql", table="log", time="at")
    with closing(sqlite3.connect(tmp_path / "log.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE log (at DATETIME, r)")
        database.execute("INSERT INTO log VALUES ('2024-01-01T10:00:00Z', 1), ('2024-01-02 10:00', 0.5)")
        before = list_parts(source)
        assert rows(source, at=TIME, r=NUMBER).drop_nulls()["r"].to_list() == [1, 0.5]
        database.execute("UPDATE log SET r = 0 WHERE r = 1")
    assert len(before) == 1
    assert list_parts(source)[0].version != before[0].version


@pytest.mark.slow
def test_a_zone_that_postgresql_takes_for_an_offset_loses_no_row(execute):
    execute(f"TRUNCATE {TABLE}; INSERT INTO {TABLE} VALUES ('2024-07-01 22:30Z', 1), ('0001-01-01 00:00Z', 2)")
    assert [part.day for part in list_parts(SOURCE, "CET")] == [date(2024, 7, 2), None]
    assert rows(SOURCE, timezone="CET", **{"p %": NUMBER})["p %"].to_list() == [1, 2]


@pytest.mark.slow
def test_lists_and_numerics_come_whole(execute):
    execute("""CREATE VIEW odd (j, a, n, id) AS VALUES
        ('[0, 1]'::jsonb, '{0, 1}'::numeric[], 'NaN'::numeric, 1e45 + 1),
        ('[0.2, null, 0.8]', '{0.2, NULL, 0.8}', 1 / 3::numeric(70, 60), 7),
        ('[]', '{}', 1e50, 8), (NULL, NULL, NULL, 9)""")
    table = rows(Source(format="sql", table="odd"), j=RAW, a=RAW, n=NUMBER, id=KEY)
    assert table["j"].to_list() == table["a"].to_list() == [[0, 1], [0.2, None, 0.8], [], None]
    assert table["n"].to_list() == pytest.approx([math.nan, 1 / 3, 1e50, None], nan_ok=True)
    assert table["id"][0] == str(10**45 + 1)


@pytest.mark.slow
def test_padding_means_nothing_and_infinity_is_the_end_of_the_calendar(execute):
    execute(f"""
        ALTER TABLE {TABLE} ADD arm char(5) DEFAULT 'b', ADD arms char(5)[] DEFAULT '{{b}}', ADD ends date;
        UPDATE {TABLE} SET ends = 'infinity' WHERE click;
        INSERT INTO {TABLE} VALUES ('infinity'), ('-infinity')""")
    table = rows(SOURCE, at=TIME, arm=RAW, arms=RAW, ends=RAW).sort("at")
    assert table["at"].dt.year().to_list() == [1, 2024, 2024, 2024, 2024, 9999]
    assert table["ends"].dt.year().to_list() == [None, 9999, None, None, 9999, None]
    assert table.select("arm", "arms").row(0) == ("b", ["b"])


@pytest.mark.slow
def test_a_days_version_is_the_same_in_any_session(execute, monkeypatch):
    before = list_parts(SOURCE)
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    monkeypatch.setenv("PGDATESTYLE", "German")
    assert list_parts(SOURCE) == before
