from datetime import date

import polars as pl
import pytest

import ope
from tests.tasks.tracking.nights import logs


@pytest.fixture(scope="module")
def result():
    rows = logs().with_columns(broken=pl.lit(7.0))
    return ope.evaluate(rows, candidates={"<new>": "ranker-v7", "old": "popularity", "x": "broken"}, time="ts")


def test_it_prints_in_a_few_lines_and_displays_as_a_table(result):
    assert str(result) == repr(result)
    assert len(str(result).splitlines()) < 8 + len(result.candidates["<new>"].assumptions)
    assert "<new>: launch" in str(result) and "x: invalid" in str(result)
    page = result._repr_html_()
    assert "<table" in page and "&lt;new&gt;" in page and "<new>" not in page


def test_frames(result):
    frame = result.to_frame()
    assert frame.select("candidate", "verdict", "ess").rows() == [
        (name, candidate.verdict, candidate.ess) for name, candidate in result.candidates.items()
    ]
    uncapped = result.to_frame("estimates").filter(pl.col("cap").is_null(), candidate="old", estimator="ips")
    assert uncapped["value"].item() == result.candidates["old"].estimate("ips").value
    value, error = uncapped.select("value", "stderr").row(0)
    assert uncapped.select("lower", "upper").row(0) == pytest.approx((value - 1.95996 * error, value + 1.95996 * error))
    assert result.to_frame("days")["date"].max() == date(2026, 3, 7)
    assert result.to_frame("segments").is_empty()
    with pytest.raises(ope.InputError, match="choose from"):
        result.to_frame("rows")


def test_charts_and_report(result, tmp_path):
    charts = result.charts()
    assert list(charts) == ["lifts", "sweep", "clipping", "weights", "days"]
    assert charts["lifts"]._repr_svg_() in result.report(tmp_path / "report.html").read_text(encoding="utf-8")
