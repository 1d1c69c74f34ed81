"""The task that reads what is new, here or on a Dask cluster, whose workers are sent only paths and settings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from prefect import get_run_logger

from ope.config.pipeline import Config
from ope.errors import ConfigError, Finding, ServiceError
from ope.tasks.scan import summarise as one_pass
from ope.tasks.scan.batches import Job, parts_add_up
from ope.tasks.scan.summarise import Scan
from ope.tasks.services.prefect import step
from ope.tasks.services.process import LOOPBACK
from ope.tasks.state.cache import decode, encode
from ope.tasks.state.fingerprints import library_versions
from ope.tasks.state.incremental import Pass, here, summarise_window
from ope.tasks.state.window import WindowPlan, WindowSummary

_JOBS_PER_WORKER = 4  # so that a slow or lost worker costs little
_PATIENCE = 60  # seconds, for the first worker


@step
def summarise(plan: WindowPlan) -> WindowSummary:
    """Bring the summary of each of the window's days up to date."""
    with on_dask(plan.config.dask) if plan.config.dask else nullcontext(here) as run:
        window = summarise_window(plan, run)
    get_run_logger().info("Read %d of the window's %d days.", len(window.days_read), len(window.scan.days))
    return window


@step
def summarise_part(config: Config, job: Job, candidates: Sequence[str], libraries: str) -> bytes:
    if library_versions() != libraries:
        raise ConfigError(f"A Dask worker has {library_versions()}, but the flow has {libraries}. Install the same.")
    return encode(one_pass.summarise(config, job, candidates))


@contextmanager
def on_dask(setting: int | str) -> Iterator[Pass]:
    """The cluster is first reached when there is something to read."""
    try:
        from distributed import KilledWorker
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        message = "dask is set, but prefect-dask is not installed."
        raise ConfigError(Finding("config", message, "pip install 'opegate[dask]'")) from None

    def spread(config: Config, jobs: Sequence[Job], candidates: Sequence[str]) -> Iterator[Scan]:
        try:
            runner.client.wait_for_workers(1, timeout=_PATIENCE)
            if parts_add_up(config):
                count = _JOBS_PER_WORKER * len(runner.client.nthreads())
                jobs = [piece for job in jobs for piece in _pieces(job, count)]
            shared = {"config": config, "candidates": candidates, "libraries": library_versions()}
            for future in [runner.submit(summarise_part, shared | {"job": job}) for job in jobs]:
                yield decode(future.result())
        except (KilledWorker, OSError) as error:
            raise ServiceError(f"The Dask cluster failed: {str(error) or type(error).__name__}") from None

    with DaskTaskRunner(**_cluster(setting)) as runner:
        yield spread


def _cluster(setting: int | str) -> dict[str, Any]:
    if isinstance(setting, str):
        return {"address": setting, "client_kwargs": {"timeout": 10}}
    # A pass runs threads of its own, so each worker takes one job at a time.
    local = {"n_workers": setting, "threads_per_worker": 1, "host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
    return {"cluster_kwargs": local | {"scheduler_kwargs": {"dashboard": False}, "silence_logs": "CRITICAL"}}


def _pieces(job: Job, count: int) -> Iterator[Job]:
    """Runs of neighbouring parts, of about equal size. A part is never split."""
    share, filled = sum(part.size or 1 for part in job.parts) / count, 0
    start = 0
    for end, part in enumerate(job.parts, 1):
        filled += part.size or 1
        if filled >= share or end == len(job.parts):
            yield replace(job, parts=job.parts[start:end])
            start, filled = end, 0
