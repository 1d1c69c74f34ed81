"""Work on several pieces at once, holding only a few."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import polars as pl

T = TypeVar("T")
R = TypeVar("R")
_MOST_THREADS = 8  # more only wait for Python's lock, each with a batch in memory


def in_order(work: Callable[[T], R], pieces: Iterable[T], threads: int = 2) -> Iterator[R]:
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[R]] = deque()
        for piece in pieces:
            running.append(pool.submit(work, piece))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def on_all_cores(work: Callable[[T], R], pieces: Iterable[T]) -> Iterator[R]:
    """`map`, for work on arrays. A lone piece is spared the cost of threads."""
    rest = iter(pieces)
    first = deque(islice(rest, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    from threadpoolctl import threadpool_limits

    # Once glibc has seen a block this large freed, it reuses arrays' memory rather than fault in new pages for each.
    np.empty(30 << 20, np.uint8)
    every = chain((first.popleft() for _ in range(2)), rest)
    with threadpool_limits(1, "blas"):
        yield from in_order(work, every, min(pl.thread_pool_size(), _MOST_THREADS))
