"""A feed from `ope init` to `ope gate`, with no code of the user's."""

import numpy as np
import polars as pl
import pytest

from tests.feeds import Feed
from tests.nights import Project, assert_same_figures, day, verdicts


@pytest.mark.slow
def test_a_feed_launches_on_dask_with_the_numbers_of_one_process(prefect_server, tmp_path):
    project, logs = Project(tmp_path), Feed.build(sharper=1.5).draw(24_000, np.random.default_rng(0))
    project.path.unlink()
    for part in range(4):
        project.write(f"logs/date={day(part // 2)}/{part}.parquet", logs.filter(pl.col("request_id") % 4 == part))
    _, errors = project.start("init", "logs").communicate(timeout=120)
    assert project.path.exists(), errors
    project.edit("[logs]", "dask = 2\n[logs]")
    project.edit('weighting = "whole"', 'weighting = "position_based"\nassume = ["position_based"]')
    code, result, errors = project.command("run", "--date", day(1))
    assert (code, result["rows"], verdicts(result)) == (0, 24_000, {"candidate": "launch"}), errors
    assert_same_figures(result, project.scratch(1))
    assert project.gate("candidate", on=1) == "launch"
