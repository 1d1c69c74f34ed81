"""Policies as rankers, and which policies and settings go with which weighting."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from ope.aggregates.logs import LogSummary
from ope.config.candidates import Candidate
from ope.config.study import Study
from ope.data import sequences
from ope.errors import Check, Finding, InputError, require
from ope.tasks.candidates.action_sets import ActionSets
from ope.tasks.candidates.distribution import Scores
from ope.tasks.candidates.load import load_policy
from ope.tasks.candidates.policy import Policy, knobs, raw, raw_alias
from ope.tasks.candidates.scores import as_lists
from ope.tasks.slates.examination import examination_checks
from ope.weights import layout_of


def as_ranker(policy: Policy, settings: Candidate, study: Study) -> Policy:
    """A policy's quick way to the logged action's probability knows nothing of the slate's other positions."""
    logs, logged = study.logs, policy.logged
    if logs.shown and settings.kind == "choice":
        return _listed_choice(str(settings.choice), settings, study)
    if not (logged and policy.scores):
        return policy
    if logs.action:
        return replace(policy, logged=None)
    if logs.repeats or not (settings.uniform and layout_of(logs).conditional):
        return policy

    def one_of_the_rest(frame: pl.DataFrame) -> pl.Series:
        """Without the items, only a uniform policy gets here."""
        left = (1 / logged(frame)).round() - frame.select(pl.int_range(pl.len()).over(sequences.NUMBER)).to_series()
        return (1 / left).set(left < 1, None)

    return replace(policy, logged=one_of_the_rest)


def _listed_choice(column: str, settings: Candidate, study: Study) -> Policy:
    """A column that holds the candidate's own slate, top first. Its other actions, if named, tie below those."""
    require(not study.logs.repeats, f"{column!r} is read as a ranking, which repeats no item; remove logs.repeats.")
    others = load_policy(study, Candidate(uniform=settings.actions)) if settings.actions else None

    def scores(frame: pl.DataFrame) -> Scores:
        if (lists := as_lists(frame[raw_alias(column)])) is None:
            message = f"Column {column!r} must hold a list on each row: the candidate's slate, top first."
            raise InputError(Finding("choice", message, "Log its whole slate, or give its scores."))
        chosen = ActionSets.listed(lists)
        values = chosen.spread(chosen.starts[1:]) - np.arange(len(chosen.codes), dtype=np.float64)
        rest = others.scores(frame) if others and others.scores else None
        if rest is None or rest.count is not None:
            return Scores(chosen, values, count=rest.count if rest else None)
        sets, _, values = rest.sets.aligned(rest.values, chosen, values)
        return Scores(sets, np.where(sets.spread(np.diff(chosen.starts) > 0), values, np.nan))

    return Policy(raw(column) | knobs(settings) | (others.needs if others else {}), scores)


def check_settings(study: Study) -> None:
    logs = study.logs
    require(
        not (logs.shown and (study.models.declared or study.marginals)),
        "fitted models and marginals are not for logs with shown; give q_logged and propensities as lists instead.",
    )
    if not layout_of(logs).examined:
        return
    why = 'weighting = "position_based" needs to know where a policy puts each item, not only the logged ones'
    require(study.production, f"{why}; declare [production].")
    named = {"production": study.production} | {f"candidates.{name}": each for name, each in study.candidates.items()}
    for where, policy in named.items():
        require(policy and study.knows_every_action(policy), f"{where}: {why}; give its scores or its choices.")
    for policy in filter(None, [study.production, *(study.candidates[name] for name in study.canaries)]):
        require(
            not study.canaries or logs.shown or policy.uniform or policy.form in ("scores", "action"),
            "a canary needs the probability of each whole slate, which probabilities for each position do not give. "
            "Give [production] and the canary by their scores or choices, or log a row for each slate.",
        )


def slate_checks(study: Study, logged: LogSummary) -> Iterator[Check]:
    """Whether the weighting suits the logs."""
    yield from examination_checks(logged.fits, study.logs.examination)
    production, logs = study.production, study.logs
    several = logged.propensities is not None and logged.propensities.sum() > sum(logged.openings.values())
    never_repeats = production and study.knows_every_action(production) and not logs.repeats
    # The pseudo-inverse weight is a sum of ratios only if production fills each position on its own.
    if "independent_draws" in layout_of(logs).assumes and never_repeats and several:
        yield Check(
            check="independent_draws",
            kind="support",
            severity="hold",
            observed=1,
            message='weighting = "pseudo_inverse" is biased here: it needs positions that are filled independently, '
            "and [production] never shows an item twice.",
            remedy='Use "whole", or with a reward for each position "cascade", "independent" or "position_based". '
            "If each position is drawn on its own, set logs.repeats.",
        )
