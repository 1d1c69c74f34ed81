import logging
import re
from dataclasses import replace
from datetime import UTC, date, datetime

import pytest

from ope.config.pipeline import Alerts, Config
from ope.errors import ConfigError
from ope.result import Result
from ope.tasks import notify
from ope.tasks.config import parse
from ope.tasks.report import wording
from ope.tasks.services import alerts
from ope.tasks.state.run_record import RunRecord
from tests.receiver import receiver

CONFIG = Config(name="home-feed", alerts=Alerts(urls_env="TEST_ALERTS", heartbeat_env="TEST_HEARTBEAT"))
DAY = date(2026, 3, 1)
RESULT = {"name": "feed", "unit": "row", "reward": "click", "goal": "maximize", "rows": 9, "logged_value": 0.5}
LINK = "http://127.0.0.1:5000/#/experiments/1"


def night(**verdicts):
    candidates = {
        name: {"verdict": verdict, "reasons": [{"check": "x", "message": f"Why {name}.", "remedy": "Do this."}]}
        for name, verdict in verdicts.items()
    }
    return RunRecord(
        attempt="a",
        date=DAY,
        finished=datetime(2026, 3, 2, tzinfo=UTC),
        result=Result.from_dict(RESULT | {"candidates": candidates}),
        config_version="c",
        candidate_versions={},
        data_fingerprint="d",
    )


@pytest.fixture
def inbox(monkeypatch):
    with receiver() as inbox:
        monkeypatch.setenv("TEST_ALERTS", f"json://{inbox.address}/s3cret")
        monkeypatch.setenv("TEST_HEARTBEAT", f"http://{inbox.address}/s3cret")
        yield inbox


def test_a_changed_verdict_is_announced_with_its_reason_and_link(inbox):
    record = night(v1="launch", v2="hold", v3="reject")
    notify.announce(CONFIG, record, {"v1": "hold", "v2": "hold"}, LINK)
    (sent,) = inbox.messages
    assert (sent["title"], sent["type"]) == ("home-feed: new verdict for 2026-03-01", "info")
    assert sent["message"].split("\n\n") == [
        LINK,
        "LAUNCH v1 (was hold)\nREJECT v3",
        f"v1: {wording.headline(record.result, 'v1', under_its_name=True)}\n  Why v1.\n  Next: Do this.",
        f"v3: {wording.headline(record.result, 'v3', under_its_name=True)}\n  Why v3.\n  Next: Do this.",
    ]


def test_an_alert_for_many_candidates_fits_discord_and_gives_every_verdict(inbox, monkeypatch):
    monkeypatch.setattr("apprise.plugins.discord.NotifyDiscord.notify_url", f"http://{inbox.address}")
    monkeypatch.setenv("TEST_ALERTS", f"discord://{'1' * 18}/{'t' * 64}")
    names = [f"{'a-long-name-' * 6}{number}" for number in range(10)]
    notify.announce(CONFIG, night(**dict.fromkeys(names, "hold")), {}, LINK)
    (sent,) = inbox.messages
    assert 1900 < len(sent["content"]) <= 2000
    assert all(text in sent["content"] for text in [LINK, *(f"HOLD {name}" for name in names)])


def test_unchanged_verdicts_backfills_and_looks_at_today_are_silent(inbox):
    notify.announce(CONFIG, night(v1="launch"), {"v1": "launch"}, LINK)
    for kind in ("backfill", "provisional"):
        notify.notify.fn(CONFIG, replace(night(v1="invalid"), **{kind: True}), {"v1": "launch"}, LINK)
    assert (inbox.messages, inbox.fetched) == ([], [])


def test_invalid_data_is_announced_every_night(inbox):
    notify.announce(CONFIG, night(v1="invalid"), {"v1": "invalid"}, None)
    (sent,) = inbox.messages
    assert (sent["title"], sent["type"]) == ("home-feed: invalid data for 2026-03-01", "failure")
    assert re.match(r"INVALID v1\n\nv1: .*\n  Why v1\.", sent["message"])


def test_a_failure_is_announced_without_passwords(inbox):
    alerts.announce_failure(CONFIG, DAY, "Cannot reach postgresql://ope:hunter@2@db/logs.")
    (sent,) = inbox.messages
    assert sent["title"] == "home-feed: the run for 2026-03-01 failed"
    assert sent["message"].startswith("Cannot reach postgresql://db/logs.")


def test_the_heartbeat_is_fetched(inbox):
    alerts.heartbeat(CONFIG.alerts)
    assert inbox.fetched == ["/s3cret"]


def test_a_config_without_alerts_sends_nothing(inbox, caplog):
    alerts.announce_failure(Config(), DAY, "Failed.")
    alerts.heartbeat(Config().alerts)
    assert inbox.messages == inbox.fetched == caplog.messages == []


def test_users_text_stays_text(inbox, monkeypatch):
    monkeypatch.setenv("TEST_ALERTS", f"json://{inbox.address}/?format=html")
    notify.announce(replace(CONFIG, name="<i>\nBcc: x"), night(**{"<b>@everyone\x1b": "hold"}), {}, None)
    (sent,) = inbox.messages
    assert sent["title"].startswith("i Bcc x: ")
    assert "&lt;b&gt;" in sent["message"]
    assert not any(active in sent["message"] for active in ("<b>", "@everyone", "\x1b"))


def test_failed_deliveries_are_logged_without_their_urls_and_do_not_stop_the_others(inbox, monkeypatch, caplog):
    urls = [f"json://{inbox.address}/{path}/s3cret" for path in ("refuse", "accept")]
    monkeypatch.setenv("TEST_ALERTS", " ".join([*urls, "nonsense://s3cret"]))
    monkeypatch.setenv("TEST_HEARTBEAT", f"http://{inbox.address}/refuse/s3cret")
    with caplog.at_level(logging.INFO):
        alerts.announce_failure(CONFIG, DAY, "Failed.")
        alerts.heartbeat(CONFIG.alerts)
    assert len(inbox.messages) == 1
    assert [message.split(":")[0].removeprefix("Nothing was delivered to ") for message in caplog.messages] == [
        "URL 1 in TEST_ALERTS",
        "URL 3 in TEST_ALERTS",
        "URL 1 in TEST_HEARTBEAT",
    ]
    assert "s3cret" not in caplog.text


def test_a_service_that_never_answers_is_abandoned(inbox, monkeypatch, caplog):
    monkeypatch.setattr(alerts, "PATIENCE_SECONDS", 0.3)
    monkeypatch.setenv("TEST_ALERTS", f"json://{inbox.address}/stall?rto=600")
    alerts.announce_failure(CONFIG, DAY, "Failed.")
    assert caplog.messages == ["Nothing was delivered to URL 1 in TEST_ALERTS: no answer in 0.3 seconds."]


def test_an_unset_variable_is_logged(monkeypatch, caplog):
    monkeypatch.delenv("TEST_HEARTBEAT", raising=False)
    alerts.heartbeat(CONFIG.alerts)
    assert "TEST_HEARTBEAT is not set" in caplog.text


@pytest.mark.parametrize(
    ("variable", "value", "problem"),
    [
        ("TEST_ALERTS", " ", "urls_env names TEST_ALERTS; set it"),
        ("TEST_ALERTS", "nonsense://s3cret", "URL 1 in TEST_ALERTS is not an Apprise URL"),
        ("TEST_HEARTBEAT", "s3cret", "must start with http"),
    ],
)
def test_settings_that_cannot_deliver_are_refused(inbox, monkeypatch, variable, value, problem):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError, match=problem) as refusal:
        alerts.check_alerts(CONFIG.alerts)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("table", [{"urls_env": "slack://s3cret"}, {"urls": ["slack://s3cret"]}])
def test_a_url_in_the_config_is_refused_and_not_repeated(table):
    with pytest.raises(ConfigError, match="urls_env") as refusal:
        parse(Config, {"alerts": table}, "ope.toml")
    assert "s3cret" not in str(refusal.value)
