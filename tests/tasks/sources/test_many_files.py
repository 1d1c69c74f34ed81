from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ope.config.source import Source
from ope.data import columns as c
from ope.data.columns import Column
from ope.tasks.sources import column_names, frame_part, list_parts, read
from ope.tasks.sources.base import BATCH_BYTES, ReadLog
from tests.tasks.sources.reading import KEY, NUMBER, RAW, TIME, batches, refusal, rows

WRITERS = {"parquet": pl.DataFrame.write_parquet, "csv": pl.DataFrame.write_csv, "jsonl": pl.DataFrame.write_ndjson}


@pytest.fixture(params=WRITERS)
def save(request, tmp_path):
    def save(name, **columns):
        path = tmp_path / f"{name}.{request.param}"
        path.parent.mkdir(parents=True, exist_ok=True)
        WRITERS[request.param](pl.DataFrame(columns), path)
        return path

    save.first_row = 2 if request.param == "csv" else 1
    return save


def test_small_files_share_a_batch_and_keep_their_rows(save, tmp_path):
    for n in range(5):
        save(f"date=2024-01-0{n + 1}/shop=00{n}/x", r=[n] * (n + 1), s=0)
    (batch,) = batches(tmp_path, r=NUMBER, Shop=KEY, date=TIME)
    expected = [(n, save.first_row + row, n, f"00{n}") for n in range(5) for row in range(n + 1)]
    assert batch.select(c.PART, c.ROW, "r", "Shop").rows() == expected
    assert batch["date"][-1].date() == date(2024, 1, 5)


@pytest.mark.parametrize(
    "later",
    [{"id": [7], "r": [0.5]}, {"r": [0.5], "id": ["7"]}, {"ID": [7.0], "x": ["a"], "R": ["0.5"]}],
    ids=["retyped", "reordered", "added and renamed"],
)
def test_columns_may_change_between_files(save, tmp_path, later):
    save("a", id=[7], r=[1])
    save("b", **later)
    table = rows(tmp_path, id=KEY, r=NUMBER)
    assert table.select(pl.col("id").cast(pl.String), "r").rows() == [("7", 1), ("7", 0.5)]


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_column_that_one_file_lacks_is_absent_from_its_batch(save, tmp_path, names):
    save(names[0], id=[1], x=[1])
    save(names[1], id=[2], x=[1], r=[1])
    has_column = {str(batch["id"].item()): "r" in batch for batch in batches(tmp_path, id=KEY, r=NUMBER)}
    assert has_column == {"1": False, "2": True}


def test_rows_are_counted_even_if_no_column_is_there(save):
    assert rows(save("a", x=[1, 2], y=0), r=NUMBER).shape == (2, 2)


def test_a_truncated_file_is_set_aside_and_the_rest_are_read(save, tmp_path):
    paths = [save(name, r=[n, n], other="abcdefgh", last=1) for n, name in enumerate("abc")]
    paths[1].write_bytes(paths[1].read_bytes()[:-6])
    assert rows(tmp_path, read_log=(read_log := ReadLog()), r=NUMBER)["r"].to_list() == [0, 0, 2, 2]
    assert list(read_log.unreadable) == [str(paths[1])]


@pytest.mark.parametrize("vanishes", [False, True])
def test_a_file_that_changes_after_listing_is_set_aside(save, tmp_path, vanishes):
    save("a", r=[1], s=0)
    path = save("b", r=[2], s=0)
    parts = list_parts(source := Source(path=str(tmp_path)))
    path.unlink() if vanishes else save("b", r=[2, 3], s=0)
    (batch,) = read(source, parts, {"r": Column("r", NUMBER)}, read_log := ReadLog())
    assert batch["r"].to_list() == [1]
    assert list(read_log.unreadable) == [str(path)]


def test_a_large_file_comes_in_bounded_batches(save):
    pieces = batches(save("a", r=range(700_000), s=0), r=NUMBER)
    assert max(batch.height for batch in pieces) < 320_000
    assert all((batch[c.ROW] - save.first_row == batch["r"]).all() for batch in pieces)
    assert sum(batch.height for batch in pieces) == 700_000


def test_small_files_that_hold_many_rows_lose_none(tmp_path):
    for name in "ab":
        pl.select(r=pl.repeat(1, 600_000)).write_parquet(tmp_path / name)
    assert rows(tmp_path, r=NUMBER)["r"].sum() == 1_200_000


def test_damage_inside_a_parquet_file_is_reported(tmp_path):
    pl.select(r=pl.int_range(500_000)).write_parquet(path := tmp_path / "a.parquet")
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2] + bytes(len(whole) // 4) + whole[len(whole) // 2 + len(whole) // 4 :])
    assert "cannot be read" in refusal(path, r=NUMBER)


def test_a_spreadsheet_among_the_logs_is_reported(tmp_path):
    (tmp_path / "log.xlsx").write_bytes(b"PK\3\4")
    assert "not supported" in refusal(tmp_path, r=NUMBER)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.lazy, pl.DataFrame.to_pandas])
def test_frames_of_every_kind(convert):
    frame = pl.DataFrame({"^id$": [7, None], "*": [True, False], "p": [Decimal("0.5")] * 2, "list": [[1], [2]]})
    table = rows(convert(frame), p=NUMBER, list=RAW, **{"^id$": KEY, "*": NUMBER})
    assert table.rows() == [(0, 1, 0.5, [1], 7, 1), (0, 2, 0.5, [2], None, 0)]


CONTEXTS = [{"user": {"id": "a"}, "n": 1}, None, {"user": None, "n": 2}]


@pytest.mark.parametrize("form", ["eager", "lazy", "pandas", "parquet", "jsonl"])
def test_a_field_of_a_struct_goes_by_its_path(tmp_path, form):
    frame = pl.DataFrame({"r": [1, 2, 3], "Context": CONTEXTS})
    if form in WRITERS:
        for name in "ab":
            WRITERS[form](frame, tmp_path / f"{name}.{form}")
    logs = {"eager": frame, "lazy": frame.lazy(), "pandas": frame.to_pandas()}.get(form, tmp_path)
    table = rows(logs, **{"context.user.id": KEY, "context.n": NUMBER, "context.absent": KEY})
    assert table.drop(c.PART, c.ROW).rows()[-3:] == [("a", 1), (None, None), (None, 2)]
    part = list_parts(Source(path=str(logs)))[0] if form in WRITERS else frame_part(logs)
    assert set(column_names(Source(), part)) == {"r", "Context", "Context.user", "Context.n", "Context.user.id"}


def test_pandas_columns_may_mix_types():
    assert rows(pd.DataFrame({"id": [7, "a", None], 0: 1}), id=KEY)["id"].to_list() == ["7", "a", None]


def test_ids_keep_every_digit_or_are_refused():
    assert rows(pl.DataFrame({"id": pl.Series([2**64 - 1], dtype=pl.UInt64)}), id=KEY)["id"][0] == str(2**64 - 1)
    assert "last digits" in refusal(pl.DataFrame({"id": [2.0**60]}), id=KEY)
    assert "single values" in refusal(pl.DataFrame({"id": [[1]]}), id=KEY)


@pytest.mark.parametrize("int96", [[True], [True, True], [True, False], [False, True]])
def test_int96_times_are_utc_and_others_without_a_zone_are_local(tmp_path, int96):
    for name, spark in enumerate(int96):
        table = pa.table({"t": [datetime(2026, 3, 1, 2)]})
        pq.write_table(
            table, tmp_path / f"{name}.parquet.gz", use_deprecated_int96_timestamps=spark, store_schema=False
        )
    times = rows(tmp_path, timezone="America/Los_Angeles", t=TIME)["t"].to_list()
    assert times == [datetime(2026, 3, 1, 2 if spark else 10, tzinfo=UTC) for spark in int96]


def test_athena_quotes_every_value(tmp_path):
    (tmp_path / "q.csv").write_text('"t","r"\n"2024-03-01 10:00:00.000 UTC","0.5"\n"2024-03-01 10:00:00.000",\n')
    (tmp_path / "q.csv.metadata").write_bytes(b"\n\x1b\xff\x00")
    moment = datetime(2024, 3, 1, 10, tzinfo=UTC)
    assert rows(tmp_path, t=TIME, r=NUMBER).select("t", "r").rows() == [(moment, 0.5), (moment, None)]


def test_long_lists_come_whole_in_batches_of_bounded_size(tmp_path):
    lists = pl.select(s=pl.int_ranges(0, pl.int_range(60_000) % 400)).with_columns(
        pl.when(pl.int_range(pl.len()) % 7 > 0).then("s")
    )
    lists.write_parquet(tmp_path / "a.parquet")
    for logs in (tmp_path, lists):
        pieces = batches(logs, s=RAW)
        assert max(piece["s"].list.len().sum() * 8 for piece in pieces) < 1.3 * BATCH_BYTES
        assert pl.concat(pieces)["s"].equals(lists["s"])


@pytest.mark.parametrize("kind", [list, np.array])
def test_pandas_lists_are_not_typed_by_the_first(kind):
    assert rows(pd.DataFrame({"s": [kind([0, 1]), kind([0.2, 0.8])]}), s=RAW)["s"].to_list() == [[0, 1], [0.2, 0.8]]


@pytest.mark.parametrize(
    ("cell", "key"),
    [("a", "a"), (" a", "a"), ("a\u00a0", "a"), ("7.0", "7"), ("a b.0", "a b.0"), ("", None), (None, None)],
)
def test_one_odd_id_among_plain_ones_is_respelled(cell, key):
    assert rows(pl.DataFrame({"id": ["x"] * 2000 + [cell]}), id=KEY)["id"][-1] == key
