"""The flow, in this process, on a real Prefect server and a real MLflow database."""

import json
import os
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import polars as pl
import pytest
from prefect import flow, get_client
from prefect.artifacts import Artifact
from prefect.client.schemas.filters import FlowRunFilter

from ope.errors import ConfigError, ServiceError
from ope.flows.attempt import attempt
from ope.flows.nightly import InvalidData, nightly
from ope.tasks.config import load_config
from ope.tasks.decide import decide
from ope.tasks.deliver import deliver
from ope.tasks.notify import notify
from ope.tasks.pull import pull
from ope.tasks.record import record
from ope.tasks.scan.calendar import last_complete_day
from ope.tasks.state.runs import RunStore
from ope.tasks.state.schedule import missed_days
from ope.tasks.summarise import summarise
from ope.tasks.validate import validate
from tests.nights import CONFIG, Project, assert_same_figures, current_runs, day, decisions, morning_after, verdicts
from tests.projects import eventually
from tests.receiver import receiver


@pytest.fixture
def project(tmp_path, shared_mlflow):
    config = CONFIG.replace('"shop"', f'"{tmp_path.name}"')
    return Project(tmp_path, f'{config}[mlflow]\nuri = "{shared_mlflow}"').log(0, 1, 2, 3)


@pytest.fixture(scope="module")
def shared_mlflow(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.mark.slow
def test_a_night_inside_a_users_flow_is_recorded_everywhere(prefect_server, project, tmp_path):
    @flow
    def users_own():
        return nightly(project.path, day(3))

    result = users_own()
    assert verdicts(result) == {"good": "launch", "bad": "reject"}
    assert_same_figures(result, project.scratch(3))
    assert current_runs(project) == [(str(day(3)), "bad", "reject", "true"), (str(day(3)), "good", "launch", "true")]
    assert [row["verdict"] for row in json.loads(Artifact.get("verdicts").data)] == ["launch", "reject"]
    stored = json.loads(next(tmp_path.glob(".ope/artifacts/**/expectations.json")).read_text())
    assert len(stored[0]["results"]) == len(result["checks"])
    elsewhere = Project(tmp_path / "another" / "checkout", project.path.read_text())
    assert (project.gate(), elsewhere.gate(), elsewhere.gate("bad", on=99, about=3)) == ("launch", "launch", "reject")


@pytest.mark.slow
def test_alerts_backfills_and_invalid_data(prefect_server, project, monkeypatch):
    project.append('[alerts]\nurls_env = "SHOP_ALERTS"\nheartbeat_env = "SHOP_HEARTBEAT"')
    with receiver() as heard:
        monkeypatch.setenv("SHOP_ALERTS", f"json://{heard.address}/")
        monkeypatch.setenv("SHOP_HEARTBEAT", f"http://{heard.address}/beat")
        nightly(project.path, day(2))
        nightly(project.path, day(3))
        nightly(project.path, day(1), backfill=True)
        assert (len(heard.messages), len(heard.fetched)) == (1, 2)
        assert {run[0] for run in current_runs(project) if run[3] == "true"} == {str(day(3))}

        project.write(f"logs/date={day(4)}/0.parquet", decisions(4).with_columns(good=pl.col("good") * 2))
        state = nightly(project.path, day(4), return_state=True)
        assert "INVALID good" in heard.messages[1]["message"]
    error = state.result(raise_on_failure=False)
    assert isinstance(error, InvalidData)
    assert verdicts(error.result) == {"good": "invalid", "bad": "reject"}
    with get_client(sync_client=True) as client:
        night = client.read_flow_run(state.state_details.flow_run_id)

        def finished_steps():
            runs = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [night.id]}))
            states = {run.name.partition("-")[0]: run.state for run in runs if run.state.is_final()}
            return len(states) == 7 and states

        steps = eventually(finished_steps)
    assert (night.name, night.state.is_failed()) == (str(day(4)), True)
    assert [name for name, state in steps.items() if state.is_failed()] == ["validate"]
    assert error.findings[0].message in steps["validate"].message
    assert (project.gate(on=4), current_runs(project)[-1]) == ("invalid", (str(day(4)), "good", "invalid", "true"))


@pytest.mark.slow
def test_a_failed_night_is_announced_and_closes_the_gate_everywhere(prefect_server, project, tmp_path, monkeypatch):
    nightly(project.path, day(2))
    original = project.path.read_text()
    project.append('[watch]\nsuite = "absent.json"\n[alerts]\nurls_env = "SHOP_ALERTS"')
    with receiver() as heard, pytest.raises(ConfigError):
        monkeypatch.setenv("SHOP_ALERTS", f"json://{heard.address}/")
        nightly(project.path, day(3))
    assert "absent.json" in heard.messages[0]["message"]
    project.path.write_text(original)
    elsewhere = Project(tmp_path / "checkout", original)
    assert (project.gate(), elsewhere.gate()) == ("unfinished", "unfinished")
    nightly(project.path, day(3))
    assert (project.gate(), elsewhere.gate()) == ("launch", "launch")


@pytest.mark.slow
def test_a_look_at_today_does_not_silence_last_night(prefect_server, project, monkeypatch):
    project.append('[alerts]\nheartbeat_env = "SHOP_HEARTBEAT"')
    project.night(3, now=morning_after(2))
    with receiver() as heard:
        monkeypatch.setenv("SHOP_HEARTBEAT", f"http://{heard.address}/beat")
        nightly(project.path, day(2))
        nightly(project.path, day(1))
    assert len(heard.fetched) == 1


@pytest.mark.slow
@pytest.mark.parametrize("bad", [2, 3])
def test_a_night_that_cannot_be_delivered_holds_up_no_other(project, tmp_path, monkeypatch, bad):
    def page(result, **_):
        return "\ud800" if result.date == day(bad) else "<p>Fine.</p>"

    project.night(2)
    project.night(3)
    monkeypatch.setattr("ope.tasks.deliver.render", page)
    with pytest.raises(ServiceError, match="was not delivered") if bad == 3 else nullcontext():
        deliver.fn(project.config)
    elsewhere = Project(tmp_path / "checkout", project.path.read_text())
    assert (elsewhere.gate(about=5 - bad), elsewhere.gate(about=bad)) == ("launch", "unfinished")
    assert [night.date for night in RunStore(project.config).outbox.waiting()] == [day(bad)]


@pytest.mark.slow
def test_delivery_is_tried_again_within_the_night(prefect_server, project, monkeypatch):
    page = Mock(side_effect=[ServiceError("It is busy."), "<p>Fine.</p>"])
    monkeypatch.setattr("ope.tasks.deliver.render", page)
    nightly(project.path, day(3))
    assert (page.call_count, len(current_runs(project))) == (2, 2)


@pytest.mark.slow
def test_a_user_makes_a_flow_of_the_tasks(prefect_server, project):
    @flow
    def my_night(path, day):
        config = load_config(path)
        with attempt(config, day):
            window = summarise(pull(config, day))
            night = decide(window, validate(window))
            previous = record(window.plan, night)
            links = deliver(config)
        notify(config, night, previous, links.get("candidates"))
        return night.result

    result = my_night(project.path, day(3))
    assert (result.candidates["good"].verdict, project.gate()) == ("launch", "launch")
    assert len(current_runs(project)) == 2
    project.write(f"logs/date={day(3)}/0.parquet", decisions(3).with_columns(propensity=0.0))
    assert (my_night(project.path, day(3)).invalid, project.gate()) == (True, "invalid")


@pytest.mark.slow
def test_a_waiting_run_says_for_what_and_stops_at_its_time_limit(prefect_server, project, caplog):
    project.night(2)
    project.append("[schedule]\nmax_minutes = 0.05")
    other_run = RunStore(project.config).locked(day(1))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(other_run.__enter__).result()
        with pytest.raises(ServiceError, match=r"max_minutes is 0\.05"):
            nightly(project.path, day(3))
        thread.submit(other_run.__exit__, None, None, None).result()
    assert f"Waiting for the run for {day(1)} (process {os.getpid()}" in caplog.text
    assert project.gate() == "unfinished"


@pytest.mark.slow
def test_no_secret_reaches_prefect(prefect_server, project, monkeypatch):
    def refuse(*_):
        raise KeyError("postgresql://ope:" + "hunter2"[::-1] + "@db/logs")

    monkeypatch.setattr("ope.tasks.pull.plan_window", refuse)
    state = nightly(project.path, day(3), return_state=True)
    told = state.message + "".join(traceback.format_exception(state.result(raise_on_failure=False)))
    assert ("postgresql://db/logs" in told, "2retnuh" in told) == (True, False)


def test_missed_days_follow_the_last_finished_one(project):
    assert missed_days(project.config, day(3)) == [day(3)]
    project.night(1)
    assert [missed_days(project.config, day(n)) for n in (0, 1, 3)] == [[], [], [day(2), day(3)]]
    assert missed_days(project.config, day(1000)) == [day(n) for n in range(970, 1001)]
    project.night(2)
    RunStore(project.config).begin(day(2))
    assert missed_days(project.config, day(3)) == [day(2), day(3)]


def test_the_last_complete_day_is_in_the_windows_time_zone(project):
    project.edit("days = 4", 'timezone = "Pacific/Auckland"')
    midnight = datetime(2024, 3, 5, 11, tzinfo=UTC)
    assert [last_complete_day(project.config.window, midnight - timedelta(seconds=n)) for n in (0, 1)] == [
        day(1),
        day(0),
    ]
