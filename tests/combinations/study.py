"""What a seed draws: a kind of log, some features, production and candidates, and the decisions that were made."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

from tests.combinations.policies import CONTEXTS, FORMS, UNAVAILABLE, Policy, slates

# "slate" has a row for each position, and "shown" a row for each slate.
KINDS = ["single", "single", "episode", "slate", "shown", "shown", "continuous"]
MARGINAL_WEIGHTINGS = ["independent", "pseudo_inverse", "position_based"]
WEIGHTINGS = ["whole", "whole", "cascade", "cascade", *MARGINAL_WEIGHTINGS]
SAMPLED_WEIGHTINGS = ["independent", "position_based"]
ZONES = ["Europe/Berlin", "America/Los_Angeles", "Asia/Kolkata", "Pacific/Auckland"]
FIRST_DAYS = [date(2024, 3, 8), date(2024, 3, 29), date(2024, 10, 25), date(2024, 11, 1)]  # Clocks change soon after.
DAYS = 5
EVENT_WINDOW = 3600  # seconds
EVENT_DELAYS = [-20, 1, 600, 1800, EVENT_WINDOW, EVENT_WINDOW + 1, 5000]
WINSORIZE_AT = 3
BANDWIDTH = 0.8
PRODUCTION_SPREAD = 1.5  # of continuous actions


@dataclass(frozen=True)
class Feature:
    chance: float
    fits: Callable = lambda study: True  # may ask about the features above it
    required: Callable = lambda study: False


def _with(*needed, but=()):
    return lambda study: all(name in study for name in needed) and not any(name in study for name in but)


# A study is also "in" its kind, its weighting, and "marginal" if that weighting is.
FEATURES = {
    # Rows
    "where": Feature(0.35),
    "repeated_rows": Feature(0.3),
    "bad_rows": Feature(0.15),
    "downsampled": Feature(0.2),
    "user": Feature(0.4),
    "guessed_user": Feature(0.4, _with("user")),
    "spare_columns": Feature(0.5, _with("user")),
    "segments": Feature(0.35),
    "timezone": Feature(0.5),
    "window": Feature(0.4),
    "retyped_files": Feature(0.3),
    "prepare": Feature(0.15),
    # Actions and sequences
    "text_actions": Feature(0.5, _with(but=["continuous"])),
    "lists": Feature(0.4, _with(but=["continuous"]), required=_with("shown")),
    "uneven_offers": Feature(0.4, _with("lists")),
    "uneven_lengths": Feature(0.3, lambda study: study.has_steps and "marginal" not in study),
    "counted_from_one": Feature(0.3),
    "terminal": Feature(0.25, _with("episode")),
    "steps_are_times": Feature(0.25, _with("episode", but=["terminal"])),
    "discount": Feature(0.5, _with("episode")),
    "horizon": Feature(0.4, _with("episode")),
    # Rewards
    "events": Feature(0.3),
    "events_after": Feature(0.4, _with("events")),
    "other_events": Feature(0.4, _with("events")),
    "events_in_the_logs": Feature(0.5, _with("other_events", but=["where", "shown", "retyped_files"])),
    "expression": Feature(0.3, _with(but=["events"])),
    "winsorize": Feature(0.3),
    "per": Feature(0.25),
    "guardrail": Feature(0.3, required=_with("bad_rows")),
    "limit": Feature(0.4, _with("guardrail")),
    "return_range": Feature(0.4, _with("episode", but=["per"])),
    "one_reward_a_slate": Feature(0.3, _with("shown", "whole", but=["events"])),
    # Production and canaries
    "production": Feature(0.5, _with(but=["continuous"]), required=_with("position_based")),
    "no_propensity": Feature(0.3, _with("production")),
    "canary": Feature(0.25, _with(but=["independent", "pseudo_inverse", "continuous"])),
    "canary_since": Feature(0.5, _with("canary")),
    "canary_until": Feature(0.3, _with("canary")),
    "greedy_production": Feature(0.6, _with("canary", but=["canary_since", "canary_until"])),
    "propensity_of_the_arm": Feature(0.4, _with("canary", "production")),
    "propensity_of_the_mixture": Feature(0.4, _with("canary", "single", but=["propensity_of_the_arm"])),
    "logarithms": Feature(0.12, _with(but=["continuous", "greedy_production"])),
    "joint_probabilities": Feature(0.3, _with("shown", "whole", but=["greedy_production"])),
    "samplers": Feature(0.4, lambda study: study.kind == "single" or study.weighting in SAMPLED_WEIGHTINGS),
    "sampled_production": Feature(0.7, _with("samplers", "production", but=["canary"])),
    # State weights
    "markov": Feature(0.5, _with("episode", but=["canary"])),
    # Candidates
    "second_candidate": Feature(0.7),
    "third_candidate": Feature(0.4),
    "family": Feature(0.2, _with(but=["continuous"])),
    "blend": Feature(0.2, _with(but=["continuous", "episode"])),
    "knobs_in_columns": Feature(0.2, _with(but=["continuous"])),
    "trained_until": Feature(0.15),
    "trained_until_noon": Feature(0.5, _with("trained_until")),
    "retrained": Feature(0.25, _with("trained_until", but=["continuous", "samplers"])),
    "column_starts_late": Feature(0.4, _with("second_candidate", but=["window"])),
    "incumbent": Feature(0.3, _with("second_candidate")),
}


@dataclass
class Step:
    """A single decision, a step of an episode, or a position of a slate."""

    time: datetime
    context: int
    offered: list
    action: int | float
    revenue: float
    bonus: int
    impressions: int
    latency: int
    events: list  # of (seconds later, value), in order of time


@dataclass
class Unit:
    """What the logs count as one: a decision, an episode or a slate."""

    id: str
    time: datetime
    day: date
    user: str
    country: str
    is_bot: bool
    is_bad: bool  # a number is missing from its last row
    drop_probability: float
    repeated_after: int | None  # seconds
    policy: Policy | None = None  # production or the canary, whichever served it
    steps: tuple = ()


class Study:
    def __init__(self, seed, without=()):
        self.seed = seed
        self.kind = self.choose("kind", KINDS)
        self.is_ranked = self.kind in ("slate", "shown")
        self.has_steps = self.is_ranked or self.kind == "episode"
        self.weighting = self.choose("weighting", WEIGHTINGS) if self.is_ranked else None
        self.features = []
        for name, feature in FEATURES.items():
            is_drawn = name not in without and self.random(name).random() < feature.chance
            if feature.required(self) or (is_drawn and feature.fits(self)):
                self.features.append(name)
        self._draw_calendar()
        self._draw_settings()
        self._draw_policies()

    @cached_property
    def units(self):
        units = (self._draw_unit(number) for number in range(self.choose("units", [150, 300])))
        return sorted(units, key=lambda unit: unit.time)

    def __contains__(self, name):
        is_marginal = name == "marginal" and self.weighting in MARGINAL_WEIGHTINGS
        return is_marginal or name in (self.kind, self.weighting) or name in self.features

    def __str__(self):
        policies = [f"{policy.name}={policy.form}" for policy in (self.production, *self.candidates)]
        return " ".join(filter(None, [self.kind, self.weighting, *self.features, *policies]))

    def words(self):
        """Its kind, weighting, features and candidates' forms."""
        return {self.kind, self.weighting, *self.features, *(policy.form for policy in self.candidates)}

    def random(self, purpose):
        return random.Random(f"{self.seed} {purpose}")

    def choose(self, purpose, options):
        return self.random(purpose).choice(options)

    def local(self, day, hour=0):
        return datetime.combine(day, time(hour), self.zone).astimezone(UTC)

    def canary_runs(self, day):
        return bool(self.canary) and (self.canary_since or day) <= day <= (self.canary_until or day)

    def first_day_of_column(self, policy):
        """The day from which the logs have a policy's column, if that is not the start."""
        if "column_starts_late" not in self or policy.form not in ("target", "density"):
            return None
        return {"second": self.days[2], "canary": self.canary_since}.get(policy.name)

    def _draw_calendar(self):
        self.zone = ZoneInfo(self.choose("zone", ZONES) if "timezone" in self else "UTC")
        self.days = [self.choose("first day", FIRST_DAYS) + timedelta(number) for number in range(DAYS)]
        self.last_day = self.choose("last day", self.days[2:]) if "window" in self else None
        self.window_days = self.choose("window days", [2, 3]) if "window" in self else 14
        self.canary_since = self.choose("since", self.days[1:3]) if "canary_since" in self else None
        self.canary_until = self.days[3] if "canary_until" in self else None
        self.last_trained_day = self.choose("trained", self.days[:2]) if "trained_until" in self else None

    def _draw_settings(self):
        actions = 4 if "uneven_offers" in self else self.choose("actions", [3, 4])
        self.labels = [f"item{action}" if "text_actions" in self else 10 + action for action in range(actions)]
        self.length = self.choose("length", [2, 3]) if self.has_steps else 1
        self.examination = [1, 0.6, 0.4][: self.length]
        self.discount = 0.9 if "discount" in self else 1
        self.kernel = self.choose("kernel", ["gaussian", "epanechnikov", "triangular", "cosine"])
        self.canary_share = self.choose("share", [0.1, 0.3])
        self.aggregate = self.choose("aggregate", ["first", "last", "sum", "max", "mean"])
        self.events_after = self.choose("after", [-20, 600]) if "events_after" in self else 0  # seconds
        self.no_event = self.choose("no event", [0, 0, 0.25])

    def _scores(self, score):
        """By context and action. With uneven offers, the last context lacks the first action."""
        lacking = (CONTEXTS[-1], 0) if "uneven_offers" in self else None
        return tuple(
            tuple(
                UNAVAILABLE if (context, action) == lacking else float(score(context, action))
                for action in range(len(self.labels))
            )
            for context in CONTEXTS
        )

    def _draw_policies(self):
        rng = self.random("appeal")
        self.appeal = self._scores(lambda *_: rng.choice([0, 1, 2]))
        self.production = self._draw_production()
        names = ["first"] + [name for name in ("second", "third") if f"{name}_candidate" in self]
        self.candidates = [self._draw_candidate(name) for name in names]
        self.canary = None
        if "canary" in self:
            forms = ["target"] * ("position_based" not in self) + ["scores", "function_of_scores", "function_of_items"]
            self.canary = self._draw_policy("canary", self.choose("canary form", forms))
            self.candidates.append(self.canary)

    def _draw_production(self):
        rng = self.random("production's scores")
        scores = self._scores(lambda *_: round(rng.uniform(0, 2), 1))
        if "continuous" in self:
            return Policy("production", "density", scores)
        form = rng.choice(["scores", "scores", "table_of_scores", "function_of_scores", "function_of_items"])
        if "sampled_production" in self:
            return Policy("production", "sampler", scores, temperature=1.5)
        if "greedy_production" in self:
            return Policy("production", form, scores)
        # The mixture with a canary needs whole slates' probabilities, which those of each position do not give.
        needs_scores = all(feature in self for feature in ("canary", "slate", "position_based"))
        return rng.choice(
            [
                Policy("production", form, scores, temperature=1.5),
                Policy("production", form, scores, epsilon=0.5),
                Policy("production", form if needs_scores else "probabilities", scores, temperature=1.5),
                Policy("production", "uniform", self._scores(lambda *_: 0)),
            ]
        )

    def _draw_candidate(self, name):
        rng = self.random(f"{name} form")
        if "continuous" in self:
            return self._draw_policy(name, rng.choice(["kernel", "kernel", "density"]))
        forms = [form for form, each in FORMS.items() if each.fits(self)]
        if name == "first" and "retrained" in self:
            forms = ["function_of_scores"]
        elif name == "first" and "family" in self:
            forms = [form for form in forms if FORMS[form].describes == "scores"]
        elif name == "first" and "samplers" in self:
            forms = ["sampler"]
        policy = self._draw_policy(name, max(forms, key=lambda form: self.random(f"{name} {form}").random()))
        if name == "first" and "family" in self:
            knob = rng.choice(["temperature", "epsilon"] + ["blend"] * ("episode" not in self))
            return replace(policy, temperature=None, epsilon=None, family=knob)
        return replace(policy, blend=0.4) if name == "first" and "blend" in self else policy

    def _draw_policy(self, name, form):
        """Most candidates are better than production and some are not, so that every verdict occurs."""
        rng = self.random(f"{name} policy")
        scores = rng.choice([self.appeal, self.appeal, self._scores(lambda *_: rng.choice([0, 1, 2]))])
        match FORMS[form].describes if form in FORMS else None:
            case "scores":
                knobs = rng.choice([{"temperature": 1.0}, {"temperature": 2.0}, {"epsilon": 0.3}, {}])
                return Policy(name, form, scores, **knobs)
            case "softmax":
                return Policy(name, form, scores, temperature=1.0)
            case "always":
                scores = self._scores(lambda context, action: action == 1)
                return Policy(name, form, scores, epsilon=rng.choice([None, 0.2]))
            case "choice":
                scores = self._scores(lambda context, action: action == context)
                return Policy(name, form, scores, epsilon=rng.choice([None, 0.2]))
        return Policy(name, form, self._scores(lambda *_: 0))

    def _draw_time(self, rng):
        """Often at or just before midnight, and never in the hours that a change of the clocks makes ambiguous."""
        while True:
            moment = self.local(self.days[0]) + timedelta(seconds=rng.randrange(DAYS * 86_400 - 7200))
            if rng.random() < 0.15:
                moment = self.local(rng.choice(self.days[1:])) - timedelta(seconds=rng.choice([0, 1, 30, 70, 900]))
            if not time(0, 30) <= moment.astimezone(self.zone).time() < time(3):
                return moment

    def _draw_unit(self, number):
        rng = self.random(f"unit {number}")
        moment = self._draw_time(rng)
        if "markov" in self and "terminal" in self:  # The manual promises the same errors only if times differ.
            moment += timedelta(milliseconds=number)
        is_bad, dropped = rng.random() < 0.03, rng.choice([0, 0.5, 0.75])
        repeated_after = rng.choice([0, 5, 1200]) if rng.random() < 0.1 else None
        unit = Unit(
            id=f"r{number}",
            time=moment,
            day=moment.astimezone(self.zone).date(),
            user=f"u{rng.randrange(60)}",
            country=rng.choice(["DE", "FR", "US"]),
            is_bot=rng.random() < 0.15,
            is_bad=is_bad and "bad_rows" in self,
            drop_probability=dropped if "downsampled" in self else 0,
            repeated_after=repeated_after if "repeated_rows" in self else None,
        )
        goes_to_canary = rng.random() < self.canary_share and self.canary_runs(unit.day)
        unit.policy = self.canary if goes_to_canary else self.production
        length = rng.randint(1, self.length) if "uneven_lengths" in self else self.length
        contexts = [rng.choice(CONTEXTS)] * length if self.is_ranked else rng.choices(CONTEXTS, k=length)
        order = rng.sample(range(len(self.labels)), len(self.labels))
        for place, (context, action) in enumerate(zip(contexts, self._draw_actions(unit, contexts, rng), strict=True)):
            appeal = self.appeal[context]
            offered = [each for each in (order if "lists" in self else sorted(order)) if appeal[each] != UNAVAILABLE]
            is_best = "continuous" not in self and appeal[action] == max(appeal)
            delays = sorted(rng.sample(EVENT_DELAYS, rng.choice([0, 1, 1, 2, 3])))
            step = Step(
                time=moment + timedelta(seconds=45 * place if "episode" in self else 0),
                context=context,
                offered=offered,
                action=action,
                revenue=rng.choice([0.0, 1.0, 2.5, 6.0]) if rng.random() < (0.9 if is_best else 0.3) else 0.0,
                bonus=rng.choice([0, 1]),
                impressions=rng.choice([1, 2, 3]),
                latency=rng.choice([10, 20, 80]),
                events=[(delay, rng.choice([0.5, 1.0, 4.0])) for delay in delays],
            )
            unit.steps += (step,)
        return unit

    def _draw_actions(self, unit, contexts, rng):
        def draw(context, length):
            chances = slates(unit.policy, self.production, context, length)
            return rng.choices(list(chances), list(chances.values()))[0]

        if "continuous" in self:
            return [rng.gauss(0, PRODUCTION_SPREAD)]
        return draw(contexts[0], len(contexts)) if self.is_ranked else [draw(context, 1)[0] for context in contexts]


def aim(context):
    """The continuous action that candidates take, or centre on."""
    return 0.3 * context
