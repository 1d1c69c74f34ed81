"""Whether a recorded verdict still stands. In any doubt it does not, and an older one never takes its place."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Any

from ope.config.pipeline import Config
from ope.errors import Finding, ServiceError, nearest, require
from ope.result import Verdict, plain
from ope.tasks.candidates.fingerprint import candidate_fingerprint, changed_opened, pinned_model
from ope.tasks.scan.calendar import today
from ope.tasks.services.mlflow import is_private
from ope.tasks.state.fingerprints import config_fingerprints, digest
from ope.tasks.state.input_files import changed_file, logs_origin
from ope.tasks.state.run_record import VerdictRecord
from ope.tasks.state.runs import RunStore
from ope.tasks.state.schedule import firings_around
from ope.tasks.tracking import verdicts
from ope.tasks.tracking.verdicts import Attempt

_PREFERENCE = ("launch", "hold", "reject", "invalid", None)


@dataclass(frozen=True)
class Answer:
    candidate: str
    date: date | None
    reasons: list[Finding]
    record: VerdictRecord | None = None  # absent if there is no current verdict, and then the reasons say why
    warnings: list[Finding] = field(default_factory=list)  # what the gate could not check

    @property
    def verdict(self) -> Verdict | None:
        return self.record.verdict if self.record else None

    @property
    def model_uri(self) -> str | None:
        """The version in the registry that was evaluated."""
        return pinned_model(self.record.candidate_versions.get(self.candidate)) if self.record else None

    def to_dict(self) -> dict[str, Any]:
        keys = ("candidate", "date", "verdict", "reasons", "warnings", "model_uri")
        document = {key: getattr(self, key) for key in keys}
        if record := self.record:
            document |= {
                "assumptions": record.assumptions,
                "finished": record.finished,
                "data_fingerprint": record.data_fingerprint,
                **vars(record.figures),
            }
        return dict(plain(document))


def ask(config: Config, name: str, day: date | None, now: datetime) -> Answer:
    """The verdict for that day, or the current one. A family's name stands for its best member."""
    families = {candidate.family for candidate in config.candidates.values() if candidate.family}
    known = [*config.candidates, *sorted(families)]
    require(name in known, f"The config has no candidate {name!r}.{nearest(name, known)}")
    members = [member for member, candidate in config.candidates.items() if candidate.family == name]
    return best(map(_Gate(config, day, now).answer, [name] if name in config.candidates else members))


def ask_all(config: Config, day: date | None, now: datetime) -> list[Answer]:
    """The incumbent is in service already, so it is left out unless it is the only candidate."""
    names = [name for name in config.candidates if name != config.gate.incumbent]
    return list(map(_Gate(config, day, now).answer, names or config.candidates))


def best(answers: Iterable[Answer]) -> Answer:
    """The one that is nearest to a launch."""
    return min(answers, key=lambda each: (_PREFERENCE.index(each.verdict), each.record.rank if each.record else 0))


def recorded_here(store: RunStore, day: date) -> Attempt:
    if not (entry := store.entry(day)):
        return Attempt(day, datetime.max.isoformat(), "")  # It is damaged, and only a later day outranks it.
    return Attempt(day, entry.finished.astimezone(UTC).isoformat(), entry.origin, entry.verdicts)


class _Gate:
    """The attempts that have a say, as the state folder and MLflow have them."""

    def __init__(self, config: Config, day: date | None, now: datetime) -> None:
        self.config, self.day, self.now, self.today = config.nightly, day, now, today(config.window, now)
        self.store, self.warnings = RunStore(config), list[Finding]()
        last = (day if day in self.store.finished() else None) if day else self.store.latest()
        here = [recorded_here(self.store, last)] if last else []
        local = {logs_origin(config), *(attempt.origin for attempt in here)}  # the logs that this machine reads
        shared, marks = self._shared(answers_alone=bool(here or self._relevant(self.store.unfinished(), None)))
        self.origins_seen = sorted({attempt.origin for attempt in (*here, *shared)} - {""})

        declared = config.mlflow.production_logs
        trusted = {declared} if declared else local
        self.attempt = max((each for each in (*here, *shared) if each.origin in trusted), default=None)
        self.is_trusted = bool(declared or self.attempt)
        # Unless production is declared, any other logs may be its own. So the latest night on each has a say.
        latest = {each.origin: each for each in sorted(shared) if each.origin not in trusted}
        self.rivals = [] if declared else sorted(latest.values())
        if self.rivals and not self.attempt and not self.store.finished():
            self.attempt = self.rivals.pop()
        self.reads_the_logs = bool(self.attempt and self.attempt.origin in local)

        counted = {*map(digest, trusted), verdicts.ANY_LOGS}
        marked = [day for day in marks if marks[day] & counted or not self.is_trusted]
        self.unfinished = self._relevant({*self.store.unfinished(), *marked}, self.attempt)

    def _shared(self, answers_alone: bool) -> tuple[list[Attempt], dict[date, set[str]]]:
        """Other checkouts may write to an MLflow that is not private, so it is asked even with a verdict here."""
        if is_private(self.config) and (answers_alone or self.store.finished()):
            return [], {}
        try:
            return verdicts.read(self.config, self.day)
        except ServiceError as error:
            if not answers_alone:
                raise
            self.warnings.append(Finding("mlflow_down", f"{error} Only the state folder's verdicts are known."))
            return [], {}

    def _relevant(self, unfinished: Iterable[date], attempt: Attempt | None) -> list[date]:
        if self.day:
            return [day for day in unfinished if day == self.day]
        since = attempt.date if attempt else date.min
        return sorted(day for day in unfinished if day == since or since < day < self.today)

    def answer(self, name: str) -> Answer:
        record = self.attempt.verdicts.get(name) if self.attempt else None
        doubt = _unfinished(self.unfinished) or self._unbound(name, record)
        if record and not doubt:
            doubt = self._stale(record) or self._disputed(name, record) or self._data_changed
        if doubt or not record:
            return Answer(name, record.date if record else self.day, [doubt] if doubt else [], None, [*self.warnings])
        return Answer(name, record.date, record.reasons, record, [*self.warnings, *self._unchecked(name, record)])

    def _unbound(self, name: str, record: VerdictRecord | None) -> Finding | None:
        """Whether there is no verdict for this config, these policies and the files that they read."""
        run = _run(self.day)
        if not record:
            return self._never_run()
        since = f"since the verdict of {record.date}"
        if not record.origin:
            message = (
                f"The verdict of {record.date} was {record.verdict}, but an earlier release of opegate reached it, "
                "with fewer checks. It needs a new run."
            )
            return Finding("earlier_release", message, run)
        if not {*config_fingerprints(self.config)} & {*record.config_versions}:
            return Finding("config_changed", f"The config has changed {since}.", run)
        for each in filter(None, (name, self.config.gate.baseline)):
            if candidate_fingerprint(self.config, each) != record.candidate_versions.get(each):
                subject = f"{each} or production" if self.config.production else each
                return Finding("candidate_changed", f"{subject} has changed {since}, or its files are not here.", run)
        if path := changed_opened(self.config, record.opened):
            message = f"{path}, which a policy reads, has changed {since} or is not here."
            return Finding("candidate_changed", message, run)
        return None

    def _never_run(self) -> Finding:
        message, declared = "No verdict is recorded", self.config.mlflow.production_logs
        message += f" for {self.day}" if self.day else ""
        if declared and self.origins_seen and declared not in self.origins_seen:
            message += f" on {declared}, which mlflow.production_logs names; only on {'; '.join(self.origins_seen)}"
            return Finding("never_run", f"{message}.", "Run `ope run` where those logs are, or correct that key.")
        return Finding("never_run", f"{message}.", _run(self.day))

    def _stale(self, record: VerdictRecord) -> Finding | None:
        if self.day:
            return None
        for subject, day in (
            ("The latest verdict is for", record.date),
            ("Its newest logs are from", record.newest_logs),
        ):
            if day and (age := (self.today - day).days) > (limit := self.config.gate.max_age_days):
                message = f"{subject} {day}, {age:,} days ago; gate.max_age_days allows {limit}."
                remedy = f"Run `ope run` on current logs, or give both it and the gate that day: --date {day}."
                return Finding("too_old", message, remedy)
        mlflow_down = any(warning.check == "mlflow_down" for warning in self.warnings)
        return (
            _overdue(self.config, record, self.now) if mlflow_down or (self.attempt and self.attempt.run_id) else None
        )

    def _dissent(self, name: str, record: VerdictRecord) -> list[tuple[Attempt, str]]:
        """The runs on other logs that do not give the same verdict for the same thing, and what they say."""
        dissent = []
        for rival in self.rivals:
            other = rival.verdicts.get(name)
            says: str = other.verdict if other and not self._unbound(name, other) else "nothing about this version"
            if (record.date - rival.date).days > self.config.gate.max_age_days:
                if (datetime.fromisoformat(rival.finished).date() - rival.date).days > self.config.gate.max_age_days:
                    continue  # It was too old when it ran, so it is a trial on old logs, not a stalled production.
                says = "nothing that is current"
            if says != record.verdict:
                where = f"on {rival.origin}" if rival.origin else "by an earlier release"
                dissent.append((rival, f"The run for {rival.date} {where} says {says}"))
        return dissent

    def _disputed(self, name: str, record: VerdictRecord) -> Finding | None:
        """The machine that has the logs trusts its own verdict, unless it is an older launch. Others cannot choose."""
        for rival, says in self._dissent(name, record):
            if not self.is_trusted or (record.verdict == "launch" and rival.date > record.date):
                message = f"{says}, but the run for {record.date} on {record.origin} says {record.verdict}."
                remedy = "Set mlflow.production_logs to the logs that are production's, spelled as they are here."
                return Finding("other_logs", message, remedy)
        return None

    @cached_property
    def _data_changed(self) -> Finding | None:
        attempt = self.attempt
        if not attempt or not self.config.watch.bind_files:
            return None
        try:
            if not self.reads_the_logs:
                raise ServiceError(f"This machine does not read {attempt.origin}.")
            if attempt.run_id:
                files = verdicts.input_files(self.config, attempt.run_id)
            else:
                files = entry.files if (entry := self.store.entry(attempt.date)) else {}
            change = changed_file(self.config, files)
        except ServiceError as error:
            self.warnings.append(Finding("data_unchecked", f"The logs were not checked for changes. {error}"))
            return None
        if change:
            return Finding("data_changed", f"{change} since the verdict of {attempt.date}.", _run(attempt.date))
        return None

    def _unchecked(self, name: str, record: VerdictRecord) -> list[Finding]:
        warnings = [
            Finding("other_logs", f"{says}; those logs are not ours.") for _, says in self._dissent(name, record)
        ]
        model = self.config.candidates[name].model or ""
        if "://" in model and not model.startswith(("models:", "runs:", "file:")):
            message = f"What {model} holds was not checked for changes."
            warnings.append(Finding("model_unchecked", message, "Register the model, and name it as models:/NAME/1."))
        return warnings


def _run(day: date | None) -> str:
    return f"Run `ope run --date {day}`." if day else "Run `ope run`."


def _unfinished(days: Sequence[date]) -> Finding | None:
    if not days:
        return None
    message = f"The last attempt at {days[-1]} is still running, or did not finish."
    return Finding("unfinished", message, f"Wait for it, or else run `ope run --date {days[-1]}`.")


def _overdue(config: Config, record: VerdictRecord, now: datetime) -> Finding | None:
    """Only the schedule can tell of a night that could not reach MLflow, or that ran elsewhere while it is down."""
    due, _ = firings_around(config, now)
    expected, when = due.date() - timedelta(1), record.date
    if when >= expected or record.finished >= due:
        return None
    message = f"The latest verdict to be found is for {when}, but a run for {expected} was due at {due:%F %H:%M %Z}."
    remedy = f"Run `ope run`, set schedule.cron to when it runs, or ask about that day: --date {when}."
    return Finding("overdue", message, remedy)
