"""The record of one finished night: what is stored, delivered to MLflow, announced and asked by the gate."""

import datetime
import json
from dataclasses import dataclass, field
from typing import Any

STANDING_TAG = "ope.standing"


@dataclass(frozen=True, kw_only=True)
class Night:
    attempt: str  # unique to this run of the flow
    date: datetime.date
    finished: datetime.datetime
    result: dict[str, Any]  # `Result.to_dict()`
    config_version: str
    candidate_versions: dict[str, str]
    data_fingerprint: str
    parameters: dict[str, str] = field(default_factory=dict)  # flat settings, free of secrets
    expectations: list[dict[str, Any]] = field(default_factory=list)  # Great Expectations' results, as JSON
    backfill: bool = False

    def standing(self, candidate: str) -> str:
        """What `ope gate` on another machine needs to know, as the value of the run's `STANDING_TAG`."""
        return json.dumps({"verdict": self.result["candidates"][candidate]["verdict"]})
