import json
import os
import re
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import httpx
import pytest
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate

from ope.config.pipeline import Config, Schedule
from ope.config.study import Window
from ope.errors import ConfigError
from ope.flows.serve import serve
from ope.tasks.state.schedule import firings_around, last_day_due
from tests.projects import (
    OPE,
    background,
    descendants,
    eventually,
    own_environment,
    run,
    survivors,
    write_day,
    write_project,
)
from tests.receiver import receiver

moment = datetime.fromisoformat


@pytest.mark.parametrize("cron", ["nightly", "", "61 3 * * *", "0 3 * *", "0 0 3 * * *", "0 3 30 2 *", "0 3 * * 1L2"])
def test_a_bad_cron_is_refused_before_anything_starts(tmp_path, cron):
    (tmp_path / "ope.toml").write_text(f'[schedule]\ncron = "{cron}"')
    with pytest.raises(ConfigError, match=re.escape(f"schedule.cron is '{cron}'")):
        serve(tmp_path / "ope.toml")
    assert not (tmp_path / ".ope").exists()


def test_the_hour_is_local_across_a_clock_change():
    config = Config(window=Window(timezone="America/New_York"), schedule=Schedule(cron="0 3 * * *"))
    around = firings_around(config, datetime(2026, 3, 8, 6, tzinfo=UTC))
    assert around == (datetime(2026, 3, 7, 8, tzinfo=UTC), datetime(2026, 3, 8, 7, tzinfo=UTC))


@pytest.mark.parametrize(
    ("cron", "hour", "day"), [("0 3 * * *", 1, 8), ("0 3 * * *", 4, 9), ("0 * * * *", 1, 9), ("0 3 1 1 *", 1, 9)]
)
def test_start_up_leaves_yesterday_to_a_run_that_is_still_to_come(cron, hour, day):
    config = Config(window=Window(timezone="Asia/Tokyo"), schedule=Schedule(cron=cron))
    now = datetime(2026, 3, 10, hour, 30, tzinfo=ZoneInfo("Asia/Tokyo")).astimezone(UTC)
    assert last_day_due(config, now) == date(2026, 3, day)


def zone_where_it_is_not_midnight():
    """Hours away from UTC, and from a change of date."""
    zones = map(ZoneInfo, ["Asia/Kathmandu", "Pacific/Auckland", "America/Denver"])
    return next(zone for zone in zones if 2 <= datetime.now(zone).hour <= 20)


class Api:
    def __init__(self, log, server):
        self.url = eventually(lambda: re.search(r"Prefect UI: (\S+)", log.read_text()), server)[1]

    def post(self, path, **body):
        def answered():
            answer = httpx.post(f"{self.url}/api/{path}", json=body, timeout=60)
            return answer.status_code != 503 and answer  # its SQLite may be busy

        return eventually(answered).raise_for_status().json()

    def runs(self, flow, *states):
        only = {"state": {"type": {"any_": states}}}
        return self.post("flow_runs/filter", flows={"name": {"any_": [flow]}}, flow_runs=only, sort="START_TIME_ASC")


@pytest.mark.slow
def test_it_catches_up_in_order_then_fires_on_local_time_and_stops_cleanly(tmp_path):
    zone, log = zone_where_it_is_not_midnight(), tmp_path / "serve.log"
    now = datetime.now(zone)
    known, good, bad, yesterday = (now.date() - timedelta(ago) for ago in (4, 3, 2, 1))
    more = f'[schedule]\ncron = "* {now.hour - 1}-{now.hour + 1} * * *"\n'
    more += '[alerts]\nurls_env = "ALERTS"\nheartbeat_env = "HEARTBEAT"\n'
    project = write_project(tmp_path / "project", yesterday, days=4, timezone=zone.key, more=more)
    write_day(project, bad, propensity=0.0)

    with receiver() as inbox:
        urls = {"ALERTS": f"json://{inbox.address}/s3cret", "HEARTBEAT": f"http://{inbox.address}/s3cret"}
        options = {"cwd": project, "env": own_environment(PREFECT_RUNNER_POLL_FREQUENCY="1", **urls)}
        run(OPE, "run", "--date", known, **options)
        inbox.fetched.clear()
        with background(OPE, "serve", log=log, **options) as server:
            api = Api(log, server)
            assert "already running" in run(OPE, "serve", exit=1, **options).stderr
            (fired, *_) = eventually(lambda: api.runs("ope-schedule", "COMPLETED"), server)
            assert fired["auto_scheduled"]
            assert moment(fired["start_time"]) >= moment(fired["expected_start_time"])
            (catch_up,) = api.runs("ope-schedule", "FAILED")
            assert catch_up["state"]["message"] == f"Invalid or failed: {bad}"

            finished = api.post("flow_runs/filter", flow_runs={"end_time": {"is_null_": False}}, sort="START_TIME_ASC")
            nights = [each for each in finished if each["parent_task_run_id"]]
            assert [(date.fromisoformat(each["parameters"]["date"]), each["state_type"]) for each in nights[:4]] == [
                (good, "COMPLETED"),
                (bad, "FAILED"),
                (yesterday, "COMPLETED"),
                (yesterday, "COMPLETED"),
            ]
            assert all(moment(one["end_time"]) <= moment(later["start_time"]) for one, later in pairwise(nights))

            of_a_night = {"flow_run_id": {"any_": [nights[0]["id"]]}}
            assert len(api.post("task_runs/filter", task_runs=of_a_night)) >= 3
            assert api.post("logs/filter", logs=of_a_night)
            assert "target" in json.dumps(api.post("artifacts/filter", artifacts=of_a_night))
            assert "<html" in httpx.get(api.url).text
            assert f"feed: invalid data for {bad}" in [message["title"] for message in inbox.messages]
            assert inbox.fetched

            api.post(f"deployments/{fired['deployment_id']}/create_flow_run")
            eventually(lambda: api.runs("ope-nightly", "RUNNING"), server)
            family = descendants(server)
            server.terminate()
            assert server.wait(120) == 0
            assert survivors(family) == []
        assert "s3cret" not in log.read_text()
        assert "must lie in (0, 1]" in log.read_text()
        assert "ope.flows.nightly.InvalidData" not in log.read_text()  # as a traceback would end

        with background(OPE, "serve", log=log, **options) as server:
            api = Api(log, server)
            (deployment,) = api.post("deployments/filter")
            assert not deployment["paused"]
            assert [schedule["active"] for schedule in deployment["schedules"]] == [True]
            family = descendants(server)
            server.kill()
            eventually(lambda: not survivors(family))


@pytest.mark.slow
def test_failures_outside_a_night_are_announced(tmp_path):
    more = '[schedule]\ncron = "0 0 29 2 *"\n[alerts]\nurls_env = "ALERTS"\n'
    project, log = write_project(tmp_path / "project", date(2026, 3, 1), more=more), tmp_path / "serve.log"
    with receiver() as inbox:
        # Some retries must stay, since a Prefect server on SQLite answers 503 now and then.
        impatient = {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "PREFECT_CLIENT_MAX_RETRIES": "2"}
        environment = own_environment(ALERTS=f"json://{inbox.address}", **impatient)
        with background(OPE, "serve", log=log, cwd=project, env=environment) as server:

            def children(word):
                return survivors(descendants(server), word)

            def announced(words):
                eventually(lambda: any(words in message["message"] for message in inbox.messages), server)

            api = Api(log, server)
            eventually(lambda: api.runs("ope-schedule", "RUNNING"), server)
            children("prefect.engine")[0].kill()
            announced("SIGKILL")

            (project / "ope.toml").write_text("nmae = 'feed'")
            api.post(f"deployments/{api.post('deployments/filter')[0]['id']}/create_flow_run")
            announced("unknown key nmae")

            eventually(lambda: api.runs("ope-schedule", "FAILED") and not children("prefect.engine"), server)
            children("uvicorn")[0].kill()
            assert server.wait(300) == 1
            assert "The schedule has stopped" in inbox.messages[-1]["message"]
            assert log.read_text().splitlines()[-1].startswith("error: The schedule has stopped")


@pytest.mark.slow
def test_a_process_worker_runs_a_night_from_a_work_pool(prefect_server, tmp_path):
    yesterday, prefect = datetime.now(UTC).date() - timedelta(1), OPE.with_name("prefect")
    project = write_project(tmp_path / "project", yesterday)
    options = {"cwd": project, "env": os.environ | {"PREFECT_HOME": str(tmp_path / "home")}}
    assert "prefect work-pool create nights" in run(OPE, "deploy", "--pool", "nights", exit=2, **options).stderr
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name="nights", type="process"))
        run(OPE, "deploy", "--pool", "nights", **options)
        client.pause_deployment(client.read_deployment_by_name("ope-schedule/feed").id)  # as `ope serve` leaves it
        run(OPE, "deploy", "--pool", "nights", **options)
        deployment = client.read_deployment_by_name("ope-schedule/feed")
        assert (deployment.paused, deployment.schedules[0].active) == (False, True)
        assert (deployment.work_pool_name, deployment.schedules[0].schedule.cron) == ("nights", "0 3 * * *")
        due = client.create_flow_run_from_deployment(deployment.id)
        run(prefect, "worker", "start", "--pool", "nights", "--run-once", **options | {"cwd": tmp_path})
        finished = client.read_flow_run(due.id)
        assert (finished.name, finished.state.is_completed()) == (f"up to {yesterday}", True)
    assert json.loads(run(OPE, "gate", "target", "--json", **options).stdout)["date"] == str(yesterday)


@pytest.mark.slow
def test_an_absent_server_is_named(tmp_path):
    with receiver() as inbox:
        address = f"http://{inbox.address}/api"  # ours, and closed again
    project = write_project(tmp_path / "project", date(2026, 3, 1))
    said = run(OPE, "serve", cwd=project, exit=1, env=own_environment(PREFECT_API_URL=address)).stderr
    assert address in said
    assert "Traceback" not in said
