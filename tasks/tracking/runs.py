"""What a night's runs hold: one for each candidate, and a reference row for the logging policy."""

import hashlib
import html
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import isfinite

from ope.formatting import printable
from ope.tasks.report.palette import GREY, PALETTE
from ope.tasks.report.view import Document, estimates
from ope.tasks.state.run_record import STANDING_TAG, RunRecord
from ope.tasks.tracking.tags import COLOUR

Point = tuple[str, float, int]  # a metric's name, value and step

REFERENCE = "reference"
CAP = "clipping/cap"
HEADLINE = ("lift", "lift_lower", "lift_upper", "value", "lower", "upper", "ess", "mean_weight", "max_weight")


@dataclass(frozen=True, kw_only=True)
class Contents:
    subject: str  # stands for the name in queries
    name: str
    tags: dict[str, str]
    metrics: list[Point]
    parameters: dict[str, str]
    result: Document
    public: dict[str, str] = field(default_factory=dict)  # tags that readers search by; set once the run is whole


def subject_of(candidate: str) -> str:
    return hashlib.sha256(candidate.encode()).hexdigest()[:16]


def contents(night: RunRecord) -> list[Contents]:
    return [_reference(night), *(_candidate(night, name) for name in night.result["candidates"])]


def _candidate(night: RunRecord, name: str) -> Contents:
    result, found = night.result, night.result["candidates"][name]
    findings = found["reasons"] + found["warnings"]
    lines = [f"**{found['verdict'].upper()}** {_text(name)}, on the window ending {night.date}."]
    lines += [_text(each["message"] + (f" Next: {each['remedy']}" if each["remedy"] else "")) for each in findings]
    own = {"candidate_version": night.candidate_versions.get(name, "")} | night.candidate_parameters.get(name, {})
    pairs = [pair for pair in result["comparisons"] if name in (pair["candidate"], pair["versus"])]
    checks = [check for check in result["checks"] if check["candidate"] in (None, name)]
    return Contents(
        subject=subject_of(name),
        name=printable(name),
        tags={
            "reason": printable(" ".join(each["message"] for each in found["reasons"]))[:1000],
            "data_fingerprint": night.data_fingerprint,
            COLOUR: PALETTE[list(result["candidates"]).index(name) % len(PALETTE)],
            "mlflow.note.content": "\n\n".join(lines)[:5000],
        },
        metrics=[(key, x, step) for key, x, step in _metrics(found) if x is not None and isfinite(x)],
        parameters=_parameters(night, own),
        result={**result, "candidates": {name: found}, "comparisons": pairs, "checks": checks},
        public={
            "candidate": name,
            "date": str(night.date),
            "verdict": found["verdict"],
            STANDING_TAG: night.standing(name),
        },
    )


def _reference(night: RunRecord) -> Contents:
    value = night.result["logged_value"]
    figures = {"value": value, "lift": 0.0, "lift_lower": 0.0, "mean_weight": 1.0}
    if night.result["unit"] == "row":
        figures["ess"] = night.result["rows"]
    reason = f"The logging policy, on {night.result['rows']:,} rows. Lifts are measured against it."
    return Contents(
        subject=REFERENCE,
        name="production (logged)",
        tags={"reason": reason, "mlflow.note.content": reason, COLOUR: GREY},
        metrics=[] if value is None else [(key, float(x), 0) for key, x in figures.items()],
        parameters=_parameters(night, {}),
        result=night.result,
    )


def _metrics(found: Document) -> Iterator[tuple[str, float | None, int]]:
    """MLflow's steps are whole numbers, so they count the caps, and `CAP` says which is which. The last is none."""
    caps, _ = estimates(found)
    steps = {cap: step for step, cap in enumerate(caps)}
    if found["estimates"]:
        clips_nothing = max(filter(None, [found["max_weight"], *caps]), default=1)
        yield from ((CAP, cap or clips_nothing, step) for cap, step in steps.items())
    yield from ((key, found[key], 0) for key in (*HEADLINE, "logged_value"))
    for reward, outcome in found["rewards"].items():
        yield from ((f"rewards/{_key(reward)}/{key}", outcome[key], 0) for key in HEADLINE[:4])
    for each in found["estimates"]:
        yield f"sweep/{_key(each['estimator'])}", each["value"], steps[each["cap"]]
    for each in found["variants"]:
        parameter = "" if each["parameter"] is None else f"/{each['parameter']:g}".replace("+", "")
        yield f"variants/{_key(each['estimator'])}{parameter}", each["value"], 0
    for each in found["risk"]:
        yield f"cvar/{each['level']:g}", each["cvar"], 0
    lost = {each["cap"]: each["weight_lost"] for each in found["sweep"]}  # several quantiles may share a cap
    yield from (("clipping/weight_lost", lost[cap], step) for cap, step in steps.items() if cap in lost)


def _parameters(night: RunRecord, own: Mapping[str, str]) -> dict[str, str]:
    common = {"config_version": night.config_version, "data_fingerprint": night.data_fingerprint}
    return {_key(key): printable(value)[:6000] for key, value in {**night.parameters, **common, **own}.items()}


def artifacts(night: RunRecord, run: Contents, report_html: str) -> dict[str, str]:
    return {
        "report.html": report_html,
        "result.json": json.dumps(run.result, allow_nan=False),
        "expectations.json": json.dumps(night.expectations),
    }


def _key(name: str) -> str:
    """One key that MLflow dislikes makes it refuse a whole batch. A digest keeps altered names apart."""
    if re.fullmatch(r"\w[\w\-. ]{0,199}", name):
        return name
    return re.sub(r"[^\w\-]", "_", name)[:180] + "-" + subject_of(name)[:6]


def _text(text: str) -> str:
    """Descriptions are Markdown, in which users' text must not become a link or an image."""
    return re.sub(r"([\\`*_\[\]])", r"\\\1", html.escape(printable(text), quote=False))
