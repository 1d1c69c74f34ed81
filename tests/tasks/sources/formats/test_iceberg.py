import shutil
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.types import DoubleType

from ope.config.source import Source
from ope.errors import InputError
from ope.tasks.sources import list_parts
from ope.tasks.sources.formats import iceberg
from tests.tasks.sources.reading import NUMBER, RAW, rows

LOG = pl.DataFrame({"date": [date(2024, 1, 1)] * 2 + [date(2024, 1, 2)], "r": [1.0, 2, 3], "s": [[0.5], [], None]})


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SqlCatalog("test", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}") as catalog:
        catalog.create_namespace("db")
        table = catalog.create_table("db.logs", LOG.to_arrow().schema, location=f"file://{tmp_path}/logs")
        with table.update_spec() as spec:
            spec.add_identity("date")
        table.append(LOG.to_arrow())
        yield table


def values(path):
    return sorted(rows(path, r=NUMBER)["r"])


def test_only_live_files_are_read_and_only_their_day_changes(table):
    before, first_version = list_parts(Source(path="logs")), table.metadata_location
    table.delete("r = 2")
    after = list_parts(Source(path="logs"))
    assert [part.day for part in after] == [date(2024, 1, 1), date(2024, 1, 2)]
    assert [old == new for old, new in zip(before, after, strict=True)] == [False, True]
    assert rows("logs", r=NUMBER, s=RAW).select("r", "s").rows() == [(1, [0.5]), (3, None)]
    assert values(first_version) == [1, 2, 3]


def test_a_copy_is_read_from_its_own_files_and_a_hint_outranks_the_numbers(table):
    Path("logs/metadata/version-hint.text").write_text(table.metadata_location.rpartition("/")[2])
    table.delete("r = 2")
    shutil.move("logs", "copy")
    assert values("copy") == [1, 2, 3]


def test_two_versions_of_one_number_are_not_guessed_between(table):
    current = Path(table.metadata_location.removeprefix("file://"))
    shutil.copy(current, current.with_name(current.name[:6] + "lost-race.metadata.json"))
    with pytest.raises(InputError, match="which version"):
        values("logs")


@pytest.mark.parametrize("path", [".", "logs/data", "logs/d*", "*/data", "logs/**/*.parquet", "*/data/*/*.parquet"])
def test_files_inside_a_table_are_not_read_as_plain_parquet(table, path):
    with pytest.raises(InputError, match="is an Iceberg table"):
        values(path)


@pytest.mark.parametrize("content", [DataFileContent.POSITION_DELETES, DataFileContent.EQUALITY_DELETES])
def test_delete_files_are_refused(table, content):
    file = next(iter(table.scan().plan_files())).file
    keys = {"file_format": FileFormat.PARQUET, "partition": file.partition, "record_count": 1, "file_size_in_bytes": 1}
    deletes = DataFile.from_args(content=content, file_path=file.file_path + "-deletes", **keys)
    deletes.spec_id = file.spec_id
    with table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(deletes)
    with pytest.raises(InputError, match="rewrite_data_files"):
        values("logs")


def test_a_hint_that_lags_leads_to_the_versions_after_it(table):
    table.delete("r = 2")
    for number, file in enumerate(sorted(Path("logs/metadata").glob("*.metadata.json")), 1):
        file.rename(file.with_name(f"v{number}.metadata.json"))
    for hint in (f"{number - 1}\n", "1", ""):
        Path("logs/metadata/version-hint.text").write_text(hint)
        assert values("logs") == [1, 3]


def test_a_column_is_found_by_its_id(table):
    with table.update_schema() as schema:
        schema.rename_column("r", "old")
    with table.update_schema() as schema:
        schema.add_column("r", DoubleType())
    table.append(LOG.with_columns(old=9.0).to_arrow())
    read = rows("logs", old=NUMBER, r=NUMBER).sort("old", "r").select("old", "r").rows()
    assert read == [(1, None), (2, None), (3, None), (9, 1), (9, 2), (9, 3)]
    with table.update_schema() as schema:
        schema.delete_column("s")
    assert "s" not in rows("logs", everything=True).columns


def test_nested_fields_and_sanitised_names_are_found_by_their_ids(table):
    logs = pl.DataFrame({"outcome": [{"click": 1.0, "mended": 0.25}], "dwell (s)": 7.0}).to_arrow()
    nested = table.catalog.create_table("db.nested", logs.schema, location=f"file://{Path.cwd()}/nested")
    nested.append(logs)
    for old, new in [("outcome.click", "raw"), ("outcome.mended", "click")]:
        with nested.update_schema() as schema:
            schema.rename_column(old, new)
    assert rows("nested", **{"outcome.click": NUMBER})["outcome.click"].to_list() == [0.25]
    assert rows("nested", **{"dwell (s)": NUMBER})["dwell (s)"].to_list() == [7]


def test_files_that_spell_their_columns_as_the_table_does_are_read_as_plain_parquet(table):
    assert all(iceberg.is_plain(part, lambda names: [*range(len(names))]) for part in list_parts(Source(path="logs")))
