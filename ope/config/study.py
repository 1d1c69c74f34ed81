"""Everything that defines an evaluation."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from annotated_types import Interval

from ope.config.candidates import DRAWS, Candidate, Marginals
from ope.config.gate import Gate
from ope.config.logs import SAMPLED_WEIGHTINGS, Logs, Scale, is_density
from ope.config.lookups import Lookup
from ope.config.models import Models
from ope.config.rewards import Reward
from ope.config.section import Section, rule
from ope.config.sweep import Sweep
from ope.errors import ConfigError, nearest, require

MAX_CANDIDATES = 200
LONGEST_WINDOW = 3660  # days


def plain_name(column: str) -> str:
    """Columns are matched whatever their case and spacing."""
    return " ".join(column.split()).casefold()


def _is_zone(name: str) -> bool:
    try:
        return bool(ZoneInfo(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return False


Zone = Annotated[str, rule(_is_zone, "is {!r}; give an IANA name such as 'Europe/Berlin'.")]
Name = Annotated[str, rule(str.strip, "is empty; it names the MLflow experiment.")]


@dataclass(frozen=True, kw_only=True)
class Window(Section):
    days: Annotated[int, Interval(ge=1, le=LONGEST_WINDOW)] = 14  # how many days a verdict covers, up to the run's date
    timezone: Zone = "UTC"  # where days begin, and the zone of times that name none


@dataclass(frozen=True, kw_only=True)
class Study(Section):
    name: Name = "opegate"  # the name of the study, and of its MLflow experiment
    folder: str = "."  # of the config file; set by the loader
    logs: Logs = field(default_factory=Logs)
    rewards: dict[str, Reward] = field(default_factory=lambda: {"reward": Reward()})
    candidates: dict[str, Candidate] = field(default_factory=lambda: {"target": Candidate(target="target")})
    production: Candidate | None = None  # the logging policy
    lookups: dict[str, Lookup] = field(default_factory=dict)
    models: Models = field(default_factory=Models)
    marginals: Marginals | None = None
    window: Window = field(default_factory=Window)
    sweep: Sweep = field(default_factory=Sweep)
    gate: Gate = field(default_factory=Gate)

    def __post_init__(self) -> None:
        count = len(self.candidates)
        require(self.rewards, "there is no reward; add a [rewards.NAME] table.")
        require(1 <= count <= MAX_CANDIDATES, f"there are {count:,} candidates; give 1 to {MAX_CANDIDATES}.")
        for key, named in (("baseline", self.gate.baseline), ("incumbent", self.gate.incumbent)):
            if named is not None and named not in self.candidates:
                raise ConfigError(f"gate.{key} {named!r} is not a candidate.{nearest(named, self.candidates)}")
        for name, reward in self.rewards.items():
            require(name.strip(), "a reward's name is empty; name its column.")
            require(not reward.q_logged or name == self.deciding, f"rewards.{name}: q_logged is for the first reward.")
            require(not reward.return_range or self.logs.episode, f"rewards.{name}: return_range is for episodes.")
            require(
                reward.max_slope is None or (self.logs.kernel and not self.logs.episode),
                f"rewards.{name}: max_slope is for single decisions with a kernel; remove it.",
            )
            require(not reward.events or self.logs.time, f"rewards.{name}.events needs logs.time; name that column.")
        for name, lookup in self.lookups.items():
            require(not lookup.time or self.logs.time, f"lookups.{name}.time needs logs.time; name that column.")
        for name, candidate in self.candidates.items():
            require(name.strip(), "a candidate's name is empty; give it one.")
            require(
                not candidate.v_target or self.rewards[self.deciding].q_logged or self.logs.kernel,
                f"candidates.{name}: v_target needs q_logged, the reward model's prediction for the logged action.",
            )
            self._check_policy(candidate, f"candidates.{name}")
            require(
                candidate.blend is None or not (self.logs.episode or self.smoothed(name)),
                f"candidates.{name}: blend is for single decisions and slates, not episodes or a kernel; remove it.",
            )
        if self.production:
            self._check_production(self.production)
        self._check_models()
        self._check_canaries()
        if self.marginals:
            self._check_marginals(self.marginals.logger)

    def _check_policy(self, policy: Candidate, where: str) -> None:
        needs_no_action = policy.form == "probability" and not isinstance(policy.uniform, tuple)
        require(
            self.logs.action or self.logs.shown or needs_no_action,
            f"{where} is compared with the logged action; name that column as logs.action.",
        )
        self._refuse(policy.features, self.reward_columns, where, "a policy cannot know it")
        if policy.sampler:
            self._check_sampler(policy, where)

    def _check_sampler(self, policy: Candidate, where: str) -> None:
        logs = self.logs
        require(
            not (logs.episode or logs.embedding or is_density(logs.scale)),
            f"{where}: a sampler is for discrete single decisions and slates, not episodes, embeddings or densities.",
        )
        require(
            not logs.ranked or logs.weighting in SAMPLED_WEIGHTINGS,
            f"{where}: a sampler's draws show how often each item is shown where, but not the probability of a whole "
            f'slate, which weighting = "{logs.weighting}" needs. Set logs.weighting to "position_based" or '
            '"independent".',
        )
        self._refuse(policy.features, [logs.action, logs.propensity], where, "the sampler is what decides it")

    def _check_production(self, production: Candidate) -> None:
        self._check_policy(production, "production")
        for key in ("blend", "v_target", "trained_until", "canary"):
            require(getattr(production, key) is None, f"production: {key} is for candidates; remove it.")
        require(not production.retrained, "production: retrained is for candidates; log its scores, and name those.")
        require(
            not (production.sampler and self.models.reward),
            "models.reward cannot go with a sampler for production; remove it, or give q_logged and v_target.",
        )
        require(not self.models.propensity, "production gives the propensities; remove it, or else models.propensity.")
        require(
            not self.logs.embedding and not is_density(self.logs.scale),
            "production is for discrete actions. With embedding, describe it as marginals.logger; with densities, log "
            "them as the propensity.",
        )

    def _check_canaries(self) -> None:
        logs = self.logs
        require(
            not logs.propensity_is_mixture or (self.canaries and not logs.sequence),
            "propensity_is_mixture is for single decisions, logged while a candidate had a canary; remove it.",
        )
        shares = self.canaries | self.sampled_canaries
        if not shares:
            return
        require(sum(shares.values()) < 1, "the canaries' shares sum to 1 or more; leave production some traffic.")
        require(
            all(bool(self.candidates[name].sampler) == bool(self.sampled_canaries) for name in shares),
            "production and a canary share the traffic, so both must be samplers, or neither; give both a sampler.",
        )
        require(not self.barred_from_canary, f"a canary cannot go with {self.barred_from_canary}; remove one.")
        if self.sampled_canaries and self.gate.incumbent is None:
            self._add_production_as_incumbent()

    def _add_production_as_incumbent(self) -> None:
        """Samplers' logs cannot be weighted back to production. They are taken as the mixture's, so that production
        itself is one more policy to evaluate on them."""
        assert self.production
        require("production" not in self.candidates, "beside a sampled canary, no candidate may be named production.")
        production = replace(self.production, trained_until=False) if self.production.model else self.production
        object.__setattr__(self, "candidates", self.candidates | {"production": production})
        object.__setattr__(self, "gate", replace(self.gate, incumbent="production"))

    def _check_marginals(self, logger: Candidate) -> None:
        logs = self.logs
        require(logs.action and logs.embedding, "marginals needs logs.action and logs.embedding; name both.")
        require(logs.scale == "probability", "marginals works out the propensities; remove logs.scale.")
        given = {f"candidates.{name}": each for name, each in self.candidates.items() if not each.target}
        for where, policy in ({"marginals.logger": logger} | given).items():
            by_action = self._lists_every_action(policy)
            simple = isinstance(policy.uniform, int | tuple) or (policy.always is not None and not policy.epsilon)
            require(by_action or simple, f"{where}: marginals needs a whole table keyed by action, uniform or always.")

    def _check_models(self) -> None:
        logs, targets = self.logs, [candidate.target for candidate in self.candidates.values()]
        later = [*self.reward_columns, logs.action, logs.propensity, *targets]
        for name, model in self.models.declared.items():
            self._refuse(model.features, later, f"models.{name}", "features must be known before the action is chosen")
        if self.models.reward:
            require(not logs.slate, "models.reward is for bandits and episodes; for rankings give q_logged.")
            require(not self.rewards[self.deciding].q_logged, "give models.reward or q_logged, not both.")
        if self.models.propensity:
            require(not logs.embedding and not logs.logger, "models.propensity is for one logger's plain actions.")
            require(logs.action, "models.propensity predicts the logged action; name that column as logs.action.")
            require(
                (logs.propensity, logs.scale, logs.exploration_floor) == (Logs.propensity, Logs.scale, None),
                "models.propensity is for logs without propensities; remove it, or else logs.propensity, scale and "
                "exploration_floor.",
            )

    @staticmethod
    def _refuse(features: Iterable[str], columns: Iterable[object], where: str, why: str) -> None:
        barred = {plain_name(column) for column in columns if isinstance(column, str)}
        for feature in features:
            require(plain_name(feature) not in barred, f"{where}: {feature!r} cannot be a feature; {why}.")

    @property
    def reward_columns(self) -> list[str]:
        return [column for name, reward in self.rewards.items() for column in reward.columns(name)]

    @property
    def canaries(self) -> dict[str, float]:
        """The share of the traffic of each canary whose rows are weighted back to production, by its candidate."""
        return {} if self.production and self.production.sampler else self._shares_of_traffic

    @property
    def sampled_canaries(self) -> dict[str, float]:
        """The same for those beside a sampled production. Each has that share of production's draws."""
        return self._shares_of_traffic if self.production and self.production.sampler else {}

    @property
    def _shares_of_traffic(self) -> dict[str, float]:
        return {name: candidate.canary for name, candidate in self.candidates.items() if candidate.canary}

    @property
    def barred_from_canary(self) -> str | None:
        """A setting under which a unit's own probability is not known, as a canary's weights need it to be."""
        keys = ("kernel", "embedding", "logger", "mixture_propensity", "markov_state")
        given = (f"logs.{key}" for key in keys if getattr(self.logs, key))
        return next(given, "models.propensity" if self.models.propensity else None)

    @property
    def deciding(self) -> str:
        """The name of the reward that decides."""
        return next(iter(self.rewards))

    def has_a_say(self, reward: str) -> bool:
        """Whether it is the deciding reward or a guardrail."""
        settings = self.rewards[reward]
        limits = (settings.margin, settings.at_most, settings.at_least)
        return reward == self.deciding or any(limit is not None for limit in limits)

    def knows_every_action(self, policy: Candidate) -> bool:
        """Whether the policy gives the probabilities of actions that were not taken, too."""
        if not self.logs.action or self.logs.embedding:
            return False
        return self._lists_every_action(policy) or policy.form != "probability" or policy.uniform is not None

    def _lists_every_action(self, policy: Candidate) -> bool:
        """Whether the policy is a whole table that is keyed by action."""
        return plain_name(str(self.logs.action)) in map(plain_name, policy.on) and not policy.partial

    def draws(self, policy: Candidate) -> int:
        """How often the policy's sampler is run for each decision."""
        return policy.draws or (self.production and self.production.draws) or DRAWS

    def smoothed(self, candidate: str) -> bool:
        """Whether the candidate's column holds its action. One that gives a density of its own needs no kernel."""
        return self.logs.kernel is not None and self.candidates[candidate].scale is None

    def target_scale(self, name: str) -> Scale:
        return self.scale_of(self.candidates[name])

    def checked_scale(self, name: str) -> Scale:
        """The scale whose range the candidate's column must lie in. An estimate from draws may exceed 1 by chance."""
        return "density" if self.candidates[name].sampler else self.target_scale(name)

    def scale_of(self, policy: Candidate) -> Scale:
        return policy.scale or (self.logs.scale if policy.target else "probability")
