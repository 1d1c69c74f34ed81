"""Policies whose probabilities come from listing every slate, and the forms in which a config can describe them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache

import polars as pl

CONTEXTS = range(3)
UNAVAILABLE = -math.inf


@dataclass(frozen=True)
class Policy:
    name: str
    form: str
    scores: tuple  # by context, then by action
    temperature: float | None = None
    epsilon: float | None = None
    blend: float | None = None
    family: str | None = None  # the knob that takes each of FAMILY_SETTINGS

    def members(self):
        """The candidates that the result lists for this policy, by name."""
        if not self.family:
            return {self.name: self}
        return {f"{self.name}/{value}": replace(self, family=None, **{self.family: value}) for value in FAMILY_SETTINGS}

    def next_action(self, context, shown=()):
        """Each action's probability of coming next, after those already shown."""
        scores = enumerate(self.scores[context])
        left = {action: score for action, score in scores if score != UNAVAILABLE and action not in shown}
        if self.temperature:
            odds = {action: math.exp(score / self.temperature) for action, score in left.items()}
        else:
            odds = {action: float(score == max(left.values())) for action, score in left.items()}
        epsilon, total = self.epsilon or 0, sum(odds.values())
        return {action: (1 - epsilon) * odds[action] / total + epsilon / len(left) for action in left}


FAMILY_SETTINGS = (0.25, 0.5)


@cache
def slates(policy, production, context, length):
    """The probability of every slate of that length. A single decision is a slate of one."""
    chances = {(): 1.0}
    for _ in range(length):
        chances = {
            (*shown, action): chance * next_chance
            for shown, chance in chances.items()
            for action, next_chance in policy.next_action(context, shown).items()
        }
    if not policy.blend:
        return chances
    rest = slates(production, production, context, length)
    return {slate: policy.blend * chance + (1 - policy.blend) * rest[slate] for slate, chance in chances.items()}


@dataclass(frozen=True)
class Form:
    """One way to tell opegate about a policy."""

    keys: Callable  # (study, policy, folder) -> the config's keys, after writing any files that they name
    columns: Callable = lambda study, policy, step: {}  # what a row of the logs needs for it
    fits: Callable = lambda study: True
    # What it can describe: "scores" with any knobs, a "softmax" alone, a "uniform" choice, or one action, either
    # "always" the same or a "choice" by context.
    describes: str = "scores"


def _offered(study):
    return "offered" if "lists" in study else study.labels


def _per_action_keys(key):
    def keys(study, policy, folder):
        if "lists" in study:
            return {key: f"{policy.name}_list", "actions": "offered"}
        return {key: {str(label): f"{policy.name}_{action}" for action, label in enumerate(study.labels)}}

    return keys


def _per_action_columns(study, policy, step, values):
    if "lists" in study:
        return {f"{policy.name}_list": [values[action] for action in step.offered]}
    return {f"{policy.name}_{action}": values[action] for action in step.offered}


def _score_columns(study, policy, step):
    return _per_action_columns(study, policy, step, policy.scores[step.context])


def _probability_columns(study, policy, step):
    return _per_action_columns(study, policy, step, policy.next_action(step.context))


def _best(study, policy, context):
    scores = policy.scores[context]
    return study.labels[scores.index(max(scores))]


def _explores(study, policy):
    """A policy that names one action needs the list of actions only to explore among them."""
    return {"actions": _offered(study)} if policy.epsilon else {}


def _pairs(study, policy):
    """A row for each context and available action."""
    return pl.DataFrame(
        {"context": context, "action": study.labels[action], "probability": chance}
        | {"score": policy.scores[context][action]}
        for context in CONTEXTS
        for action, chance in policy.next_action(context).items()
    )


def _table(policy, folder, rows, **keys):
    rows.write_csv(folder / f"{policy.name}.csv")
    return {"table": f"{policy.name}.csv", "on": [key for key in ("context", "action") if key in rows]} | keys


def _table_of_probabilities(study, policy, folder):
    return _table(policy, folder, _pairs(study, policy).drop("score"))


def _table_of_scores(study, policy, folder):
    return _table(policy, folder, _pairs(study, policy).drop("probability"), scores="score")


def _table_of_choices(study, policy, folder):
    rows = pl.DataFrame({"context": context, "chosen": _best(study, policy, context)} for context in CONTEXTS)
    return _table(policy, folder, rows, choice="chosen") | _explores(study, policy)


def _function(policy, folder, returns, answers):
    """A function that gives a fixed answer for each context."""
    (folder / f"{policy.name}.py").write_text(
        f"from math import inf\n\nANSWERS = {answers!r}\n\n\n"
        "def answer(batch):\n    return [ANSWERS[int(context)] for context in batch['context']]\n"
    )
    return {"function": f"{policy.name}.py:answer", "returns": returns}


def _function_of_scores(study, policy, folder):
    answers = [list(scores) for scores in policy.scores]
    return _function(policy, folder, "scores", answers) | {"features": ["context"], "actions": study.labels}


def _function_of_probabilities(study, policy, folder):
    chances = [policy.next_action(context) for context in CONTEXTS]
    answers = [[each.get(action, 0.0) for action in range(len(study.labels))] for each in chances]
    return _function(policy, folder, "probabilities", answers) | {"actions": study.labels}


def _function_of_choices(study, policy, folder):
    answers = [_best(study, policy, context) for context in CONTEXTS]
    return _function(policy, folder, "action", answers) | _explores(study, policy)


def _sampler(study, policy, folder):
    """Sorting scores with Gumbel noise draws a softmax without replacement."""
    scores = [[score / policy.temperature for score in scores] for scores in policy.scores]
    items = f"order[:, :{study.length}]" if study.is_ranked else "order[:, 0]"
    (folder / f"{policy.name}.py").write_text(
        "from math import inf\n\nimport numpy as np\n\n"
        f"SCORES, LABELS = np.array({scores!r}), np.array({study.labels!r})\n"
        "\n\ndef serve(batch, rng):\n    scores = SCORES[int(batch['context'][0])]\n"
        "    order = np.argsort(-scores - rng.gumbel(size=(batch.height, len(scores))))\n"
        f"    return LABELS[{items}]\n"
    )
    return {"sampler": f"{policy.name}.py:serve", "features": ["context"], "draws": 16}


def _function_of_items(study, policy, folder):
    """Its scores come from a lookup, which also holds wrong ones from before and after the logs."""
    start, end = study.local(study.days[0]), study.local(study.days[-1]) + timedelta(days=2)
    pairs = _pairs(study, policy).select("context", item="action", since=pl.lit(start), own="score")
    others = (pairs.with_columns(since=pl.lit(since), own=-pl.col("own")) for since in (start - timedelta(days=1), end))
    pl.concat([*others, pairs]).rename({"own": f"{policy.name}_score"}).write_csv(folder / f"{policy.name}.csv")
    (folder / f"{policy.name}.py").write_text(f"def answer(rows):\n    return rows['{policy.name}_score']\n")
    keys = {"function": f"{policy.name}.py:answer", "returns": "score", "features": [f"{policy.name}_score"]}
    return keys | {"actions": _offered(study)}


def lookups(policies):
    return {
        policy.name: {"path": f"{policy.name}.csv", "on": ["context", "item"], "time": "since"}
        for policy in policies
        if policy.form == "function_of_items"
    }


def _unranked(study):
    return not study.is_ranked


FORMS = {
    # The column of a target depends on the weighting, so `project.py` writes it as it does the propensity.
    "target": Form(
        lambda study, policy, folder: {"target": f"{policy.name}_target"},
        fits=lambda study: study.weighting != "position_based",
        describes="softmax",
    ),
    "scores": Form(_per_action_keys("scores"), _score_columns),
    "probabilities": Form(_per_action_keys("probabilities"), _probability_columns, describes="softmax"),
    "uniform": Form(lambda study, policy, folder: {"uniform": _offered(study)}, describes="uniform"),
    "always": Form(
        lambda study, policy, folder: {"always": _best(study, policy, 0)} | _explores(study, policy),
        fits=_unranked,
        describes="always",
    ),
    "choice": Form(
        lambda study, policy, folder: {"choice": f"{policy.name}_choice"} | _explores(study, policy),
        lambda study, policy, step: {f"{policy.name}_choice": _best(study, policy, step.context)},
        fits=_unranked,
        describes="choice",
    ),
    "table_of_probabilities": Form(_table_of_probabilities, describes="softmax"),
    "table_of_scores": Form(_table_of_scores),
    "table_of_choices": Form(_table_of_choices, fits=_unranked, describes="choice"),
    "function_of_scores": Form(_function_of_scores),
    "function_of_items": Form(_function_of_items),
    "function_of_probabilities": Form(_function_of_probabilities, describes="softmax"),
    "sampler": Form(_sampler, fits=lambda study: "samplers" in study, describes="softmax"),
    "function_of_choices": Form(_function_of_choices, fits=_unranked, describes="choice"),
}
