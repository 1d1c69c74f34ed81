"""What must hold for any logs, and agreement with the formulas written out directly."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ope
from ope.data.clusters import group_of
from ope.tasks.sources import shuffle as shuffle

MODEL = {"q_logged": "q", "v_target": "v"}
EPISODES = {"episode": "episode", "step": "step"}
seeds = st.integers(0, 2**32)


def simulate(seed, units=120, longest=1):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, longest + 1, units)
    rows, episode = lengths.sum(), np.repeat(np.arange(units), lengths)
    action = rng.integers(0, 4, rows)
    return pl.DataFrame(
        {
            "episode": episode,
            "step": np.concatenate([np.arange(length) for length in lengths]),
            "owner": episode // 3,
            "country": rng.choice(["DE", "FR"], units)[episode],
            "reward": rng.random(rows),
            "propensity": 0.25,
            "target": rng.dirichlet(np.ones(4), rows)[np.arange(rows), action],
            "q": rng.random(rows),
            "v": rng.random(rows),
        }
    )


def leaves(value, path=()):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: leaf for name, item in items for key, leaf in leaves(item, (*path, name)).items()}
    return {path: value}


def figures(logs, **keywords):
    return leaves(ope.evaluate(logs, **keywords).to_dict()["candidates"])


def close_to(outcome):
    return {key: pytest.approx(x, rel=1e-7, abs=1e-10) if isinstance(x, float) else x for key, x in outcome.items()}


@given(seeds, st.sampled_from([{}, {"user": "owner"}, EPISODES, EPISODES | {"user": "owner"}]), st.integers(1, 100))
def test_any_split_or_shuffle_gives_the_same_result(tmp_path_factory, seed, keywords, cut):
    logs, folder = simulate(seed, longest=6), tmp_path_factory.mktemp("split")
    shuffled = logs.sample(fraction=1, shuffle=True, seed=seed)
    # Files whose types differ are summarised apart, and their summaries added.
    shuffled[:cut].with_columns(pl.col("owner").cast(pl.String)).write_parquet(folder / "a.parquet")
    shuffled[cut:].write_parquet(folder / "b.parquet")
    keywords = keywords | MODEL | {"segments": ["country"]}
    assert figures(folder, **keywords) == close_to(figures(logs, **keywords))


def test_episodes_that_spill_to_disk_give_the_same_result(tmp_path, monkeypatch):
    logs = simulate(0, units=400, longest=40).sample(fraction=1, shuffle=True, seed=0)
    expected = figures(logs, **EPISODES, **MODEL)
    for index, part in enumerate(logs.iter_slices(2000)):
        part.with_columns(pl.col("episode").cast([pl.Int64, pl.String][index % 2])).write_parquet(
            tmp_path / f"{index}.pq"
        )
    monkeypatch.setattr(shuffle, "ROWS_IN_MEMORY", 1000)
    assert figures(tmp_path, **EPISODES, **MODEL) == close_to(expected)


@given(seeds, st.sampled_from([{}, {"user": "owner"}]))
def test_one_step_episodes_equal_a_bandit(seed, keywords):
    logs = simulate(seed, units=1500)
    bandit, episodes = (ope.evaluate(logs, **MODEL, **keywords, **kind).candidates["target"] for kind in ({}, EPISODES))
    for each in bandit.estimates:
        twins = [each.estimator, *{"ips": ["pdis"], "snips": ["wpdis"]}.get(each.estimator, [])]
        for twin in (episodes.estimate(name, each.cap) for name in twins):
            assert (twin.value, twin.stderr) == pytest.approx((each.value, each.stderr), rel=1e-9)
    assert episodes.verdict == bandit.verdict
    for name in ("value", "lower", "upper", "lift_lower", "ess", "reward_ess", "max_weight"):
        assert getattr(episodes, name) == pytest.approx(getattr(bandit, name), rel=1e-9)


@given(seeds, st.sampled_from([{}, {"user": "owner"}, EPISODES]))
def test_a_shift_of_the_rewards_shifts_snips_and_leaves_its_error(seed, keywords):
    logs = simulate(seed)
    before, after = (
        ope.evaluate(logs.with_columns(pl.col("reward") + shift), **keywords).candidates["target"].estimate("snips")
        for shift in (0, 1e6)
    )
    assert after.value - 1e6 == pytest.approx(before.value, abs=1e-8)
    assert after.stderr == pytest.approx(before.stderr, rel=1e-7)


@given(seeds, st.floats(0.05, 5), st.sampled_from([1, 7]), st.sampled_from([1, 0.9]))
def test_every_estimator_and_error_equals_its_formula(seed, cap, longest, discount):
    logs = simulate(seed, longest=longest)
    keywords = EPISODES | {"discount": discount} if longest > 1 else {}
    outcome = ope.evaluate(logs, caps=[cap], **MODEL, **keywords).candidates["target"]

    def table(column, past_the_end=0.0):
        cells = np.full((120, longest), past_the_end)
        cells[logs["episode"], logs["step"]] = column
        return cells

    r, q, v = (table(logs[name]) * discount ** np.arange(longest) for name in ("reward", "q", "v"))
    uncapped = table(logs["target"] / 0.25, 1.0).cumprod(axis=1)
    w = np.minimum(uncapped, cap)
    before = np.hstack([np.ones((120, 1)), w[:, :-1]])

    def normalised(weight, term):
        """Per episode: the estimate plus its influence."""
        means = (weight * term).sum(axis=0) / weight.sum(axis=0)
        return (means + weight * (term - means) / weight.mean(axis=0)).sum(axis=1)

    terms = {
        "ips": w[:, -1] * r.sum(axis=1),
        "snips": normalised(w[:, -1:], r.sum(axis=1, keepdims=True)),
        "dm": v[:, 0],
        "dr": (w * (r - q) + before * v).sum(axis=1),
        "sndr": normalised(w, r - q) + normalised(before, v),
    } | ({"pdis": (w * r).sum(axis=1), "wpdis": normalised(w, r)} if keywords else {})
    for name, term in terms.items():
        ours = outcome.estimate(name, cap)
        assert (ours.value, ours.stderr) == pytest.approx((term.mean(), term.std(ddof=1) / 120**0.5), rel=1e-8), name
    assert outcome.sweep[0].rows_clipped == pytest.approx((table(1.0) * (uncapped > cap)).sum() / len(logs))


def test_beta_ips_and_the_diagnostics_equal_their_formulas():
    logs = simulate(0, units=40_000)
    w, r = (logs["target"] / 0.25).to_numpy(), logs["reward"].to_numpy()
    beta = np.cov(w, w * r)[0, 1] / w.var(ddof=1)
    outcome = ope.evaluate(logs).candidates["target"]
    assert outcome.estimate("beta_ips").value == pytest.approx(beta + np.mean(w * (r - beta)))
    assert outcome.reward_ess == pytest.approx((w * r).sum() ** 2 / ((w * r) ** 2).sum())
    assert outcome.negligible_share == np.mean(w < 0.01)
    assert outcome.max_weight_share == pytest.approx(w.max() / w.sum())
    assert outcome.largest_shares["1000"] == pytest.approx(np.sort(w)[-1000:].sum() / w.sum())
    assert {each.low: each.units for each in outcome.weight_histogram}[1] == np.sum((w >= 1) & (w < 2))


@given(seeds, st.floats(0.3, 0.999))
def test_a_quantile_cap_is_within_its_stated_accuracy(seed, quantile):
    logs = simulate(seed, units=1000)
    exact = np.quantile(logs["target"] / 0.25, quantile, method="inverted_cdf")
    cap, _ = ope.evaluate(logs, caps=[], quantiles=[quantile]).candidates["target"].sweep
    assert cap.quantile == quantile
    assert exact <= cap.cap <= exact * 1.091


def test_groups_never_change_since_stored_summaries_rest_on_them():
    assert group_of(pl.Series([7, 8, -1])).tolist() == [438, 950, 884]
    assert group_of(pl.Series(["7", "abc", "é-long-user-id-1234567"])).tolist() == [438, 232, 879]
