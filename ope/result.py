"""The result of an evaluation. Figures that do not exist, such as 0 / 0, are None: never NaN or infinite."""

import datetime
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from math import inf, isfinite
from pathlib import Path
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Literal,
    Protocol,
    Self,
    TypedDict,
    get_args,
    get_origin,
    get_type_hints,
)

from ope.errors import Check, Finding

if TYPE_CHECKING:
    import polars as pl

Goal = Literal["maximize", "minimize"]
Status = Literal["pass", "fail", "open"]
Verdict = Literal["launch", "hold", "reject", "invalid"]


def finite(number: float | None) -> float | None:
    return float(number) if number is not None and isfinite(number) else None


def plain(value: Any) -> Any:
    """Dictionaries, lists and scalars that `json` can write."""
    if isinstance(value, float):
        return finite(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in fields(value)}
    return value.isoformat() if isinstance(value, datetime.date) else value


_hints = cache(get_type_hints)


def _typed(kind: Any, value: Any) -> Any:
    """The reverse of `plain`. A field that an earlier release did not write takes its default."""
    if value is None:
        return None
    if isinstance(kind, UnionType):
        return _typed(get_args(kind)[0], value)
    if get_origin(kind) is list:
        return [_typed(get_args(kind)[0], item) for item in value]
    if get_origin(kind) is dict:
        return {key: _typed(get_args(kind)[1], item) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{key: _typed(hint, value[key]) for key, hint in _hints(kind).items() if key in value})
    return datetime.date.fromisoformat(value) if kind is datetime.date else value


@dataclass(frozen=True, kw_only=True)
class Figures:
    """A base for records whose floats are cleaned as they are made."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, float):
                object.__setattr__(self, name, finite(value))

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(self))


@dataclass(frozen=True, kw_only=True)
class Estimate(Figures):
    """One estimator's value at one cap on the weights, from `CandidateResult.estimate`.

    `stderr` leaves out the bias that the cap causes, so the verdict uses the bounds of `Outcome` instead.
    """

    estimator: str
    cap: float | None  # None for uncapped weights
    value: float | None
    stderr: float | None
    chosen_by: list[str] = field(default_factory=list)  # the rules of `sweep.choose` that pick this cap
    possible: bool = True  # false if no policy could earn this value: estimators are not held to the reward's range


@dataclass(frozen=True, kw_only=True)
class Variant(Figures):
    """An estimate under weights other than the gate's, from `CandidateResult.variant`.

    Variants cover the deciding reward and have no caps. Only `state_ips` can decide a verdict.
    """

    estimator: str
    parameter: float | None = None  # the lambda or bandwidth
    value: float | None
    stderr: float | None
    ess: float | None = None
    mean_weight: float | None
    chosen_by: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Logger(Figures):
    """The candidate on one logging policy's rows."""

    logger: str
    rows: int  # or episodes or slates
    ess: float | None
    mean_weight: float | None
    logged_value: float | None
    value: float | None  # ips; for episodes, pdis
    stderr: float | None


@dataclass(frozen=True, kw_only=True)
class Risk(Figures):
    level: float  # the share of returns, from the worst end
    quantile: float | None
    cvar: float | None  # the mean of that share
    cvar_stderr: float | None  # absent when rows of one user depend on each other
    tail_ess: float | None  # about how many returns these figures rest on
    logged_quantile: float | None
    logged_cvar: float | None


@dataclass(frozen=True, kw_only=True)
class Return(Figures):
    value: float
    share: float | None  # of the candidate's returns that are at most this
    logged_share: float


@dataclass(frozen=True, kw_only=True)
class Cap(Figures):
    cap: float | None
    quantile: float | None = None  # if the cap was asked for as one
    rows_clipped: float | None  # as a share of all rows
    weight_lost: float | None  # as a share of all weight
    ess: float | None  # of the clipped weights; for display only


@dataclass(frozen=True, kw_only=True)
class Segment(Figures):
    """A candidate on the rows that have the value `segment` in the column `column` of `logs.segments`.

    The figures mean what those of `CandidateResult` do. `harmed` says that the lift is surely on the wrong side of 0,
    at 2.5% shared among all segments. It never changes the verdict.
    """

    column: str
    segment: str
    rows: int  # or episodes or slates
    ess: float | None
    mean_weight: float | None
    logged_value: float | None
    value: float | None
    lift: float | None
    lift_lower: float | None
    lift_upper: float | None
    harmed: bool


@dataclass(frozen=True, kw_only=True)
class DayFigures(Figures):
    date: datetime.date
    rows: int
    ess: float | None
    mean_weight: float | None
    lift: float | None
    lift_stderr: float | None


@dataclass(frozen=True, kw_only=True)
class Outcome(Figures):
    """A candidate's value and lift on one reward, with their bounds.

    Figures are in the reward's units, per row, episode or slate. A figure that does not exist is None. A lift is the
    candidate's value less that of the policy to beat, so a good lift is negative when `goal` is "minimize".
    """

    logged_value: float | None = None  # production's value on this candidate's rows
    value: float | None = None  # the candidate's estimated value
    lower: float | None = None  # with `upper`, its 95% interval
    upper: float | None = None
    bound_lower: float | None = None  # with `bound_upper`, limits that assume nothing about support
    bound_upper: float | None = None
    incumbent_value: float | None = None  # the value of `gate.incumbent`, on the same rows
    lift: float | None = None  # the value less production's, or less the incumbent's if there is one
    lift_lower: float | None = None  # with `lift_upper`, the gate's bounds on the lift
    lift_upper: float | None = None
    # With `relative_lift_lower` and `relative_lift_upper`, the same as shares of the value to beat, if that is above 0.
    relative_lift: float | None = None
    relative_lift_lower: float | None = None
    relative_lift_upper: float | None = None
    reward_ess: float | None = None  # about how many rewards the estimate rests on
    goal: Goal = "maximize"  # whether more or less of the reward is better
    per: str | None = None  # the denominator, if it is a ratio of totals
    rate: bool = False  # whether the reward is a share, such as a click rate
    margin: float | None = None  # how much worse the candidate may be, in the reward's units
    at_most: float | None = None  # with `at_least`, the limits on the value itself
    at_least: float | None = None
    gate_lower: float | None = None  # with `gate_upper`, the bounds on the value that must keep those limits
    gate_upper: float | None = None
    status: Status | None = None  # the result against the margin and limits; absent if the reward is only reported

    @property
    def assured_gain(self) -> float:
        """The pessimistic bound on the lift, turned so that more is better."""
        if self.goal == "maximize":
            return -inf if self.lift_lower is None else self.lift_lower
        return -inf if self.lift_upper is None else -self.lift_upper


@dataclass(frozen=True, kw_only=True)
class WeightBin:
    low: float  # the bin runs to twice this; the first and last bins are open-ended
    units: int


@dataclass(frozen=True, kw_only=True)
class Assumption:
    """Something that must be true for a verdict to be right.

    `name` is for programs and `sentence` for people.
    """

    name: str
    sentence: str
    checked: bool  # whether the logs were tested for it; if not, it is taken on trust


@dataclass(frozen=True, kw_only=True)
class CandidateResult(Outcome):
    """One candidate's verdict, its reasons, and its `Outcome` on the deciding reward.

    Read `verdict` and `reasons` first, then `lift` with its bounds, and beside a launch the `assumptions`. The other
    rewards' outcomes are in `rewards`. An invalid candidate may have no figures.
    """

    verdict: Verdict  # the gate's answer
    reasons: list[Finding]  # why the candidate has that verdict
    warnings: list[Finding] = field(default_factory=list)  # findings that do not change the verdict
    assumptions: list[Assumption] = field(default_factory=list)  # what must be true for the verdict to be right
    more_days: int | None = None  # how many days to wait, if more logs can settle a hold
    detectable_lift: float | None = None  # the least gain that logs like these would launch four times in five
    # Rows read, evaluated and left out for this candidate, of those that passed the logs' own rules.
    counts: dict[str, int] = field(default_factory=dict)
    family: str | None = None  # with `knob` and `setting`, its place in a family
    knob: str | None = None
    setting: float | None = None
    unsupported: float | None = None  # its probability on actions that production could not take, if known
    effective_users: float | None = None  # with `largest_user_share`, how the units are spread over users
    largest_user_share: float | None = None
    ess: float | None = None  # with `ess_fraction`, the effective sample size of uncapped weights
    ess_fraction: float | None = None
    mean_weight: float | None = None  # near 1, unless the candidate does what production never does
    max_weight: float | None = None  # with `max_weight_share`, the largest weight, and its share of all
    max_weight_share: float | None = None
    negligible_share: float | None = None  # the share of units whose weight is under 0.01
    negative_share: float | None = None  # the share of slates whose pseudo-inverse weight is below 0
    pareto_k: float | None = None  # the shape of the weights' tail
    estimates: list[Estimate] = field(default_factory=list)  # every estimator at every cap
    sweep: list[Cap] = field(default_factory=list)  # what each cap costs
    rewards: dict[str, Outcome] = field(default_factory=dict)  # the other rewards, with the fields above `verdict`
    segments: list[Segment] = field(default_factory=list)  # figures by segment; an episode's is that of its first step
    days: list[DayFigures] = field(default_factory=list)  # the window, day by day
    # With `units_by_step`, the ESS and the number of units at each step or position.
    ess_by_step: list[float] = field(default_factory=list)
    units_by_step: list[int] = field(default_factory=list)
    weight_histogram: list[WeightBin] = field(default_factory=list)  # how many weights lie in each power of two
    # The share of all weight in the largest 1, 3, 10, ... weights.
    largest_shares: dict[str, float] = field(default_factory=dict)
    variants: list[Variant] = field(default_factory=list)  # estimates under other weights, such as `state_ips`
    loggers: list[Logger] = field(default_factory=list)  # the candidate on each logging policy's rows
    risk: list[Risk] = field(default_factory=list)  # the worst returns
    # Up to 256 points of both policies' cumulative distributions.
    distribution: list[Return] = field(default_factory=list)

    def estimate(self, estimator: str, cap: float | None = None) -> Estimate:
        """The estimate of that name, such as "snips", at that cap or else uncapped. Raises KeyError if it is absent."""
        return {(each.estimator, each.cap): each for each in self.estimates}[estimator, cap]

    def variant(self, estimator: str, parameter: float | None = None) -> Variant:
        """The variant of that name, at that lambda or bandwidth if it has one. Raises KeyError if it is absent."""
        return {(each.estimator, each.parameter): each for each in self.variants}[estimator, finite(parameter)]


@dataclass(frozen=True, kw_only=True)
class Comparison(Figures):
    """The value of `candidate` less that of `versus`, paired by row, with a 95% interval for this pair alone."""

    candidate: str
    versus: str
    difference: float | None
    lower: float | None
    upper: float | None


class RewardQuality(TypedDict):
    rows: int
    rmse: float | None
    r2: float | None


class CalibrationBin(TypedDict):
    low: float
    high: float
    pairs: int
    predicted: float
    observed: float


class PropensityQuality(TypedDict):
    rows: int
    log_loss: float | None
    log_loss_without_features: float | None
    calibration_error: float | None
    calibration: list[CalibrationBin]


class Examination(TypedDict):
    by_position: list[float]


class ModelQuality(TypedDict, total=False):
    """These are dictionaries, since programs read them as `result.models["reward"]["r2"]`."""

    reward: RewardQuality
    propensity: PropensityQuality
    examination: Examination


class ResultDisplay(Protocol):
    """The ways to show a result. They read the result, so it cannot import them: `ope/__init__.py` supplies them."""

    def text(self, result: "Result") -> str: ...
    def fragment(self, result: "Result") -> str: ...
    def report(self, result: "Result") -> str: ...
    def charts(self, result: "Result") -> Mapping[str, str]: ...
    def frame(self, result: "Result", table: str) -> "pl.DataFrame": ...


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Figures):
    """What `ope.evaluate` returns: each candidate's verdict, reasons and figures, and the checks on the logs.

    Start from `candidates[name]`. A result prints as the terminal's summary, and shows its report in a notebook.
    `to_dict` gives the document of `--json`, `to_frame` a table, and `report` an HTML page. The report, the terminal,
    MLflow and alerts only show what is here.
    """

    _display: ClassVar[ResultDisplay]

    name: str  # the study's name
    date: datetime.date | None = None  # the window's last day
    days_read: list[datetime.date] = field(default_factory=list)  # the days whose logs a night had to read
    unit: str  # what values are per: "row", "episode" or "slate"
    reward: str  # with `goal`, the reward that decides
    goal: Goal
    rows: int  # the rows evaluated
    logged_value: float | None  # production's value
    candidates: dict[str, CandidateResult]  # each candidate's result, by its name
    incumbent: str | None = None  # the candidate that lifts are against, in place of production
    baseline: str | None = None  # with `min_ess`, the gate's settings
    min_ess: float | None = None
    best: dict[str, str] = field(default_factory=dict)  # for each family, its best member that may launch
    comparisons: list[Comparison] = field(default_factory=list)  # paired differences, with 95% intervals
    counts: dict[str, int] = field(default_factory=dict)  # rows by what became of them; "read" is the sum of the others
    notes: dict[str, int] = field(default_factory=dict)  # counts of things other than rows, such as late events
    models: ModelQuality = field(default_factory=ModelQuality)  # out-of-fold quality of what was fitted
    checks: list[Check] = field(default_factory=list)  # every check, passed or not

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> Self:
        """The result whose `to_dict()` this is, from this release or an earlier one."""
        # The first release gave the goal once, for all the candidates.
        candidates = {name: {"goal": document["goal"]} | each for name, each in document["candidates"].items()}
        result: Self = _typed(cls, document | {"candidates": candidates})
        return result

    @property
    def invalid(self) -> bool:
        """Whether any candidate's verdict is `invalid`."""
        return any(candidate.verdict == "invalid" for candidate in self.candidates.values())

    def to_frame(self, table: str = "candidates") -> "pl.DataFrame":
        """One of the result's tables, as a Polars frame.

        "candidates" has a row for each candidate, and "comparisons" for each pair. "estimates", "sweep", "segments",
        "days", "variants", "loggers" and "risk" have a row for each entry of the candidates' list of that name.
        """
        return self._display.frame(self, table)

    def charts(self) -> Mapping[str, str]:
        """The report's charts as SVG, by name: lifts, sweep, clipping, weights, and any families, steps and days."""
        return self._display.charts(self)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write the report as one self-contained HTML file, and return its path."""
        Path(path).write_text(self._display.report(self), encoding="utf-8")
        return Path(path)

    def __repr__(self) -> str:
        return self._display.text(self)

    def _repr_html_(self) -> str:
        return self._display.fragment(self)
