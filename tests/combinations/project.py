"""A study as its user would have it: the rows of its logs, its events and its config."""

import math
from dataclasses import replace
from datetime import datetime, time, timedelta

from tests.combinations import registry
from tests.combinations.oracle import probabilities
from tests.combinations.policies import FAMILY_SETTINGS, FORMS, lookups
from tests.combinations.study import BANDWIDTH, EVENT_WINDOW, WINSORIZE_AT, aim

PREPARE = """def with_country(rows):
    return rows.with_columns(country=rows["place_name"].cast(str).str.head(2))
"""


def unit_rows(study, unit):
    """The rows that one unit leaves in the logs, with any repeats."""
    shared = [_shared_columns(study, unit, step) for step in unit.steps]
    own = _step_columns(study, unit)
    if "shown" in study:
        row = shared[0] | own
        if "one_reward_a_slate" in study:
            row |= {name: sum(row[name]) for name in ("revenue", "bonus")}
        if "joint_probabilities" in study:
            row |= {name: row[name][0] for name in own if name.endswith(("propensity", "_target"))}
        rows = [row]
    else:
        rows = [row | {name: values[place] for name, values in own.items()} for place, row in enumerate(shared)]
    for policy in study.candidates:
        if unit.day < (study.first_day_of_column(policy) or unit.day):
            rows = [row | {f"{policy.name}_target": None} for row in rows]
    if unit.repeated_after is not None:
        rows += [row | {"time": row["time"] + timedelta(seconds=unit.repeated_after)} for row in rows]
    return rows


def _shared_columns(study, unit, step):
    """Those that a row for a whole slate has only once."""
    row = {"time": step.time, "request": unit.id, "context": step.context, "country": unit.country, "bot": unit.is_bot}
    if "prepare" in study:
        row["place_name"] = f"{row.pop('country')}/somewhere"
    if "events_in_the_logs" in study:
        row["kind"] = "decision"
    if "user" in study:
        row["user_id" if "guessed_user" in study else "who"] = unit.user
    if "spare_columns" in study:  # The test of dependence looks at these, and neither ties rows together.
        row |= {"shelf": step.time.minute, "echo": f"took {step.action}"}
    if "downsampled" in study:
        row["dropped"] = float(unit.drop_probability)
    if "continuous" in study:
        return row | {"aim": aim(step.context)}
    if "lists" in study:
        row["offered"] = [study.labels[action] for action in step.offered]
    for policy in study.candidates + [study.production] * ("production" in study):
        row |= FORMS[policy.form].columns(study, policy, step)
        if "knobs_in_columns" in study:
            row |= {f"{policy.name}_{knob}": float(getattr(policy, knob) or 0) for knob in ("temperature", "epsilon")}
    return row


def _step_columns(study, unit):
    """A value for each step, by column."""
    steps = unit.steps
    columns = {"action": [step.action if "continuous" in study else study.labels[step.action] for step in steps]}
    columns |= {
        name: [getattr(step, name) for step in steps] for name in ("revenue", "bonus", "impressions", "latency")
    }
    if unit.is_bad:
        columns["impressions" if "per" in study else "latency"][-1] = None
    if study.kind in ("episode", "slate"):
        columns["place"] = _places(study, unit)
    if "episode" in study:
        columns["decision"] = [f"{unit.id}_{place}" for place in range(len(steps))]
    if "terminal" in study:
        columns["ends"] = [int(step is steps[-1]) for step in steps]

    chances = {} if "no_propensity" in study else {"propensity": _propensities(study, unit)}
    for policy in study.candidates:
        if policy.form in ("target", "density"):
            chances[f"{policy.name}_target"] = probabilities(study, replace(policy, blend=None), unit)
    for name, values in chances.items():
        if "joint_probabilities" in study:
            values = [math.prod(values)] * len(values)
        columns[name] = [math.log(value) if "logarithms" in study else float(value) for value in values]
    return columns


def _propensities(study, unit):
    if "propensity_of_the_arm" in study:
        return probabilities(study, unit.policy, unit)
    production = probabilities(study, study.production, unit)
    if "propensity_of_the_mixture" in study and study.canary_runs(unit.day):
        canary = probabilities(study, study.canary, unit)
        return [(1 - study.canary_share) * production[0] + study.canary_share * canary[0]]
    return production


def _places(study, unit):
    if "steps_are_times" in study:
        return [int(step.time.timestamp()) for step in unit.steps]
    return [place + ("counted_from_one" in study) for place in range(len(unit.steps))]


def event_rows(study):
    rows = [
        {"time": step.time + timedelta(seconds=delay), "request": unit.id, "place": place, "revenue": value}
        | {"item": str(study.labels[step.action]) if "shown" in study else "none"}
        for unit in study.units
        for place, step in zip(_places(study, unit), unit.steps, strict=True)
        for delay, value in step.events
    ]
    duplicates = rows[::17]
    # An event on either side shows that the stream was running throughout, so that no decision is pending.
    ends = study.days[0] - timedelta(2), study.days[-1] + timedelta(2)
    rows += duplicates + [rows[0] | {"time": study.local(day, 12), "request": "none"} for day in ends]
    if "other_events" not in study:
        return rows
    views = [row | {"kind": "view", "revenue": None} for row in rows[::3]]
    return [row | {"kind": "purchase"} for row in rows] + views


def config(study, folder):
    """All but where the logs are. The files that policies name are written to the folder."""
    document = {
        "name": "combinations",
        "logs": _logs(study),
        "rewards": _rewards(study),
        "candidates": {policy.name: _policy(study, policy, folder) for policy in study.candidates},
        "lookups": lookups(study.candidates + [study.production] * ("production" in study)),
        "window": {"days": study.window_days, "timezone": study.zone.key},
        "gate": {"min_ess": 10, "looks": 1} | _keys_of_features(study, {"incumbent": {"incumbent": "second"}}),
    }
    if "prepare" in study:
        (folder / "prepare.py").write_text(PREPARE)
        document["logs"]["prepare"] = "prepare.py:with_country"
    if "retrained" in study:
        document["mlflow"] = {"uri": registry.registry_uri(folder)}
    if "production" in study:
        document["production"] = _policy(study, study.production, folder)
    return document


def _keys_of_features(study, keys_by_feature):
    return {key: value for name, keys in keys_by_feature.items() if name in study for key, value in keys.items()}


def _logs(study):
    keys = {"time": "time", "action": "action"}
    if "guessed_user" not in study:
        keys["user"] = "who" if "user" in study else False
    if study.is_ranked:
        assumed = ["top_down", "independent_positions", "additive_rewards", "independent_draws", "position_based"]
        keys |= {"weighting": study.weighting, "assume": assumed}
    return keys | _keys_of_features(
        study,
        {
            "single": {"slate": False, "episode": False},
            "episode": {"terminal": "ends"} if "terminal" in study else {"episode": "request", "step": "place"},
            "slate": {"slate": "request", "position": "place"},
            "shown": {"shown": "action"},
            "continuous": {"kernel": study.kernel, "bandwidth": BANDWIDTH, "max_slope": 0.01},
            "position_based": {"examination": study.examination},
            "discount": {"discount": study.discount},
            "horizon": {"horizon": study.length + 2},
            "markov": {"markov_state": "context", "assume": ["markov"]},
            "where": {"where": "not bot and country <> 'US'"},
            "events_in_the_logs": {"where": "kind = 'decision'"},
            "repeated_rows": {"id": "decision" if "episode" in study else "request"},
            "samplers": {"id": "request"},  # Without an id, a decision's draws depend on its file and row.
            "bad_rows": {"max_bad_fraction": 0.3},
            "downsampled": {"drop_probability": "dropped"},
            "segments": {"segments": ["country"]},
            "logarithms": {"scale": "log"},
            "propensity_of_the_mixture": {"propensity_is_mixture": True},
        },
    )


def _rewards(study):
    revenue = _keys_of_features(
        study,
        {
            "expression": {"expression": "revenue + 0.5 * bonus"},
            "winsorize": {"winsorize_at": WINSORIZE_AT},
            "per": {"per": "impressions"},
            "return_range": {"return_range": [0, 40]},
            "events": {"events": _events(study)},
        },
    )
    latency = {"goal": "minimize", "range": [0, 100], "margin": "60%"}
    latency |= _keys_of_features(study, {"limit": {"at_most": 60 * study.length}})
    return {"revenue": revenue} | ({"latency": latency} if "guardrail" in study else {})


def _events(study):
    keys = {"path": "events", "time": "time", "on": ["request"], "window": f"{EVENT_WINDOW}s", "max_silence": "9d"}
    keys |= {"aggregate": study.aggregate, "no_event": study.no_event, "max_unmatched": 0.9}
    return keys | _keys_of_features(
        study,
        {
            "other_events": {"where": "kind = 'purchase'"},
            "events_after": {"after": f"{study.events_after}s"},
            "episode": {"on": ["request", "place"]},
            "slate": {"on": ["request", "place"]},
            "shown": {"on": ["request", "action"], "event_on": ["request", "item"]},
        },
    )


def _policy(study, policy, folder):
    if policy.form == "kernel":
        keys = {"target": "aim"}
    elif policy.form == "density":
        keys = {"target": f"{policy.name}_target", "scale": "density"}
    else:
        keys = FORMS[policy.form].keys(study, policy, folder) | {"epsilon": policy.epsilon, "blend": policy.blend}
        if FORMS[policy.form].describes == "scores":
            keys["temperature"] = policy.temperature
    if "knobs_in_columns" in study:
        keys |= {knob: f"{policy.name}_{knob}" for knob in ("temperature", "epsilon") if keys.get(knob)}
    if policy.family:
        keys[policy.family] = list(FAMILY_SETTINGS)
    if policy is study.canary:
        keys |= {"canary": study.canary_share, "canary_since": study.canary_since, "canary_until": study.canary_until}
    if policy.name == "first" and study.last_trained_day:
        noon = datetime.combine(study.last_trained_day, time(12))
        keys["trained_until"] = noon if "trained_until_noon" in study else study.last_trained_day
        if "retrained" in study:
            keys |= registry.retrained(study, policy, folder, keys.pop("trained_until"))
    return {key: value for key, value in keys.items() if value is not None}
