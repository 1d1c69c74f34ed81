import json
import struct
import sys
from base64 import b85encode
from datetime import UTC, date, datetime

import polars as pl
import pytest
from deltalake import DeltaTable, Field, Schema, convert_to_deltalake, write_deltalake

from ope.config.source import Source
from ope.errors import ConfigError, InputError
from ope.tasks.sources import list_parts
from tests.tasks.sources.reading import KEY, NUMBER, RAW, TIME, rows

LOG = pl.DataFrame(
    {"date": [date(2024, 1, 1)] * 3 + [date(2024, 1, 2)], "shop": ["a b/%"] * 3 + [None], "r": [1.0, 2, 3, 4]}
)


def write(path, **options):
    write_deltalake(path, LOG.to_arrow(), partition_by=["date", "shop"], **options)


def rewrite_without_the_second_row(path):
    DeltaTable(path).delete("r = 2")


def strike_the_second_row(path):
    """Commits a deletion vector, which deltalake reads but does not write: a Roaring bitmap of {1}, in Z85."""
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 1)
    z85 = bytes.maketrans(
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
        b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    )
    text = b85encode(bitmap, pad=True).translate(z85).decode()
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": 1}
    actions = map(json.loads, (path / f"_delta_log/{0:020}.json").read_text().splitlines())
    (add,) = (action["add"] for action in actions if "2024-01-01" in action.get("add", {}).get("path", ""))
    commit = [{"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": vector}}]
    (path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, commit)))


@pytest.mark.parametrize("delete", [rewrite_without_the_second_row, strike_the_second_row])
def test_only_current_rows_are_read_and_only_their_day_changes(tmp_path, delete):
    write(tmp_path, configuration={"delta.enableDeletionVectors": "true"})
    before = list_parts(Source(path=str(tmp_path)))
    delete(tmp_path)
    after = list_parts(Source(path=str(tmp_path)))
    assert [part.day for part in after] == [date(2024, 1, 1), date(2024, 1, 2)]
    assert after[0].version != before[0].version
    assert after[1] == before[1]
    assert rows(tmp_path, r=NUMBER, shop=KEY).select("r", "shop").rows() == [(1, "a b/%"), (3, "a b/%"), (4, None)]


@pytest.mark.parametrize("folder", ["table", "a b%20é"])
def test_a_deletion_vector_concerns_one_of_the_files_that_share_a_name(tmp_path, monkeypatch, folder):
    """Spark gives a task's files one name in every partition."""
    monkeypatch.chdir(tmp_path)
    for day in (1, 2):
        LOG.select("r").write_parquet(f"made/date=2024-01-0{day}/part-00000.parquet", mkdir=True)
    options = {"partition_strategy": "hive", "configuration": {"delta.enableDeletionVectors": "true"}}
    convert_to_deltalake("made", partition_by=Schema([Field("date", "date")]), **options)
    strike_the_second_row(tmp_path / "made")
    (tmp_path / "made").rename(folder)
    (tmp_path / "link").symlink_to(folder)
    for path in (folder, "link"):
        assert rows(path, r=NUMBER)["r"].to_list() == [1, 3, 4, 1, 2, 3, 4]


def test_files_inside_a_table_are_not_read_as_plain_parquet(tmp_path):
    write(tmp_path / "table")
    for path in (tmp_path, tmp_path / "table/date=2024-01-01", tmp_path / "table/**/*.parquet", tmp_path / "*/*/*/*"):
        with pytest.raises(InputError, match="is a Delta table"):
            list_parts(Source(path=str(path)))


def test_renamed_columns_are_refused(tmp_path):
    write(tmp_path, configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(InputError, match="column mapping"):
        list_parts(Source(path=str(tmp_path)))


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ConfigError, match=r"opegate\[delta\]"):
        list_parts(Source(path=str(tmp_path), format="delta"))


def test_times_are_utc_by_the_schema_and_lists_come_whole(tmp_path):
    moment, lists = datetime(2026, 3, 1, 2, tzinfo=UTC), [[0.5, None], [], None]
    table = pl.DataFrame({"t": moment, "local": moment.replace(tzinfo=None), "s": lists})
    write_deltalake(tmp_path, table.to_arrow())
    (file,) = tmp_path.glob("*.parquet")
    table.with_columns(pl.col("t").dt.replace_time_zone(None)).write_parquet(file)  # as some writers leave it
    table = rows(tmp_path, timezone="America/Los_Angeles", t=TIME, local=TIME, s=RAW)
    assert (table["t"][0], table["local"][0].hour, table["s"].to_list()) == (moment, 10, lists)


def test_a_nested_time_is_utc_by_the_schema_too(tmp_path):
    moment = datetime(2026, 3, 1, 2, tzinfo=UTC)
    write_deltalake(tmp_path, pl.DataFrame({"event": [{"at": moment}]}).to_arrow())
    (file,) = tmp_path.glob("*.parquet")
    pl.DataFrame({"event": [{"at": moment.replace(tzinfo=None)}]}).write_parquet(file)
    assert rows(tmp_path, timezone="Asia/Tokyo", **{"event.at": TIME})["event.at"].to_list() == [moment]
