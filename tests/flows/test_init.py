import tomllib

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import ope
from ope.flows.init import propose
from ope.tasks.config import load_config
from tests.feeds import Feed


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
    by_name = evaluate(propose(str(public_data / name)), tmp_path)
    assert list(by_name) == [candidate]
    assert by_name[candidate]["verdict"] in ("hold", "reject")
    assert estimate(by_name[candidate], "ips") == pytest.approx(ips, abs=1e-6)


def test_randomisation_is_for_the_user_to_confirm(public_data, tmp_path):
    text = propose(str(public_data / "hillstrom.csv.gz"))
    with pytest.raises(ope.InputError, match="propensity"):
        evaluate(text, tmp_path)
    by_name = evaluate(text.replace("# propensity =", "propensity ="), tmp_path)
    assert estimate(by_name["always Mens E-Mail"], "snips") == pytest.approx(0.182757, abs=1e-6)
    assert by_name["always No E-Mail"]["verdict"] == "reject"


def test_roles_are_guessed_from_names_and_values(tmp_path):
    text = "Event Time;customerId;Item;Clicked;logProb;p_new;p_café\n13.01.2024 10:00;007;a;true;-0,69;0,25;7\n"
    (tmp_path / "log.csv").write_text(text, encoding="cp1252")
    with pytest.raises(ope.InputError, match="encoding"):
        propose(str(tmp_path / "log.csv"))
    proposed = propose(str(tmp_path / "log.csv"), "cp1252")
    config = tomllib.loads(proposed)
    roles = {"time": "Event Time", "user": "customerId", "action": "Item", "propensity": "logProb", "scale": "log"}
    assert config["logs"] == roles | {"path": str(tmp_path / "log.csv"), "encoding": "cp1252"}
    assert config["rewards"] == {"Clicked": {"column": "Clicked", "range": [0, 1]}}
    assert config["candidates"] == {"p_new": {"target": "p_new", "scale": "probability"}}
    assert all("# guess" in line for line in proposed.splitlines() if line.startswith(tuple(roles)[1:]))


def test_episodes_are_noticed(public_data):
    logs = tomllib.loads(propose(str(public_data / "reagent_timeline_cartpole.jsonl")))["logs"]
    assert (logs["episode"], logs["step"], logs["propensity"]) == ("mdp_id", "sequence_number", "action_probability")
    assert "step_is_time" not in logs  # Its gaps are missing steps.


@given(st.text(st.sampled_from('"\\\n\r#]=.\x7f\x01é😀 '), min_size=1))
def test_names_stay_text(tmp_path, odd):
    pl.DataFrame({"reward": [1], "propensity": [0.5], f"target {odd}": [0.5]}).write_parquet(tmp_path / "log.parquet")
    (tmp_path / "ope.toml").write_text(propose(str(tmp_path / "log.parquet")), encoding="utf-8")
    assert [each.target for each in load_config(tmp_path / "ope.toml").candidates.values()] == [f"target {odd}"]


def test_logs_with_no_rows_are_refused(tmp_path):
    (tmp_path / "log.csv").write_text("reward,propensity\n")
    with pytest.raises(ope.InputError, match="has no rows"):
        propose(str(tmp_path))


@pytest.mark.parametrize("key", ["date", "Date"])
def test_the_folders_that_give_the_days_are_not_listed_as_unused(tmp_path, key):
    (tmp_path / f"{key}=2024-03-01").mkdir()
    (tmp_path / f"{key}=2024-03-01/log.csv").write_text("reward,propensity,note\n1,0.5,a\n")
    assert propose(str(tmp_path)).endswith('# Columns not used: "note"\n')


def proposed(rows, folder):
    rows.write_parquet(folder / "log.parquet")
    return tomllib.loads(text := propose(str(folder / "log.parquet"))), text


ROW = np.arange(600)
STEPS = {"actions": ROW % 2, "action_prob": 0.5, "rewards": 1.0}


@pytest.mark.parametrize(
    "columns",
    [
        {"eps_id": ROW // 3, "t": ROW % 3, "dones": ROW % 3 == 2, "prev_rewards": 0.0},
        {"mdp_id": ROW // 3, "sequence_number": 1_714_550_000 + 7 * ROW},
        {"episode_id": ROW // 3, "step": ROW % 3 * 0.25},
        {"episode_id": ROW // 3, "timestamp": np.datetime64("2024-05-01", "ms") + 1500 * ROW},
        {"terminals": ROW % 6 == 2, "timeouts": ROW % 6 == 5},
    ],
)
def test_episodes_as_their_writers_lay_them_out(tmp_path, columns):
    _, text = proposed(pl.DataFrame(STEPS | columns), tmp_path)
    assert estimate(evaluate(text, tmp_path)["uniform"], "pdis") == pytest.approx(3)


def test_rankings_are_noticed_and_a_position_of_single_decisions_is_not(tmp_path):
    config, _ = proposed(pl.DataFrame(STEPS | {"request_id": ROW // 3, "rank": ROW % 3}), tmp_path)
    assert (config["logs"]["slate"], config["logs"]["position"]) == ("request_id", "rank")
    config, _ = proposed(pl.DataFrame(STEPS | {"request_id": ROW + 9, "rank": ROW % 3}), tmp_path)
    assert ("slate" in config["logs"], config["logs"]["id"]) == (False, "request_id")


def test_features_are_no_candidates_and_flags_no_propensities(tmp_path):
    share = np.random.default_rng(0).random(600)
    features = dict.fromkeys(("p_churn", "churn_propensity", "candidate_score", "prob_click", "policy_age"), share)
    flags = dict.fromkeys(("new_user", "target", "p", "has_propensity", "is_rand"), (share < 0.1) * 1)
    config, _ = proposed(pl.DataFrame(features | flags | STEPS), tmp_path)
    assert (config["logs"]["propensity"], list(config["candidates"])) == ("action_prob", ["uniform"])
    config, _ = proposed(pl.DataFrame(features | flags | STEPS).drop("action_prob"), tmp_path)
    assert not {"propensity", "user"} & config["logs"].keys()


@pytest.mark.parametrize(
    ("roles", "others"),
    [
        ({"user": "subject", "action": "variation", "time": "timestamp"}, ["experiment"]),
        ({"user": "user_id", "action": "video_id", "time": "time_ms"}, ["play_time_ms", "hourmin", "tab"]),
    ],
)
def test_eppo_and_kuairand(tmp_path, roles, others):
    columns = dict.fromkeys([*others, *roles.values()], ROW % 7) | {roles["time"]: 1_650_000_000_000 + ROW}
    assert proposed(pl.DataFrame(columns), tmp_path)[0]["logs"].items() >= roles.items()


def test_production_and_its_temperature_are_found_from_scores(tmp_path):
    scores = np.random.default_rng(0).normal(size=(2, 600, 4))
    old, new = softmax(scores[0] / 0.5, axis=1), softmax(scores[1], axis=1)
    action = (old.cumsum(axis=1) < np.random.default_rng(1).random((600, 1))).sum(axis=1)
    rows = pl.DataFrame({"action": action, "reward": 1.0, "propensity": old[ROW, action], "target": new[ROW, action]})
    rows = rows.with_columns(production_scores=pl.Series(scores[0]), v7_scores=pl.Series(scores[1]))
    config, text = proposed(rows, tmp_path)
    assert config["production"] == {"scores": "production_scores", "temperature": 0.5}
    assert config["candidates"] == {"v7": {"scores": "v7_scores", "temperature": 1}}
    assert estimate(evaluate(text, tmp_path)["v7"], "ips") == pytest.approx((new / old)[ROW, action].mean())
    assert "production" not in proposed(rows.with_columns(propensity=0.2), tmp_path)[0]


def test_a_feed_needs_no_edit(tmp_path):
    config, text = proposed(Feed.build().draw(2000, np.random.default_rng(0)), tmp_path)
    assert config["logs"].items() >= {"shown": "shown", "user": "user_id", "id": "request_id"}.items()
    assert list(config["rewards"]) == ["clicks", "revenue"]
    assert evaluate(text, tmp_path)["candidate"]["mean_weight"] == pytest.approx(1)


@pytest.mark.parametrize("layout", ["lists as text", "a row a position"])
def test_a_feed_gets_the_same_figures_in_any_layout(tmp_path, layout):
    logs = Feed.build(sharper=1.5).draw(2000, np.random.default_rng(0))
    logs.write_parquet(tmp_path / "feed.parquet")
    if layout == "lists as text":
        text = ("[" + pl.selectors.list().cast(pl.List(pl.String)).list.join(", ") + "]").name.keep()
        logs.with_columns(text).write_csv(other := tmp_path / "feed.csv")
    else:
        rows = logs.with_columns(position=pl.int_ranges(4)).explode("shown", "clicks", "revenue", "position")
        rows.write_parquet(other := tmp_path / "rows.parquet")
    expected, seen = (
        evaluate(propose(str(path)), tmp_path)["candidate"] for path in (tmp_path / "feed.parquet", other)
    )
    assert seen["lift"] == pytest.approx(expected["lift"])


def test_a_feature_that_weighs_like_a_policy_is_no_candidate(tmp_path):
    action, market, age = np.random.default_rng(0).random((3, 2000))
    logs = pl.DataFrame({"action": action < 0.5, "reward": 1, "propensity": 0.5, "candidate_age": age})
    logs = logs.with_columns(target_market=(market < 0.5) * 1, target_greedy=(action < 0.5) * 1)
    logs.write_csv(tmp_path / "logs.csv")
    assert list(tomllib.loads(propose(str(tmp_path / "logs.csv")))["candidates"]) == ["target_greedy"]


@pytest.mark.parametrize("zero", [0.0, 0])
def test_a_log_probability_of_zero_is_kept(tmp_path, zero):
    config, _ = proposed(pl.DataFrame({"action": ROW % 2, "reward": 1.0, "log_probability": zero}), tmp_path)
    assert (config["logs"]["propensity"], config["logs"]["scale"]) == ("log_probability", "log")


def test_numbers_that_are_written_as_text_are_numbers(tmp_path):
    columns = {"action": ROW % 2, "clicked": ["yes", "no"] * 300, "propensity": "50%", "target_prob": "0,5"}
    _, text = proposed(pl.DataFrame(columns), tmp_path)
    assert "EDIT" not in text
    assert estimate(evaluate(text, tmp_path)["target_prob"], "ips") == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("propensity", 50),
        ("propensity", 1.7),
        ("propensity", "unknown"),
        ("propensity", None),
        ("propensity", [[0.5, 0.5]] * 600),
        ("reward", "good"),
        ("reward", pl.Series([None] * 600, dtype=pl.Float64)),
        ("timestamp", "soon"),
        ("target_probability", 70),
    ],
)
def test_a_well_named_column_is_kept_whatever_it_holds_and_a_run_names_its_fault(tmp_path, column, values):
    sound = {"action": ROW % 2, "reward": 1.0, "propensity": 0.5, "target_probability": 0.5}
    _, text = proposed(pl.DataFrame(sound | {column: values}), tmp_path)
    (line,) = (line for line in text.splitlines() if "EDIT" in line)
    assert f'= "{column}"' in line
    assert "propensity = 0.5" not in text
    try:
        reasons = str(evaluate(text, tmp_path)["target_probability"]["reasons"])
    except ope.InputError as error:
        reasons = str(error)
    assert column in reasons
