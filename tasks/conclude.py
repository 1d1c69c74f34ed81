"""From what a pass found to the result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from ope.additive import total
from ope.assess import assess
from ope.checks import Check, Judge, failure, within_bounds
from ope.errors import InputError, nearest
from ope.result import CandidateResult, Result
from ope.settings.study import Study
from ope.tasks.models.quality import dm_warnings, figures, model_checks
from ope.tasks.models.scored import PRICED_ACTIONS, knows_every_action
from ope.tasks.policies.load import load_policy
from ope.tasks.summarise import Reading
from ope.tasks.unmatched import join_checks


def conclude(study: Study, reading: Reading, checks: Sequence[Check] = (), judge: Judge = within_bounds) -> Result:
    faults = [failure(finding) for finding in reading.unreadable.values()]
    faults += [failure(finding, name) for name, findings in reading.broken.items() for finding in findings]
    audit = total(day.logged.audit for day in reading.days.values())
    actions = audit.actions if audit else pl.Series(dtype=pl.String)
    if audit and audit.complete and not study.logs.embedding:  # with one, it lists categories
        faults += (
            c for name in study.candidates if name not in reading.broken for c in _unlogged(study, name, actions)
        )
    models = figures(total(day.logged.fits for day in reading.days.values()) or {})
    outside = [*faults, *checks, *join_checks(study, reading.days), *model_checks(study, models)]
    result = assess(study, reading.days, outside, judge, all_read=not reading.unreadable)
    candidates = {name: _with_fair_dm(study, name, found, len(actions)) for name, found in result.candidates.items()}
    return replace(result, candidates=candidates, models=result.models | models)


def _with_fair_dm(study: Study, name: str, found: CandidateResult, actions: int) -> CandidateResult:
    """A fitted model's `dm` has no honest standard error, since nearly all its error is the model's. Where the model
    cannot price the candidate's actions, `dm` would be production's value, and is left out. `dr` is right either way.
    """
    if not study.models.reward:
        return found
    priced = study.logs.episode or (0 < actions <= PRICED_ACTIONS and knows_every_action(study, name, actions))
    shown = priced and found.ess and not any(warning.check == "unlogged_actions" for warning in found.warnings)
    estimates = [replace(each, stderr=None) if each.estimator == "dm" else each for each in found.estimates]
    found = replace(found, estimates=[each for each in estimates if shown or each.estimator != "dm"])
    return replace(found, warnings=[*found.warnings, *dm_warnings(found)])


def _unlogged(study: Study, name: str, logged: pl.Series) -> Iterator[Check]:
    """The candidate's probability on actions that the logs never show, where that is known without the rows."""
    candidate, examples = study.candidates[name], ""
    try:
        habits = None if candidate.is_code else load_policy(study, name).habits
    except InputError as error:
        yield from (failure(finding, name) for finding in error.findings)
        return
    if habits is not None:
        unseen = habits.filter(~pl.col("action").is_in(logged.implode()), pl.col("share") > 0)
        mass, names = float(unseen["share"].sum()), unseen.sort("share", "action", descending=True)["action"].head(3)
        if len(names):
            examples = f", such as {', '.join(map(repr, names))}"
    elif isinstance(candidate.uniform, int):
        mass = max(1 - len(logged) / candidate.uniform, 0)
    else:
        return
    hint = nearest(str(candidate.always), logged.sort().head(1000)) if examples and candidate.always else ""
    yield Check(
        check="unlogged_actions",
        candidate=name,
        kind="support",
        severity="warning",
        observed=mass,
        high=1e-9,
        message=f"The candidate puts {mass:.1%} of its probability on actions that were never logged{examples}.{hint}",
        remedy="Have production explore those actions; until then the gate prices them at the worst reward.",
    )
