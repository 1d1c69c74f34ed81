from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.tasks.sources.reading import NUMBER, RAW, TIME, rows


def test_nested_int96_times_are_utc(tmp_path):
    naive = datetime(2026, 3, 1, 2)
    table = pa.table({"event": [{"at": naive, "n": 1}], "steps": [[{"at": naive}]]})
    pq.write_table(table, tmp_path / "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    read, moment = rows(tmp_path, timezone="Asia/Tokyo", steps=RAW, **{"event.at": TIME}), naive.replace(tzinfo=UTC)
    assert read.select("event.at", "steps").row(0) == (moment, [{"at": moment}])


@pytest.mark.parametrize(("files", "store_schema"), [(1, False), (2, False), (1, True)])
def test_bigquerys_long_decimals_are_numbers(tmp_path, files, store_schema):
    long = pa.decimal256(76, 38)
    table = pa.table(
        {
            "r": pa.array([Decimal("0.125"), None, Decimal("-1e30")], long),
            "s": pa.array([{"x": [Decimal("2.5")]}] * 3, pa.struct({"x": pa.list_(long)})),
        }
    )
    for name in range(files):
        pq.write_table(table, tmp_path / f"{name}.parquet", store_schema=store_schema)
    read = rows(tmp_path, r=NUMBER, s=RAW)
    assert read["r"].to_list() == pytest.approx([0.125, None, -1e30] * files)
    assert read["s"][0]["x"] == pytest.approx([2.5])
