"""What a night's runs hold: one for each candidate, a row for production, and the curves of each family."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from math import isfinite

from ope.formatting import counted, figure, one_line, to_json
from ope.result import CandidateResult, Result, plain
from ope.tasks.report import wording
from ope.tasks.state.run_record import RunRecord
from ope.tasks.tracking.markdown import escaped
from ope.tasks.tracking.tags import DESCRIPTION, SOURCE, VIEW
from ope.tasks.tracking.verdicts import INPUTS_FILE, verdict_tags

Point = tuple[str, float, int]  # a metric's name, value and step

REFERENCE = "reference"
CAP = "clipping/cap"
SETTING = "family/setting"
LIFTS = ("lift", "lift_lower", "lift_upper", "relative_lift", "relative_lift_lower", "relative_lift_upper")
HEADLINE = (*LIFTS, "value", "lower", "upper", "logged_value", "ess", "mean_weight", "max_weight", "unsupported")
LONGEST_NAME = 48  # characters that the table has room for


@dataclass(frozen=True, kw_only=True)
class Contents:
    subject: str  # stands for the name in queries
    name: str
    tags: dict[str, str]
    metrics: list[Point]
    parameters: dict[str, str] = field(default_factory=dict)
    result: Result
    public: dict[str, str] = field(default_factory=dict)  # tags that readers search by; set once the run is whole


def subject_of(candidate: str) -> str:
    return sha256(candidate.encode()).hexdigest()[:16]


def contents(night: RunRecord) -> list[Contents]:
    candidates, labels = night.result.candidates, _labels(night.result.candidates)
    families = dict.fromkeys(candidate.family for candidate in candidates.values() if candidate.family)
    return [
        _reference(night),
        *(_candidate(night, name, labels[name]) for name in candidates),
        *(_family(night.result, family) for family in families),
    ]


def _labels(names: Iterable[str]) -> dict[str, str]:
    """The table cuts off a name's end, which is where long names tend to differ, so these lose their middle."""
    labels, half = {name: one_line(name) for name in names}, LONGEST_NAME // 2
    short = {name: f"{text[: half - 8]}…{text[-half - 7 :]}" for name, text in labels.items() if len(text) > 2 * half}
    alike = len({*short.values()}) < len(short)
    return labels | {name: f"{index} {text}" if alike else text for index, (name, text) in enumerate(short.items(), 1)}


def _candidate(night: RunRecord, name: str, label: str) -> Contents:
    result, candidate = night.result, night.result.candidates[name]
    lines = wording.paragraph(result, name)
    title = f"**{candidate.verdict.upper()}** {escaped(name)}, on the window ending {night.date}."
    own = {"candidate_version": night.candidate_versions.get(name, "")} | night.candidate_parameters.get(name, {})
    return Contents(
        subject=subject_of(name),
        name=label,
        tags={
            # MLflow's table cuts a number short, exponent and all, so it is given these as text.
            "change": wording.change(candidate),
            "bounds": wording.bounds(candidate),
            "effective rows": figure(candidate.ess, digits=3),
            "why": wording.short_reason(result, name),
            SOURCE: f"{candidate.verdict} {wording.change(candidate)}",
            "reason": one_line(" ".join(each.message for each in candidate.reasons))[:1000],
            "data_fingerprint": night.data_fingerprint,
            DESCRIPTION: "\n\n".join([title, *map(escaped, lines)])[:5000],
            VIEW: "candidates",
            **verdict_tags(night.verdict(name)),
        },
        metrics=_finite(_metrics(candidate)),
        parameters=_parameters(night, own),
        result=replace(
            result,
            candidates={name: candidate},
            comparisons=[pair for pair in result.comparisons if name in (pair.candidate, pair.versus)],
            checks=[check for check in result.checks if check.candidate in (None, name)],
        ),
        public={"candidate": name, "date": str(night.date), "verdict": candidate.verdict},
    )


def _reference(night: RunRecord) -> Contents:
    result = night.result
    figures = {"value": result.logged_value, "mean_weight": 1.0, "ess": result.rows if result.unit == "row" else None}
    figures |= dict.fromkeys(LIFTS, 0.0)
    reason = f"The logging policy, on {counted(result.rows, 'row')}. Lifts are measured against it."
    return Contents(
        subject=REFERENCE,
        name="production (logged)",
        tags={"why": "The policy to beat", "reason": reason, DESCRIPTION: reason, VIEW: "candidates"},
        metrics=[] if result.logged_value is None else _finite((key, x, 0) for key, x in figures.items()),
        parameters=_parameters(night, {}),
        result=result,
    )


def _family(result: Result, family: str) -> Contents:
    """MLflow's steps are whole numbers, so they count the settings, and `SETTING` says which is which."""
    members = {name: candidate for name, candidate in result.candidates.items() if candidate.family == family}
    in_order = sorted(members.values(), key=lambda member: member.setting or 0)
    best = result.best.get(family)
    summary = f"The best setting that may launch is {escaped(best)}." if best else "No setting may launch."
    keys = ("setting", *LIFTS, "ess")
    return Contents(
        subject=f"family-{subject_of(family)}",
        name=one_line(f"{family} by {in_order[0].knob}"),
        tags={DESCRIPTION: summary[:5000], VIEW: "families"},
        metrics=_finite(
            (f"family/{key}", getattr(each, key), step) for step, each in enumerate(in_order) for key in keys
        ),
        result=replace(result, candidates=members, comparisons=[]),
    )


def _finite(points: Iterable[tuple[str, float | None, int]]) -> list[Point]:
    return [(key, float(value), step) for key, value, step in points if value is not None and isfinite(value)]


def _metrics(candidate: CandidateResult) -> Iterator[tuple[str, float | None, int]]:
    """Steps count the caps, and `CAP` says which is which. The last is none."""
    caps = sorted({each.cap for each in candidate.estimates if each.cap is not None})
    steps = {cap: step for step, cap in enumerate([*caps, None])}
    if candidate.estimates:
        clips_nothing = max(filter(None, [candidate.max_weight, *caps]), default=1)
        yield from ((CAP, cap or clips_nothing, step) for cap, step in steps.items())
    yield from ((key, getattr(candidate, key), 0) for key in HEADLINE)
    for reward, outcome in candidate.rewards.items():
        yield from ((f"rewards/{_key(reward)}/{key}", getattr(outcome, key), 0) for key in (*LIFTS, "value"))
    for estimate in candidate.estimates:
        yield f"sweep/{_key(estimate.estimator)}", estimate.value, steps[estimate.cap]
    for variant in candidate.variants:
        parameter = "" if variant.parameter is None else f"/{variant.parameter:g}".replace("+", "")
        yield f"variants/{_key(variant.estimator)}{parameter}", variant.value, 0
    for risk in candidate.risk:
        yield f"cvar/{risk.level:g}", risk.cvar, 0
    lost = {each.cap: each.weight_lost for each in candidate.sweep}  # Several quantiles may share a cap.
    yield from (("clipping/weight_lost", lost[cap], step) for cap, step in steps.items() if cap in lost)


def _parameters(night: RunRecord, own: Mapping[str, str]) -> dict[str, str]:
    common = {"config_version": night.config_version, "data_fingerprint": night.data_fingerprint}
    return {_key(key): one_line(value)[:6000] for key, value in {**night.parameters, **common, **own}.items()}


def artifacts(night: RunRecord, run: Contents, report_html: str) -> dict[str, str]:
    return {
        "report.html": report_html,
        "result.json": to_json(run.result.to_dict()),
        "expectations.json": to_json(night.expectations),
        INPUTS_FILE: to_json(plain(night.input_files)),
    }


def _key(name: str) -> str:
    """One key that MLflow dislikes makes it refuse a whole batch. A digest keeps altered names apart."""
    if re.fullmatch(r"\w[\w\-. ]{0,199}", name):
        return name
    return re.sub(r"[^\w\-]", "_", name)[:180] + "-" + subject_of(name)[:6]
