"""Compiled code is kept between processes, wherever the package is installed."""

import os
import subprocess
import sys

import pytest

LOOP = """
from ope.data.compiled import compiled

@compiled
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


@pytest.mark.slow
def test_code_is_kept_when_neither_the_install_nor_the_home_folder_can_be_written(tmp_path):
    (tmp_path / "loop.py").write_text(LOOP)
    for name in ("__pycache__", "home"):  # A file in a folder's place stops even the superuser.
        (tmp_path / name).touch()
    environment = {key: value for key, value in os.environ.items() if key not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}

    def run():
        return subprocess.check_output([sys.executable, tmp_path / "loop.py"], env=environment, text=True).split()

    assert [run(), run()] == [["42", "0"], ["42", "1"]]
    (folder,) = tmp_path.glob("opegate-compiled-*")
    folder.chmod(0o777)  # Anyone could now have put code there.
    assert run() == ["42", "0"]


@pytest.mark.slow
def test_kept_code_is_renewed_when_what_it_takes_from_another_file_changes(tmp_path):
    header = "from ope.data.compiled import compiled\n"
    outer = "from inner import SHIFT, scale\n@compiled\ndef both(x): return scale(x) + SHIFT\nprint(both(10))"
    (tmp_path / "outer.py").write_text(header + outer)
    for factor, shift in ((2, 0), (30, 0), (30, 100)):
        (tmp_path / "shift.py").write_text(f"SHIFT = {shift}")
        inner = f"from shift import SHIFT\n@compiled\ndef scale(x): return {factor} * x"
        (tmp_path / "inner.py").write_text(header + inner)
        assert int(subprocess.check_output([sys.executable, "-B", tmp_path / "outer.py"])) == 10 * factor + shift
