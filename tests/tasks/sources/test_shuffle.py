from datetime import UTC, datetime
from itertools import pairwise, permutations

import numpy as np
import polars as pl
import pytest

from ope.tasks.sources import shuffle


@pytest.mark.parametrize("keys", [["id"], ["id", "slot"]])
def test_ids_meet_across_a_spill_although_their_types_differ(monkeypatch, keys):
    monkeypatch.setattr(shuffle, "ROWS_IN_MEMORY", 200)
    numbers = pl.DataFrame({"id": [*range(300), None], "slot": 1})
    words = pl.DataFrame({"id": [f"x{i}" for i in range(300)], "slot": "1"})
    frames = list(shuffle.shuffle([numbers, words, numbers.cast(pl.String), words], keys))
    assert len(frames) > 1
    counts = pl.concat(frame.cast(pl.String).group_by(keys).len() for frame in frames)
    assert counts["len"].to_list() == [2] * 601


def test_ranges_come_back_from_disk_whole_and_lowest_first():
    rows = pl.DataFrame({"place": np.random.default_rng(0).integers(0, 2**64, 1_000_000, np.uint64)}).with_row_index()
    frames = list(shuffle.in_ranges(rows.iter_slices(100_000), lambda rows: rows["place"].to_numpy()))
    assert max(map(len, frames)) < shuffle.ROWS_IN_MEMORY
    assert all(low["place"].max() < high["place"].min() for low, high in pairwise(frames))
    assert pl.concat(frames).sort("index").equals(rows)


NOON = pl.Series([datetime(2024, 5, 1, 12, tzinfo=UTC)])
TYPED = [
    *(pl.Series([7]).cast(dtype) for dtype in (pl.Int64, pl.Boolean, pl.Date, pl.Duration, pl.Decimal(9, 2))),
    *(pl.Series(["7"]).cast(dtype) for dtype in (pl.String, pl.Binary, pl.Categorical, pl.Enum(["7"]))),
    *(pl.Series([[7]], dtype=dtype) for dtype in (pl.List(pl.Int64), pl.Array(pl.Int64, 1))),
    pl.Series([{"a": 7}]),
    NOON,
    NOON.dt.replace_time_zone(None),
]


def stacked(*columns):
    return shuffle.stack(column.to_frame("x") for column in columns)["x"].to_list()


def test_any_two_types_stack_without_losing_a_value():
    for pair in permutations(TYPED, 2):
        assert [value is not None for value in stacked(*pair)] == [True, True], pair


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        (pl.Series(["a"], dtype=pl.Enum(["a"])), pl.Series(["b"], dtype=pl.Enum(["a", "b"])), ["a", "b"]),
        (pl.Series([7]), pl.Series(["8"], dtype=pl.Categorical), ["7", "8"]),
        (pl.Series([["a"]]), pl.Series(['["b", "c"]']), [["a"], ["b", "c"]]),
        (NOON, NOON.dt.convert_time_zone("Asia/Tokyo"), [NOON[0], NOON[0]]),
    ],
)
def test_unlike_types_stack_in_the_plainest_that_holds_both(first, second, values):
    assert stacked(first, second) == values
