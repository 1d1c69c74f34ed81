"""Whether the window's days are all there, and whole."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from ope.aggregates.logs import LogSummary
from ope.errors import Check
from ope.expectations.drift import drift_checks
from ope.expectations.volume import Extent, Shortfall, hours_early, shortfalls
from ope.tasks.scan.calendar import end_of
from ope.tasks.sources.listing import FINISHED
from ope.tasks.state.incremental import LogWindow
from ope.tasks.validation.extents import day_extents

_ROWS_THAT_NO_DAY_LACKS = 10  # with fewer on a usual day, an empty day may be chance
_IF_QUIET = "Run again once the day's logs have all arrived. If it was that quiet, lower watch.min_volume."


def watch_checks(window: LogWindow) -> Iterator[Check]:
    if not window.listings or not window.timed:
        return
    days = {day: found.logged for day, found in window.reading.days.items() if day and found.logged.rows}
    extents = day_extents(window, days)
    short = {
        each.day: each
        for each in shortfalls(window.config.watch, extents)
        if each.day in days and _is_over(window, each.day)
    }
    gaps = [each for each in short.values() if each.as_if_missing]
    yield from _missing(window, days, gaps)
    unfinished = list(_unfinished(window, extents, short.get(window.last)))
    yield from unfinished
    if any(check.check == "incomplete_day" for check in unfinished):
        short.pop(window.last, None)
    yield from _quiet([each for each in short.values() if not each.as_if_missing])
    yield from _unmarked(window)
    yield from drift_checks(window.config, days)


def _is_over(window: LogWindow, day: date) -> bool:
    return end_of(window.config, day) <= window.now


def _hold(check: str, observed: float, high: float, message: str, remedy: str) -> Check:
    return Check(
        check=check, kind="watch", severity="hold", observed=observed, high=high, message=message, remedy=remedy
    )


def _missing(window: LogWindow, days: Mapping[date, LogSummary], gaps: Sequence[Shortfall]) -> Iterator[Check]:
    logs, allowed = window.listings[None], window.config.watch.max_missing_days
    if not days:
        newest = max([*logs.days, *logs.folders], default=None)
        message = f"There are no logs from {window.days[0]} to {window.last}."
        remedy = f"The newest are from {newest}: try --date {newest}." if newest else "Check the path and the date."
        yield _hold("missing_days", len(window.days), 0, message, remedy)
        return
    began = min([*days, *logs.days, *(day for day in logs.folders if day < window.days[0])])
    missing = [day for day in window.days if day >= began and day not in days]
    if len(days) > 1 and median(each.rows for each in days.values()) < _ROWS_THAT_NO_DAY_LACKS:
        missing = []
    said = [f"There are no logs for {_listed(missing)}."] * bool(missing) + [each.text for each in gaps[:3]]
    message, count = " ".join(said) or "No day lacks logs.", len(missing) + len(gaps)
    remedy = "Restore those logs and run again. If there was no more traffic, raise watch.max_missing_days."
    yield _hold("missing_days", count, allowed, message, remedy)
    if 0 < count <= allowed:
        yield Check(check="missing_days", kind="watch", severity="warning", observed=count, message=message)


def _unfinished(window: LogWindow, extents: Mapping[date, Extent], short: Shortfall | None) -> Iterator[Check]:
    config, last = window.config, window.last
    if not _is_over(window, last):
        message = f"{last} is not over yet in {config.window.timezone}."
        yield _hold(
            "incomplete_day",
            1,
            0,
            message,
            f"Run it again once it is. Until then, ask with --date {last - timedelta(1)}.",
        )
        return
    if short and not short.spans_the_day:
        yield _hold("incomplete_day", short.lacking, short.allowed, short.text, _IF_QUIET)
    others = [extent for day, extent in extents.items() if day != last]
    if last in extents and (early := hours_early(extents[last], others)) is not None:
        message = f"The logs of {last} stop {early:.1f} hours earlier in the day than those of any other day."
        remedy = "Run again once the day's logs have all arrived. If it ended early, raise watch.max_early_hours."
        yield _hold("early_end", early, config.watch.max_early_hours, message, remedy)


def _quiet(days: Sequence[Shortfall]) -> Iterator[Check]:
    if days:
        worst = max(days, key=lambda each: each.lacking - each.allowed)
        shown = [each for each in days if each.lacking > each.allowed][-3:] or [worst]
        yield Check(
            check="low_volume",
            kind="watch",
            severity="warning",
            observed=worst.lacking,
            high=worst.allowed,
            message=" ".join(each.text for each in shown),
            remedy=_IF_QUIET,
        )


def _unmarked(window: LogWindow) -> Iterator[Check]:
    """Spark and Hadoop put _SUCCESS in a folder when they are done with it."""
    folders = {
        (part.day, part.name.rpartition("/")[0])
        for part in window.listings[None].parts
        if part.day
        and part.day in window.days
        and _is_over(window, part.day)
        and part.origin == "file"
        and not part.remote
    }
    lacking = [day for day, folder in folders if not Path(folder, FINISHED).exists()]
    if len(folders) - len(lacking) >= max(len(lacking), 2):
        unmarked = sorted(set(lacking))
        message = f"Days that lack the {FINISHED} file that others have: {_listed(unmarked) or 'none'}."
        yield _hold("unmarked_day", len(unmarked), 0, message, "Run again once its writer has finished.")


def _listed(days: Sequence[date]) -> str:
    return ", ".join(map(str, days[:7])) + (f" and {len(days) - 7} more days" if len(days) > 7 else "")
