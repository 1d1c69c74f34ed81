"""What `ope check` finds: what is wrong with the logs, and how much they can tell."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from math import ceil, isfinite

from ope.config.pipeline import Config
from ope.config.study import LONGEST_WINDOW
from ope.errors import Check, InputError
from ope.expectations.volume import warning
from ope.formatting import counted, figure, one_line, percent
from ope.result import CandidateResult
from ope.tasks.report import terminal, wording
from ope.tasks.scan.calendar import last_complete_day, today
from ope.tasks.scan.evaluate import scan_result
from ope.tasks.scan.unmatched_events import settling_checks
from ope.tasks.scan.weightings import WeightingFigures, compare_weightings
from ope.tasks.state.file_index import Listing
from ope.tasks.state.incremental import job_for, summarise_window
from ope.tasks.state.window import WindowPlan, plan_window
from ope.tasks.validation.window import validate_window

_LABELS = {"invalid": "invalid", "hold": "will hold", "warning": "warning"}


@dataclass(frozen=True, kw_only=True)
class Support:
    """How much the logs can say of one candidate."""

    valid: bool
    ess: float | None
    ess_fraction: float | None
    reward_ess: float | None
    mean_weight: float | None
    max_weight: float | None
    min_ess: float
    ess_per_window: float | None
    days_for_min_ess: int | None
    detectable_lift: float | None  # the least gain that the checked logs would launch four times in five
    detectable_relative_lift: float | None


@dataclass(frozen=True, kw_only=True)
class CheckOutcome:
    valid: bool
    name: str
    rows: int
    counts: dict[str, int]
    notes: dict[str, int]
    checks: list[Check]
    days: list[date]
    run_date: date | None  # what `ope run` must be given, if the logs end before yesterday
    candidates: dict[str, Support]
    weightings: list[WeightingFigures]  # what each would buy, if the logs are of slates


def check_logs(config: Config, last: date | None, now: datetime) -> CheckOutcome:
    """Of the window that ends on `last`, or else of all the logs. The state folder is left alone."""
    logged = [] if last else _logged_days(config)
    window = summarise_window(plan_window(config, last, now, keep=False) if last else _all_logs(config, logged, now))
    plan = window.plan
    result = scan_result(plan.study, window.scan, validate_window(window).checks)
    checks = [*result.checks, *_unchecked(logged, plan)]
    if not last:  # All the logs were read as one window, but each night will have the config's.
        checks = [check for check in checks if check.check != "unsettled_window" or check.severity == "invalid"]
        checks += [replace(check, passed=False) for check in settling_checks(config)]
    if not last and plan.last == today(config.window, now):  # No night sees today until it is over.
        checks = [check for check in checks if check.check != "incomplete_day"]
    days, min_ess = window.days_with_rows, config.gate.min_ess
    ended = not last and days and plan.last < last_complete_day(config.window, now)
    return CheckOutcome(
        valid=not result.invalid,
        name=result.name,
        rows=result.rows,
        counts=result.counts,
        notes=result.notes,
        checks=checks,
        days=days,
        run_date=days[-1] if ended else None,
        candidates={name: _support(each, min_ess, config.window.days) for name, each in result.candidates.items()},
        weightings=[] if result.invalid else compare_weightings(plan.study, job_for(plan, list(window.scan.days))),
    )


def _logged_days(config: Config) -> list[date]:
    with suppress(InputError):  # The window's own listing reports it.
        listing = Listing.of(config.logs, config.window.timezone, date(1900, 1, 1), date.max, {}).scanned()
        return sorted({*listing.days, *listing.folders})  # Stand-in days count here, so that they are reported.
    return []


def _unchecked(logged: list[date], plan: WindowPlan) -> Iterator[Check]:
    future = [day for day in logged if day > plan.last]
    ancient = [day for day in logged if day < plan.days[0]]
    for check, days, when in (("future_dated", future, "after today"), ("too_early", ancient, "over ten years back")):
        if days:
            message = f"Rows dated {when}, from {days[0]} to {days[-1]}, were not checked."
            remedy = "Check the logger's clock, and logs.time_format."
            yield replace(warning(check, len(days), 0, message, remedy), passed=False)


def _all_logs(config: Config, days: list[date], now: datetime) -> WindowPlan:
    days = [day for day in days if day <= today(config.window, now)] or days or [today(config.window, now)]
    first = min(day for day in days if (max(days) - day).days < LONGEST_WINDOW)
    span = replace(config.window, days=(max(days) - first).days + 1)
    return plan_window(replace(config, window=span), max(days), now, keep=False)


def _support(candidate: CandidateResult, min_ess: float, window_days: int) -> Support:
    daily = candidate.ess / len(candidate.days) if candidate.ess and candidate.days else None
    lift, logged = candidate.detectable_lift, candidate.logged_value
    return Support(
        valid=candidate.verdict != "invalid",
        ess=candidate.ess,
        ess_fraction=candidate.ess_fraction,
        reward_ess=candidate.reward_ess,
        mean_weight=candidate.mean_weight,
        max_weight=candidate.max_weight,
        min_ess=min_ess,
        ess_per_window=daily * window_days if daily else candidate.ess,
        days_for_min_ess=max(ceil(min_ess / daily), 1) if daily and isfinite(min_ess) else None,
        detectable_lift=lift,
        detectable_relative_lift=lift / logged if lift is not None and logged and logged > 0 else None,
    )


def show(outcome: CheckOutcome) -> None:
    out, days = terminal.console(), outcome.days
    failed = [check for check in outcome.checks if not check.passed]
    span = f" on {counted(len(days), 'day')}, {days[0]} to {days[-1]}" if days else ""
    passed = f"{len(outcome.checks) - len(failed)} of {len(outcome.checks)} checks pass"
    out.print(f"{one_line(outcome.name)}: {counted(outcome.rows, 'row')}{span}. {passed}.")
    if others := wording.left_out(outcome.counts | outcome.notes):
        out.print(f"Also counted: {one_line(others)}.")
    out.print()
    headings = ("ESS", "Reward ESS", "Mean w", "Max w", "ESS per window", "Needed", "Days to reach it")
    table = terminal.table("Candidate", "Data", "Can detect", *headings, names=2)
    for name, support in outcome.candidates.items():
        figures = (support.ess, support.reward_ess, support.mean_weight, support.max_weight, support.ess_per_window)
        shown = map(figure, (*figures, support.min_ess, support.days_for_min_ess))
        table.add_row(one_line(name), "valid" if support.valid else "invalid", _detectable(support), *shown)
    out.print(table, soft_wrap=False)
    if any(support.detectable_lift for support in outcome.candidates.values()):
        out.print("\nCan detect: the smallest gain that this many rows would launch four times in five.")
    if outcome.weightings:
        _show_weightings(outcome.weightings)
    for check in sorted(failed, key=lambda check: list(_LABELS).index(check.severity)):
        lines = wording.finding_lines([check.finding])
        out.print(terminal.paragraph(_LABELS[check.severity], check.candidate or "logs", lines))
    if last := outcome.run_date:
        out.print(f"\nThe logs end on {last}, and a run is for yesterday by default. Use: ope run --date {last}")


def _show_weightings(weightings: list[WeightingFigures]) -> None:
    out = terminal.console()
    out.print(f"\nWhat each weighting would buy, on the first {counted(max(w.rows for w in weightings), 'row')}:")
    table = terminal.table("Candidate", "Weighting", "Assumes", "ESS", "Width of the lift's bounds", names=3)
    for each in sorted(weightings, key=lambda each: each.candidate):
        width = figure(each.width, digits=3) if each.relative_width is None else percent(each.relative_width)
        assumes = ", ".join(each.assumes) or "nothing"
        table.add_row(one_line(each.candidate), each.weighting, assumes, figure(each.ess, digits=3), width)
    out.print(table, soft_wrap=False)
    for weighting, obstacle in dict.fromkeys((each.weighting, each.obstacle) for each in weightings if each.obstacle):
        out.print(one_line(f"{weighting}: {obstacle}"))


def _detectable(support: Support) -> str:
    if support.detectable_relative_lift is None:
        return figure(support.detectable_lift, "+", 2)
    return percent(support.detectable_relative_lift, "+", 2)
