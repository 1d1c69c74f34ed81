"""However a function gets at a file, a change in it voids the verdict, and the next night uses the new one."""

import sys

import pytest

import ope
from tests.nights import CONFIG, Project, read_days

POLICY = """
import glob, importlib, os, sys
from pathlib import Path
import numpy as np, polars as pl
HERE = Path(__file__).parent
NAME = "".join("w")  # No string in here names the file.
def f(rows):
    {}
    return pl.when(pl.col("action") == 1).then(float(p)).otherwise(1 - float(p))
"""
WAYS = {
    "glob in files": ('files = ["models/*.txt"]', "models/w.txt", "p = os.popen(f'cat {HERE}/models/w.txt').read()"),
    "link in files": ('files = ["links"]', "models/w.txt", "p = os.popen(f'cat {HERE}/links/to/w.txt').read()"),
    "open": ("", "models/w.txt", "p = open(f'{HERE}/links/to/{NAME}.txt').read()"),
    "numpy": ("", "../w.txt", "p = np.loadtxt(f'{HERE}/../{NAME}.txt')"),
    "polars": ("", "models/w.csv", "p = pl.scan_csv(HERE / 'models' / 'w.csv', has_header=False).collect().item()"),
    "sys.path": ("", "lib/weights_1.py", "sys.path.append(f'{HERE}/lib'); from weights_1 import p"),
    "importlib": ("", "weights_2.py", "p = importlib.import_module(f'{NAME}eights_2').p"),
    "PYTHONPATH": ("", "../shared/weights_3.py", "from weights_3 import p"),
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path / "project", CONFIG.replace('target = "good"', 'function = "policy.py:f"'))
    for folder in ("models", "links", "lib", "../shared"):
        (project.folder / folder).mkdir()
    (project.folder / "links/to").symlink_to("../models")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "shared")])
    return project.log(0, 1, 2, 3)


def prepare(project, body, keys=""):
    project.edit('policy.py:f"', f'policy.py:f"\n{keys}')
    (project.folder / "policy.py").write_text(POLICY.format(body))


@pytest.mark.parametrize("way", WAYS)
def test_retrained_weights(project, way):
    keys, file, body = WAYS[way]
    prepare(project, body, keys)
    for chance, verdict in ((0.9, "launch"), (0.1, "reject")):
        (project.folder / file).write_text(f"p = {chance}" if file.endswith(".py") else str(chance))
        assert project.gate() in ("never_run", "candidate_changed")
        project.night(3)
        assert project.gate() == verdict
    assert read_days(project.night(3)) == []
    assert project.gate() == "reject"


def test_a_newer_file_in_a_folder_that_the_function_lists(project):
    prepare(project, "p = Path(max(glob.glob(f'{HERE}/models/{NAME}?'))).read_text()")
    (project.folder / "models/w1").write_text("0.9")
    project.night(3)
    assert (project.gate(), project.gate("bad")) == ("launch", "reject")
    (project.folder / "models/w2").write_text("0.1")
    assert (project.gate(), project.gate("bad")) == ("candidate_changed", "reject")


def test_what_a_function_writes_itself_binds_nothing(project):
    prepare(project, "log = HERE / 'calls.log'; log.open('a').write('x'); log.read_text(); p = 0.9")
    project.night(3)
    (project.folder / "calls.log").unlink()
    assert project.gate() == "launch"


def test_a_link_that_leads_in_a_circle_ends(project):
    (project.folder / "models/loop").symlink_to(".")
    (project.folder / "models/w").write_text("")
    prepare(project, "p = 0.9", 'files = ["models"]')
    assert project.night(3)["candidates"]["good"]["verdict"] == "launch"


@pytest.mark.parametrize("path", ["modles/w.txt", "lib/*.npz", "lib"])
def test_files_that_match_nothing_are_an_error(project, path):
    prepare(project, "p = 0.9", f'files = ["{path}"]')
    candidate = ope.evaluate(config=project.path).candidates["good"]
    assert candidate.verdict == "invalid" and f"{path!r}, which matches no file" in candidate.reasons[0].message
