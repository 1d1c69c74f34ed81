"""The walk-through of docs/reference/open-bandit.md, with its own configs, against Open Bandit Pipeline."""

import json
import re
from pathlib import Path

import pytest

from tests.nights import Project, failed

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "open-bandit.md"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("block", "candidate", "case"), [(0, "uniform", "uniform_from_bts"), (1, "thompson", "bts_from_random")]
)
def test_ope_run_reproduces_obp(prefect_server, public_data, tmp_path, block, candidate, case):
    project = Project(tmp_path, re.findall(r"```toml\n(.*?)```", PAGE.read_text(), re.DOTALL)[block])
    for path in public_data.glob("obd_*.csv*"):
        (tmp_path / path.name).symlink_to(path)
    expected = json.loads((public_data / "obd_men_expected.json").read_text())
    values = {each["id"]: each["value"] for each in expected["values"]}

    code, result, _ = project.command("run", "--date", "2019-11-30")
    reached = result["candidates"][candidate]
    uncapped = {each["estimator"]: each["value"] for each in reached["estimates"] if each["cap"] is None}
    assert (code, result["rows"], len(result["days_read"]), failed(result)) == (0, 10_000, 7, {})
    for estimator in ("ips", "snips"):
        assert uncapped[estimator] == pytest.approx(values[f"{case}_{estimator}"], rel=1e-9)
    assert reached["ess"] == pytest.approx(expected[case]["ess"], rel=1e-9)
    assert reached["lower"] < expected[case]["truth"] < reached["upper"]

    code, answer, _ = project.command("gate", candidate)
    assert (code, "--date 2019-11-30" in answer["reasons"][0]["remedy"]) == (6, True)
    assert project.command("gate", candidate, "--date", "2019-11-30")[0] == 3
