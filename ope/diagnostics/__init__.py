"""What the diagnostics keep beside a candidate's summaries. Each part is made only if it was asked for."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ope._base import Additive
from ope.aggregates.grouped import GroupedSums
from ope.aggregates.summary import RewardSummary, by_label
from ope.aggregates.transitions import Transitions
from ope.config.study import Study
from ope.data import columns as c
from ope.data.batch import Batch
from ope.diagnostics import loggers, regularised
from ope.diagnostics.exploration import ByPropensity
from ope.diagnostics.risk import Returns
from ope.errors import Finding
from ope.estimators.state_weights import StateWeights
from ope.inference.analysis import RewardAnalysis
from ope.result import CandidateResult
from ope.weights.units import Units


@dataclass(frozen=True)
class Extras(Additive):
    """All but `transitions` are on the deciding reward."""

    variants: dict[str, RewardSummary] = field(default_factory=dict)
    loggers: GroupedSums | None = None
    transitions: Transitions | None = None
    returns: Returns | None = None
    by_propensity: ByPropensity | None = None

    @cached_property
    def state_weights(self) -> StateWeights | None:
        """Kept here so that the checks and the verdict solve the chains only once."""
        return StateWeights(self.transitions) if self.transitions else None


def gather(batch: Batch, study: Study, name: str, units: Units[Any]) -> Extras:
    logs = study.logs
    return Extras(
        regularised.gather(batch, study, name, units),
        by_label(units, *batch.cells(c.LOGGER, logs.logger)) if logs.logger else None,
        Transitions.of(batch, study, name) if logs.markov_state else None,
        Returns.of(units) if study.sweep.risk else None,
        ByPropensity.of(batch, study, name) if study.sweep.by_propensity else None,
    )


def report(result: CandidateResult, extras: Extras, analysis: RewardAnalysis, name: str) -> CandidateResult:
    """The result, with the diagnostics' figures."""
    sweep, logs = analysis.study.sweep, analysis.study.logs
    variants, warnings = list(regularised.report(extras.variants, analysis, name)), list(result.warnings)
    if extras.loggers:
        variants += loggers.variance_weighted(extras.loggers, analysis)
        result = replace(result, loggers=loggers.figures(extras.loggers, analysis))
    if returns := extras.returns:
        risk = [returns.risk(level, analysis.reward.sign, not logs.user) for level in sorted({*sweep.risk})]
        result = replace(result, risk=risk, distribution=returns.distribution())
    if not analysis.uncapped.has_model and (idle := sorted({"switch", "shrinkage"} & sweep.regularisers.keys())):
        message = f"There is no estimate with {' or '.join(idle)} weights, which need a reward model."
        remedy = "Give q_logged and v_target, or fit a model under [models.reward]."
        warnings.append(Finding("reward_model", message, remedy))
    return replace(result, variants=variants, warnings=warnings)
