"""The record of one finished night: what is stored, delivered to MLflow, announced and asked by the gate."""

import datetime
import json
from dataclasses import dataclass, field
from typing import Any

STANDING_TAG = "ope.standing"
STANDING_FORMAT = 1
_MOST_TAG_CHARACTERS = 5000  # what every MLflow database can hold


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    attempt: str  # unique to this run of the flow
    date: datetime.date
    finished: datetime.datetime
    result: dict[str, Any]  # `Result.to_dict()`
    config_version: str
    candidate_versions: dict[str, str]
    data_fingerprint: str
    parameters: dict[str, str] = field(default_factory=dict)  # flat settings, free of secrets
    candidate_parameters: dict[str, dict[str, str]] = field(default_factory=dict)  # the same, by candidate
    expectations: list[dict[str, Any]] = field(default_factory=list)  # Great Expectations' results, as JSON
    backfill: bool = False
    config_version_in_place: str = ""  # with paths in full; see `versions.config_versions`
    newest_logs: datetime.date | None = None  # the window's last day with rows, or else the last before it

    @property
    def empty(self) -> bool:
        """Whether the window had no logs at all."""
        checks = self.result["checks"]
        return not self.result["rows"] and any(c["check"] == "missing_days" and not c["passed"] for c in checks)

    def standing(self, candidate: str) -> str:
        """What `ope gate` needs to know, here or on another machine, as the value of the run's `STANDING_TAG`."""
        found = self.result["candidates"][candidate]
        bound = filter(None, (candidate, self.result.get("baseline")))
        standing = {
            "format": STANDING_FORMAT,
            "attempt": self.attempt,
            "date": str(self.date),
            "finished": self.finished.astimezone(datetime.UTC).isoformat(),
            "newest_logs": self.newest_logs and str(self.newest_logs),
            "config_versions": [self.config_version, self.config_version_in_place],
            "candidate_versions": {name: self.candidate_versions.get(name) for name in bound},
            "data_fingerprint": self.data_fingerprint,
            "verdict": found["verdict"],
            "figures": {key: found.get(key) for key in ("value", "lift", "lift_lower", "lift_upper", "ess")},
            "reasons": list(found.get("reasons", ())),
        }
        while len(text := json.dumps(standing)) > _MOST_TAG_CHARACTERS and standing["reasons"]:
            standing["reasons"].pop()
        return text
