import gzip
import io
import os
import re
from contextlib import ExitStack
from datetime import date
from functools import cache
from pathlib import Path

import fsspec
import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from s3fs import S3FileSystem

from ope.config.source import Source
from ope.data.columns import Column
from ope.errors import ConfigError, InputError, ServiceError
from ope.tasks.sources import column_names, list_parts, read
from ope.tasks.sources.base import ReadLog
from tests.services import azure, free_ports, gcs, s3
from tests.tasks.sources.reading import NUMBER, refusal, rows

pytestmark = pytest.mark.slow


SERVERS = {"s3": s3, "abfs": azure, "gs": gcs}
on_s3 = pytest.mark.parametrize("scheme", ["s3"], indirect=True)


@pytest.fixture(scope="module")
def started():
    with ExitStack() as stack:
        yield cache(lambda scheme: stack.enter_context(SERVERS[scheme]()))


@pytest.fixture(params=SERVERS)
def scheme(request, started, monkeypatch):
    for name, value in started(request.param).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})  # No credentials are looked for.
    fsspec.get_filesystem_class(request.param).clear_instance_cache()
    yield request.param
    fsspec.get_filesystem_class(request.param).clear_instance_cache()


@pytest.fixture
def bucket(scheme):
    store = fsspec.filesystem(scheme, skip_instance_cache=True)
    if not store.exists("logs"):
        store.mkdir("logs")
    return store


def parquet(values):
    pl.DataFrame({"r": values}).write_parquet(buffer := io.BytesIO(), row_group_size=100_000)
    return buffer.getvalue()


def test_folders_globs_and_single_objects(scheme, bucket):
    bucket.pipe("logs/a/date=2024-01-01/x.parquet", parquet([1, 2]))
    bucket.pipe("logs/a/date=2024-01-02/x.csv.gz", gzip.compress(b"r,s\n3,0\n"))
    bucket.pipe("logs/a/date=2024-01-02/_SUCCESS", b"")
    bucket.pipe("logs/ab/x.parquet", parquet(range(300_000)))
    parts = list_parts(source := Source(path=f"{scheme}://logs/a"))
    assert [part.day for part in parts] == [date(2024, 1, 1), date(2024, 1, 2)]
    assert column_names(source, parts[0]) == ["r", "date"]
    assert rows(f"{scheme}://logs/a/", r=NUMBER)["r"].to_list() == [1, 2, 3]
    assert rows(f"{scheme}://logs/a/*/*.parquet", r=NUMBER)["r"].to_list() == [1, 2]
    assert rows(f"{scheme}://logs/a/date=*-02", r=NUMBER)["r"].to_list() == [3]
    assert rows(f"{scheme}://logs/ab/x.parquet", r=NUMBER)["r"].to_list() == list(range(300_000))
    with pytest.raises(InputError, match="No log files"):
        list_parts(Source(path=f"{scheme}://logs/nothing"))


def test_replaced_and_truncated_objects_are_not_whole(scheme, bucket):
    bucket.pipe("logs/b/x.csv", b"r,s\n1,0\n")
    parts = list_parts(source := Source(path=f"{scheme}://logs/b"))
    bucket.pipe("logs/b/x.csv", b"r,s\n2,0\n")
    assert list_parts(source)[0].version != parts[0].version
    assert not list(read(source, parts, {"r": Column("r", NUMBER)}, read_log := ReadLog()))
    assert "changed" in read_log.unreadable[f"{scheme}://logs/b/x.csv"].message
    bucket.pipe("logs/c/x.parquet", parquet([1, 2])[:-9])
    assert "cannot be read" in refusal(f"{scheme}://logs/c", r=NUMBER)
    bucket.pipe("logs/d/x.csv.gz", gzip.compress(b"r,s\n3,0\n")[:-9])
    assert "cannot be read" in refusal(f"{scheme}://logs/d", r=NUMBER)


def test_an_iceberg_table_in_a_bucket(scheme, bucket, tmp_path):
    with SqlCatalog("test", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}") as catalog:
        catalog.create_namespace("db")
        logs = pl.DataFrame({"r": [1.0, 2, 3]}).to_arrow()
        table = catalog.create_table("db.logs", logs.schema, location=f"file://{tmp_path}/t")
        table.append(logs)
        table.delete("r = 2")
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        bucket.pipe(f"logs/{file.relative_to(tmp_path)}", file.read_bytes())
        file.unlink()
    assert rows(f"{scheme}://logs/t", r=NUMBER)["r"].to_list() == [1, 3]
    with pytest.raises(InputError, match="is an Iceberg table"):
        list_parts(Source(path=f"{scheme}://logs/t/data"))


@pytest.mark.parametrize("scheme", ["abfs"], indirect=True)
def test_azure_may_name_its_account_and_refuses_a_wrong_key(scheme, bucket, monkeypatch):
    bucket.pipe("logs/e/x.csv", b"r,s\n1,0\n")
    assert rows("abfs://logs@tests.dfs.core.windows.net/e", r=NUMBER)["r"].to_list() == [1]
    wrong = re.sub("AccountKey=[^;]*", "AccountKey=aHVudGVyMg==", os.environ["AZURE_STORAGE_CONNECTION_STRING"])
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", wrong)
    with pytest.raises(ConfigError, match="was refused"):
        list_parts(Source(path="abfs://logs/e"))


@on_s3
def test_a_delta_table_in_a_bucket(scheme, bucket):
    write_deltalake("s3://logs/delta", pl.DataFrame({"r": [1.0, 2, 3]}).to_arrow())
    DeltaTable("s3://logs/delta").delete("r = 2")
    assert rows("s3://logs/delta", r=NUMBER)["r"].to_list() == [1, 3]
    with pytest.raises(InputError, match="is a Delta table"):
        list_parts(Source(path="s3://logs/delta/*.parquet"))


@on_s3
def test_a_wrong_key_is_refused_and_a_dead_server_may_pass(scheme, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(ConfigError, match="was refused"):
        list_parts(Source(path="s3://logs/a"))
    S3FileSystem.clear_instance_cache()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(ServiceError, match="could not be reached"):
        list_parts(Source(path="s3://logs/a"))


@pytest.mark.parametrize("scheme", ["s3", "gs"], indirect=True)
def test_an_empty_object_may_be_named_like_its_folder(scheme, bucket):
    for folder in ("logs/marked", "logs/marked/date=2024-01-01"):
        bucket.pipe(folder, b"")
    bucket.pipe("logs/marked/date=2024-01-01/a+b #1%20.parquet", parquet([1, 2]))
    for path in ("marked", "marked/*", "marked/*/*.parquet", "marked/**"):
        assert rows(f"{scheme}://logs/{path}", r=NUMBER)["r"].to_list() == [1, 2], path
