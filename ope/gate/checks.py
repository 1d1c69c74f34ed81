"""Checks on a window's profile. They are data, so that Great Expectations and `ope.evaluate` judge the same ones."""

from collections.abc import Callable, Iterator, Sequence

from ope import weights
from ope.aggregates.logs import LogSummary
from ope.config.logs import Logs
from ope.data.profile import COLUMN_ABSENT, EVALUATED, PENDING, READ, SET_ASIDE, Profile, Violation
from ope.data.rules import Rule
from ope.errors import Check, Finding
from ope.formatting import counted
from ope.gate.audit.checks import checks_of_a_candidate, checks_of_the_logs
from ope.gate.audit.meanings import joint_checks
from ope.gate.window import WindowAnalysis
from ope.inference.support import support_checks
from ope.weights.candidate_rules import candidate_rules

Judge = Callable[[Sequence[Check]], list[bool]]


def within_bounds(checks: Sequence[Check]) -> list[bool]:
    """The plain judge. NaN fails."""
    return [
        (check.low is None or check.observed >= check.low) and (check.high is None or check.observed <= check.high)
        for check in checks
    ]


def failure(finding: Finding, candidate: str | None = None) -> Check:
    """A fault outside the rows, such as a file that cannot be read."""
    return Check(check=finding.check, candidate=candidate, observed=1, message=finding.message, remedy=finding.remedy)


def window_checks(window: WindowAnalysis) -> Iterator[Check]:
    study, logged = window.study, window.whole.logged
    tolerance = study.logs.max_bad_fraction
    yield from row_checks(logged.profile, weights.rules(study), tolerance, None)
    yield from log_checks(study.logs, logged)
    yield from checks_of_the_logs(window)
    for name in study.candidates:
        summary, rules = window.summary(name), candidate_rules(study, name)
        yield from row_checks(summary.profile, rules, tolerance, name)
        yield from joint_checks(summary.flat_slates, name)
        # The profile also has the incumbent's faults, which do not make this candidate invalid.
        is_invalid = not tolerance and any(rule.name in summary.profile.violations for rule in rules)
        if summary.rewards and not is_invalid:
            yield from checks_of_a_candidate(window, name)
            yield from support_checks(name, window.analyses(name)[0].uncapped)


def row_checks(profile: Profile, rules: Sequence[Rule], tolerance: float, candidate: str | None) -> Iterator[Check]:
    set_aside = profile.counts.get(SET_ASIDE, 0)
    # Rows that were left out before the rules saw them must not dilute the share.
    judged = set_aside + profile.counts.get(EVALUATED, 0) + profile.counts.get(COLUMN_ABSENT, 0)
    rows = counted(judged, "row")
    for column, violation in profile.absent.items():
        where = ", ".join(example.part for example in violation.examples)
        missing = f"Column {column!r} is missing from {where} ({counted(violation.rows, 'row')})"
        message = f"{missing}. {violation.examples[0].seen}"
        remedy = "Name the right column in the config, or derive it with prepare. A file with no header needs header."
        yield Check(
            check="column", column=column, candidate=candidate, observed=violation.rows, message=message, remedy=remedy
        )
    tolerated = set_aside <= tolerance * judged
    for rule in {rule.name: rule for rule in rules}.values():
        violation = profile.violations.get(rule.name, Violation(0, ()))
        if rule.optional and not violation.rows:
            continue
        message = f"Column {rule.column!r} {rule.requirement}"
        if violation.rows:
            message += f": {violation.rows:,} of {rows} fail ({violation})"
        yield Check(
            check=rule.check,
            column=rule.column,
            candidate=candidate,
            severity="warning" if violation.rows and tolerated and rule.tolerable else "invalid",
            observed=violation.rows,
            message=f"{message}.",
            remedy=f"{rule.remedy} {rule.if_negative}" if violation.negative else rule.remedy,
        )
    if tolerance:
        yield Check(
            check="max_bad_fraction",
            candidate=candidate,
            observed=set_aside / max(judged, 1),
            high=tolerance,
            message=f"{set_aside:,} of {rows} were set aside; max_bad_fraction allows {tolerance:.2%}.",
            remedy="Repair the rows named by the other findings.",
        )


def log_checks(logs: Logs, logged: LogSummary) -> Iterator[Check]:
    counts, unit = logged.profile.counts, logs.unit
    rows = counts.get(EVALUATED, 0)
    if not (logged.profile.violations or logged.profile.absent) or rows:
        left_out = "".join(f" {n:,} are {why}." for why, n in counts.items() if n and why not in (READ, EVALUATED))
        message = f"The window holds {counted(rows, 'row')} to evaluate.{left_out}"
        remedy = "Check the path, the date and the window's length."
        if filters := " and ".join(key for key in ("prepare", "where") if getattr(logs, key)):
            remedy = f"Check that some rows pass {filters}, and then the path, the date and the window's length."
        if counts.get(PENDING):
            remedy = "Wait for their events. If the stream's silences are normal, raise its max_silence."
        yield Check(check="rows", observed=rows, low=1, high=None, message=message, remedy=remedy)
    if logged.openings:
        from_zero, from_one = logged.openings["0"], logged.openings["1"]
        yield Check(
            check="missing_step",
            column=logs.sequence,
            observed=from_one if from_zero else 0,
            message=f"Column {logs.place!r} must start at the same number in every {unit}: {from_zero:,} start "
            f"at 0, and {from_one:,} at 1.",
            remedy=f"Restore the first rows, or remove those {unit}s whole.",
        )
    yield Check(
        check="deterministic_logger",
        kind="support",
        severity="warning",
        observed=logged.certain / max(logged.rows, 1),
        high=0.9999,
        message=f"The logger is deterministic: {logged.certain:,} of {counted(logged.rows, 'row')} have propensity 1, "
        "so the logs say nothing of any other action.",
        remedy="Make production explore, and log the probability of each action that it takes.",
    )
