import gzip
import json
import os
import pickle
import socket
import subprocess
import sys
from datetime import date
from pathlib import Path
from uuid import uuid4

import fsspec
import pytest

from ope.config.source import Source
from ope.errors import ConfigError, InputError
from ope.tasks.config import parse
from ope.tasks.sources import list_parts
from tests.tasks.sources.reading import NUMBER, refusal, rows


def names(path):
    return [part.name for part in list_parts(Source(path=str(path)))]


@pytest.fixture
def touch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def touch(*files):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("a,b\n1,2\n")

    return touch


def test_markers_are_ignored_and_whatever_may_be_logs_is_not(touch):
    logs = ["000000_0", "_2024.csv", "_shop=1/a.csv", "a.csv", "b.json", "c.xlsx", "sub/b.csv.gz"]
    others = ["_SUCCESS", ".a.csv.crc", "a.csv.tmp", "a.csv.part", "_temporary/0/a.csv", ".git/x", "README.md"]
    touch(*(f"logs/{name}" for name in logs + others + ["_committed_12", "manifest.json", "~$c.xlsx"]))
    touch("logs/_checkpoints/a.csv", "logs/a.csv.metadata", f"logs/{uuid4()}-manifest.csv")
    assert names("logs") == names("./logs/") == names("logs/*") == names("logs/**") == [f"logs/{n}" for n in logs]
    assert names("logs/**/*.csv*") == ["logs/_2024.csv", "logs/_shop=1/a.csv", "logs/a.csv", "logs/sub/b.csv.gz"]
    assert names("logs/a.csv.tmp") == ["logs/a.csv.tmp"]


def test_hidden_or_bracketed_folders_above_the_logs_do_not_matter(touch):
    touch(".data/[v2]/a.csv", ".data/b.csv")
    assert names(".data/[v2]") == [".data/[v2]/a.csv"]
    assert names(".data/*.csv") == [".data/b.csv"]


def test_a_link_does_not_double_its_target(touch):
    touch("logs/date=2024-01-31/a.csv")
    os.symlink("date=2024-01-31", "logs/latest")  # noqa: PTH211
    os.symlink("date=2024-01-31", "logs/current")  # noqa: PTH211
    assert names("logs") == ["logs/date=2024-01-31/a.csv"]


def test_an_empty_file_is_no_part_once_its_job_has_finished(touch, tmp_path):
    touch("logs/a.json")
    (tmp_path / "logs/b.json").touch()
    with gzip.open("logs/c.json.gz", "wb"):
        pass
    assert names("logs") == ["logs/a.json", "logs/b.json", "logs/c.json.gz"]
    touch("logs/_SUCCESS")
    assert names("logs") == names("logs/*.json*") == ["logs/a.json"]


def test_folders_give_the_day_and_other_columns(touch):
    touch("logs/date=2024-01-31/shop=a%20b/a.csv", "bad/date=31-01-2024/a.csv")
    (part,) = pickle.loads(pickle.dumps(list_parts(Source(path="logs"))))
    assert (part.day, dict(part.partition)["shop"]) == (date(2024, 1, 31), "a b")
    with pytest.raises(InputError, match="date=31-01-2024"):
        names("bad")


def test_a_rewrite_that_hides_its_time_still_changes_the_version(touch, tmp_path):
    touch("a.csv")
    (before,), status = list_parts(Source(path="a.csv")), (tmp_path / "a.csv").stat()
    while (tmp_path / "a.csv").stat().st_ctime_ns == status.st_ctime_ns:  # until the file system's clock ticks
        (tmp_path / "a.csv").write_text("a,b\n1,3\n")
    os.utime("a.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert list_parts(Source(path="a.csv"))[0].version != before.version


@pytest.mark.parametrize("path", ["", "absent", "empty", "empty/*.csv"])
def test_finding_nothing_is_an_error(touch, path):
    touch("empty/_SUCCESS")
    with pytest.raises(InputError, match="No log files"):
        names(path)


@pytest.mark.parametrize(
    "keys",
    [
        {"path": "postgresql://me:hunter2@db/logs"},
        {"format": "sql", "table": "logs", "url_env": "postgresql://me:hunter2@db/logs"},
        {"path": "s3://KEY:abc/hunter2@bucket/logs"},
        {"path": "s3://KEY:12/hunter2@bucket/logs"},
        {"path": "gs://hunter2@bucket/logs"},
        {"path": "https://account.example/logs.csv?sv=1&sig=hunter2"},
        {"path": "a\0b"},
        {"format": "sql"},
        {"table": "logs"},
        {"separator": "tab"},
        {"encoding": "ansi-ish"},
        {"time_format": "DD/MM/YYYY"},
    ],
)
def test_wrong_keys_are_refused_without_repeating_secrets(keys):
    with pytest.raises(ConfigError) as caught:
        parse(Source, keys, "logs")
    assert "hunter2" not in str(caught.value)


def test_listing_imports_nothing_heavy(touch):
    touch("a.csv")
    script = (
        "import sys; from ope.config.source import Source; from ope.tasks.sources import list_parts;"
        "list_parts(Source(path='.')); print(sorted({'polars', 'numpy', 'pyarrow'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("path", ["abfs://logs@account.dfs.core.windows.net/a", "s3://bucket/team@shop/logs"])
def test_an_at_sign_need_not_be_a_secret(path):
    assert Source(path=path).path == path


def test_what_is_no_file_is_passed_over(touch):
    touch("logs/a.csv")
    os.mkfifo("logs/pipe.csv")
    Path("logs/loop").symlink_to(".")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("logs/socket")
        assert names("logs") == names("logs/*") == names("logs/**") == ["logs/a.csv"]


@pytest.mark.parametrize("path", ["logs", "logs/*.csv"])
def test_a_stray_that_may_be_logs_is_named_in_plain_text(touch, path):
    touch("logs/a.csv", stray := os.fsdecode(b"logs/caf\xe9.csv"))
    assert "logs/caf\\xe9.csv has a name that is not valid UTF-8" in refusal(path, a=NUMBER)
    Path(stray).unlink()
    Path("logs/b.csv").symlink_to("nowhere")
    assert "logs/b.csv is a broken link" in refusal(path, a=NUMBER)


@pytest.mark.parametrize("path", ["t", ".", "t/day=1", "t/*/*.csv", "*/*/*.csv", "**/*.csv"])
def test_a_hudi_table_is_refused(touch, path):
    touch("t/.hoodie/hoodie.properties", "t/day=1/a.csv", "plain/a.csv")
    with pytest.raises(InputError, match="is a Hudi table"):
        names(path)
    assert names("p*/*.csv") == ["plain/a.csv"]


@pytest.mark.parametrize("path", ["t", "t/k=1", "t/*/*.csv", "."])
def test_only_what_a_spark_stream_committed_is_read(touch, path):
    touch("t/k=1/a.csv", "t/k=1/b.csv", "t/k=1/failed.csv", "t/k=2/a.csv", "t/_spark_metadata/.0.crc")
    for log, name in (("8", "failed"), ("9.compact", "a"), ("10", "b")):
        record = {"path": f"s3a://elsewhere/t/k=1/{name}.csv", "action": "add"}
        Path("t/_spark_metadata", log).write_text(f"v1\n{json.dumps(record)}")
    assert names(path) == ["t/k=1/a.csv", "t/k=1/b.csv"]


def test_only_what_a_databricks_job_committed_is_read(touch):
    old, new, retried, failed, vacuumed = (f"part-{n}-tid-{job}-x.csv" for n, job in enumerate([1, 2, 2, 3, 4]))
    touch(*(f"t/{name}" for name in (old, new, retried, failed, vacuumed, "_started_2", "_started_3")))
    Path("t/_committed_1").write_text(json.dumps({"added": [old], "removed": []}))
    Path("t/_committed_2").write_text(json.dumps({"added": [new], "removed": [old]}))
    assert names("t") == names("t/*.csv") == [f"t/{new}", f"t/{vacuumed}"]


def test_any_address_that_fsspec_knows(touch, tmp_path):
    root, store = f"memory://{uuid4()}", fsspec.filesystem("memory")
    store.pipe({f"{root}/date=2024-01-0{n}/a.csv": b"r,s\n%d,0\n" % n for n in (1, 2)} | {f"{root}/_SUCCESS": b""})
    before = list_parts(Source(path=root))
    assert [part.day.day for part in before] == rows(root, r=NUMBER)["r"].to_list() == [1, 2]
    assert names(f"{root}/*2/*.csv") == names(before[1].name) == [f"{root}/date=2024-01-02/a.csv"]
    store.pipe(before[0].name, b"r,s\n7,0\n")
    assert [old == new for old, new in zip(before, list_parts(Source(path=root)), strict=True)] == [False, True]
    touch("logs/a.csv")
    assert names(f"file://{tmp_path}/logs") == [f"{tmp_path}/logs/a.csv"]


@pytest.mark.parametrize(
    ("scheme", "message"), [("gs", "opegate[gcs]"), ("abfs", "opegate[azure]"), ("s3", "opegate[s3]"), ("x", "no kind")]
)
def test_a_missing_package_names_its_extra(scheme, message):
    script = (
        "import sys; sys.modules.update(gcsfs=None, adlfs=None, s3fs=None); from ope.config.source import Source;"
        f"from ope.tasks.sources import list_parts; list_parts(Source(path='{scheme}://bucket/logs'))"
    )
    assert message in subprocess.run([sys.executable, "-c", script], text=True, capture_output=True).stderr
