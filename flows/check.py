"""What `ope check` finds: what is wrong with the logs, and how much evidence they can give."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import date, datetime
from math import ceil
from typing import Any

from ope.config.pipeline import Config
from ope.errors import Check, InputError
from ope.tasks.decide import decide
from ope.tasks.scan.calendar import last_complete_day, today
from ope.tasks.state.file_index import Listing
from ope.tasks.state.incremental import LogWindow

_LONGEST_WINDOW = 3660


def checkup(config: Config, last: date | None, now: datetime) -> dict[str, Any]:
    """Of the window that ends on `last`, or else of all the logs. The state folder is left alone."""
    logged = [] if last else _logged_days(config)
    window = LogWindow(config, last, now, keep=False) if last else _all_logs(config, logged, now)
    window.pull()
    window.summarise()
    result = decide(window).result
    candidates = {name: _support(config, found) for name, found in result["candidates"].items()}
    shown = {key: result[key] for key in ("name", "rows", "counts", "notes", "checks")}
    if not last and window.last == today(config, now):  # which no night will see until it is over
        shown["checks"] = [check for check in shown["checks"] if check["check"] != "incomplete_day"]
    shown["checks"] += map(asdict, _unchecked(logged, window))
    days = [str(day) for day in result["days_read"]] if window.timed else []
    ended = not last and days and window.last < last_complete_day(config, now)
    return {
        "valid": all(each["valid"] for each in candidates.values()),
        **shown,
        "days": days,
        "run_date": days[-1] if ended else None,
        "candidates": candidates,
    }


def _logged_days(config: Config) -> list[date]:
    with suppress(InputError):  # the window's own listing reports it
        listing = Listing.of(config.logs, config.window.timezone, date(1900, 1, 1), date.max, {})
        listing.scan()
        return sorted({*listing.days, *listing.folders})
    return []


def _unchecked(logged: list[date], window: LogWindow) -> Iterator[Check]:
    future = [day for day in logged if day > window.last]
    ancient = [day for day in logged if day < window.days[0]]
    for check, days, when in (("future_dated", future, "after today"), ("too_early", ancient, "over ten years back")):
        if days:
            yield Check(
                check=check,
                kind="watch",
                severity="warning",
                observed=len(days),
                message=f"Rows dated {when}, from {days[0]} to {days[-1]}, were not checked.",
                remedy="Check the logger's clock, and logs.time_format.",
                passed=False,
            )


def _all_logs(config: Config, days: list[date], now: datetime) -> LogWindow:
    days = [day for day in days if day <= today(config, now)] or days or [today(config, now)]
    span = replace(config.window, days=min((max(days) - min(days)).days + 1, _LONGEST_WINDOW))
    return LogWindow(replace(config, window=span), max(days), now, keep=False)


def _support(config: Config, found: dict[str, Any]) -> dict[str, Any]:
    daily = found["ess"] / len(found["days"]) if found["ess"] and found["days"] else None
    return {
        "valid": found["verdict"] != "invalid",
        **{key: found[key] for key in ("ess", "ess_fraction", "reward_ess", "mean_weight", "max_weight")},
        "min_ess": config.gate.min_ess,
        "ess_per_window": daily * config.window.days if daily else found["ess"],
        "days_for_min_ess": max(ceil(config.gate.min_ess / daily), 1) if daily else None,
    }
