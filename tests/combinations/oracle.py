"""The figures that the manual promises for a study, by brute force. Nothing here comes from opegate."""

import math
from collections import defaultdict
from datetime import timedelta
from itertools import accumulate, pairwise
from operator import mul
from statistics import NormalDist, fmean

from tests.combinations.policies import slates
from tests.combinations.study import BANDWIDTH, EVENT_WINDOW, PRODUCTION_SPREAD, WINSORIZE_AT, aim

KERNELS = {
    "gaussian": NormalDist().pdf,
    "epanechnikov": lambda z: 0.75 * max(0, 1 - z * z),
    "triangular": lambda z: max(0, 1 - abs(z)),
    "cosine": lambda z: math.pi / 4 * math.cos(math.pi * z / 2) * (abs(z) < 1),
}
AGGREGATES = {
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "sum": sum,
    "max": max,
    "mean": fmean,
}
NEVER = 1e-30  # stands for production's probability of what only a canary does, which cancels from the weight


def probabilities(study, policy, unit):
    """The policy's probability at each step of a unit, as a column of the logs would hold it."""
    if "continuous" in study:
        return [_density(study, policy, unit.steps[0])]
    if not study.is_ranked:
        return [slates(policy, study.production, step.context, 1)[(step.action,)] for step in unit.steps]
    shown = tuple(step.action for step in unit.steps)
    chances = slates(policy, study.production, unit.steps[0].context, len(shown))
    if study.weighting in ("independent", "pseudo_inverse"):
        return [sum(p for slate, p in chances.items() if slate[place] == item) for place, item in enumerate(shown)]
    tops = [sum(p for slate, p in chances.items() if slate[:depth] == shown[:depth]) for depth in range(len(shown) + 1)]
    return [min(longer / shorter, 1) if shorter else 0 for shorter, longer in pairwise(tops)]


def _density(study, policy, step):
    if policy is study.production:
        return NormalDist(0, PRODUCTION_SPREAD).pdf(step.action)
    if policy.form == "density":
        return NormalDist(aim(step.context), 1).pdf(step.action)
    return KERNELS[study.kernel]((aim(step.context) - step.action) / BANDWIDTH) / BANDWIDTH


def _exposures(study, policy, unit):
    chances = slates(policy, study.production, unit.steps[0].context, len(unit.steps))
    return [
        sum(p * study.examination[slate.index(step.action)] for slate, p in chances.items() if step.action in slate)
        for step in unit.steps
    ]


def _ratios(study, policy, unit):
    measure = _exposures if "position_based" in study else probabilities
    own, logged = measure(study, policy, unit), measure(study, study.production, unit)
    if not all(logged) and policy is not study.canary:  # What only the canary does counts for the canary alone.
        return [0.0] * len(logged)
    return [p / (q or NEVER) for p, q in zip(own, logged, strict=True)]


def _weights(study, policy, unit):
    """The weight of each step's reward."""
    ratios = _ratios(study, policy, unit)
    if policy is study.canary and "position_based" in study:  # Its exposure over the mixture's, net of `_stands_for`.
        exposures = zip(*(_exposures(study, each, unit) for each in (policy, study.production)), strict=True)
        share, sample_weight = study.canary_share, _stands_for(study, unit) * (1 - unit.drop_probability)
        return [p / (share * p + (1 - share) * q) / sample_weight for p, q in exposures]
    match "whole" if policy is study.canary else study.weighting:
        case "cascade":
            return list(accumulate(ratios, mul))
        case "independent" | "position_based":
            return ratios
        case "pseudo_inverse":
            return [1 + sum(ratio - 1 for ratio in ratios)] * len(ratios)
    return [math.prod(ratios)] * len(ratios)


def _stands_for(study, unit):
    """How many of production's units this one stands for, given down-sampling and a canary's share of the traffic."""
    count = 1 / (1 - unit.drop_probability)
    if not study.canary_runs(unit.day):
        return count
    production = math.prod(p or NEVER for p in probabilities(study, study.production, unit))
    canary = math.prod(probabilities(study, study.canary, unit))
    return count * production / ((1 - study.canary_share) * production + study.canary_share * canary)


def _rewards(study, unit):
    if "events" in study:
        counted = range(study.events_after, EVENT_WINDOW + 1)
        in_time = [[value for delay, value in step.events if delay in counted] for step in unit.steps]
        rewards = [AGGREGATES[study.aggregate](values) if values else study.no_event for values in in_time]
    else:
        rewards = [step.revenue + 0.5 * step.bonus * ("expression" in study) for step in unit.steps]
    if "one_reward_a_slate" in study:
        rewards = [sum(rewards)] + [0] * (len(rewards) - 1)
    return [min(reward, WINSORIZE_AT) for reward in rewards] if "winsorize" in study else rewards


def _counts_for(study, policy, unit):
    if policy.name == "first" and study.last_trained_day:
        if "trained_until_noon" in study:
            return unit.time > study.local(study.last_trained_day, 12)
        return unit.day > study.last_trained_day
    if unit.day < (study.first_day_of_column(policy) or unit.day):
        return False
    return policy is not study.canary or study.canary_runs(unit.day)


def evaluated(study, policy=None):
    """The units that the study is evaluated on, or one of its candidates."""
    units = [unit for unit in study.units if not unit.is_bad]
    if study.last_day:
        units = [unit for unit in units if study.last_day - timedelta(study.window_days) < unit.day <= study.last_day]
    if "where" in study:
        units = [unit for unit in units if not unit.is_bot and unit.country != "US"]
    compared = [policy] + [each for each in study.candidates if "incumbent" in study and each.name == "second"]
    return [unit for unit in units if not policy or all(_counts_for(study, each, unit) for each in compared)]


def _total(study, units, values, weights):
    """Over all units and steps, of weight times discounted value."""
    return sum(
        _stands_for(study, unit) * weight * study.discount**place * value
        for unit in units
        for place, (value, weight) in enumerate(zip(values(unit), weights(unit), strict=True))
    )


def _unweighted(unit):
    return [1] * len(unit.steps)


def _value(study, units, weights=_unweighted):
    """The deciding metric: per unit, or per impression."""
    total = _total(study, units, lambda unit: _rewards(study, unit), weights)
    if "per" in study:
        return total / _total(study, units, lambda unit: [step.impressions for step in unit.steps], weights)
    return total / sum(_stands_for(study, unit) for unit in units)


def _value_by_states(study, policy, units):
    """That of the chain whose moves are the logged ones, each weighted by its own ratio."""
    horizon = study.length + 2 if "horizon" in study else max(len(unit.steps) for unit in units)
    left = defaultdict(list)  # by state: each step's weight, reward, impressions, next state, and whether it is cut off
    for unit in units:
        following = [step.context for step in unit.steps[1:]] + [None]
        rows = zip(unit.steps, _ratios(study, policy, unit), _rewards(study, unit), following, strict=True)
        for place, (step, ratio, reward, after) in enumerate(rows):
            weight = _stands_for(study, unit) * (ratio + 1e-9)
            left[step.context].append((weight, reward, step.impressions, after, place == horizon - 1))

    def mean(pairs):
        return sum(weight * value for weight, value in pairs) / sum(weight for weight, _ in pairs) if pairs else 0

    def total(column):
        values = {}
        for _ in range(horizon):
            values = {
                state: mean([(step[0], step[column]) for step in steps])
                + study.discount * mean([(weight, values.get(after, 0)) for weight, *_, after, cut in steps if not cut])
                for state, steps in left.items()
            }
        return mean([(_stands_for(study, unit), values[unit.steps[0].context]) for unit in units])

    return total(1) / total(2) if "per" in study else total(1)


def _ess(weights):
    return sum(weights) ** 2 / sum(weight**2 for weight in weights)


def study_figures(study):
    units = evaluated(study)
    rows = len(units) if "shown" in study else sum(len(unit.steps) for unit in units)
    return {"rows": rows, "logged_value": _value(study, units)}


def candidate_figures(study, policy):
    """Named as `properties.figures` names them. There are none if no unit has any weight."""
    units = evaluated(study, policy)
    by_id = {unit.id: _weights(study, policy, unit) for unit in units}
    full = [[_stands_for(study, unit) * weight for weight in by_id[unit.id]] for unit in units]
    last = [each[-1] for each in full]
    if not any(last):
        return {}

    def weights(unit):
        return by_id[unit.id]

    figures = {"logged_value": _value(study, units)}
    if "guardrail" in study:
        latency = _total(study, units, lambda unit: [step.latency for step in unit.steps], _unweighted)
        figures["rewards.latency.logged_value"] = latency / sum(_stands_for(study, unit) for unit in units)
    if "segments" in study:
        for country in {unit.country for unit in units}:
            own = [unit for unit in units if unit.country == country]
            figures[f"segments.{country}.rows"] = len(own)
            figures[f"segments.{country}.logged_value"] = _value(study, own)

    if "sampler" in (policy.form, study.production.form):  # The weights then depend on the draws.
        return figures
    if "independent" in study:
        figures["ess"] = min(_ess(position) for position in zip(*full, strict=True))
    elif "position_based" in study:
        figures["ess"] = _ess([sum(map(mul, study.examination, each)) for each in full])
    elif "markov" in study:
        figures["variants.state_ips.value"] = _value_by_states(study, policy, units)
    else:
        figures["ess"] = _ess(last)

    estimates = {"ips": _value(study, units, weights)}
    if "per" in study:
        estimates["snips"] = estimates["ips"]
    elif study.weighting in (None, "whole", "pseudo_inverse"):
        estimates["snips"] = _total(study, units, lambda unit: _rewards(study, unit), weights) / sum(last)
    elif "position_based" not in study and "uneven_lengths" not in study:  # Each position is normalised alone.
        positions = zip(
            zip(*full, strict=True), zip(*(_rewards(study, unit) for unit in units), strict=True), strict=True
        )
        estimates["snips"] = sum(sum(map(mul, weight, reward)) / sum(weight) for weight, reward in positions)
    if "episode" in study and "per" in study:
        estimates = {}
    if "episode" in study and policy is not study.canary:
        estimates["pdis"] = _value(study, units, lambda unit: accumulate(_ratios(study, policy, unit), mul))
    return figures | {f"estimates.{name}.value": value for name, value in estimates.items()}
