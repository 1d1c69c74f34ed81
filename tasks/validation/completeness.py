"""Whether the window's days are all there, and whole."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from ope.aggregates.logs import LogSummary
from ope.errors import Check
from ope.expectations.drift import drift_checks
from ope.expectations.volume import Extent, Shortfall, hold, hours_early, listed, shortfalls, warning
from ope.tasks.sources.listing import FINISHED
from ope.tasks.state.days_seen import days_seen, expired_days
from ope.tasks.state.window import WindowPlan, WindowSummary
from ope.tasks.validation.extents import day_extents
from ope.thresholds import SURELY_SOME

_IF_QUIET = "Run again once the day's logs have all arrived. If it was that quiet, lower watch.min_volume."


def watch_checks(window: WindowSummary) -> Iterator[Check]:
    plan = window.plan
    if not plan.listings or not plan.timed:
        return
    days = {day: window.scan.days[day].logged for day in window.days_with_rows}
    extents = day_extents(plan, days)
    short = {
        each.day: each for each in shortfalls(plan.config.watch, extents) if each.day in days and plan.is_over(each.day)
    }
    gaps = [each for each in short.values() if each.as_if_missing]
    yield from _missing(plan, days, gaps)
    unfinished = list(_unfinished(plan, extents, short.get(plan.last)))
    yield from unfinished
    if any(check.check == "incomplete_day" for check in unfinished):
        short.pop(plan.last, None)
    yield from _quiet([each for each in short.values() if not each.as_if_missing])
    yield from _unmarked(plan)
    rows = {day: extent.rows for day, extent in extents.items()}
    yield from drift_checks(plan.config.watch, plan.config.rewards, days, rows)


def _missing(plan: WindowPlan, days: Mapping[date, LogSummary], gaps: Sequence[Shortfall]) -> Iterator[Check]:
    logs, allowed = plan.listings[None], plan.config.watch.max_missing_days
    if not days:
        newest = max(logs.logged_days or logs.days, default=None)
        message = f"There are no logs from {plan.days[0]} to {plan.last}."
        remedy = f"The newest are from {newest}: try --date {newest}." if newest else "Check the path and the date."
        yield hold("missing_days", len(plan.days), 0, message, remedy)
        return
    with_rows = {*logs.days}
    began = min([*days, *(day for day in logs.logged_days if day < plan.days[0] or day in with_rows)])
    missing = [day for day in plan.days if day >= began and day not in days]
    if len(days) > 1 and median(each.rows for each in days.values()) < SURELY_SOME:
        missing = []
    expired = expired_days(plan.config, plan.last, began)
    deleted = [day for day in days_seen(plan.config) if day in plan.days and day not in (*days, *expired)]
    missing = [day for day in missing if day not in deleted]
    said = [each.text for each in gaps[:3]]
    if missing:
        said.insert(0, f"There are no logs for {listed(missing)}.")
    if deleted:
        said.append(f"An earlier run read logs for {listed(deleted)}, which have gone.")
    message, count = " ".join(said) or "No day lacks logs.", len(missing) + len(deleted) + len(gaps)
    remedy = "Restore those logs and run again. If there was no more traffic, raise watch.max_missing_days."
    if deleted:
        remedy = "Restore those logs and run again. If they are meant to go, shorten window.days to leave them out."
    yield hold("missing_days", count, allowed, message, remedy)
    if 0 < count <= allowed:
        yield warning("missing_days", count, 0, message)
    if expired:
        message = f"The logs are kept for less time than the window: it has nothing from before {began}."
        yield warning("short_retention", 1, 0, message, "Keep them for longer, or shorten window.days.")


def _unfinished(plan: WindowPlan, extents: Mapping[date, Extent], short: Shortfall | None) -> Iterator[Check]:
    config, last = plan.config, plan.last
    if not plan.is_over(last):
        message = f"{last} is not over yet in {config.window.timezone}."
        remedy = f"Run it again once it is. Until then, ask with --date {last - timedelta(1)}."
        yield hold("incomplete_day", 1, 0, message, remedy)
        return
    if short and not short.spans_the_day:
        yield hold("incomplete_day", short.lacking, short.allowed, short.text, _IF_QUIET)
    others = [extent for day, extent in extents.items() if day != last]
    if last in extents and (early := hours_early(extents[last], others)) is not None:
        message = f"The logs of {last} stop {early:.1f} hours earlier in the day than those of any other day."
        remedy = "Run again once the day's logs have all arrived. If it ended early, raise watch.max_early_hours."
        yield hold("early_end", early, config.watch.max_early_hours, message, remedy)


def _quiet(days: Sequence[Shortfall]) -> Iterator[Check]:
    if days:
        worst = max(days, key=lambda each: each.lacking - each.allowed)
        shown = [each for each in days if each.lacking > each.allowed][-3:] or [worst]
        yield warning("low_volume", worst.lacking, worst.allowed, " ".join(each.text for each in shown), _IF_QUIET)


def _unmarked(plan: WindowPlan) -> Iterator[Check]:
    """Spark and Hadoop put _SUCCESS in a folder when they are done with it."""
    folders = {
        (part.day, part.name.rpartition("/")[0])
        for part in plan.listings[None].parts
        if part.day and part.day in plan.days and plan.is_over(part.day) and part.origin == "file" and not part.remote
    }
    lacking = [day for day, folder in folders if not Path(folder, FINISHED).exists()]
    if len(folders) - len(lacking) >= max(len(lacking), 2):
        unmarked = sorted(set(lacking))
        message = f"Days that lack the {FINISHED} file that others have: {listed(unmarked) or 'none'}."
        yield hold("unmarked_day", len(unmarked), 0, message, "Run again once its writer has finished.")
