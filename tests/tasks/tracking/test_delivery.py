import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

import pytest
from sqlalchemy import Engine, event

from ope.config.pipeline import Config
from ope.tasks.state.input_files import logs_origin
from ope.tasks.tracking.delivery import deliver
from ope.tasks.tracking.verdicts import clear_unfinished, post_unfinished
from tests.tasks.tracking.nights import current, history, night, search

ONE = ("ranker-v7",)
DELETED = 2  # MLflow's ViewType.DELETED_ONLY


def trend(config):
    (run,) = search(config, "attributes.run_name = 'ranker-v7 by night'")
    return history(config, run, "nightly/ess")


def points(*nights):
    sizes = {each.date.day: each.result.candidates["ranker-v7"].ess for each in nights}
    return [(step, pytest.approx(ess, rel=1e-5)) for step, ess in sizes.items()]


@pytest.mark.parametrize("order", [(0, 1, 2, 2, 1), (2, 1, 0), (1, 0, 2)])
def test_the_order_of_delivery_does_not_matter(config, order):
    # The first day is backfilled last. The second is run twice, and loses a candidate.
    nights = [replace(night(1, 9, ONE), backfill=True), night(2, 0), night(2, 1, ONE)]
    for index in order:
        deliver(config, nights[index], "")
    assert current(config) == [
        ("ranker-v7", 1, "data-1-9", "false"),
        ("ranker-v7", 2, "data-2-1", "true"),
    ]
    assert trend(config) == points(nights[0], nights[2])
    (winner,) = search(config, "tags.latest = 'true'")
    (old,) = search(config, "attributes.run_name = 'ranker-v7: superseded'", run_view_type=DELETED)
    assert old.data.tags["superseded_by"] == winner.info.run_id
    assert old.data.tags["why"] == old.data.tags.get("verdict", "superseded") == "superseded"
    assert old.data.metrics["ess"] == points(nights[1])[0][1]
    assert len(search(config, "tags.`ope.shown` = 'true'")) == 2
    assert not search(config, "attributes.run_name LIKE 'popularity%'")


def test_a_dropped_candidate_keeps_only_the_nights_that_had_it(config):
    first = night(1, 0)
    for each in (first, night(2, 0), night(2, 1, ("popularity",))):
        deliver(config, each, "")
    assert trend(config) == points(first)
    assert [run[:2] for run in current(config)] == [("popularity", 1), ("popularity", 2), ("ranker-v7", 1)]


def test_a_night_that_is_started_again_shows_no_verdict_until_it_finishes(config):
    first = replace(night(1, 0, ONE), origin=logs_origin(config))

    def shown():
        (run,) = search(config)
        tags = run.data.tags
        return run.info.run_name, tags["verdict"], tags["mlflow.source.name"], tags["mlflow.note.content"]

    deliver(config, first, "")
    before = shown()
    for _ in range(2):
        post_unfinished(config, first.date)
    assert shown()[:3] == ("ranker-v7: unfinished", "unfinished", "unfinished") and "launch" in before
    deliver(config, first, "")
    clear_unfinished(config, first.date)
    assert shown() == before


def test_two_deliveries_at_once_leave_one_run(config):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda each: deliver(config, each, ""), [night(1, 1, ONE), night(1, 0, ONE)]))
    assert current(config) == [("ranker-v7", 1, "data-1-1", "true")]


class Killed(BaseException):
    pass


@contextmanager
def killed_after(writes):
    """As a kill would, let so many transactions that write succeed, and no more."""
    done, wrote = 0, False

    def executing(connection, cursor, statement, *_):
        nonlocal wrote
        if statement.startswith(("INSERT", "UPDATE", "DELETE")):
            if done >= writes:
                raise Killed
            wrote = True

    def committing(connection):
        nonlocal done, wrote
        done, wrote = done + wrote, False

    event.listen(Engine, "before_cursor_execute", executing)
    event.listen(Engine, "commit", committing)
    try:
        yield
    finally:
        event.remove(Engine, "before_cursor_execute", executing)
        event.remove(Engine, "commit", committing)


@pytest.mark.slow
def test_a_kill_after_any_write_shows_nothing_false_and_is_repaired(config):
    old, new = night(1, 0, ONE), night(1, 1, ONE)
    for writes in count(1):
        config = replace(config, name=f"{config.name}+")
        deliver(config, old, "")
        try:
            with killed_after(writes):
                deliver(config, new, "")
            break
        except Killed:
            visible = search(config)
        assert len(visible) <= 1
        assert all(run.info.status == "FINISHED" and "ess" in run.data.metrics for run in visible)
        deliver(config, new, "")
        assert current(config) == [("ranker-v7", 1, "data-1-1", "true")]
        assert trend(config) == points(new)
        assert len(search(config, "")) == 3  # with the reference row and the trend; nothing half written is left
    assert writes > 15


@pytest.mark.slow
def test_a_kill_while_the_database_is_made_does_not_ruin_it(tmp_path):
    script = """if True:
        import os, sys
        from sqlalchemy import Engine, event
        from ope.config.pipeline import Config
        from ope.tasks.tracking.views import links
        kill = lambda _, __, sql, *___: sql.startswith("ALTER TABLE") and os.kill(os.getpid(), 9)
        event.listen(Engine, "after_cursor_execute", kill)
        links(Config(state=sys.argv[1]))
    """
    state = tmp_path / "odd ?%20#"
    environment = {key: value for key, value in os.environ.items() if key != "MLFLOW_TRACKING_URI"}
    assert subprocess.run([sys.executable, "-c", script, state], env=environment).returncode == -signal.SIGKILL
    config = Config(state=str(state))
    deliver(config, night(1, 0, ONE), "")
    assert current(config) == [("ranker-v7", 1, "data-1-0", "true")]
    assert (state / "mlflow.db").exists()
