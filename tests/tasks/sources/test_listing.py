import os
import pickle
import subprocess
import sys
from datetime import date

import pytest

from ope.config.source import Source
from ope.errors import ConfigError, InputError
from ope.tasks.sources import frame_part, list_parts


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
    logs = ["000000_0", "_2024.csv", "_late/a.csv", "a.csv", "b.json", "c.xlsx", "sub/b.csv.gz"]
    others = ["_SUCCESS", ".a.csv.crc", "a.csv.tmp", "a.csv.part", "_temporary/0/a.csv", ".git/x", "README.md"]
    touch(*(f"logs/{name}" for name in logs + others + ["_committed_12", "manifest.json", "~$c.xlsx"]))
    assert names("logs") == names("./logs/") == names("logs/*") == names("logs/**") == [f"logs/{n}" for n in logs]
    assert names("logs/**/*.csv*") == ["logs/_2024.csv", "logs/_late/a.csv", "logs/a.csv", "logs/sub/b.csv.gz"]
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
    assert names("logs") == ["logs/a.json", "logs/b.json"]
    touch("logs/_SUCCESS")
    assert names("logs") == ["logs/a.json"]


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


def test_only_frames_are_frames():
    with pytest.raises(InputError, match="dict"):
        frame_part({"reward": [1]})


@pytest.mark.parametrize(
    "keys",
    [
        {"path": "postgresql://me:hunter2@db/logs"},
        {"format": "sql", "table": "logs", "url_env": "postgresql://me:hunter2@db/logs"},
        {"format": "sql"},
        {"table": "logs"},
        {"separator": "tab"},
        {"encoding": "ansi-ish"},
        {"time_format": "DD/MM/YYYY"},
    ],
)
def test_wrong_keys_are_refused_without_repeating_secrets(keys):
    with pytest.raises(ConfigError) as caught:
        Source(**keys)
    assert "hunter2" not in str(caught.value)


def test_listing_imports_nothing_heavy(touch):
    touch("a.csv")
    script = (
        "import sys; from ope.config.source import Source; from ope.tasks.sources import list_parts;"
        "list_parts(Source(path='.')); print(sorted({'polars', 'numpy', 'fsspec', 'pyarrow'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
