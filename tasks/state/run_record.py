"""The records of a finished night and of each of its verdicts, as JSON that outlives any layout of this code.

A field may be added to either, with a default. Any other change needs a new format, and a reader for the old one.
"""

import datetime
import json
from dataclasses import dataclass, field, fields
from typing import Any, Self

from ope.errors import Finding
from ope.formatting import redacted
from ope.result import Result, Verdict, plain
from ope.tasks.candidates.fingerprint import PRODUCTION, Opened
from ope.tasks.report import view, wording

VERDICT_FORMAT = 1
FIGURES = (
    *("value", "lift", "lift_lower", "lift_upper", "ess"),
    *("relative_lift", "relative_lift_lower", "relative_lift_upper"),
)
_MOST_REASONS = 20


@dataclass(frozen=True, kw_only=True)
class VerdictRecord:
    """What `ope gate` needs to know of one candidate's night, here or on another machine."""

    attempt: str
    date: datetime.date
    finished: datetime.datetime
    newest_logs: datetime.date | None
    config_versions: list[str]
    candidate_versions: dict[str, str | None]  # its own and the baseline's
    data_fingerprint: str
    verdict: Verdict
    figures: dict[str, float | None]
    reasons: list[Finding]
    provisional: bool = False
    origin: str = ""  # where the logs were; the first release did not say
    opened: list[Opened] = field(default_factory=list)  # what its own, the baseline's and production's functions read
    headline: str = ""
    rank: int = 0  # among the night's candidates, the best first

    def to_json(self) -> str:
        return json.dumps({"format": VERDICT_FORMAT} | redacted(plain(self)))

    @classmethod
    def from_json(cls, text: str) -> Self | None:
        """None if the text is damaged, or in a format that is unknown here."""
        try:
            document = json.loads(text)
            known = _fields(cls, document, reasons=[Finding(**reason) for reason in document["reasons"]])
            return cls(**known) if document["format"] == VERDICT_FORMAT else None
        except (ValueError, TypeError, KeyError):
            return None


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """What is stored, delivered to MLflow and announced."""

    attempt: str  # unique to this run of the flow
    date: datetime.date
    finished: datetime.datetime
    result: Result
    config_version: str
    candidate_versions: dict[str, str]
    data_fingerprint: str
    parameters: dict[str, str] = field(default_factory=dict)  # flat settings, free of secrets
    candidate_parameters: dict[str, dict[str, str]] = field(default_factory=dict)  # the same, by candidate
    expectations: list[dict[str, Any]] = field(default_factory=list)  # Great Expectations' results, as JSON
    backfill: bool = False
    config_version_in_place: str = ""  # with paths in full; see `fingerprints.config_versions`
    newest_logs: datetime.date | None = None  # the window's last day with rows, or else the last before it
    provisional: bool = False  # whether its day was not over, so that it does not displace the day before
    origin: str = ""  # see `logs_origin`
    upgraded: bool = True  # whether its state folder has nights of the first release, which it may then replace
    input_files: dict[str, Any] = field(default_factory=dict)  # see `bound_files`
    opened: list[Opened] = field(default_factory=list)

    @property
    def empty(self) -> bool:
        """Whether the window had no logs at all."""
        missing = any(check.check == "missing_days" and not check.passed for check in self.result.checks)
        return missing and not self.result.rows

    def verdict(self, name: str) -> VerdictRecord:
        candidate, bound = self.result.candidates[name], [*filter(None, (name, self.result.baseline))]
        ranking = [*view.listed(self.result), *view.ranked(self.result)]  # A family's best member leads its others.
        return VerdictRecord(
            attempt=self.attempt,
            date=self.date,
            finished=self.finished.astimezone(datetime.UTC),
            newest_logs=self.newest_logs,
            config_versions=[self.config_version, self.config_version_in_place],
            candidate_versions={key: self.candidate_versions.get(key) for key in bound},
            data_fingerprint=self.data_fingerprint,
            verdict=candidate.verdict,
            figures={key: getattr(candidate, key) for key in FIGURES},
            reasons=candidate.reasons[:_MOST_REASONS],
            provisional=self.provisional,
            origin=self.origin,
            opened=[each for each in self.opened if each[0] in (*bound, PRODUCTION)],
            headline=wording.headline(self.result, name, "It"),
            rank=ranking.index(name),
        )

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = redacted(plain(self))
        return document

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> Self:
        return cls(**_fields(cls, document, result=Result.from_dict(document["result"])))


def _fields(kind: Any, document: dict[str, Any], **parsed: Any) -> dict[str, Any]:
    """Those that both the class and the document have, with the dates parsed."""
    day, moment = datetime.date.fromisoformat, datetime.datetime.fromisoformat
    known = {each.name: document[each.name] for each in fields(kind) if each.name in document}
    newest = document.get("newest_logs")
    return {
        **known,
        **parsed,
        "date": day(known["date"]),
        "finished": moment(known["finished"]),
        "newest_logs": newest and day(newest),
        "opened": [tuple(each) for each in document.get("opened", ())],
    }
