"""From what a pass found to the result."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

import polars as pl

from ope._base import total
from ope.analyse import analyse
from ope.config.study import Study
from ope.errors import Check, InputError, nearest
from ope.gate.checks import Judge, failure, within_bounds
from ope.result import CandidateResult, Result
from ope.tasks.candidates.load import load_policy
from ope.tasks.models.quality import dm_warnings, figures, model_checks
from ope.tasks.models.scored import PRICED_ACTIONS, knows_every_action
from ope.tasks.scan.batches import Job
from ope.tasks.scan.calendar import window_days
from ope.tasks.scan.summarise import Scan, summarise
from ope.tasks.scan.unmatched_events import join_checks
from ope.tasks.sources import frame_part, list_parts
from ope.tasks.sources.duplicates import copies
from ope.tasks.sources.listing import refuse_undated


def conclude(study: Study, reading: Scan, checks: Sequence[Check] = (), judge: Judge = within_bounds) -> Result:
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
    result = analyse(study, reading.days, outside, judge, all_read=not reading.unreadable)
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
        action_shares = None if candidate.is_code else load_policy(study, name).action_shares
    except InputError as error:
        yield from (failure(finding, name) for finding in error.findings)
        return
    if action_shares is not None:
        unseen = action_shares.filter(~pl.col("action").is_in(logged.implode()), pl.col("share") > 0)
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


def look(
    study: Study, logs: Any = None, last: date | None = None, progress: Callable[[int], object] = lambda _: None
) -> Result:
    """Evaluate the window that ends on `last`, or else all the logs. `logs` is a path or a frame."""
    if isinstance(logs, str | os.PathLike):
        study, logs = replace(study, logs=replace(study.logs, path=os.fspath(logs))), None
    zone = study.window.timezone
    parts = list_parts(study.logs, zone) if logs is None else [frame_part(logs)]
    refuse_undated(study.logs, parts)
    events = {name: list_parts(reward.events, zone) for name, reward in study.rewards.items() if reward.events}
    job = Job(parts, window_days(study, last) if last else None, events, datetime.now(UTC))
    reading = summarise(study, job, progress=progress)
    used = [part for part in parts if not reading.part_days.get(part.name, set()).isdisjoint(reading.days)]
    reading.unreadable.update(copies(study.logs, used))
    return replace(conclude(study, reading), date=last)
