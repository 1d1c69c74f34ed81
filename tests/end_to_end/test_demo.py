import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import ope
from ope.errors import ConfigError
from ope.flows import demo
from ope.flows.demo_logs import simulate
from tests.projects import OPE, own_environment, run

VERDICTS = {"personalised": "launch", "sponsored": "reject", "long-shot": "hold"}


@pytest.mark.parametrize("seed", range(1, 9))
def test_any_seed_tells_the_same_story(seed):
    simulation = simulate(demo.WINDOW, demo.WINDOW, seed)
    candidates = {name: f"p_{name}" for name in VERDICTS}
    logs = pl.concat(simulation.days)
    result = ope.evaluate(logs, reward="click", action="story", candidates=candidates, looks=30, min_ess=1000)
    assert {name: candidate.verdict for name, candidate in result.candidates.items()} == VERDICTS
    lucky = result.candidates["long-shot"]
    assert lucky.value > 2 * result.candidates["personalised"].value
    assert lucky.ess < 15
    for name in ("personalised", "sponsored"):
        ips = result.candidates[name].estimate("ips")
        assert abs(ips.value - simulation.true_values[name]) < 4 * ips.stderr


@pytest.mark.parametrize("seed", range(2))
def test_the_canary_that_the_plan_offers_settles_the_hold(tmp_path, seed):
    simulation, config = simulate(demo.WINDOW, demo.WINDOW, seed), demo._claim(tmp_path)
    demo._write_logs(simulation.days, tmp_path / "logs")
    canary = demo.follow_plan(config, simulation, seed)
    last = canary.nights[-1]
    assert (canary.option.share, last.rows) == (0.05, 20_000 * len(canary.nights))
    assert {name: each.verdict for name, each in last.candidates.items()} == VERDICTS | {"long-shot": "reject"}
    assert last.logged_value == pytest.approx(simulation.true_logged_value, abs=0.007)


def test_the_true_values_match_hand_arithmetic():
    simulation = simulate(demo.WINDOW, demo.WINDOW, 0)
    production = 0.24 * (0.5 * 0.47 + 0.3 * 0.47 + 0.2 * 0.40) + 0.04 * 0.08
    assert simulation.true_logged_value == pytest.approx(production)
    assert simulation.true_values == pytest.approx(
        {
            "personalised": 0.3 * production + 0.7 * (0.5 * 0.22 + 0.3 * 0.20 + 0.2 * 0.18),
            "sponsored": 0.3 * production + 0.7 * (0.5 * 0.04 + 0.3 * 0.05 + 0.2 * 0.03),
            "long-shot": 0.08,
        }
    )


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"demo/ope.toml": "mine"}, "did not make it"),
        ({"demo/.hidden": "mine"}, "did not make it"),
        ({"demo": "mine"}, "did not make it"),
        ({"demo/ope.toml": "mine", f"demo/{demo.MARKER}": demo.CONFIG}, "has been edited"),
    ],
)
def test_what_is_not_the_demos_own_is_left_alone(tmp_path, files, problem):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=problem):
        demo.demo(tmp_path / "demo")
    assert {
        str(file.relative_to(tmp_path)): file.read_text() for file in tmp_path.rglob("*") if file.is_file()
    } == files


@pytest.mark.slow
def test_the_demo_runs_twice_and_its_suggestions_work(tmp_path):
    started, environment = datetime.now(UTC).date(), own_environment()
    result = json.loads(run(OPE, "demo", "--json", cwd=tmp_path, env=environment).stdout)
    assert result["date"] in {str(today - timedelta(1)) for today in (started, datetime.now(UTC).date())}
    assert len(result["nights"]) == 3
    assert result["nights"][-1]["verdicts"] == VERDICTS
    assert result["canary"]["verdicts"][-1] == "reject"
    assert result["candidates"]["long-shot"]["true_value"] < result["true_logged_value"]

    (notes := tmp_path / "ope-demo" / "notes.txt").write_text("mine")
    shown = run(OPE, "demo", cwd=tmp_path, env=environment).stdout
    assert notes.read_text() == "mine"
    rows = {words[0]: words[1:] for line in shown.splitlines() if (words := line.split())}
    assert [(rows[name][0], rows[name][2]) for name in VERDICTS] == [
        ("launch", "17.8%"),
        ("reject", "6.25%"),
        ("hold", "8%"),
    ]
    gates = [line.partition("#")[0].split()[1:] for line in shown.splitlines() if line.startswith("  ope gate")]
    (plan,) = (line.partition("#")[0].split()[1:] for line in shown.splitlines() if line.startswith("  ope plan"))
    assert "a canary of 5% would take" in run(OPE, *plan, cwd=tmp_path, env=environment).stdout
    for arguments, exit in zip(gates, [0, 3], strict=True):
        run(OPE, *arguments, cwd=tmp_path, env=environment, exit=exit)
