import gzip
import io
from datetime import date

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from s3fs import S3FileSystem

from ope.config.source import Source
from ope.data.columns import Column
from ope.errors import ConfigError, InputError, ServiceError
from ope.tasks.sources import column_names, list_parts, read
from ope.tasks.sources.base import ReadLog
from tests.services import free_ports, s3
from tests.tasks.sources.reading import NUMBER, refusal, rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with s3() as environment:
        yield environment


@pytest.fixture
def bucket(server, monkeypatch):
    for name, value in server.items():
        monkeypatch.setenv(name, value)
    S3FileSystem.clear_instance_cache()
    yield S3FileSystem(skip_instance_cache=True)
    S3FileSystem.clear_instance_cache()


def parquet(values):
    pl.DataFrame({"r": values}).write_parquet(buffer := io.BytesIO(), row_group_size=100_000)
    return buffer.getvalue()


def test_folders_globs_and_single_objects(bucket):
    bucket.pipe("logs/a/date=2024-01-01/x.parquet", parquet([1, 2]))
    bucket.pipe("logs/a/date=2024-01-02/x.csv.gz", gzip.compress(b"r,s\n3,0\n"))
    bucket.pipe("logs/a/date=2024-01-02/_SUCCESS", b"")
    bucket.pipe("logs/ab/x.parquet", parquet(range(300_000)))
    parts = list_parts(source := Source(path="s3://logs/a"))
    assert [part.day for part in parts] == [date(2024, 1, 1), date(2024, 1, 2)]
    assert column_names(source, parts[0]) == ["r", "date"]
    assert rows("s3://logs/a/", r=NUMBER)["r"].to_list() == [1, 2, 3]
    assert rows("s3://logs/a/*/*.parquet", r=NUMBER)["r"].to_list() == [1, 2]
    assert rows("s3://logs/a/date=*-02", r=NUMBER)["r"].to_list() == [3]
    assert rows("s3://logs/ab/x.parquet", r=NUMBER)["r"].to_list() == list(range(300_000))
    with pytest.raises(InputError, match="No log files"):
        list_parts(Source(path="s3://logs/nothing"))


def test_replaced_and_truncated_objects_are_not_whole(bucket):
    bucket.pipe("logs/b/x.csv", b"r,s\n1,0\n")
    parts = list_parts(source := Source(path="s3://logs/b"))
    bucket.pipe("logs/b/x.csv", b"r,s\n2,0\n")
    assert list_parts(source)[0].version != parts[0].version
    assert not list(read(source, parts, {"r": Column("r", NUMBER)}, read_log := ReadLog()))
    assert "changed" in read_log.unreadable["s3://logs/b/x.csv"].message
    bucket.pipe("logs/c/x.parquet", parquet([1, 2])[:-9])
    assert "cannot be read" in refusal("s3://logs/c", r=NUMBER)
    bucket.pipe("logs/d/x.csv.gz", gzip.compress(b"r,s\n3,0\n")[:-9])
    assert "cannot be read" in refusal("s3://logs/d", r=NUMBER)


def test_a_delta_table_in_a_bucket(bucket):
    write_deltalake("s3://logs/delta", pl.DataFrame({"r": [1.0, 2, 3]}).to_arrow())
    DeltaTable("s3://logs/delta").delete("r = 2")
    assert rows("s3://logs/delta", r=NUMBER)["r"].to_list() == [1, 3]
    with pytest.raises(InputError, match="is a Delta table"):
        list_parts(Source(path="s3://logs/delta/*.parquet"))


def test_a_wrong_key_is_refused_and_a_dead_server_may_pass(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(ConfigError, match="was refused"):
        list_parts(Source(path="s3://logs/a"))
    S3FileSystem.clear_instance_cache()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(ServiceError, match="could not be reached"):
        list_parts(Source(path="s3://logs/a"))
