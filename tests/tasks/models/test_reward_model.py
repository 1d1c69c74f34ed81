from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import ope
from ope.data import columns as c
from ope.errors import ConfigError
from ope.tasks.keywords import study_from
from ope.tasks.models import days, reward
from ope.tasks.scan import batches
from ope.tasks.scan.evaluate import conclude
from ope.tasks.scan.summarise import Scan, summarise
from ope.tasks.sources import list_parts, readers
from ope.tasks.sources.formats import frames
from tests.calibration.fitted_models import CANDIDATES, TRUTH, bandit_errors, contextual

KEYWORDS = {"action": "action", "features": ["x", "z"], "candidates": CANDIDATES}


@pytest.fixture(scope="module")
def logs():
    return contextual(3000, np.random.default_rng(0))


def uncapped(candidate):
    return {each.estimator: each for each in candidate.estimates if each.cap is None}


def test_the_model_narrows_the_error_and_leaves_the_verdict_alone(logs):
    result, plain = ope.evaluate(logs, **KEYWORDS), ope.evaluate(logs, **KEYWORDS | {"features": None})
    assert result.models["reward"]["r2"] > 0.9 and result.models["reward"]["rows"] == len(logs)
    for name, candidate in result.candidates.items():
        dr = candidate.estimate("dr")
        assert candidate.estimate("sndr").stderr < 0.7 * candidate.estimate("snips").stderr
        assert dr.value == pytest.approx(TRUTH, abs=3 * dr.stderr)
        assert candidate.lift_lower == pytest.approx(plain.candidates[name].lift_lower, rel=1e-12)


def test_dm_is_shown_only_where_the_model_can_price_the_candidate(logs, tmp_path):
    pl.DataFrame({"action": range(4), "probability": 0.25}).write_csv(tmp_path / "table.csv")
    table = {"table": str(tmp_path / "table.csv"), "on": ["action"]}
    same = {"table": table, "count": {"uniform": 4}, "list": {"uniform": [0, 1, 2, 3]}}
    same |= {"scores": {"scores": dict.fromkeys(range(4), "x")}, "random": {"always": 0, "epsilon": 1, "actions": 4}}
    blind = {"column": "target", "partial": table | {"partial": True}, "unseen": {"always": 9}, "few": {"uniform": 3}}
    by_name = ope.evaluate(logs, **KEYWORDS | {"candidates": same | blind}).candidates
    assert [name for name in by_name if "dm" in uncapped(by_name[name])] == list(same)
    assert [by_name[name].estimate("dm").value for name in same] == pytest.approx(
        [by_name["table"].estimate("dm").value] * 5
    )
    assert by_name["table"].estimate("dm").stderr is None


def test_no_row_is_scored_by_a_model_that_saw_its_user():
    """Each user has a reward and a feature of their own, so only a model that saw them can predict anything."""
    user = np.arange(6000) % 100
    logs = pl.DataFrame({"user": user, "id": user.astype(str), "reward": np.random.default_rng(0).random(100)[user]})
    keywords = {"id": False, "propensity": 1, "candidates": {"same": {"uniform": 1}}, "features": ["id"]}
    assert ope.evaluate(logs, user=False, **keywords).models["reward"]["r2"] > 0.9
    assert ope.evaluate(logs, user="user", **keywords).models["reward"]["r2"] < 0.01


def test_no_row_is_scored_by_a_model_that_saw_it(logs):
    result = ope.evaluate(logs.with_columns(pl.col("reward").shuffle(0)), **KEYWORDS)
    assert result.models["reward"]["r2"] < 0
    assert "reward_model" in [warning.check for warning in result.candidates["policy"].warnings]


def test_a_day_at_a_time_equals_all_at_once(logs, tmp_path):
    dates = [date(2024, 5, 1) + timedelta(n) for n in range(2)]
    for index, rows in enumerate(logs.iter_slices(750)):
        rows.with_columns(ts=pl.Series(dates * 375)).write_parquet(tmp_path / f"{index}.parquet")
    study = study_from(None, KEYWORDS | {"path": str(tmp_path), "time": "ts"})
    job = batches.Job(list_parts(study.logs))
    nights = Scan({day: summarise(study, replace(job, days=[day])).days[day] for day in dates})
    once, by_night = conclude(study, summarise(study, job)), conclude(study, nights)
    assert not batches.parts_add_up(study)
    assert by_night.models["reward"] == pytest.approx(once.models["reward"], rel=1e-12)
    assert by_night.candidates["policy"].estimate("dr").value == pytest.approx(
        once.candidates["policy"].estimate("dr").value, rel=1e-12
    )


def test_the_sample_is_bounded_and_does_not_depend_on_batches(logs, monkeypatch):
    samples, fit = [], reward.RewardModel.__init__
    monkeypatch.setattr(reward.RewardModel, "__init__", lambda *args: samples.append(args[4][c.ROW]) or fit(*args))
    keywords = KEYWORDS | {"models": {"reward": {"sample": 600}}}
    whole = ope.evaluate(logs, **keywords).candidates["policy"].estimate("dr").value
    for module, name in ((frames, "BATCH_ROWS"), (readers, "BATCH_ROWS"), (batches, "FULL_ROWS")):
        monkeypatch.setattr(module, name, 700)
    monkeypatch.setattr(days, "_SCORED_AT_ONCE", 300)
    assert ope.evaluate(logs, **keywords).candidates["policy"].estimate("dr").value == pytest.approx(whole, rel=1e-12)
    assert 500 < len(samples[0]) < 700 and samples[0].equals(samples[1])


def test_down_sampled_rows_count_for_the_dropped_ones():
    logs = pl.DataFrame({"action": "A", "reward": np.arange(600) % 2}).with_columns(drop=0.9 * pl.col("reward"))
    keywords = {"propensity": 1, "action": "action", "drop_probability": "drop", "features": []}
    candidate = ope.evaluate(logs, candidates={"same": {"always": "A"}}, **keywords).candidates["same"]
    assert candidate.estimate("dm").value == pytest.approx(10 / 11, abs=0.01)


@pytest.mark.parametrize("rows", [1, 2, 40, 400])
def test_features_of_any_type_and_days_of_any_size(logs, rows):
    features = {
        "empty": pl.lit(None),
        "text": pl.when(pl.col("z") == 1).then(pl.col("x").cast(pl.String)),
        "wild": 1 / pl.col("z") * (pl.col("x") > 0.5),
        "flag": pl.col("z") == 1,
        "when": pl.date(2024, 1, pl.col("action").shuffle(0) + 1),
    }
    result = ope.evaluate(logs.head(rows).with_columns(**features), **KEYWORDS | {"features": list(features)})
    assert np.isfinite(result.candidates["policy"].estimate("dr").value)


@pytest.mark.parametrize(
    ("features", "change", "error", "message"),
    [
        (["Reward"], {}, ConfigError, "cannot be a feature"),
        (["action"], {}, ConfigError, "cannot be a feature"),
        (["target"], {}, ConfigError, "cannot be a feature"),
        (["nois"], {}, ope.InputError, "Did you mean 'noise'"),
        (["x"], {"z": [1], "reward": np.nan}, ope.InputError, "must be a finite number"),
        (["z"], {"z": [[1]]}, ope.InputError, "single values or vectors"),
    ],
)
def test_bad_input_is_named(logs, features, change, error, message):
    with pytest.raises(error, match=message):
        ope.evaluate(logs.with_columns(**change), **KEYWORDS | {"features": features})


@pytest.mark.slow
def test_a_useless_model_does_no_harm_to_coverage():
    errors = bandit_errors(["noise"], runs=100, rows=1000).filter(pl.col("estimator").is_in(["dr", "sndr"]))
    assert errors.height == 4 and errors["covered"].min() >= 0.89


@pytest.mark.parametrize(("features", "warned"), [(["x", "z"], False), (["z"], True)])
def test_a_dm_that_the_logs_contradict_is_flagged(logs, features, warned):
    result = ope.evaluate(logs, **KEYWORDS | {"features": features})
    assert result.models["reward"]["r2"] > 0
    assert any("correct it to" in warning.message for warning in result.candidates["policy"].warnings) == warned
