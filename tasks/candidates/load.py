"""From a candidate's settings to its policy. A kind of candidate is a loader, and an entry in `KINDS`."""

from collections.abc import Callable
from dataclasses import replace

from ope.config.candidates import Candidate
from ope.config.study import Study
from ope.data.columns import Column, Kind
from ope.errors import require
from ope.tasks.candidates.choices import always_policy, choice_policy, uniform_policy
from ope.tasks.candidates.function import function_policy, model_policy
from ope.tasks.candidates.marginals import marginal_policy
from ope.tasks.candidates.policy import Policy, knobs
from ope.tasks.candidates.sampler import with_sampler
from ope.tasks.candidates.scores import scores_policy
from ope.tasks.candidates.table import table_policy


def _target_policy(_: Study, candidate: Candidate) -> Policy:
    alias = f"@given:{candidate.target}"
    return Policy({alias: Column(str(candidate.target), Kind.NUMBER)}, logged=lambda frame: frame[alias])


# By the key that declares the kind.
KINDS: dict[str, Callable[[Study, Candidate], Policy]] = {
    "target": _target_policy,
    "uniform": uniform_policy,
    "always": always_policy,
    "choice": choice_policy,
    "scores": scores_policy,
    "probabilities": scores_policy,
    "table": table_policy,
    "function": function_policy,
    "model": model_policy,
    "sampler": lambda study, candidate: Policy({}),  # one without scores
}


def load_policy(study: Study, candidate: Candidate) -> Policy:
    """Raises `InputError` if the candidate is broken."""
    if not candidate.knob_columns:
        return _with_fixed_knobs(study, candidate)
    # Scores do not depend on the knobs, so any will do for loading. The quick way to the logged action does.
    policy = _with_fixed_knobs(study, replace(candidate, temperature=None, epsilon=0.0))
    require(
        policy.knows_every_action and study.logs.action,
        f"a temperature or epsilon from the column {candidate.knob_columns[0]!r} needs logs.action, and the score of "
        "every action. Name the action's column, or give a number.",
    )
    return replace(policy, needs=policy.needs | knobs(candidate), logged=None, action_shares=None)


def _with_fixed_knobs(study: Study, candidate: Candidate) -> Policy:
    if study.marginals and not candidate.target:
        return marginal_policy(study, study.marginals, candidate)
    policy = KINDS[candidate.kind](study, candidate)
    return with_sampler(study, candidate, policy) if candidate.sampler else policy
