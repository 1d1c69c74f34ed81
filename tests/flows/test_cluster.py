"""A real Dask cluster of two worker processes."""

import pytest

from ope.errors import ServiceError
from ope.tasks.scan.batches import Job
from ope.tasks.services.process import free_port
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


def test_a_cluster_that_is_down_is_a_fault_that_may_pass(prefect_server, tmp_path):
    from ope.tasks.summarise import on_dask

    config = Project(tmp_path, f'dask = "tcp://127.0.0.1:{free_port()}"\n{CONFIG}').config
    with on_dask(config.dask) as spread, pytest.raises(ServiceError, match="The Dask cluster failed"):
        list(spread(config, [Job([])], ["good"]))
