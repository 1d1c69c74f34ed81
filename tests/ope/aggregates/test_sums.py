"""The compiled sums against the same arithmetic written out directly."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from ope._base import Span, add
from ope.aggregates.summary import candidate_sums
from ope.aggregates.sums import Tally
from ope.aggregates.users import Users
from ope.config.logs import Logs
from ope.config.rewards import Reward
from ope.config.study import Study
from ope.config.sweep import Sweep
from ope.data import columns as c
from ope.data import sequences
from ope.data.batch import Batch
from ope.data.clusters import as_numbers, group_of
from ope.data.groups import Cells
from ope.data.pairs import PAIR_GROUPS
from ope.estimators import suite
from ope.estimators.terms import UNCAPPED, Terms

seeds = st.integers(0, 2**32)
EPISODES = {"episode": "id", "step": "step"}
SWEEP = Sweep(caps=(0.5, 2, 3))


def simulate(seed, longest=1, units=200):
    """Rows in canonical columns, with each row's sequence and step."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, longest + 1, units)
    unit, rows = np.arange(units).repeat(lengths), lengths.sum()
    step = np.concatenate([np.arange(length) for length in lengths])
    columns = {
        c.PART: np.zeros(rows, np.uint32),
        c.ROW: np.arange(rows),
        c.SEQUENCE: unit,
        c.PLACE: step,
        c.PROPENSITY: np.full(rows, 0.25),
        c.target("target"): rng.beta(1, 3, rows),
        c.reward("reward"): 100 + rng.random(rows),
        c.companion("per", "reward"): rng.integers(0, 5, rows).astype(float),
        c.key("half"): unit % 2,
    }
    frame = pl.DataFrame(columns)
    return frame.with_columns(pl.Series(sequences.FIRST, step == 0)) if longest > 1 else frame


def sums_of(frame, per=None, **logs):
    study = Study(logs=Logs(**logs), rewards={"reward": Reward(per=per)}, sweep=SWEEP)
    with np.errstate(all="ignore"):
        return candidate_sums(Batch(frame, np.zeros(1, np.intp)), study, "target")


def table(frame, column, past_the_end=0.0):
    """[unit, step]"""
    cells = np.full((frame[c.SEQUENCE].max() + 1, frame[c.PLACE].max() + 1), past_the_end)
    cells[frame[c.SEQUENCE], frame[c.PLACE]] = column
    return cells


def assert_holds(tally, cell, terms, group=None):
    """The tally has these terms' totals and joint second moments."""
    ours, direct = np.array([tally.term(name)[cell] for name in terms]), np.array([*terms.values()])
    if group is not None:
        direct = np.array([np.bincount(group, term) for term in direct])
    assert ours[:, 0] == pytest.approx(direct.sum(axis=1), rel=1e-10)
    assert ours[:, 1:] @ ours[:, 1:].T == pytest.approx(direct @ direct.T, rel=1e-10)


@given(seeds, st.integers(1, 2000), st.integers(1, 5))
def test_a_tally_has_the_moments_of_each_cell(seed, units, count):
    rng = np.random.default_rng(seed)
    (x, y), index = rng.lognormal(size=(2, units)), rng.integers(count, size=units).astype(np.uint16)
    tally = Tally.of({"x": (x, None), "xy": (x, y), "same": (None, x), "zero": (0 * x, y)}, Cells(index, count), None)
    for cell in range(count):
        terms = {"count": np.ones(units), "x": x, "xy": x * y, "same": x, "zero": 0 * x}
        assert_holds(tally, cell, {name: term[index == cell] for name, term in terms.items()})


@given(st.lists(st.floats(1e-3, 1e3), max_size=30, unique=True), seeds)
def test_a_weight_falls_after_the_caps_that_it_exceeds(caps, seed):
    caps = sorted({*caps, 1.0, 1.01, 2.0})
    near = np.concatenate([caps, np.nextafter(caps, 0), np.nextafter(caps, np.inf)])
    weight = np.r_[near, 0, -0.0, -3, 1e300, np.random.default_rng(seed).lognormal(0, 3, 100)]
    assert Cells.by_cap(weight, tuple(caps)).index.tolist() == np.searchsorted(caps, weight).tolist()


@pytest.mark.parametrize("users", [False, True])
@pytest.mark.parametrize("longest", [1, 5])
def test_a_ratio_has_joint_moments_at_every_cap_and_in_each_segment(longest, users):
    frame, logs = simulate(0, longest), EPISODES | {"discount": 0.9} if longest > 1 else {}
    group = group_of(pl.Series(np.arange(200) // 3)) if users else None
    if users:
        frame = frame.with_columns((pl.col(c.SEQUENCE) // 3).alias(c.USER))
    sums = sums_of(frame, per="impressions", segments=("half",), **logs)
    ratios = table(frame, frame[c.target("target")] / 0.25, 1.0).cumprod(axis=1)
    r, d = (
        table(frame, frame[alias]) * 0.9 ** np.arange(longest)
        for alias in (c.reward("reward"), c.companion("per", "reward"))
    )
    for cell, cap in enumerate((*SWEEP.tallied, UNCAPPED)):
        w = np.minimum(ratios, cap)
        terms = {"weighted_reward": w * r, "weighted_per": w * d, "reward": r, "per": d}
        terms = {name: term.sum(axis=1) for name, term in (terms | {"final_reward": w[:, -1:] * r}).items()}
        assert_holds(sums.rewards["reward"].at([cell]), 0, terms, group)
    odd = {name: term[1::2] for name, term in terms.items()}
    assert_holds(sums.segments["half"].tally, 1, odd, None if group is None else group[1::2])
    assert "model" not in sums.rewards["reward"].at([0]).names


@pytest.mark.parametrize("rows", [np.arange(5000) + 2000, np.arange(5000) * 3])
def test_pair_groups_follow_the_rows_places_in_their_file(rows):
    frame = simulate(0, units=5000).with_columns(pl.Series(c.ROW, rows))
    w, r, d = (
        frame[alias].to_numpy() for alias in (c.target("target"), c.reward("reward"), c.companion("per", "reward"))
    )
    terms = {
        "weight": 4 * w,
        "weighted_reward": 4 * w * r,
        "weighted_per": 4 * w * d,
        "count": 1 + 0 * w,
        "reward": r,
        "per": d,
    }
    pairs = sums_of(frame, per="impressions").pairs
    for name, term in terms.items():
        assert pairs.term(name)[0] == pytest.approx([term.sum(), *np.bincount(rows % PAIR_GROUPS, term)])


def test_position_based_weights_are_normalised_over_all_positions_by_examination():
    frame = pl.DataFrame(
        {
            c.SEQUENCE: [0, 0, 1, 1],
            sequences.FIRST: [True, False, True, False],
            c.PROPENSITY: [0.2] * 4,
            c.target("target"): [0.6, 0.2, 0.1, 0.4],  # The weights are 3, 1, 0.5 and 2.
            c.reward("reward"): [1.0, 0, 1, 1],
            c.EXAMINATION: [1.5, 0.5, 1.5, 0.5],
        }
    )
    logs = {"slate": "id", "position": "step", "weighting": "position_based"}
    terms = Terms.at([2, UNCAPPED], sums_of(frame, **logs).rewards["reward"], SWEEP, Span(0, 1), Logs())
    examined = np.array([[3.5, 1.75], [5, 1.75]])  # [cap, slate]
    estimators = suite(Logs(**logs), terms)
    assert terms.weight.value == pytest.approx(examined.mean(axis=1))
    assert terms.final_weight.value == pytest.approx(examined.mean(axis=1) / 2)
    assert terms.ess == pytest.approx(examined.sum(axis=1) ** 2 / (examined**2).sum(axis=1))
    assert estimators["ips"](terms).value == pytest.approx([4.5 / 2, 5.5 / 2])
    assert estimators["snips"](terms).value == pytest.approx(2 * np.array([4.5, 5.5]) / examined.sum(axis=1))
    assert not terms.by_position


@given(seeds, st.sampled_from([(0, 1), (100, 300), (-300, 50)]), st.integers(1, 199))
def test_weights_by_step_outlive_their_sequences_at_any_size_and_split(seed, spread, cut):
    frame = simulate(seed, longest=9)
    log_ratio = np.random.default_rng(seed).normal(*spread, frame.height)
    frame = frame.with_columns(pl.lit(0.0).alias(c.PROPENSITY), pl.Series(c.target("target"), log_ratio))
    parts = frame.filter(pl.col(c.SEQUENCE) < cut), frame.filter(pl.col(c.SEQUENCE) >= cut)
    summary = add(*(sums_of(part, scale="log", **EPISODES).rewards["reward"] for part in parts))
    log_weight, steps = table(frame, log_ratio).cumsum(axis=1), summary.steps
    for place, cap in enumerate((*SWEEP.reportable, UNCAPPED)):
        at_cap, capped = steps.at([place]), np.minimum(log_weight, np.log(cap))
        log_total = np.log(at_cap.weighted.term("weight")[0, :, 0]) + at_cap.weighted.scale("weight")[0]
        assert log_total == pytest.approx(logsumexp(capped, axis=0))
        assert at_cap.log_squares == pytest.approx(logsumexp(2 * capped, axis=0))
    assert steps.reached.tolist() == table(frame, 1.0).sum(axis=0).tolist()
    assert summary.tails.negligible == np.sum(log_weight[:, -1] < np.log(0.01))
    assert summary.tails.log_max_weight == pytest.approx(log_weight[:, -1].max())


def test_segments_with_users_stay_small_and_do_not_depend_on_the_split():
    frame = simulate(0, units=5000)
    frame = frame.with_columns(pl.col(c.ROW).alias(c.USER), (pl.col(c.ROW) // 20).alias(c.key("half")))
    whole, few, rest = (sums_of(part, segments=("half",)).segments["half"] for part in (frame, frame[:50], frame[50:]))
    assert len(whole.labels) == 250
    assert whole.tally.values.nbytes < 400_000
    assert (few + rest).tally.values == pytest.approx(whole.tally.values)


@pytest.mark.parametrize("activity", [np.full(3000, 40), np.full(100_000, 1), 1 + 5000 // np.arange(1, 50_000)])
def test_the_sketch_of_users_is_close_at_any_scale_and_adds_up(activity):
    ids = as_numbers(pl.Series(np.arange(len(activity)).repeat(activity)))
    users = Users.of(ids[:777]) + Users.of(ids[777:])
    assert users.effective == pytest.approx(activity.sum() ** 2 / (activity @ activity), rel=0.05)
    assert users.largest_share == pytest.approx(activity.max() / activity.sum(), rel=0.02, abs=1e-3)
