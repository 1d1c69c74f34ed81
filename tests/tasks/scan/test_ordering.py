"""Episodes give one answer, in whatever order and pieces their rows come."""

import numpy as np
import polars as pl
import pytest

import ope
from ope.tasks.scan import ordering

RNG = np.random.default_rng(0)
ROW = np.arange(3000)
EPISODES = pl.DataFrame(
    {
        "episode": RNG.permutation(600).astype(str)[ROW // 5],
        "step": ROW % 5,
        "ts": np.datetime64("2024-05-01", "ms") + 70_000 * ROW,
        "reward": RNG.random(3000),
        "propensity": 0.5,
        "target": RNG.choice([0.4, 0.6], 3000),
    }
)
KEYS = {"episode": "episode", "step": "step"}
WEIGHTS = (2 * EPISODES["target"].to_numpy()).reshape(-1, 5).cumprod(axis=1)
PDIS = (WEIGHTS * EPISODES["reward"].to_numpy().reshape(-1, 5) * 0.9 ** np.arange(5)).sum(axis=1).mean()


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("ope.tasks.sources.readers.BATCH_ROWS", 333)
    monkeypatch.setattr("ope.tasks.sources.readers.FULL_ROWS", 100)


def pdis(rows, **keywords):
    return ope.evaluate(rows, discount=0.9, **keywords).candidates["target"].estimate("pdis").value


@pytest.mark.parametrize("time", [None, "ts"])
def test_episodes_in_order_are_not_sorted(monkeypatch, time):
    monkeypatch.delattr(ordering, "_sorted")
    assert pdis(EPISODES, time=time, **KEYS) == pytest.approx(PDIS)


@pytest.mark.parametrize("time", [None, "ts"])
@pytest.mark.parametrize("moved", [[0], [4], [3, 4], [1, 2, 3, 4], [2], list(range(1000, 3000, 3))])
def test_rows_that_come_late_are_put_in_their_place(moved, time):
    rows = EPISODES[np.r_[np.delete(ROW, moved), moved]]
    assert pdis(rows, time=time, **KEYS) == pytest.approx(PDIS)


def test_an_episode_that_comes_again_much_later_is_refused():
    with pytest.raises(ope.InputError, match="must not repeat within one episode"):
        pdis(pl.concat([EPISODES, EPISODES.head(5)]), **KEYS)


@pytest.mark.parametrize("step", [pl.col("ts"), pl.col("ts").cast(pl.String), pl.col("ts").dt.epoch("ms")])
def test_steps_may_be_times(step):
    assert pdis(EPISODES.with_columns(step=step).sample(fraction=1, shuffle=True), **KEYS) == pytest.approx(PDIS)


def test_small_times_must_be_declared():
    rows = EPISODES.with_columns(pl.col("step") * 2.5)
    with pytest.raises(ope.InputError, match="step_is_time"):
        pdis(rows, **KEYS)
    assert pdis(rows, step_is_time=True, **KEYS) == pytest.approx(PDIS)


def test_terminal_flags_end_episodes(tmp_path):
    rows = EPISODES.with_columns(done=pl.col("step") == 4).drop("episode", "step")
    assert pdis(rows, terminal="done", time="ts") == pytest.approx(PDIS)
    for part, piece in enumerate(rows.iter_slices(203)):
        piece.write_parquet(tmp_path / f"{part}.parquet")
    assert ope.evaluate(tmp_path, terminal="done").candidates["target"].reasons[0].check == "unfinished_episodes"


@pytest.mark.parametrize("step", [pl.col("ts"), pl.col("ts").cast(pl.String)])
@pytest.mark.parametrize("copies", [0, 700])
def test_an_id_tells_apart_steps_that_are_times(step, copies):
    rows = pl.concat([EPISODES, EPISODES.sample(copies, seed=0)]).with_columns(step=step)
    assert pdis(rows, id="episode", **KEYS) == pytest.approx(PDIS)


@pytest.mark.parametrize("step", [None, "first"])
def test_steps_that_cannot_be_read_are_no_repeats(step):
    with pytest.raises(ope.InputError, match="3,000"):
        pdis(EPISODES.with_columns(step=pl.lit(step, pl.String)), id="episode", **KEYS)


@pytest.mark.parametrize("delay", [0, 2, 1000])
@pytest.mark.parametrize("in_memory", [2000, 250_000])
def test_repeats_are_removed_before_flags_number_the_steps(monkeypatch, delay, in_memory):
    monkeypatch.setattr("ope.tasks.sources.shuffle.ROWS_IN_MEMORY", in_memory)
    rows = EPISODES.with_columns(done=pl.col("step") == 4, event=ROW).drop("episode", "step")
    copied = ROW[::7]
    logged = rows[np.r_[ROW, copied][np.argsort(np.r_[ROW, copied + delay], kind="stable")]]
    assert pdis(logged, terminal="done", id="event") == pytest.approx(PDIS)


def test_an_id_of_whole_episodes_does_not_merge_their_flagged_steps():
    with pytest.raises(ope.InputError, match="terminal flag"):
        pdis(EPISODES.with_columns(done=pl.col("step") == 4).drop("step"), terminal="done", id="episode")


def test_a_file_without_the_flag_is_refused_beside_repeats_too(tmp_path):
    rows = EPISODES.with_columns(done=pl.col("step") == 4, event=ROW).drop("episode", "step")
    rows[:1500].write_parquet(tmp_path / "a.parquet")
    rows[1500:].drop("done").write_parquet(tmp_path / "b.parquet")
    rows[:5].write_parquet(tmp_path / "c.parquet")
    with pytest.raises(ope.InputError, match="done"):
        pdis(tmp_path, terminal="done", id="event")
