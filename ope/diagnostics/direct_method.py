"""What may be said of `dm` when the reward model was fitted here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ope.errors import Check, Finding
from ope.result import CandidateResult


def with_fair_dm(candidate: CandidateResult, name: str, checks: Sequence[Check], episodes: bool) -> CandidateResult:
    """A fitted model's `dm` has no honest standard error, since nearly all its error is the model's. Where the model
    cannot price the candidate's actions, `dm` would be production's value, and is left out. `dr` is right either way.
    """
    passed = {check.check: check.passed for check in checks if check.candidate == name}
    # Long episodes may leave no whole path with any weight, which is just when a model is wanted.
    matches_an_action = candidate.ess or any(candidate.ess_by_step)
    shown = (episodes or passed.get("priced_actions")) and passed.get("unlogged_actions", True) and matches_an_action
    estimates = [replace(each, stderr=None) if each.estimator == "dm" else each for each in candidate.estimates]
    candidate = replace(candidate, estimates=[each for each in estimates if shown or each.estimator != "dm"])
    return replace(candidate, warnings=[*candidate.warnings, *_warnings(candidate)])


def _warnings(candidate: CandidateResult) -> Iterator[Finding]:
    """A model can predict rewards well and still miss what the candidate changes. `dr` shows by how much."""
    uncapped = {each.estimator: each for each in candidate.estimates if each.cap is None}
    dm, dr = uncapped.get("dm"), uncapped.get("dr")
    if not dm or not dr or dm.value is None or dr.value is None or dr.stderr is None:
        return
    if abs(dm.value - dr.value) > max(3 * dr.stderr, abs(candidate.lift or 0) / 2, 1e-4 * abs(dr.value)):
        message = (
            f"The model's own estimate, dm, is {dm.value:.4g}, but the logs correct it to {dr.value:.4g}: ignore dm."
        )
        yield Finding("reward_model", message, "Give the model the features that the candidate acts on.")
