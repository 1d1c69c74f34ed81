"""A declared production: its propensities, its audit, and the probability that it leaves uncovered."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import ope
from ope.aggregates.paired import CAPS
from ope.data import columns as c
from ope.errors import ConfigError
from ope.tasks.candidates.candidates import Candidates
from ope.tasks.candidates.policy import raw_alias
from ope.tasks.keywords import study_from

SOFTMAX = {"scores": "scores", "temperature": 1}
ARMS = {"probabilities": {"treated": 0.85, "control": 0.15}}


def softmax_logs(rows=10_000, seed=0):
    rng = np.random.default_rng(seed)
    scores = 1.5 * rng.normal(size=(rows, 12))
    chances = softmax(scores, axis=1)
    action = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    columns = {"action": action, "reward": rng.random(rows), "propensity": chances[np.arange(rows), action]}
    return pl.DataFrame(
        columns | {"scores": scores, "chances": chances, "other": scores + 0.5 * rng.normal(size=scores.shape)}
    )


def evaluate(logs, production, candidate=SOFTMAX, **keywords):
    return ope.evaluate(logs, action="action", production=production, candidates={"new": candidate}, **keywords)


def failures(result):
    return {check.check: check for check in result.checks if check.check.startswith("production") and not check.passed}


@pytest.mark.parametrize(
    "production",
    [
        SOFTMAX,
        {"probabilities": "chances"},
        {"probabilities": "chances", "actions": list(range(12))},
        {"function": lambda rows: rows["scores"].to_numpy(), "returns": "scores", "temperature": 1},
    ],
)
@pytest.mark.parametrize("unlogged", [[], ["propensity"]])
def test_a_copy_of_production_has_weights_of_one(production, unlogged):
    result = evaluate(softmax_logs(3000).drop(unlogged), production)
    copy = result.candidates["new"]
    assert not failures(result)
    assert (copy.mean_weight, copy.max_weight, copy.ess) == pytest.approx((1, 1, 3000))


@pytest.mark.parametrize(
    "written",
    [pl.col("propensity").round(2), pl.col("propensity").round_sig_figs(3), pl.col("propensity").cast(pl.Float32)],
)
def test_rounded_propensities_pass_and_give_way_to_the_exact_ones(written):
    result = evaluate(softmax_logs().with_columns(written), SOFTMAX)
    assert not failures(result)
    assert result.candidates["new"].max_weight == pytest.approx(1, abs=1e-12)


def test_logarithms_are_audited_as_such():
    logs = softmax_logs().with_columns(pl.col("propensity").log().round(3))
    assert not failures(evaluate(logs, SOFTMAX, scale="log"))
    assert "production" in failures(evaluate(logs, SOFTMAX | {"temperature": 1.02}, scale="log"))


def test_one_wrong_row_is_named():
    logs = softmax_logs()
    logs[41, "propensity"] *= 1.01
    result = evaluate(logs, SOFTMAX)
    assert result.candidates["new"].verdict == "invalid"
    assert "1 row of 10,000" in failures(result)["production"].message
    assert "row 42" in failures(result)["production"].message


def test_a_constant_that_is_far_off_does_not_pass_for_rounding():
    logs = pl.DataFrame({"action": np.arange(7000) % 70, "reward": 1.0})
    assert "production_mean" in failures(evaluate(logs, {"uniform": 70}, {"uniform": 70}, propensity=0.01))


@pytest.mark.parametrize(
    "wrong",
    [
        {"temperature": 1.1},
        {"temperature": 0.9},
        {"scores": "other"},
        {"epsilon": 0.05},
        {"scores": "short"},
        {"scores": "long"},
    ],
)
@pytest.mark.parametrize("unlogged", [[], ["propensity"]])
def test_a_wrong_production_is_invalid(wrong, unlogged):
    scores = pl.col("scores").arr.to_list()
    short = scores.list.eval(pl.when(pl.element() > -1.5).then(pl.element()))
    logs = softmax_logs().drop(unlogged).with_columns(short=short, long=scores.list.concat(pl.lit(0.0)))
    result = evaluate(logs, SOFTMAX | wrong)
    assert result.candidates["new"].verdict == "invalid" and failures(result)
    assert result.counts["read"] == 10_000 == sum(rows for why, rows in result.counts.items() if why != "read")


def test_a_small_error_that_the_logs_prove_holds():
    rows = np.arange(1_000_000)
    logs = pl.DataFrame({"action": rows % 1000 < 504, "reward": rows % 1000 < 504})
    result = evaluate(logs, {"probabilities": {True: 0.5, False: 0.5}}, {"always": 1}, reward_range=(0, 1))
    assert result.candidates["new"].verdict == "hold"
    assert failures(result)["production_draws"].severity == "hold"


@pytest.mark.parametrize("seed", range(5))
def test_users_who_keep_their_arm_pass(seed):
    rng = np.random.default_rng(seed)
    user = rng.zipf(1.3, 20_000) % 2000
    arm = np.where(rng.random(2000) < 0.85, "treated", "control")[user]
    logs = pl.DataFrame({"visitor": user, "action": arm, "reward": 1.0})
    assert not failures(evaluate(logs, ARMS, {"always": "treated"}, user="visitor"))


def test_rows_without_an_action_are_no_draws():
    logs = pl.DataFrame({"action": [0, 1, None] * 1000, "reward": 1.0})
    result = evaluate(logs, {"uniform": [0, 1]}, {"always": 1}, max_bad_fraction=0.5)
    assert not failures(result) and result.rows == 2000


def test_swapped_arms_are_named():
    logs = pl.DataFrame({"action": ["treated"] * 150 + ["control"] * 850, "reward": 1.0})
    message = failures(evaluate(logs, ARMS, {"always": "treated"}))["production_draws"].message
    assert "850" in message and "150" in message


def test_rows_that_are_left_out_are_not_audited():
    logs = softmax_logs(2000).with_columns(bot=pl.int_range(2000) % 4 == 0)
    logs = logs.with_columns(propensity=pl.when("bot").then(1.0).otherwise("propensity"))
    result = evaluate(logs, SOFTMAX, where="not bot")
    assert not failures(result) and result.rows == 1500


@pytest.mark.parametrize(
    ("production", "keywords", "message"),
    [
        ({"scores": "score"}, {}, "Did you mean 'scores'"),
        ({"scores": "reward"}, {}, r"\[production\]: The scores must hold a list"),
        ({"probabilities": "scores"}, {}, "sum to 1"),
        ({"function": lambda rows: pl.Series([[[1.0]]] * len(rows)), "returns": "scores"}, {}, "one plain value"),
        (SOFTMAX, {"propensity": "propensty"}, "Did you mean 'propensity'"),
        ({"probabilities": {0: 0.5, 1: 0.4}}, {}, "sum to 0.9"),
        (SOFTMAX | {"blend": 0.5}, {}, "blend is for candidates"),
    ],
)
def test_a_production_that_cannot_be_used(production, keywords, message):
    with pytest.raises(ope.InputError, match=message):
        evaluate(softmax_logs(100), production, **keywords)


def test_production_needs_the_action():
    with pytest.raises(ConfigError, match=r"logs\.action"):
        ope.evaluate(softmax_logs(10), production=SOFTMAX, candidates=["propensity"])


def scored(production, candidate, action, **columns):
    study = study_from(None, {"action": "action", "production": production, "candidates": {"new": candidate}})
    given = {alias(name): values for name, values in columns.items() for alias in (raw_alias, c.key)}
    frame = pl.DataFrame({c.ACTION: action} | given).with_columns(pl.lit(0).alias(c.PART), pl.lit(1).alias(c.ROW))
    return Candidates(study, ["new"], ["logs"]).score(frame).frame


def losses(frame):
    """[row]: unsupported, and then lost at every cap."""
    caps = [c.lost("new", cap) for cap in range(len(CAPS)) if c.lost("new", cap) in frame.columns]
    caps += caps[-1:] * (len(CAPS) - len(caps))
    return np.array([frame[alias] for alias in (c.unsupported("new"), *caps)]).T


def by_hand(new, old):
    unsupported = sum(share for action, share in new.items() if not old.get(action))
    return [unsupported, *(sum(max(q - cap * old.get(a, 0), 0) for a, q in new.items()) for cap in CAPS)]


POLICY = st.dictionaries(st.sampled_from("abcdef"), st.floats(-12, 12), min_size=1)


@settings(deadline=None, max_examples=40, derandomize=True)
@given(st.lists(st.tuples(POLICY, POLICY), min_size=1, max_size=5), st.sampled_from([0.3, 1]))
def test_lost_probability_over_different_action_sets(rows, blend):
    columns = {}
    for side, policies in zip(("new", "old"), zip(*rows, strict=True), strict=True):
        columns |= {side: [[*each.values()] for each in policies], f"{side}_items": [[*each] for each in policies]}
    new, old = ({"scores": side, "actions": f"{side}_items", "temperature": 1} for side in ("new", "old"))
    frame = scored(old, new | {"blend": blend}, [items[0] for items in columns["old_items"]], **columns)
    for row, actual in zip(rows, losses(frame), strict=True):
        q, p = (dict(zip(each, softmax([*each.values()]), strict=True)) for each in row)
        mixed = {action: blend * q.get(action, 0) + (1 - blend) * p.get(action, 0) for action in q | p}
        np.testing.assert_allclose(actual, by_hand(mixed, p), atol=1e-12)


FOUR = dict.fromkeys("abcd", 0.25)
MOSTLY_A = {"a": 0.85, "b": 0.05, "c": 0.05, "d": 0.05}


@pytest.mark.parametrize(
    ("production", "old", "candidate", "new"),
    [
        ({"uniform": 4}, FOUR, {"always": "b"}, {"b": 1}),
        ({"uniform": 4}, FOUR, {"uniform": 4}, FOUR),
        ({"uniform": 4}, FOUR, {"uniform": 5}, dict.fromkeys("abcde", 0.2)),
        ({"uniform": ["a", "b"]}, {"a": 0.5, "b": 0.5}, {"uniform": 4}, FOUR),
        ({"choice": "pick", "epsilon": 0.2, "actions": 4}, MOSTLY_A, {"uniform": 4}, FOUR),
        ({"choice": "pick", "epsilon": 0.2, "actions": 4}, MOSTLY_A, {"uniform": ["b", "c"]}, {"b": 0.5, "c": 0.5}),
        ({"choice": "pick", "epsilon": 0.2, "actions": [*"abcd"]}, MOSTLY_A, {"always": "e"}, {"e": 1}),
        ({"uniform": [*"abcd"]}, FOUR, {"always": "a", "epsilon": 0.2, "actions": 4}, MOSTLY_A),
    ],
)
def test_lost_probability_of_choices_and_counts(production, old, candidate, new):
    frame = scored(production, candidate, ["a"], pick=["a"])
    assert (frame[c.PROPENSITY][0], frame[c.target("new")][0]) == pytest.approx((old["a"], new.get("a", 0)))
    np.testing.assert_allclose(losses(frame)[0], by_hand(new, old), atol=1e-12)


@pytest.mark.parametrize("in_memory", [200_000, 1])
def test_tables_on_both_sides(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr("ope.tasks.candidates.lookup.ROWS_IN_MEMORY", in_memory)
    (tmp_path / "old.csv").write_text("shop,action,probability\nx,a,0.9\ny,a,0.5\nx,b,0.1\ny,c,0.5\n")
    (tmp_path / "new.csv").write_text("shop,action,score\nx,b,2\nx,c,2\nx,a,1\n")
    old, new = ({"table": str(tmp_path / name), "on": ["shop", "action"]} for name in ("old.csv", "new.csv"))
    study = study_from(
        None,
        {"action": "action", "production": old, "candidates": {"new": new | {"scores": "score", "uncovered": "zero"}}},
    )
    frame = pl.DataFrame({c.ACTION: ["b", "a"], c.key("action"): ["b", "a"], c.key("shop"): ["x", "y"]})
    frame = Candidates(study, ["new"], ["logs"]).score(frame).frame
    assert frame[c.PROPENSITY].to_list() == [0.1, 0.5] and frame[c.target("new")].to_list() == [0.5, 0]
    expected = [by_hand({"b": 0.5, "c": 0.5}, {"a": 0.9, "b": 0.1}), by_hand({"unknown": 1}, {})]
    np.testing.assert_allclose(losses(frame), expected, atol=1e-12)


def test_a_count_of_actions_covers_only_what_the_logs_show():
    logs = pl.DataFrame({"action": [1, 2, 3] * 50, "reward": 1.0})
    for always, trusted in ((1, True), (0, False)):
        checks = evaluate(logs, {"uniform": 3}, {"always": always}).checks
        assert [check.passed for check in checks if check.check == "known_support"] == [trusted]


def test_a_fitted_model_needs_no_propensity_column():
    logs = softmax_logs(2000).with_columns(history=pl.col("reward").round(1))
    values = [
        evaluate(rows, production, SOFTMAX | {"scores": "other"}, features="history")
        .candidates["new"]
        .estimate("dr")
        .value
        for rows, production in ((logs, None), (logs.drop("propensity"), SOFTMAX))
    ]
    assert values[0] == pytest.approx(values[1])


def test_episodes_take_each_steps_propensity_from_production():
    logs = softmax_logs(3000).with_columns(run=pl.int_range(3000) // 3, step=pl.int_range(3000) % 3)
    values = [
        evaluate(rows, production, SOFTMAX | {"scores": "other"}, episode="run", step="step")
        .candidates["new"]
        .estimate("pdis")
        .value
        for rows, production in ((logs, None), (logs.drop("propensity"), SOFTMAX))
    ]
    assert values[0] == pytest.approx(values[1])
