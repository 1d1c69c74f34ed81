"""Timing in fresh processes, so that each job's peak memory is its own."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil


@dataclass(frozen=True)
class Timing:
    seconds: float  # the best of the repeats
    megabytes: float
    value: Any = None


def best_of(repeats, job, *arguments, set_up=False, **keywords):
    """With `set_up`, the job only prepares, and returns what is to be timed."""
    if set_up:
        return best_of(repeats, job(*arguments, **keywords))
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = job(*arguments, **keywords)
        seconds.append(time.perf_counter() - start)
    return Timing(min(seconds), _peak_megabytes(), value)


def _peak_megabytes():
    if psutil.LINUX:  # where getrusage would count the peak of the parent too
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def timed(job, *arguments, repeats=3, **keywords):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(best_of, repeats, job, *arguments, **keywords).result()


def evaluate(logs, **keywords):
    """`ope.evaluate`, as a document. A benchmark of a failure would measure nothing."""
    import ope

    result = ope.evaluate(logs, **keywords)
    assert not result.invalid, result
    return result.to_dict()


def estimates(document):
    return {
        (name, each["estimator"], each["cap"]): each
        for name, candidate in document["candidates"].items()
        for each in candidate["estimates"]
    }


def heading(title, *columns):
    print(f"\n## {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def seconds(timing):
    return f"{timing.seconds:.3g} s"


def megabytes(timing):
    return f"{timing.megabytes:,.0f} MB"


def times(slower, faster):
    return f"{slower.seconds / faster.seconds:.3g}"
