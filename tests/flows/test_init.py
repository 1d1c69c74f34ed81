import tomllib

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ope
from ope.flows.init import propose
from ope.tasks.config import load_config


def evaluate(text, folder):
    (folder / "ope.toml").write_text(text, encoding="utf-8")
    return ope.evaluate(config=folder / "ope.toml").to_dict()["candidates"]


def estimate(candidate, name):
    return next(e["value"] for e in candidate["estimates"] if (e["estimator"], e["cap"]) == (name, None))


@pytest.mark.parametrize(
    ("name", "candidate", "ips"),
    [
        ("obd_bts_men.csv.gz", "uniform", 0.003009),
        ("obd_random_men.csv.gz", "uniform", 0.0046),
        ("vw_cb_eval_rcv1.txt", "target", -0.506),
        ("vw_cb_adf_egreedy.txt", "uniform", 0.285854),
        ("dsjson_cb.jsonl", "uniform", 0.153453),
        ("dsjson_multi_reward.jsonl", "uniform", 2.703),
    ],
)
def test_public_logs_get_a_verdict_with_no_edit(public_data, tmp_path, name, candidate, ips):
    found = evaluate(propose(str(public_data / name)), tmp_path)
    assert list(found) == [candidate]
    assert found[candidate]["verdict"] in ("hold", "reject")
    assert estimate(found[candidate], "ips") == pytest.approx(ips, abs=1e-6)


def test_randomisation_is_for_the_user_to_confirm(public_data, tmp_path):
    text = propose(str(public_data / "hillstrom.csv.gz"))
    with pytest.raises(ope.InputError, match="propensity"):
        evaluate(text, tmp_path)
    found = evaluate(text.replace("# propensity =", "propensity ="), tmp_path)
    assert estimate(found["always Mens E-Mail"], "snips") == pytest.approx(0.182757, abs=1e-6)
    assert found["always No E-Mail"]["verdict"] == "reject"


def test_roles_are_guessed_from_names_and_values(tmp_path):
    text = "Event Time;customerId;Item;Clicked;logProb;p_new;p_café\n13.01.2024 10:00;007;a;true;-0,69;0,25;7\n"
    (tmp_path / "log.csv").write_text(text, encoding="cp1252")
    proposed = propose(str(tmp_path / "log.csv"))
    config = tomllib.loads(proposed)
    roles = {"time": "Event Time", "user": "customerId", "action": "Item", "propensity": "logProb", "scale": "log"}
    assert config["logs"] == roles | {"path": str(tmp_path / "log.csv"), "encoding": "cp1252"}
    assert config["rewards"] == {"Clicked": {"column": "Clicked", "range": [0, 1]}}
    assert config["candidates"] == {"p_new": {"target": "p_new", "scale": "probability"}}
    assert all("# guess" in line for line in proposed.splitlines() if line.startswith(tuple(roles)[1:]))


def test_episodes_are_noticed(public_data):
    logs = tomllib.loads(propose(str(public_data / "reagent_timeline_cartpole.jsonl")))["logs"]
    assert (logs["episode"], logs["step"], logs["propensity"]) == ("mdp_id", "sequence_number", "action_probability")


@given(st.text(st.sampled_from('"\\\n\r#]=.\x7f\x01é😀 '), min_size=1))
def test_names_stay_text(tmp_path, odd):
    pl.DataFrame({"reward": [1], "propensity": [0.5], f"target {odd}": [0.5]}).write_parquet(tmp_path / "log.parquet")
    (tmp_path / "ope.toml").write_text(propose(str(tmp_path / "log.parquet")), encoding="utf-8")
    assert [each.target for each in load_config(tmp_path / "ope.toml").candidates.values()] == [f"target {odd}"]


def test_logs_with_no_rows_are_refused(tmp_path):
    (tmp_path / "log.csv").write_text("reward,propensity\n")
    with pytest.raises(ope.InputError, match="has no rows"):
        propose(str(tmp_path))
