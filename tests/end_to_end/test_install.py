import json
import os
import sys
import tomllib
from datetime import date
from zipfile import ZipFile

import pytest

from tests.projects import REPOSITORY, VALUE, own_environment, run, write_project

UV = os.environ.get("UV", "uv")  # `make` may have brought in its own


def test_every_package_folder_is_listed():
    setuptools = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {
        ".".join([package, *module.parent.relative_to(REPOSITORY / top).parts])
        for package, top in setuptools["package-dir"].items()
        for module in (REPOSITORY / top).rglob("*.py")
    }
    assert sorted(setuptools["packages"]) == sorted(folders)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """What is committed, away from the checkout."""
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", REPOSITORY, folder, cwd=folder)
    return folder


def wheel_from_the_sdist(clone):
    run(UV, "build", "--sdist", cwd=clone)
    run(UV, "build", "--wheel", *clone.glob("dist/*.tar.gz"), "--out-dir", "dist", cwd=clone)
    (wheel,) = clone.glob("dist/*.whl")
    files = run("git", "ls-files", "ope", "flows", "tasks", "expectations", cwd=clone).stdout.split()
    wanted = {f"ope/{name.removeprefix('ope/')}" for name in files if not (clone / name).is_symlink()}
    with ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("ope/")} == wanted
    return wheel


def git_url(clone):
    return f"git+{clone.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel_from_the_sdist, git_url])
def test_an_install_runs_a_night_beside_the_users_own_modules(source, clone, tmp_path):
    project, venv, pins = (
        write_project(tmp_path / "project", date(2026, 3, 1)),
        tmp_path / "venv",
        tmp_path / "pins.txt",
    )
    run(UV, "export", "--frozen", "--no-dev", "--no-emit-project", "--no-hashes", "--output-file", pins, cwd=clone)
    run(UV, "venv", "--python", sys.executable, venv, cwd=tmp_path)
    run(UV, "pip", "install", "--python", venv, "--constraint", pins, source(clone), cwd=tmp_path)

    ope, environment = venv / "bin" / "ope", own_environment()
    night = json.loads(run(ope, "run", "--date", "2026-03-01", "--json", cwd=project, env=environment).stdout)
    estimates = {(each["estimator"], each["cap"]): each["value"] for each in night["candidates"]["target"]["estimates"]}
    assert estimates["ips", None] == pytest.approx(VALUE)
    assert (project / ".ope" / "mlflow.db").exists()

    run(ope, "evaluate", "--date", "2026-03-01", "--report", "report.html", cwd=project, env=environment)
    assert "<html" in (project / "report.html").read_text()  # the templates were installed too
