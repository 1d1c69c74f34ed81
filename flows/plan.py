"""A plan from one pass over the logs. Nothing is recorded."""

from dataclasses import replace
from datetime import date, datetime
from typing import Any

from ope.config.pipeline import Config
from ope.config.study import Study
from ope.planning.plan import Plan
from ope.planning.planner import Question, plan_of
from ope.tasks.scan.calendar import last_complete_day
from ope.tasks.scan.evaluate import conclude, refusal, scanned
from ope.tasks.scan.summarise import Scan
from ope.tasks.state.file_index import Listing
from ope.tasks.state.incremental import summarise_window
from ope.tasks.state.window import plan_window


def plan_logs(study: Study, logs: Any, last: date | None, question: Question) -> Plan:
    """For `ope.evaluate`: on all the logs, or on the window that ends on `last`."""
    return _planned(*scanned(question.prepared(study), logs, last), last, question)


def plan_nights(config: Config, last: date | None, now: datetime, question: Question) -> Plan:
    """For `ope run`. By default the window ends on the last complete day that the logs hold."""
    config = question.prepared(config.nightly)
    last = last or _last_logged_day(config, last_complete_day(config.window, now))
    window = summarise_window(plan_window(config, last, now, keep=False))
    return _planned(window.plan.study, window.scan, last if window.plan.timed else None, question)


def _last_logged_day(config: Config, yesterday: date) -> date:
    """Folders before the newest are not opened, so the cost does not grow with the logs' history."""
    listing = Listing.of(config.logs, config.window.timezone, date(1900, 1, 1), yesterday, {})
    newest = max((day for day in listing.folders if day <= yesterday), default=listing.first)
    listing = replace(listing, parts=[part for part in listing.parts if not part.day or part.day >= newest]).scanned()
    return max((day for day in listing.logged_days if day <= yesterday), default=yesterday)


def _planned(study: Study, scan: Scan, last: date | None, question: Question) -> Plan:
    result = replace(conclude(study, scan), date=last)
    if all(candidate.verdict == "invalid" for candidate in result.candidates.values()):
        raise refusal(result)
    return plan_of(scan.window(study, result.checks), result, question)
