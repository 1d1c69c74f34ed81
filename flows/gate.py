"""Whether a recorded verdict still stands. In any doubt it does not, and an older one never takes its place."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from typing import Any

from ope.config.pipeline import Config
from ope.errors import Finding, ServiceError, nearest, require
from ope.tasks.candidates.fingerprint import candidate_fingerprint
from ope.tasks.scan.calendar import today
from ope.tasks.services.mlflow_address import is_private
from ope.tasks.state.fingerprints import config_versions
from ope.tasks.state.input_files import changed_file
from ope.tasks.state.run_record import STANDING_FORMAT
from ope.tasks.state.runs import RunStore
from ope.tasks.state.schedule import firings_around
from ope.tasks.tracking import verdicts as noticeboard

Standing = Mapping[str, Any]


@dataclass(frozen=True)
class _Record:
    """The last attempt at a day, as the state folder or MLflow has it."""

    order: tuple[str, str] = ("", "")  # its day, and when it finished
    standings: Mapping[str, Standing] = field(default_factory=dict)
    files: Mapping[str, Any] = field(default_factory=dict)
    unfinished: Sequence[date] = ()
    may_lag: bool = False  # whether a later night could have run without leaving a trace here


def ask(config: Config, candidate: str, day: date | None, now: datetime) -> dict[str, Any]:
    """The verdict for that day, or the current one. It is None if there is none, and the reasons say why."""
    known = config.candidates
    require(candidate in known, f"The config has no candidate {candidate!r}.{nearest(candidate, known)}")
    record = _newest(config, day)
    standing = record.standings.get(candidate)
    doubt = (
        _unfinished(standing, record.unfinished, day)
        or _unbound(config.nightly, candidate, standing, day)
        or (standing and not day and _too_old(config, standing, today(config, now)))
        or (standing and not day and record.may_lag and _overdue(config, standing, now))
        or (standing and config.watch.bind_files and _data_changed(config, standing, record.files))
    )
    if doubt or not standing:
        when = standing["date"] if standing else day and str(day)
        return {"candidate": candidate, "date": when, "verdict": None, "reasons": [vars(doubt)]}
    shown = {key: standing[key] for key in ("date", "verdict", "reasons", "finished", "data_fingerprint")}
    return {"candidate": candidate, **shown, **standing["figures"]}


def _newest(config: Config, day: date | None) -> _Record:
    """Other checkouts may write to an MLflow that is not private, so it is asked even if there is a verdict here."""
    store = RunStore(config)
    here = _in_journal(store, day)
    answers = here.order[0] or any(day in (None, each) for each in here.unfinished)
    if is_private(config) and (answers or store.finished()):
        return here
    try:
        standings, unfinished = noticeboard.read(config, day)
    except ServiceError as error:
        if not answers:
            raise
        print(f"warning: {error} Only the state folder's verdicts are known.", file=sys.stderr)
        return replace(here, may_lag=True)
    there = _Record(noticeboard.last_attempt(standings.values()), standings, may_lag=True)
    return replace(there if there.order > here.order else here, unfinished=sorted({*here.unfinished, *unfinished}))


def _in_journal(store: RunStore, day: date | None) -> _Record:
    unfinished, finished = store.unfinished(), [each for each in store.finished() if day in (None, each)]
    if not finished:
        return _Record(unfinished=unfinished)
    if entry := store.entry(finished[-1]):
        return _Record(noticeboard.last_attempt(entry.standings.values()), entry.standings, entry.files, unfinished)
    return _Record((str(finished[-1]), str(datetime.max)), unfinished=unfinished)  # damaged: only a later day outranks


def _run(day: object) -> str:
    return f"Run `ope run --date {day}`." if day else "Run `ope run`."


def _unfinished(standing: Standing | None, unfinished: Sequence[date], day: date | None) -> Finding | None:
    since = standing["date"] if standing else ""
    if found := [each for each in unfinished if (each == day if day else str(each) >= since)]:
        message = f"The last attempt at {found[-1]} is still running, or did not finish."
        return Finding("unfinished", message, f"Wait for it, or else run `ope run --date {found[-1]}`.")
    return None


def _unbound(config: Config, candidate: str, standing: Standing | None, day: date | None) -> Finding | None:
    if not standing or standing.get("format") != STANDING_FORMAT:
        return Finding("never_run", f"No verdict is recorded{f' for {day}' if day else ''}.", _run(day))
    if not {*config_versions(config)} & {*standing["config_versions"]}:
        return Finding("config_changed", f"The config has changed since the verdict of {standing['date']}.", _run(day))
    for name in filter(None, (candidate, config.gate.baseline)):
        if candidate_fingerprint(config, name) != standing["candidate_versions"].get(name):
            message = f"{name} has changed since the verdict of {standing['date']}, or its files are not here."
            return Finding("candidate_changed", message, _run(day))
    return None


def _too_old(config: Config, standing: Standing, today: date) -> Finding | None:
    limit, when = config.gate.max_age_days, standing["date"]
    for subject, day in (("The latest verdict is for", when), ("Its newest logs are from", standing["newest_logs"])):
        if day and (age := (today - date.fromisoformat(day)).days) > limit:
            message = f"{subject} {day}, {age:,} days ago; gate.max_age_days allows {limit}."
            remedy = f"Run `ope run` on current logs, or give both it and the gate that day: --date {day}."
            return Finding("too_old", message, remedy)
    return None


def _overdue(config: Config, standing: Standing, now: datetime) -> Finding | None:
    """Only the schedule can tell of a night that could not reach MLflow, or that ran elsewhere while it is down."""
    due, _ = firings_around(config, now)
    expected, when = due.date() - timedelta(1), standing["date"]
    if date.fromisoformat(when) < expected and datetime.fromisoformat(standing["finished"]) < due:
        message = (
            f"The latest verdict to be found is for {when}, but a run for {expected} was due at {due:%F %H:%M %Z}."
        )
        remedy = f"Run `ope run`, set schedule.cron to when it runs, or ask about that day: --date {when}."
        return Finding("overdue", message, remedy)
    return None


def _data_changed(config: Config, standing: Standing, files: Mapping[str, Any]) -> Finding | None:
    if change := changed_file(config, files):
        return Finding("data_changed", f"{change} since the verdict of {standing['date']}.", _run(standing["date"]))
    return None
