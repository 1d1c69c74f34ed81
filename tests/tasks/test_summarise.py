"""A real Dask cluster of two worker processes."""

import numpy as np
import polars as pl
import pytest
import tomli_w

from ope.errors import ServiceError
from ope.tasks.scan.batches import Job
from ope.tasks.services.process import free_port
from tests import feeds
from tests.nights import CONFIG, Project, assert_same_figures, day, decisions

pytestmark = pytest.mark.slow

# The first worker to score a batch is killed outright, as by the kernel when memory runs out.
POLICY = """
import os, signal
from pathlib import Path

def probability(rows):
    try:
        Path(__file__).with_name("doomed").unlink()
    except FileNotFoundError:
        return rows["good"]
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_numbers_are_those_of_one_process_although_a_worker_is_killed(prefect_server, tmp_path):
    project = Project(tmp_path, f'dask = 2\n{CONFIG}[candidates.scored]\nfunction = "policy.py:probability"')
    project.log(0, 1, 2, 3)
    (tmp_path / "policy.py").write_text(POLICY)
    (tmp_path / "doomed").touch()
    code, result, errors = project.command("run", "--date", day(3))
    assert code == 0, errors
    assert not (tmp_path / "doomed").exists()
    assert_same_figures(result, project.scratch(3))


def test_episodes_are_spread_by_day_on_a_cluster_at_an_address(prefect_server, tmp_path):
    from distributed import LocalCluster

    from ope.flows.nightly import nightly

    with LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        config = CONFIG.replace('action = "action"', 'episode = "id"\nstep = "step"')
        project = Project(tmp_path, f'dask = "{cluster.scheduler_address}"\n{config}')
        for number in range(4):  # each episode crosses a midnight
            first, second = decisions(number), decisions(number + 1, seed=1)
            project.write(f"logs/{number}a.parquet", first.with_columns(step=0))
            project.write(f"logs/{number}b.parquet", second.with_columns(step=1, id=first["id"]))
        result = nightly(project.path, day(3))
        assert cluster.scheduler.n_tasks >= 4
    assert result["rows"] == 16_000
    assert_same_figures(result, project.scratch(3))


@pytest.mark.parametrize("weighting", ["cascade", "position_based"])
def test_a_feed_with_every_kind_of_metric_and_candidate_has_the_numbers_of_one_process(
    prefect_server, tmp_path, weighting
):
    candidates = {"family": feeds.CANDIDATE | {"temperature": [0.8, 1.2]}, "blend": feeds.CANDIDATE | {"blend": 0.3}}
    if weighting == "cascade":
        candidates["canary"] = feeds.PRODUCTION | {"canary": 0.05}
    settings = {
        "dask": 2,
        "logs": {
            "path": "logs",
            "shown": "shown",
            "weighting": weighting,
            "user": "user_id",
            "id": "request_id",
            "where": "user_id % 7 <> 3",
        },
        "production": feeds.PRODUCTION,
        "candidates": candidates,
        "rewards": {
            "clicks": {},
            "net": {"expression": "revenue - 0.1 * clicks", "winsorize_at": 30, "margin": "2%"},
            "order_value": {"column": "revenue", "per": "clicks"},
        },
        "window": {"days": 4},
    }
    project, feed = Project(tmp_path, tomli_w.dumps(settings)), feeds.Feed.build(sharper=1.1)
    for number in range(4):
        requests = feed.draw(5000, np.random.default_rng(number)).with_columns(pl.col("request_id") + 5000 * number)
        project.write(f"logs/date={day(number)}/0.parquet", requests[:3000])
        project.write(f"logs/date={day(number)}/1.parquet", requests[2900:])
    code, result, errors = project.command("run", "--date", day(3))
    assert code == 0, errors
    assert result["counts"]["repeated"] == 400
    assert all(candidate["lift"] is not None for candidate in result["candidates"].values())
    assert_same_figures(result, project.scratch(3))


def test_a_cluster_that_is_down_is_a_fault_that_may_pass(prefect_server, tmp_path):
    from ope.tasks.summarise import on_dask

    config = Project(tmp_path, f'dask = "tcp://127.0.0.1:{free_port()}"\n{CONFIG}').config
    with on_dask(config.dask) as spread, pytest.raises(ServiceError, match="The Dask cluster failed"):
        list(spread(config, [Job([])], ["good"]))
