"""Telling people. No alert may fail or stall a night, and no URL may reach a log: they hold tokens."""

import logging
import os
import re
import time
import urllib.request
from collections.abc import Callable, Mapping
from datetime import date
from functools import partial
from threading import Thread

from ope.config.pipeline import Alerts, Config
from ope.errors import require
from ope.formatting import printable, redact

PATIENCE_SECONDS = 20.0

_log = logging.getLogger(__name__)
_MENTION = re.compile(r"@(?=everyone|here|channel|all|room)|(?<=<)@")


def announce_failure(config: Config, date: date, message: str) -> None:
    send(config, f"the run for {date} failed", f"{message}\n\nThere is no verdict for this night.", "failure")


def heartbeat(alerts: Alerts) -> None:
    """Say that a night has finished, to a monitor that complains when it hears nothing."""
    _deliver({label: partial(_fetch, url) for label, url in _urls(alerts.heartbeat_env).items()})


def check_alerts(alerts: Alerts) -> None:
    """Refuse settings that could never deliver, while someone is still watching."""
    import apprise
    from apprise.logger import quiet_logs

    for key, variable in vars(alerts).items():
        require(not variable or os.environ.get(variable, "").strip(), f"alerts.{key} names {variable}; set it.")
    with quiet_logs():
        for label, url in _urls(alerts.urls_env).items():
            require(apprise.Apprise().add(url), f"{label} is not an Apprise URL, such as slack://... or mailto://...")
    for label, url in _urls(alerts.heartbeat_env).items():
        require(url.startswith(("http://", "https://")), f"{label} must start with http:// or https://.")


def send(config: Config, subject: str, body: str, kind: str) -> None:
    # Apprise escapes a body for each service's markup, but not always a title; and chats act on @everyone.
    title = re.sub(r"[^\w.-]+", " ", redact(config.name)).strip() + f": {subject}"
    body = _MENTION.sub("@\N{ZERO WIDTH SPACE}", printable(body))
    _deliver({label: partial(_post, url, title, body, kind) for label, url in _urls(config.alerts.urls_env).items()})


def _urls(variable: str | None) -> dict[str, str]:
    """The variable's URLs, each under a label that is safe to show."""
    urls = os.environ.get(variable or "", "").split()
    if variable and not urls:
        _log.warning("Nothing was delivered: the environment variable %s is not set.", variable)
    return {f"URL {number} in {variable}": url for number, url in enumerate(urls, 1)}


def _post(url: str, title: str, body: str, kind: str) -> bool:
    import apprise
    from apprise.logger import quiet_logs

    with quiet_logs():
        service = apprise.Apprise(url, asset=apprise.AppriseAsset(async_mode=False, service_timeout=0))
        for each in service:
            if each.overflow_mode == apprise.OverflowMode.UPSTREAM:  # Discord, for one, refuses a long message whole.
                each.overflow_mode = apprise.OverflowMode.TRUNCATE
        return bool(service.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT))


def _fetch(url: str) -> bool:
    with urllib.request.urlopen(url, timeout=PATIENCE_SECONDS):  # httpx would log the URL.
        return True


def _deliver(deliveries: Mapping[str, Callable[[], bool]]) -> None:
    """All at once, on threads that can be abandoned."""
    problems = dict.fromkeys(deliveries, f"no answer in {PATIENCE_SECONDS:g} seconds")

    def attempt(label: str) -> None:
        try:
            problems[label] = "" if deliveries[label]() else "it is malformed, unreachable or refused the message"
        except Exception as error:
            problems[label] = type(error).__name__  # Its text may quote the URL.

    threads = [Thread(target=attempt, args=[label], daemon=True) for label in deliveries]
    deadline = time.monotonic() + PATIENCE_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    for label, problem in problems.items():
        if problem:
            _log.warning("Nothing was delivered to %s: %s.", label, problem)
