"""Whether the window's days are all there, and whole."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from ope.checks import Check
from ope.expectations.drift import drift_checks, rows
from ope.logged import Logged
from ope.tasks.clock import end_of
from ope.tasks.incremental import Window

_ROWS_THAT_NO_DAY_LACKS = 10  # with fewer on a usual day, an empty day may be chance
_ROWS_THAT_SHOW_THE_END = 100


def watch_checks(window: Window) -> Iterator[Check]:
    if not window.listings or not window.timed:
        return
    days = {day: found.logged for day, found in window.reading.days.items() if day and rows(found.logged)}
    yield from _missing(window, days)
    yield from _unfinished(window, days)
    yield from _unmarked(window)
    yield from drift_checks(window.config, days, window.last)


def _hold(check: str, observed: float, high: float, message: str, remedy: str) -> Check:
    return Check(
        check=check, kind="watch", severity="hold", observed=observed, high=high, message=message, remedy=remedy
    )


def _missing(window: Window, days: Mapping[date, Logged]) -> Iterator[Check]:
    logs, allowed = window.listings[None], window.config.watch.max_missing_days
    if not days:
        newest = max([*logs.days, *logs.folders], default=None)
        message = f"There are no logs from {window.days[0]} to {window.last}."
        remedy = f"The newest are from {newest}: try --date {newest}." if newest else "Check the path and the date."
        yield _hold("missing_days", len(window.days), 0, message, remedy)
        return
    began = min([*days, *logs.days, *(day for day in logs.folders if day < window.days[0] - timedelta(1))])
    missing = [day for day in window.days if day >= began and day not in days]
    if len(days) > 1 and median(map(rows, days.values())) < _ROWS_THAT_NO_DAY_LACKS:
        missing = []
    message = f"There are no logs for {_listed(missing)}." if missing else "No day lacks logs."
    remedy = "Restore those logs and run again. If there was no traffic, raise watch.max_missing_days."
    yield _hold("missing_days", len(missing), allowed, message, remedy)
    if 0 < len(missing) <= allowed:
        yield Check(check="missing_days", kind="watch", severity="warning", observed=len(missing), message=message)


def _unfinished(window: Window, days: Mapping[date, Logged]) -> Iterator[Check]:
    config, last = window.config, window.last
    if window.now < end_of(config, last):
        message = f"{last} is not over yet in {config.window.timezone}."
        yield _hold(
            "incomplete_day",
            1,
            0,
            message,
            f"Run it again once it is. Until then, ask with --date {last - timedelta(1)}.",
        )
        return
    silences = {
        day: end_of(config, day).timestamp() - logged.times.high
        for day, logged in days.items()
        if logged.times and rows(logged) >= _ROWS_THAT_SHOW_THE_END
    }
    if (silence := silences.pop(last, None)) is not None and silences:
        early = max(silence - max(silences.values()), 0)
        message = f"The logs of {last} stop {early / 3600:.1f} hours earlier in the day than those of any other day."
        remedy = "Run again once the day's logs have all arrived. If it ended early, raise watch.max_early_hours."
        yield _hold("early_end", early / 3600, config.watch.max_early_hours, message, remedy)


def _unmarked(window: Window) -> Iterator[Check]:
    """Spark and Hadoop put _SUCCESS in a folder when they are done with it."""
    folders = {
        (part.day, part.name.rpartition("/")[0])
        for part in window.listings[None].parts
        if part.day and part.day in window.days and part.origin == "file" and not part.remote
    }
    lacking = [day for day, folder in folders if not Path(folder, "_SUCCESS").exists()]
    if len(folders) - len(lacking) >= max(len(lacking), 2):
        unmarked = sorted(set(lacking))
        message = f"There is no _SUCCESS file for {_listed(unmarked) or 'no day'}, as there is for the other days."
        yield _hold("unmarked_day", len(unmarked), 0, message, "Run again once its writer has finished.")


def _listed(days: Sequence[date]) -> str:
    return ", ".join(map(str, days[:7])) + (f" and {len(days) - 7} more days" if len(days) > 7 else "")
