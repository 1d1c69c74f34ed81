"""A reader is three functions and an entry in a table, as the architecture page says."""

from types import SimpleNamespace

import polars as pl
import pytest

import ope
from ope.tasks.sources import readers

ARROW = SimpleNamespace(
    claims=lambda source, part: part.name.endswith(".arrow"),
    header=lambda request, index: list(pl.read_ipc_schema(request.parts[index].name)),
    stream=lambda request, index: request.batches(index, pl.scan_ipc(request.parts[index].name).collect_batches()),
)


def test_a_new_format_gets_days_types_and_row_numbers_for_free(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "READERS", [ARROW, *readers.READERS])

    def save(day, propensity):
        (tmp_path / f"date={day}").mkdir()
        rows = pl.DataFrame({"Reward": ["yes", "no"], "propensity": [0.5, propensity], "target": 0.25})
        rows.write_ipc(tmp_path / f"date={day}/log.arrow")

    save("2024-03-01", 0.5)
    save("2024-03-02", 0.5)
    result = ope.evaluate(tmp_path)
    assert (result.rows, result.candidates["target"].estimate("ips").value) == (4, 0.25)
    save("2024-03-03", 0.0)
    with pytest.raises(ope.InputError, match=r"2024-03-03/log.arrow.* 2\b"):
        ope.evaluate(tmp_path)
