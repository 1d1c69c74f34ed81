from itertools import pairwise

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
