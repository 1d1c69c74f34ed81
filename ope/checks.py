"""Checks on a window's profile. They are data, so that Great Expectations and `ope.evaluate` judge the same ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ope.errors import Finding
from ope.logged import Logged
from ope.profile import COLUMN_ABSENT, EVALUATED, READ, SET_ASIDE, Breach, Profile
from ope.rules import Rule
from ope.settings.study import Study


@dataclass(frozen=True, kw_only=True)
class Check:
    """A measured number and the bounds that it must keep. The message and remedy speak of the case that it does not."""

    check: str
    column: str | None = None
    candidate: str | None = None  # None if it concerns them all
    kind: Literal["schema", "support", "audit", "watch"] = "schema"
    severity: Literal["invalid", "hold", "warning"] = "invalid"
    observed: float
    low: float | None = None
    high: float | None = 0
    message: str
    remedy: str = ""
    passed: bool | None = None  # set by a judge

    @property
    def finding(self) -> Finding:
        return Finding(self.check, self.message, self.remedy)


Judge = Callable[[Sequence[Check]], list[bool]]


def within_bounds(checks: Sequence[Check]) -> list[bool]:
    """The plain judge. NaN fails."""
    return [
        (check.low is None or check.observed >= check.low) and (check.high is None or check.observed <= check.high)
        for check in checks
    ]


def failure(finding: Finding, candidate: str | None = None) -> Check:
    """A fault that was found outside the rows, such as a file that cannot be read."""
    return Check(check=finding.check, candidate=candidate, observed=1, message=finding.message, remedy=finding.remedy)


def row_checks(profile: Profile, rules: Sequence[Rule], tolerance: float, candidate: str | None) -> Iterator[Check]:
    set_aside = profile.counts.get(SET_ASIDE, 0)
    # Rows that were left out before the rules saw them must not dilute the share.
    judged = set_aside + profile.counts.get(EVALUATED, 0) + profile.counts.get(COLUMN_ABSENT, 0)
    for column, breach in profile.absent.items():
        where = ", ".join(example.part for example in breach.examples)
        message = f"Column {column!r} is missing from {where} ({_rows(breach.rows)}). {breach.examples[0].seen}"
        remedy = "Name the right column in the config, or add it to the logs."
        yield Check(
            check="column", column=column, candidate=candidate, observed=breach.rows, message=message, remedy=remedy
        )
    tolerated = set_aside <= tolerance * judged
    for rule in {rule.name: rule for rule in rules}.values():
        breach = profile.breaches.get(rule.name, Breach(0, ()))
        message = f"Column {rule.column!r} {rule.requirement}"
        if breach.rows:
            message += f": {breach.rows:,} of {_rows(judged)} fail ({_examples(breach)})"
        yield Check(
            check=rule.check,
            column=rule.column,
            candidate=candidate,
            severity="warning" if breach.rows and tolerated and rule.tolerable else "invalid",
            observed=breach.rows,
            message=f"{message}.",
            remedy=rule.remedy,
        )
    if tolerance:
        yield Check(
            check="max_bad_fraction",
            candidate=candidate,
            observed=set_aside / max(judged, 1),
            high=tolerance,
            message=f"{set_aside:,} of {_rows(judged)} were set aside; max_bad_fraction allows {tolerance:.2%}.",
            remedy="Repair the rows named by the other findings.",
        )


def log_checks(study: Study, logged: Logged) -> Iterator[Check]:
    counts, unit = logged.profile.counts, study.logs.unit
    rows = counts.get(EVALUATED, 0)
    if not (logged.profile.breaches or logged.profile.absent) or rows:
        left_out = "".join(f" {n:,} are {why}." for why, n in counts.items() if n and why not in (READ, EVALUATED))
        message = f"The window holds {_rows(rows)} to evaluate.{left_out}"
        remedy = "Check the path, the date and the window's length."
        yield Check(check="rows", observed=rows, low=1, high=None, message=message, remedy=remedy)
    if logged.openings:
        from_zero, from_one = logged.openings["0"], logged.openings["1"]
        yield Check(
            check="missing_step",
            column=study.logs.sequence,
            observed=from_one if from_zero else 0,
            message=f"Column {study.logs.place!r} must start at the same number in every {unit}: {from_zero:,} start "
            f"at 0, and {from_one:,} at 1.",
            remedy=f"Restore the first rows, or remove those {unit}s whole.",
        )
    yield Check(
        check="deterministic_logger",
        kind="support",
        severity="warning",
        observed=logged.certain / max(logged.rows, 1),
        high=0.9999,
        message=f"The logger is deterministic: {_rows(logged.certain)} of {logged.rows:,} have propensity 1, "
        "so the logs say nothing of any other action.",
        remedy="Make production explore, and log the probability of each action that it takes.",
    )


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def _examples(breach: Breach) -> str:
    by_part: dict[str, list[str]] = {}
    for example in breach.examples:
        by_part.setdefault(example.part, []).append(f"row {example.row}: {example.seen}")
    more = ", ..." * (breach.rows > len(breach.examples))
    return "; ".join(f"{part} {', '.join(rows)}" for part, rows in by_part.items()) + more
