"""What `ope check` finds and shows: what is wrong with the logs, and how much evidence they can give."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import date, datetime
from math import ceil
from typing import Any

from rich.console import Console
from rich.table import Table

from ope.checks import Check
from ope.errors import Finding, InputError
from ope.settings.config import Config
from ope.tasks.clock import last_complete_day, today
from ope.tasks.decide import decide
from ope.tasks.incremental import Window
from ope.tasks.listing import Listing
from ope.wording import figure, printable

_LONGEST_WINDOW = 3660
_LABELS = {"invalid": "INVALID", "hold": "WILL HOLD", "warning": "WARNING"}


def checkup(config: Config, last: date | None, now: datetime) -> dict[str, Any]:
    """Of the window that ends on `last`, or else of all the logs. The state folder is left alone."""
    logged = [] if last else _logged_days(config)
    window = Window(config, last, now, keep=False) if last else _all_logs(config, logged, now)
    window.pull()
    window.summarise()
    result = decide(window).result
    candidates = {name: _support(config, found) for name, found in result["candidates"].items()}
    shown = {key: result[key] for key in ("name", "rows", "counts", "notes", "checks")}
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


def _unchecked(logged: list[date], window: Window) -> Iterator[Check]:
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


def _all_logs(config: Config, days: list[date], now: datetime) -> Window:
    days = [day for day in days if day <= today(config, now)] or days or [today(config, now)]
    span = replace(config.window, days=min((max(days) - min(days)).days + 1, _LONGEST_WINDOW))
    return Window(replace(config, window=span), max(days), now, keep=False)


def _support(config: Config, found: dict[str, Any]) -> dict[str, Any]:
    daily = found["ess"] / len(found["days"]) if found["ess"] and found["days"] else None
    return {
        "valid": found["verdict"] != "invalid",
        **{key: found[key] for key in ("ess", "ess_fraction", "reward_ess", "mean_weight", "max_weight")},
        "min_ess": config.gate.min_ess,
        "ess_per_window": daily * config.window.days if daily else found["ess"],
        "days_for_min_ess": max(ceil(config.gate.min_ess / daily), 1) if daily else None,
    }


def show(found: dict[str, Any]) -> None:
    console = Console(width=120, highlight=False, markup=False, emoji=False)
    days, failed = found["days"], [check for check in found["checks"] if not check["passed"]]
    span = f" on {len(days):,} day{'s' * (len(days) > 1)}, {days[0]} to {days[-1]}" if days else ""
    passed = f"{len(found['checks']) - len(failed)} of {len(found['checks'])} checks pass"
    console.print(printable(f"{found['name']}: {found['rows']:,} rows{span}. {passed}."), end="\n\n")
    if notes := [f"{count:,} {what}" for what, count in found["notes"].items() if count]:
        console.print(printable(f"Also counted: {', '.join(notes)}."), end="\n\n")
    headings = {"ess": "ESS", "reward_ess": "Reward ESS", "mean_weight": "Mean w", "max_weight": "Max w"}
    headings |= {"ess_per_window": "ESS per window", "min_ess": "Needed", "days_for_min_ess": "Days to reach it"}
    table = Table("Candidate", "Data", box=None, pad_edge=False)
    for heading in headings.values():
        table.add_column(heading, justify="right")
    for name, each in found["candidates"].items():
        table.add_row(printable(name), "valid" if each["valid"] else "invalid", *(figure(each[k]) for k in headings))
    console.print(table)
    for check in sorted(failed, key=lambda check: list(_LABELS).index(check["severity"])):
        finding = Finding(check["check"], check["message"], check["remedy"])
        console.print(printable(f"\n{_LABELS[check['severity']]} {check['candidate'] or 'logs'}: {finding}"))
    if last := found["run_date"]:
        console.print(f"\nThe logs end on {last}, and a run is for yesterday by default. Use: ope run --date {last}")
