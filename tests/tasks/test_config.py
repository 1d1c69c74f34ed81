import pytest

import ope
from ope.tasks.config import load_config

CONFIG = """
name = "home-feed"
[logs]
path = "logs"
propensity = "prob"
[rewards.click]
range = [0, 1]
[candidates.v42]
target = "p_v42"
[candidates.thompson]
table = "thompson.csv"
on = ["item_id"]
"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "ope.toml").write_text(text, encoding)
    return load_config(tmp_path / "ope.toml")


def test_paths_are_relative_to_the_config(tmp_path):
    config = load(tmp_path, CONFIG)
    assert (config.logs.path, config.state) == (str(tmp_path / "logs"), str(tmp_path / ".ope"))
    assert config.candidates["thompson"].table == str(tmp_path / "thompson.csv")


def test_a_config_saved_on_windows_is_the_same(tmp_path):
    assert load(tmp_path, CONFIG.replace("\n", "\r\n"), "utf-8-sig") == load(tmp_path, CONFIG)


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("[gate]\nmin_es = 5", "unknown key gate.min_es. Did you mean 'min_ess'?"),
        ("[gates]\nmin_ess = 5", "unknown key gates. Did you mean 'gate'?"),
        ("[candidates.x]\nTarget = 'a'", "unknown key candidates.x.Target. Did you mean 'target'?"),
        ("[candidates.x]\ntarget = 'a'\nuniform = 3", "candidates.x: give exactly one of"),
        ("[gate]\nalpha = 2", "gate: alpha is 2; it must be below 0.5"),
        ("[gate]\nmin_ess = nan", "gate: min_ess is nan"),
        ("[gate]\nmin_ess = 'many'", "gate.min_ess should be a valid number"),
        ("[gate]\nbaseline = 'v43'", "Did you mean 'v42'?"),
        ("[window]\ntimezone = 'Berlin'", "IANA"),
        ("[sweep]\ncaps = [0]", "above 0"),
        ("[rewards.cost]\nrange = [1, 0]", "rewards.cost: range is"),
        ("[window\n", "not valid TOML"),
    ],
)
def test_a_wrong_config_says_where_and_what_is_required(tmp_path, addition, message):
    with pytest.raises(ope.ConfigError) as caught:
        load(tmp_path, CONFIG + addition)
    assert message in str(caught.value)


def test_all_problems_come_together(tmp_path):
    with pytest.raises(ope.ConfigError) as caught:
        load(tmp_path, CONFIG + "[gate]\nmin_es = 5\n[window]\ndays = 0")
    assert len(caught.value.findings) == 2


def test_every_range_in_one_table_is_reported(tmp_path):
    with pytest.raises(ope.ConfigError) as caught:
        load(tmp_path, CONFIG + "[gate]\nmin_ess = -1\nalpha = 0\nlooks = 0")
    assert len(caught.value.findings) == 3


def test_wrong_values_of_any_kind_come_together(tmp_path):
    wrong = {
        "logs": {"discount": 2, "separator": "'tab'", "encoding": "'ansi-ish'", "time_format": "'DD'", "where": "'('"},
        "candidates.x": {"uniform": 0, "trained_until": 20240509, "on": ["a", "a"], "probabilities": "{a = 0.5}"},
        "candidates.family": {"scores": "'s'", "temperature": []},
        "rewards.click": {"range": [1, 0], "margin": "'x'", "goal": "'up'"},
        "window": {"days": 0, "timezone": "'Berlin'"},
    }
    tables = (f"[{table}]\n" + "".join(f"{k} = {v}\n" for k, v in keys.items()) for table, keys in wrong.items())
    with pytest.raises(ope.ConfigError) as caught:
        load(tmp_path, "".join(tables))
    assert len(caught.value.findings) == 15
    assert "candidates.x: uniform is 0; give 1 or more." in str(caught.value)


def test_a_path_may_start_with_a_tilde_that_names_no_user(tmp_path):
    assert load(tmp_path, '[logs]\npath = "~logs/a.csv"').logs.path == str(tmp_path / "~logs/a.csv")


def test_an_unknown_keyword_suggests_the_nearest():
    with pytest.raises(ope.ConfigError, match="Did you mean 'propensity'"):
        ope.evaluate("logs", propensty="p")


def test_a_number_of_actions_may_be_in_quotes(tmp_path):
    assert load(tmp_path, CONFIG + '[candidates.u]\nuniform = "4"').candidates["u"].uniform == 4


def test_an_action_may_be_named_like_a_path_key(tmp_path):
    text = '[logs]\naction = "item"\n[candidates.greedy]\nscores = {table = "s_table", chair = "s_chair"}'
    assert load(tmp_path, text).candidates["greedy"].scores == {"table": "s_table", "chair": "s_chair"}
