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
_AHEAD = 1  # pieces that may wait for a thread


def in_order(work: Callable[[T], R], pieces: Iterable[T], threads: int = 2) -> Iterator[R]:
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[R]] = deque()
        for piece in pieces:
            running.append(pool.submit(work, piece))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def one_ahead(pieces: Iterator[T]) -> Iterator[T]:
    """Each piece is made in another thread while the caller has the one before."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, pieces, None)
        while (piece := coming.result()) is not None:
            coming = pool.submit(next, pieces, None)
            yield piece


def on_all_cores(work: Callable[[T], R], pieces: Iterable[T]) -> Iterator[R]:
    """`map`, for work on arrays. A lone piece is spared the cost of threads."""
    rest = iter(pieces)
    first = deque(islice(rest, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    from threadpoolctl import threadpool_limits

    # Once glibc has seen a block this large freed, it reuses arrays' memory rather than fault in new pages for each.
    np.empty(16 << 20, np.uint8)
    every = chain((first.popleft() for _ in range(2)), rest)
    with threadpool_limits(1, "blas"):
        yield from _helping(work, every, min(max(pl.thread_pool_size() - 1, 1), _MOST_THREADS))


def _helping(work: Callable[[T], R], pieces: Iterable[T], threads: int) -> Iterator[R]:
    """The caller's core is left to producing the pieces. Only when it is well ahead does it work on one itself."""
    queue: deque[tuple[T, Future[R]]] = deque()

    def oldest() -> R:
        for place, (piece, future) in reversed(list(enumerate(queue))):
            if not queue[0][1].done() and not future.done() and future.cancel():
                queue[place] = piece, Future()
                queue[place][1].set_result(work(piece))
        return queue.popleft()[1].result()

    with ThreadPoolExecutor(threads) as pool:
        for piece in pieces:
            queue.append((piece, pool.submit(work, piece)))
            while queue and (queue[0][1].done() or len(queue) > threads + _AHEAD):
                yield oldest()
        while queue:
            yield oldest()
