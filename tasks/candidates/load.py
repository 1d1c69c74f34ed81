"""From a candidate's settings to its policy."""

from collections.abc import Sequence
from contextlib import nullcontext

import polars as pl

from ope.config.candidates import Candidate
from ope.config.study import Study
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.tasks.candidates.function import code_policy, failed
from ope.tasks.candidates.marginals import marginal_policy
from ope.tasks.candidates.mlflow_model import load_model
from ope.tasks.candidates.modules import Setting, import_function
from ope.tasks.candidates.policy import Policy, raw, raw_alias
from ope.tasks.candidates.scores import action_column, of_choice, of_scores, of_truth, spelled, uniformly
from ope.tasks.candidates.table import table_policy


def load_policy(study: Study, name: str) -> Policy:
    """Raises `InputError` if the candidate is broken."""
    candidate = study.candidates[name]
    if candidate.target:
        alias = c.target(name)
        return Policy({alias: Column(candidate.target, Kind.NUMBER)}, lambda frame, _: [frame[alias]])
    if study.marginals:
        return marginal_policy(study, study.marginals, candidate)
    if candidate.table:
        return table_policy(candidate, study.logs.action)
    return _from_code(study, candidate) if candidate.is_code else _from_logs(candidate)


def _from_code(study: Study, candidate: Candidate) -> Policy:
    function, features = candidate.function, list(candidate.features)
    what = candidate.model or (function if isinstance(function, str) else "The function")
    setting: Setting = nullcontext
    try:
        if function is None:
            function, signature = load_model(study, what, candidate.form in ("scores", "probabilities"))
            features = features or signature
        elif isinstance(function, str):
            function, setting = import_function(function, study.folder)
    except (Exception, SystemExit) as error:
        raise failed(f"Loading {what}", error, "Check its name, and that what it needs is installed.") from None
    return code_policy(study, candidate, function, features, what, setting)


def _from_logs(candidate: Candidate) -> Policy:
    needs = action_column(candidate.actions)
    if (actions := candidate.uniform) is not None:
        action_shares = _evenly(spelled(actions), 1) if isinstance(actions, tuple) else None
        return Policy(
            action_column(actions), lambda frame, others: uniformly(actions, frame, others), action_shares=action_shares
        )
    if isinstance(candidate.always, bool):
        return Policy(needs, lambda frame, others: of_truth(candidate, frame, others))
    if candidate.always is not None:
        always = pl.Series(spelled([candidate.always]))
        return Policy(
            needs,
            lambda frame, others: of_choice(candidate, always.new_from_index(0, frame.height), frame, others),
            action_shares=_evenly(always.to_list(), 1 - candidate.epsilon),
        )
    if choice := candidate.choice:
        needs |= {c.key(choice): Column(choice, Kind.KEY)}
        return Policy(needs, lambda frame, others: of_choice(candidate, frame[c.key(choice)], frame, others))
    if isinstance(scores := candidate.scores, dict):
        columns = {f"@score:{column}": Column(column, Kind.NUMBER) for column in scores.values()}
        named = [
            pl.col(f"@score:{column}").alias(action)
            for action, column in zip(spelled([*scores]), scores.values(), strict=True)
        ]
        return Policy(columns, lambda frame, others: of_scores(candidate, frame.select(named), frame, others))
    lists = str(scores)
    return Policy(
        needs | raw(lists), lambda frame, others: of_scores(candidate, frame[raw_alias(lists)], frame, others)
    )


def _evenly(actions: Sequence[str], mass: float) -> pl.DataFrame:
    return pl.DataFrame({"action": actions, "share": mass / len(actions)})
