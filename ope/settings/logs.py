"""What the logs' columns mean."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from ope.errors import require
from ope.settings.source import Source

Scale = Literal["probability", "log", "density", "log_density"]
Weighting = Literal["whole", "cascade", "independent", "pseudo_inverse"]
KernelName = Literal["gaussian", "epanechnikov", "triangular", "cosine"]
Assumption = Literal[
    "top_down", "independent_positions", "additive_rewards", "independent_draws", "no_direct_effect", "mixed_baseline"
]

MAX_SEGMENT_COLUMNS = 10


@dataclass(frozen=True, kw_only=True)
class Logs(Source):
    propensity: str | float = "propensity"  # a column, or a constant as in an A/B test
    scale: Scale = "probability"
    exploration_floor: float | None = None  # the logger gives every action at least this probability
    drop_probability: str | None = None  # the chance that the row was dropped by down-sampling
    action: str | None = None
    user: str | None = None
    segments: tuple[str, ...] = ()
    max_bad_fraction: float = 0.0

    episode: str | None = None
    step: str | None = None
    discount: float = 1.0
    episode_days: int = 1  # how many midnights an episode may cross

    slate: str | None = None
    position: str | None = None
    weighting: Weighting = "whole"

    kernel: KernelName | None = None  # actions are numbers, and the propensity is a density
    bandwidth: float | None = None
    max_slope: float | None = None  # the most that any reward's mean changes per unit of action

    embedding: str | None = None  # the action's category; propensity and targets are probabilities of that
    logger: str | None = None  # which of several policies logged the row
    mixture_propensity: str | None = None  # the loggers' probabilities of the action, averaged by their traffic
    markov_state: str | None = None  # a discrete state that holds all that the past says about the future

    assume: tuple[Assumption, ...] = ()  # what the weights may rely on when they decide a verdict

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kernel:
            object.__setattr__(self, "scale", "log_density" if self.scale.startswith("log") else "density")
            object.__setattr__(self, "action", self.action or "action")
        self._check_families()
        if not isinstance(self.propensity, str):
            require(
                not self.scale.startswith("log"),
                "a constant propensity is never a logarithm; remove scale, or give it to the candidates alone.",
            )
            fits = 0 < self.propensity <= 1 or (self.scale == "density" and 0 < self.propensity < inf)
            require(fits, f"propensity is {self.propensity}; a constant must lie in (0, 1].")
        require(bool(self.episode) == bool(self.step), "episode and step go together; name both columns.")
        require(bool(self.slate) == bool(self.position), "slate and position go together; name both columns.")
        require(not (self.episode and self.slate), "the logs hold episodes or slates, not both; remove one.")
        require(self.slate or self.weighting == "whole", "weighting is for rankings; name slate and position too.")
        require(0 < self.discount <= 1, f"discount is {self.discount}; it must lie in (0, 1].")
        require(self.episode or self.discount == 1, "discount is for episodes; name episode and step too.")
        require(0 <= self.episode_days <= 366, f"episode_days is {self.episode_days}; it must lie in [0, 366].")
        require(0 <= self.max_bad_fraction < 1, f"max_bad_fraction is {self.max_bad_fraction}; it must lie in [0, 1).")
        floor = self.exploration_floor
        require(floor is None or 0 < floor <= 1, f"exploration_floor is {floor}; it must lie in (0, 1].")
        require(
            len(self.segments) <= MAX_SEGMENT_COLUMNS,
            f"segments names {len(self.segments)} columns; the limit is {MAX_SEGMENT_COLUMNS}.",
        )

    def _check_families(self) -> None:
        bandwidth, slope = self.bandwidth, self.max_slope
        require(bool(self.kernel) == (bandwidth is not None), "kernel and bandwidth go together; give both.")
        require(bandwidth is None or 0 < bandwidth < inf, f"bandwidth is {bandwidth}; it must be finite and above 0.")
        require(slope is None or 0 <= slope < inf, f"max_slope is {slope}; it must be finite, and 0 or more.")
        require(slope is None or self.kernel, "max_slope is for continuous actions; give kernel and bandwidth too.")
        require(slope is None or not self.episode, "max_slope bounds one decision, not an episode; remove it.")
        for key in ("slate", "embedding") if self.kernel else ():
            require(not getattr(self, key), f"{key} is for discrete actions, and kernel for numbers; remove one.")
        require(
            self.exploration_floor is None or "density" not in self.scale,
            "exploration_floor is for discrete actions: a floor under a density puts no limit on the weights.",
        )
        require(not (self.mixture_propensity and self.sequence), "mixture_propensity is for single decisions.")
        require(self.episode or not self.markov_state, "markov_state is for episodes; name episode and step too.")

    @property
    def sequence(self) -> str | None:
        """The column whose rows form one unit: the episode or the slate."""
        return self.episode or self.slate

    @property
    def place(self) -> str | None:
        return self.step or self.position

    @property
    def unit(self) -> str:
        """What values are per."""
        return "episode" if self.episode else "slate" if self.slate else "row"
