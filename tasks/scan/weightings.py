"""What each weighting of slates would buy on the same logs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

from ope.config.candidates import Candidate
from ope.config.logs import SAMPLED_WEIGHTINGS, AssumptionName, Logs, Weighting
from ope.config.study import Study
from ope.errors import InputError
from ope.tasks.scan.batches import Job
from ope.tasks.scan.evaluate import conclude
from ope.tasks.scan.summarise import summarise
from ope.weights import layout_of

_MOST_ROWS = 100_000  # Each weighting takes a pass of its own, and these are enough to compare them.
_MOST_SAMPLED_ROWS = 5000  # A sampler's rows cost far more.
_AGAINST = ("examination", "independent_draws")  # the checks that speak against a weighting itself
_OTHER_PROBABILITIES = "It needs other probabilities than those logged; give both policies by their scores."


@dataclass(frozen=True, kw_only=True)
class WeightingFigures:
    """One candidate under one weighting."""

    weighting: Weighting
    candidate: str
    assumes: tuple[AssumptionName, ...]
    rows: int = 0  # that the figures rest on
    ess: float | None = None
    lift: float | None = None
    width: float | None = None  # from the lift's lower bound to its upper
    relative_width: float | None = None  # as a share of production's value
    obstacle: str | None = None  # why the weighting cannot decide on these logs


def compare_weightings(study: Study, job: Job) -> list[WeightingFigures]:
    """On the job's first rows. It is empty unless the logs hold slates."""
    weightings = get_args(Weighting) if study.logs.ranked else ()
    job = replace(job, most_rows=_MOST_ROWS)
    if weightings and any(policy and policy.sampler for policy in (study.production, *study.candidates.values())):
        weightings, job = SAMPLED_WEIGHTINGS, replace(job, most_rows=_MOST_SAMPLED_ROWS)
    return [each for weighting in weightings for each in _under(weighting, study, job)]


def _under(weighting: Weighting, study: Study, job: Job) -> Iterator[WeightingFigures]:
    logs = replace(study.logs, weighting=weighting, examination=())
    logs = study.logs if weighting == study.logs.weighting else logs
    figures = partial(WeightingFigures, weighting=weighting, assumes=tuple(layout_of(logs).assumes))
    candidates = {name: each for name, each in study.candidates.items() if _suits(each, study, logs)}
    result, obstacle = None, _OTHER_PROBABILITIES
    if candidates and _suits(study.production, study, logs):
        try:
            weighted = replace(study, logs=logs, candidates=candidates, gate=replace(study.gate, baseline=None))
            result = conclude(weighted, summarise(weighted, job))
        except InputError as error:
            obstacle = error.findings[0].message
    for name in study.candidates:
        if result is None or name not in result.candidates:
            yield figures(candidate=name, obstacle=obstacle)
            continue
        candidate = result.candidates[name]
        against = (each for each in candidate.reasons if candidate.verdict == "invalid" or each.check in _AGAINST)
        yield figures(
            candidate=name,
            rows=result.rows,
            ess=candidate.ess,
            lift=candidate.lift,
            width=_width(candidate.lift_lower, candidate.lift_upper),
            relative_width=_width(candidate.relative_lift_lower, candidate.relative_lift_upper),
            obstacle=next((each.message for each in against), None),
        )


def _suits(policy: Candidate | None, study: Study, logs: Logs) -> bool:
    """A probability that is given, and not worked out, is either conditional or marginal."""
    same_meaning = layout_of(logs).conditional == layout_of(study.logs).conditional
    if same_meaning or not (policy and study.knows_every_action(policy)) or logs.repeats:
        return same_meaning
    return bool(logs.shown or policy.form == "scores" or policy.epsilon or policy.uniform)


def _width(lower: float | None, upper: float | None) -> float | None:
    return None if lower is None or upper is None else upper - lower
