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
