"""What a night's runs hold: one for each candidate, a row for production, and the curves of each family."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from math import ceil, floor, isfinite

from ope.formatting import ABSENT, counted, figure, one_line, to_json
from ope.result import CandidateResult, Outcome, Result, plain
from ope.tasks.report import view, wording
from ope.tasks.state.run_record import RunRecord
from ope.tasks.tracking.markdown import escaped
from ope.tasks.tracking.tags import DESCRIPTION, LABEL, RATE, SOURCE, VIEW
from ope.tasks.tracking.verdicts import INPUTS_FILE, verdict_tags

Point = tuple[str, float, int]  # a metric's name, value and step

REFERENCE = "reference"
CAP = "clipping/cap"
LIFTS = ("lift", "lift_lower", "lift_upper", "relative_lift", "relative_lift_lower", "relative_lift_upper")
OF_THE_LOGS = ("logged_value", "ess", "mean_weight", "max_weight", "unsupported")  # shown even if they are invalid
LONGEST_NAME = 48  # characters that the table has room for
_LAST_STEP = 10**9
_FINEST_SETTING = 6  # decimals


@dataclass(frozen=True, kw_only=True)
class Contents:
    subject: str  # stands for the name in queries
    name: str
    why: str  # in a few words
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
    lines, why = wording.paragraph(result, name), wording.short_reason(result, name)
    verdict = "best launch" if name in result.best.values() else view.standing(result, name)
    on_trust = [each.name for each in candidate.assumptions if candidate.verdict == "launch" and not each.checked]
    title = f"**{view.standing(result, name).upper()}** {escaped(name)}, on the window ending {night.date}."
    own = {"candidate_version": night.candidate_versions.get(name, "")} | night.candidate_parameters.get(name, {})
    return Contents(
        subject=subject_of(name),
        name=f"{label}: {verdict}",
        why=why,
        tags={
            LABEL: label,
            # MLflow's table cuts a number short, exponent and all, so it is given these as text.
            "change": wording.change(candidate),
            "bounds": wording.bounds(candidate),
            "effective rows": figure(candidate.ess, digits=3),
            "why": why,
            "assumes": ", ".join(dict.fromkeys(map(wording.words, on_trust))) or ABSENT,
            SOURCE: f"{view.standing(result, name)} {wording.change(candidate)}".removesuffix(f" {ABSENT}"),
            "reason": one_line(" ".join(each.message for each in candidate.reasons))[:1000],
            "data_fingerprint": night.data_fingerprint,
            DESCRIPTION: "\n\n".join([title, *map(escaped, lines)])[:5000],
            VIEW: "candidates",
            **({RATE: "true"} if candidate.rate else {}),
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
    figures |= {} if result.incumbent else dict.fromkeys(LIFTS, 0.0)
    rows = counted(result.rows, "row")
    reason = f"The logging policy, on {rows}. Lifts are measured against {wording.policy_to_beat(result)}."
    why = "The policy that made the logs" if result.incumbent else "The policy to beat"
    return Contents(
        subject=REFERENCE,
        name="production (logged)",
        why=why,
        tags={"why": why, "reason": reason[:1000], DESCRIPTION: escaped(reason)[:5000], VIEW: "candidates"},
        metrics=[] if result.logged_value is None else _finite((key, x, 0) for key, x in figures.items()),
        parameters=_parameters(night, {}),
        result=result,
    )


def _family(result: Result, family: str) -> Contents:
    """Its curves, under a name that says which setting is best."""
    members = view.families(result)[family]
    knob = str(next(iter(members.values())).knob)
    best = result.candidates[result.best[family]] if family in result.best else None
    outcome = f"best at {figure(best.setting)}" if best else "none may launch"
    section, scale = knob_section(result, knob)
    points: list[tuple[str, float | None, int]] = []
    for member in members.values():
        shown = Outcome() if view.is_invalid(member) else member
        figures = {key: getattr(shown, key) for key in LIFTS}
        figures |= {"may launch": float(member.verdict == "launch"), "ess": member.ess, "setting": member.setting}
        step = min(round((member.setting or 0) * scale), _LAST_STEP)
        points += [(f"{section}/{key}", value, step) for key, value in figures.items()]
    label = one_line(f"{family} by {knob}")
    return Contents(
        subject=f"family-{subject_of(family)}",
        name=f"{label}: {outcome}",
        why=outcome.capitalize(),
        tags={LABEL: label, DESCRIPTION: escaped(wording.family_summary(result, family))[:5000], VIEW: "families"},
        metrics=_finite(points),
        result=replace(result, candidates=members, comparisons=[]),
    )


def knob_section(result: Result, knob: str) -> tuple[str, int]:
    """The name that a knob's metrics start with, such as "epsilon x 100", and that factor.

    A chart's default axis is the step, which is a whole number. So the step is the setting times the factor.
    """
    settings = [each.setting or 0 for each in result.candidates.values() if each.knob == knob]
    whole = (places for places in range(_FINEST_SETTING) if all(round(each, places) == each for each in settings))
    scale = 10 ** next(whole, _FINEST_SETTING)
    return (f"{knob} x {scale}" if scale > 1 else knob), scale


def _finite(points: Iterable[tuple[str, float | None, int]]) -> list[Point]:
    return [(key, float(value), step) for key, value, step in points if value is not None and isfinite(value)]


def _steps(candidate: CandidateResult) -> dict[float | None, int]:
    """A chart's default axis is the step, so each cap's step is the cap, and that of no cap is the largest weight.

    A step is a whole number. A cap that lies between two takes the nearer that is free, and else is not drawn.
    """
    caps = {each.cap for each in candidate.estimates if each.cap is not None and each.cap < _LAST_STEP}
    by_step: dict[int, float | None] = {}
    for cap in sorted(caps, key=lambda cap: (cap % 1 > 0, cap)):
        free = [step for step in (round(cap), floor(cap), ceil(cap)) if step not in by_step]
        by_step |= dict.fromkeys(free[:1], cap)
    last = max(ceil(min(candidate.max_weight or 1, _LAST_STEP)), max(by_step, default=0) + 1)
    return {cap: step for step, cap in by_step.items()} | {None: last}


def _metrics(candidate: CandidateResult) -> Iterator[tuple[str, float | None, int]]:
    if view.is_invalid(candidate):
        yield from ((key, getattr(candidate, key), 0) for key in OF_THE_LOGS)
        return
    steps = _steps(candidate)
    if candidate.estimates:
        clips_nothing = max(filter(None, [candidate.max_weight, *steps]), default=1)
        yield from ((CAP, cap or clips_nothing, step) for cap, step in steps.items())
    yield from ((key, getattr(candidate, key), 0) for key in (*LIFTS, "value", "lower", "upper", *OF_THE_LOGS))
    for reward, outcome in candidate.rewards.items():
        yield from ((f"rewards/{_key(reward)}/{key}", getattr(outcome, key), 0) for key in (*LIFTS, "value"))
    for estimate in candidate.estimates:
        if estimate.cap in steps:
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
