"""The order in which a person reads a result, and what is set side by side."""

from dataclasses import dataclass
from typing import Self, get_args

from ope.errors import Check
from ope.formatting import ABSENT, NOISE, figure, percent
from ope.inference.ab_tests import LiftInterval
from ope.result import CandidateResult, Comparison, Outcome, Result, Segment, Verdict

CandidateResults = dict[str, CandidateResult]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
INCUMBENT = "incumbent"
ANYTHING = "anything"  # what a change could be, if neither bound tells
_WIDEST = 10.0  # A relative bound that lies over 1,000 points from its estimate tells a reader nothing.


@dataclass(frozen=True, kw_only=True)
class ABTest:
    """A night's prediction, beside what a test later showed. Its fields are those of the stored JSON."""

    candidate: str
    date: str
    verdict: Verdict
    run_id: str
    predicted: LiftInterval
    observed: LiftInterval
    note: str = ""

    @property
    def sides(self) -> dict[str, LiftInterval]:
        return {"predicted": self.predicted, "observed": self.observed}


@dataclass(frozen=True)
class Change:
    """A lift and its bounds: as shares of the value to beat where that has a meaning, or else in its own units."""

    relative: bool
    estimate: float | None
    lower: float | None = None
    upper: float | None = None

    @classmethod
    def of(cls, outcome: Outcome, relative: bool = True) -> Self:
        if is_invalid(outcome) or is_incumbent(outcome):
            return cls(relative, None)
        shares = outcome.relative_lift, outcome.relative_lift_lower, outcome.relative_lift_upper
        if relative and any(share is not None for share in shares):
            return cls(True, *shares)
        return cls(False, outcome.lift, outcome.lift_lower, outcome.lift_upper)

    @classmethod
    def over(cls, logged_value: float | None, *amounts: float | None) -> Self:
        """For amounts that the result gives only in the metric's own units."""
        if logged_value and logged_value > NOISE:
            return cls(True, *(amount and amount / logged_value for amount in amounts))
        return cls(False, *amounts)

    def text(self, amount: float | None, sign: str = "+", digits: int = 2) -> str:
        return percent(amount, sign, digits) if self.relative else figure(amount, sign, digits=3)

    @property
    def bounds(self) -> str:
        """Such as "+53% to +62%"."""
        lower, upper = (bound if self._is_telling(bound) else None for bound in (self.lower, self.upper))
        if lower is not None and upper is not None:
            return f"{self.text(lower)} to {self.text(upper)}"
        if upper is not None:
            return f"under {self.text(upper)}"
        if lower is not None and not (self.relative and lower <= -1):
            return f"over {self.text(lower)}"
        return ABSENT if self.lower is None and self.upper is None else ANYTHING

    def _is_telling(self, bound: float | None) -> bool:
        return bound is not None and not (self.relative and abs(bound - (self.estimate or 0)) > _WIDEST)


def is_invalid(outcome: Outcome) -> bool:
    """Logs that failed an audit still give figures, which help to find the fault. They are never shown as a lift."""
    return isinstance(outcome, CandidateResult) and outcome.verdict == "invalid"


def is_incumbent(outcome: Outcome) -> bool:
    """Of the candidates that have an incumbent to beat, only the incumbent itself is held to no limit."""
    return isinstance(outcome, CandidateResult) and outcome.incumbent_value is not None and outcome.status is None


def value_to_beat(outcome: Outcome, segment: Segment | None = None) -> float | None:
    """The incumbent's, or else production's: in all, or in one of the candidate's segments."""
    if outcome.incumbent_value is None:
        return (segment or outcome).logged_value
    if segment is None:
        return outcome.incumbent_value
    return None if segment.value is None or segment.lift is None else segment.value - segment.lift


def sign(outcome: Outcome | Result) -> int:
    return -1 if outcome.goal == "minimize" else 1


def ranked(result: Result) -> CandidateResults:
    """By verdict, then by the pessimistic bound, so that a lucky estimate never comes first. The incumbent is last."""

    def place(name: str) -> tuple[bool, int, float]:
        candidate = result.candidates[name]
        return standing(result, name) == INCUMBENT, VERDICTS.index(candidate.verdict), -candidate.assured_gain

    return {name: result.candidates[name] for name in sorted(result.candidates, key=place)}


def standing(result: Result, name: str) -> str:
    """The verdict. The incumbent's is `hold` only because it cannot launch, so it is called what it is."""
    verdict = result.candidates[name].verdict
    return INCUMBENT if name == result.incumbent and verdict == "hold" else verdict


def listed(result: Result) -> CandidateResults:
    """The ranked candidates, with one member to stand for each family: its best that may launch, or else its first."""
    candidates, chosen = ranked(result), dict(result.best)
    for name, candidate in candidates.items():
        if candidate.family:
            chosen.setdefault(candidate.family, name)
    return {
        name: candidate
        for name, candidate in candidates.items()
        if not candidate.family or name in (chosen[candidate.family], result.baseline, result.incumbent)
    }


def families(result: Result) -> dict[str, CandidateResults]:
    """Each family's members, in the order of their settings."""
    members: dict[str, CandidateResults] = {}
    for name, candidate in sorted(result.candidates.items(), key=lambda pair: pair[1].setting or 0):
        if candidate.family:
            members.setdefault(candidate.family, {})[name] = candidate
    return members


def estimated(result: Result) -> CandidateResults:
    """The listed candidates that have figures."""
    return {name: candidate for name, candidate in listed(result).items() if candidate.estimates}


def valued(result: Result) -> CandidateResults:
    """Those of them whose values may be shown, and not only their weights."""
    return {name: candidate for name, candidate in estimated(result).items() if not is_invalid(candidate)}


def contenders(result: Result) -> CandidateResults:
    """Those of them that have a lift, which the incumbent has not."""
    return {name: candidate for name, candidate in valued(result).items() if name != result.incumbent}


def has_limits(outcome: Outcome) -> bool:
    """Whether a guardrail concerns the value itself."""
    return outcome.at_most is not None or outcome.at_least is not None


def outcomes(result: Result, candidate: CandidateResult) -> dict[str, Outcome]:
    """By metric, with the deciding one first."""
    return {result.reward: candidate, **candidate.rewards}


def rivals(result: Result, name: str) -> dict[str, Comparison]:
    """The candidate's paired difference from each of the other listed ones, seen from its side."""
    pairs = {}
    for pair in result.comparisons:
        if pair.difference is None or pair.lower is None or pair.upper is None:
            continue
        if pair.candidate == name:
            pairs[pair.versus] = pair
        elif pair.versus == name:
            pairs[pair.candidate] = Comparison(
                candidate=name, versus=pair.candidate, difference=-pair.difference, lower=-pair.upper, upper=-pair.lower
            )
    shown = contenders(result)
    return {rival: pairs[rival] for rival in shown if rival in pairs and not is_invalid(result.candidates[name])}


def lead(result: Result, pair: Comparison | None) -> int:
    """1 if the interval says that the pair's candidate is the better, -1 if the worse, and otherwise 0."""
    if pair is None or pair.lower is None or pair.upper is None:
        return 0
    return sign(result) * ((pair.lower > 0) - (pair.upper < 0))


def step_run_out(result: Result, candidate: CandidateResult) -> int | None:
    """The first step, counted from 1, whose effective sample size is below the threshold."""
    return next((step for step, ess in enumerate(candidate.ess_by_step, 1) if ess < (result.min_ess or 0)), None)


def checks(result: Result) -> list[Check]:
    """Less those that passed only because their column is missing."""
    missing = {check.column for check in result.checks if check.check == "column" and not check.passed}
    return [check for check in result.checks if not (check.passed and check.column and check.column in missing)]


def shared_faults(result: Result) -> list[Check]:
    """The failed checks that concern every candidate, which are told once."""
    return [check for check in result.checks if not check.passed and check.candidate is None]
