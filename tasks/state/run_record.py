"""The records of a finished night and of each of its verdicts, as JSON that outlives any layout of this code.

A field may be added to either, with a default. Any other change needs a new format, and a reader for the old one.
"""

import datetime
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, GetPydanticSchema, TypeAdapter
from pydantic_core.core_schema import no_info_plain_validator_function

from ope.errors import Finding
from ope.formatting import redacted
from ope.result import Assumption, Result, Verdict, plain
from ope.tasks.candidates.fingerprint import PRODUCTION, Opened
from ope.tasks.report import view, wording
from ope.tasks.state.manifest import Manifest, migrated

T = TypeVar("T")

VERDICT_FORMAT = 1
_MOST_REASONS = 20

# A result knows what earlier releases wrote, so pydantic is kept from looking inside it.
_READS_ITSELF = GetPydanticSchema(lambda kind, _: no_info_plain_validator_function(kind.from_dict))
_adapter: Any = cache(TypeAdapter)


def parsed(kind: type[T], document: Any) -> T:
    """A record from its plain form. Fields that are unknown here are passed over, and damage raises `ValueError`."""
    record: T = _adapter(kind).validate_python(document)
    return record


@dataclass(frozen=True, kw_only=True)
class HeadlineFigures:
    """The headline figures of a `CandidateResult`."""

    value: float | None = None
    lift: float | None = None
    lift_lower: float | None = None
    lift_upper: float | None = None
    ess: float | None = None
    relative_lift: float | None = None
    relative_lift_lower: float | None = None
    relative_lift_upper: float | None = None


Inputs = dict[str, Annotated[Manifest, BeforeValidator(migrated)]]  # keyed as `sources` are, the logs under ""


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
    figures: HeadlineFigures
    reasons: list[Finding]
    provisional: bool = False
    origin: str = ""  # where the logs were; the first release did not say
    opened: list[Opened] = field(default_factory=list)  # what its own, the baseline's and production's functions read
    headline: str = ""
    assumptions: list[Assumption] = field(default_factory=list)
    rank: int = 0  # among the night's candidates, the best first

    def to_dict(self) -> dict[str, Any]:
        return {"format": VERDICT_FORMAT, **redacted(plain(self))}

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> Self:
        """Raises `ValueError` if it is damaged, or in a format that is unknown here."""
        if document.get("format") != VERDICT_FORMAT:
            raise ValueError(f"It is not a verdict in format {VERDICT_FORMAT}.")
        return parsed(cls, document)


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """What is stored, delivered to MLflow and announced."""

    attempt: str  # unique to this run of the flow
    date: datetime.date
    finished: datetime.datetime
    result: Annotated[Result, _READS_ITSELF]
    config_version: str
    candidate_versions: dict[str, str]
    data_fingerprint: str
    parameters: dict[str, str] = field(default_factory=dict)  # flat settings, free of secrets
    candidate_parameters: dict[str, dict[str, str]] = field(default_factory=dict)  # the same, by candidate
    expectations: list[dict[str, Any]] = field(default_factory=list)  # Great Expectations' results, as JSON
    backfill: bool = False
    config_version_in_place: str = ""  # with paths in full; see `fingerprints.config_fingerprints`
    newest_logs: datetime.date | None = None  # the window's last day with rows, or else the last before it
    provisional: bool = False  # whether its day was not over, so that it does not displace the day before
    origin: str = ""  # see `logs_origin`
    upgraded: bool = True  # whether its state folder has nights of the first release, which it may then replace
    input_files: Inputs = field(default_factory=dict)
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
            figures=HeadlineFigures(**{each.name: getattr(candidate, each.name) for each in fields(HeadlineFigures)}),
            reasons=candidate.reasons[:_MOST_REASONS],
            provisional=self.provisional,
            origin=self.origin,
            opened=[each for each in self.opened if each[0] in (*bound, PRODUCTION)],
            headline=wording.headline(self.result, name, under_its_name=True),
            assumptions=candidate.assumptions,
            rank=ranking.index(name),
        )
