import polars as pl
import pytest

from tests.nights import CONFIG, Project

TABLE = '[candidates.table]\ntable = "table.csv"\non = ["action"]'


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", f"{CONFIG}{TABLE}").log(0, 1, 2, 3)
    project.write("table.csv", pl.DataFrame({"action": [0, 1], "probability": [0.2, 0.8]}))
    project.night(3)
    assert [project.gate(name) for name in ("good", "bad", "table")] == ["launch", "reject", "launch"]
    return project
