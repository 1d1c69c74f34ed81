import json
from dataclasses import asdict, replace
from datetime import date

import polars as pl
import pytest
from typer.testing import CliRunner

import ope
from ope.errors import ConfigError
from ope.flows.cli.compare import commands
from ope.tasks.report import render
from ope.tasks.tracking.ab_tests import recorded
from ope.tasks.tracking.delivery import deliver
from tests.tasks.tracking.nights import night, search


@pytest.fixture
def observe(config, tmp_path):
    file = tmp_path / "ope.toml"
    file.write_text(f'name = "{config.name}"\n[mlflow]\nuri = "{config.mlflow.uri}"\n')

    def run(arguments):
        words = ["observe", *arguments.split(), "--config", str(file)]
        return CliRunner().invoke(commands, words, catch_exceptions=False).stdout

    return run


def test_the_prediction_is_frozen_and_the_observation_can_be_corrected(config, observe):
    first = night(1, 0, ("ranker-v7",))
    deliver(config, first, "")
    assert "missed" in observe("ranker-v7 --date 2026-03-01 --lift -0.5 --interval -0.6 -0.4 --note <i>")
    deliver(config, night(1, 1, ("ranker-v7",)), "")
    record = json.loads(observe("ranker-v7 --date 2026-03-01 --lift 0.1 --json"))
    (stored,) = recorded(config)
    link = record.pop("link")
    assert asdict(stored) == record
    assert record["predicted"]["lift"] == first.result.candidates["ranker-v7"].lift
    assert record["observed"] == {"lift": 0.1, "lift_lower": None, "lift_upper": None}
    (run,) = search(config, "attributes.run_name = 'ranker-v7 A/B'")
    assert f"/runs/{run.info.run_id}" in link
    assert run.data.metrics == {"observed/lift": 0.1} | {f"predicted/{k}": x for k, x in record["predicted"].items()}
    page = render(first.result, ab_tests=[stored])
    assert 'id="chart-ab_results"' in page and "within the predicted bounds" in page and "&lt;i&gt;" in page
    with pytest.raises(ConfigError, match="--lift is 5, but reward lies between 0 and 1"):
        observe("ranker-v7 --date 2026-03-01 --lift 5")
    with pytest.raises(ConfigError, match="Did you mean 'ranker-v7'"):
        observe("ranker-v8 --date 2026-03-01 --lift 0.1")
    with pytest.raises(ConfigError, match=r"no prediction .* 2026-03-02"):
        observe("ranker-v7 --date 2026-03-02 --lift 0.1")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "Give either"),
        ("--treatment 1/10", "Give either"),
        ("--lift 1 --treatment 1/10 --control 1/10", "Give either"),
        ("--lift nan", "finite"),
        ("--lift 1 --interval 2 3", "from below"),
        ("--treatment 11/10 --control 1/10", "successes/trials"),
        ("--treatment 1/10 --control 0/0", "successes/trials"),
    ],
)
def test_an_unclear_result_is_refused(observe, arguments, complaint):
    with pytest.raises(ConfigError, match=complaint):
        observe(f"ranker-v7 --date 2026-03-01 {arguments}")


def test_each_open_bandit_arm_against_the_other(config, observe, public_data):
    thompson = {"table": str(public_data / "obd_men_thompson.csv"), "on": ["item_id", "position"]}
    arms = [("uniform", {"uniform": 34}, "bts", "random"), ("thompson", thompson, "random", "bts")]
    clicks = {arm: pl.read_csv(public_data / f"obd_{arm}_men.csv.gz")["click"].sum() for arm in ("bts", "random")}
    for attempt, (name, policy, logged, live) in enumerate(arms):
        columns = {"reward": "click", "propensity": "propensity_score", "action": "item_id"}
        result = ope.evaluate(public_data / f"obd_{logged}_men.csv.gz", candidates={name: policy}, **columns)
        deliver(config, replace(night(1, attempt), date=date(2019, 11, 30), result=result), "")
        said = observe(f"{name} --date 2019-11-30 --treatment {clicks[live]}/10000 --control {clicks[logged]}/10000")
        assert "within the predicted bounds. The logs could not tell the direction." in said
    seen = {each.candidate: (each.verdict, each.observed.lift) for each in recorded(config)}
    assert seen == {"thompson": ("hold", pytest.approx(0.0023)), "uniform": ("hold", pytest.approx(-0.0023))}
