"""From a pass over the logs to the result."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

from ope.aggregates.logs import LogSummary
from ope.analyse import checks_of, judged, result_of
from ope.config.source import Held
from ope.config.study import Study
from ope.errors import Check, InputError, require
from ope.expectations.rewards import reward_checks
from ope.gate.audit.checks import with_dependence_first
from ope.gate.checks import failure
from ope.result import Result
from ope.tasks.candidates.audit import production_checks
from ope.tasks.candidates.support import counted_support_check, unlogged_checks, window_shares
from ope.tasks.models.quality import figures, prices_every_action, quality_checks
from ope.tasks.scan.batches import Job
from ope.tasks.scan.calendar import window_days
from ope.tasks.scan.checks import meaning_checks
from ope.tasks.scan.earlier_ids import earlier_days, id_samples, with_earlier_ids
from ope.tasks.scan.late_start import start_checks
from ope.tasks.scan.misdated import misdated_checks, stray_days, with_misdated
from ope.tasks.scan.missing_matches import match_checks, match_notes
from ope.tasks.scan.summarise import Scan, summarise
from ope.tasks.scan.users import with_guessed_user, with_user_of_window
from ope.tasks.slates.examination import examination_figures
from ope.tasks.slates.policies import slate_checks
from ope.tasks.sources import list_parts
from ope.tasks.sources.listing import refuse_undated


def conclude(study: Study, scan: Scan) -> Result:
    return scan_result(study, scan, judged(scan_checks(study, scan)))


def scan_checks(study: Study, scan: Scan) -> list[Check]:
    """Everything that can be checked on a pass, not yet judged."""
    logged = scan.whole.logged
    checks = [failure(finding) for finding in scan.unreadable.values()]
    checks += [failure(finding, name) for name, findings in scan.broken.items() for finding in findings]
    if study.production:
        checks += production_checks(study, logged, scan.days)
    checks += _support_checks(study, scan, logged)
    checks += meaning_checks(study, scan.days)
    checks += slate_checks(study, logged)
    checks += misdated_checks(study.logs, logged)
    checks += reward_checks(study, scan.days)
    checks += match_checks(study, scan.whole)
    checks += start_checks(scan.days)
    checks += quality_checks(figures(logged.fits), study.models.propensity, study.gate.propensity_tolerance)
    return with_dependence_first([*checks, *checks_of(scan.window(study), not scan.unreadable)])


def scan_result(study: Study, scan: Scan, checks: Sequence[Check]) -> Result:
    """`checks` have been judged."""
    fits = scan.whole.logged.fits
    result = result_of(scan.window(study, checks), figures(fits) | examination_figures(fits))
    return replace(result, notes=result.notes | match_notes(scan.whole))


def refusal(result: Result) -> InputError:
    """What makes the input invalid, then what would hold it, which may be the cause, and what no repair would cure."""

    def is_told(check: Check) -> bool:
        return check.severity != "warning" or (check.kind == "support" and not check.candidate)

    failed = [check for check in result.checks if not check.passed and is_told(check)]
    failed.sort(key=lambda check: check.severity != "invalid")
    return InputError(*dict.fromkeys(check.finding for check in failed))


def _support_checks(study: Study, scan: Scan, logged: LogSummary) -> Iterator[Check]:
    if not logged.audit or study.logs.embedding:  # With one, the audit lists categories.
        return
    actions, count = logged.audit.actions, study.production and study.production.count
    for name, candidate in study.candidates.items():
        shares = window_shares(scan.whole.candidates[name]) if name in scan.whole.candidates else {}
        if shares and logged.audit.complete:
            yield from unlogged_checks(name, candidate, shares, actions)
        if study.models.reward and prices_every_action(study, candidate, len(actions)):
            message = "The reward model cannot tell this candidate's actions apart, so dm is left out."
            yield Check(
                check="priced_actions", candidate=name, kind="support", severity="warning", observed=0, message=message
            )
        if shares and count:
            yield counted_support_check(name, count, shares, actions)


def evaluate_logs(
    study: Study, logs: Any = None, last: date | None = None, progress: Callable[[int], object] = lambda _: None
) -> Result:
    """Evaluate the window that ends on `last`, or else all the logs. `logs` is a path or a frame."""
    return replace(conclude(*scanned(study, logs, last, progress)), date=last)


def scanned(
    study: Study, logs: Any, last: date | None, progress: Callable[[int], object] = lambda _: None
) -> tuple[Study, Scan]:
    """The study, with what the logs' columns add to it, and the pass over them."""
    if isinstance(logs, str | os.PathLike):
        require(not os.fspath(logs).endswith(".toml"), f"{logs} is a config, not logs; pass it as config=.")
        study = replace(study, logs=replace(study.logs, path=os.fspath(logs)))
    elif logs is not None:
        study = replace(study, logs=replace(study.logs, path=Held(logs), table=None, format=None))
    zone = study.window.timezone
    parts = list_parts(study.logs, zone)
    refuse_undated(study.logs, parts)
    days = window_days(study.window, last) if last else None
    study = with_user_of_window(study, parts, days) if days else with_guessed_user(study, parts)
    events = {name: list_parts(reward.events, zone) for name, reward in study.rewards.items() if reward.events}
    job = Job(parts, days, events, datetime.now(UTC))
    scan = summarise(study, job, progress=progress)
    if days:
        earlier = earlier_days(study, scan, days[0])
        holding = [part for part in parts if scan.part_days.get(part.name, set()).intersection(earlier)]
        scan = with_earlier_ids(scan, id_samples(study, holding, earlier).values() if holding else ())
        scan = with_misdated(study, scan, parts, stray_days(parts, scan.part_days, days[0], days[-1]))
    return study, scan
