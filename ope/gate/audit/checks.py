"""The audit's checks on one window."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ope.errors import Check
from ope.gate.audit.counts import sample_ratio_checks
from ope.gate.audit.dependence import SHARED_DRAWS, dependence_checks
from ope.gate.audit.excess import action_excesses, canary_checks, excess_check, weight_excesses
from ope.gate.audit.meanings import treatment_checks
from ope.gate.window import WindowAnalysis
from ope.inference.support import AUDIT_ALPHA


def checks_of_the_logs(window: WindowAnalysis) -> Iterator[Check]:
    study, logged = window.study, window.whole.logged
    yield from treatment_checks(study.logs, logged)
    exact = list(sample_ratio_checks(study, logged, window.days))
    excesses = [] if exact else action_excesses(study, logged, window.days, AUDIT_ALPHA)
    yield from (*exact, *excess_check(excesses, study.gate.propensity_tolerance))


def checks_of_a_candidate(window: WindowAnalysis, name: str) -> Iterator[Check]:
    study, summary, days = window.study, window.summary(name), window.dated(name)
    yield from excess_check(weight_excesses(study, summary, days, AUDIT_ALPHA), study.gate.propensity_tolerance, name)
    yield from canary_checks(name, window.analyses(name)[0])
    yield from dependence_checks(study.logs, window.whole.logged, name, summary, days)


def with_dependence_first(checks: Sequence[Check]) -> list[Check]:
    """The test of bias takes units to be independent. If they are not, its findings may be chance, so they hold."""
    shared = [each for each in checks if each.check == SHARED_DRAWS and each.observed > (each.high or 0)]
    if not shared:
        return list(checks)

    def softened(check: Check) -> Check:
        is_of_bias = check.check in ("propensity_audit", "production_draws") or check.check.endswith("_weight")
        return replace(check, severity="hold") if is_of_bias and check.kind == "audit" else check

    return [*shared, *(softened(check) for check in checks if check not in shared)]
