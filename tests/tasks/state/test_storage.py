from datetime import UTC, date, datetime
from math import inf

import numpy as np
import polars as pl
import pytest

from ope._base import Span
from ope.tasks.state import storage
from ope.tasks.state.cache import Outdated, SummaryCache, decode, encode


def test_values_come_back_with_their_types():
    value = {
        None: (1, 2.0, "array"),
        date(2024, 1, 2): [Span(-inf, 0.1), {3}, datetime(2024, 1, 2, tzinfo=UTC), ["set"]],
    }
    assert repr(decode(encode(value))) == repr(value)
    arrays = [np.arange(6.0).reshape(2, 3).T, np.zeros((0, 4), np.int32), np.array(True)]
    frame = pl.DataFrame({"action": ["007", None], "rows": [1, 2]})
    *decoded, table = decode(encode([*arrays, frame]))
    assert table.equals(frame)
    for back, array in zip(decoded, arrays, strict=True):
        np.testing.assert_array_equal(back, array, strict=True)


@pytest.mark.parametrize(
    "record",
    [
        '"pstats","FunctionProfile",{}',
        '"ope._base","total",{}',
        '"ope.gone","A",{}',
        '"ope._base","Span",{"low":0}',
    ],
)
def test_only_our_own_current_dataclasses_are_loaded(record):
    with pytest.raises(Outdated):
        decode(f'["record",{record}]\n'.encode())


def test_a_damaged_or_foreign_file_is_absent(tmp_path, monkeypatch):
    cache, path = SummaryCache(tmp_path, "v1"), tmp_path / "name"
    cache.put("name", [1.5])
    whole = path.read_bytes()
    assert (cache.get("name"), SummaryCache(tmp_path, "v2").get("name")) == ([1.5], None)
    for damaged in (*(whole[:size] for size in range(len(whole))), whole.replace(b"1.5", b"2.5")):
        path.write_bytes(damaged)
        assert cache.get("name") is None
    path.write_bytes(whole)
    monkeypatch.setattr(storage, "FORMAT", storage.FORMAT + 1)
    assert cache.get("name") is None
