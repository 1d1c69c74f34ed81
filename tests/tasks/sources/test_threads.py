import threading

import polars as pl

from ope.tasks.sources.threads import on_all_cores


def test_the_caller_helps_a_stuck_thread_and_results_keep_their_order(monkeypatch):
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 2)
    caller, helped, taken = threading.get_ident(), threading.Event(), []

    def work(piece):
        if threading.get_ident() == caller:
            helped.set()
        assert helped.wait(60)
        return piece * 2

    results = on_all_cores(work, (taken.append(piece) or piece for piece in range(50)))
    assert (next(results), len(taken)) == (0, 3)
    assert list(results) == list(range(2, 100, 2))
