"""What the logs' columns mean."""

from dataclasses import dataclass
from math import inf
from typing import Annotated, Literal

from annotated_types import Ge, Interval, MaxLen

from ope.config.section import Positive, PositiveShare, ShareBelowOne, Slope
from ope.config.source import Source
from ope.config.sql import Sql
from ope.errors import require

Scale = Literal["probability", "log", "density", "log_density"]
Weighting = Literal["whole", "cascade", "independent", "pseudo_inverse", "position_based"]
SAMPLED_WEIGHTINGS: tuple[Weighting, ...] = ("independent", "position_based")  # those that a sampler's draws can serve
KernelName = Literal["gaussian", "epanechnikov", "triangular", "cosine"]
AssumptionName = Literal[
    "top_down",
    "independent_positions",
    "additive_rewards",
    "independent_draws",
    "no_direct_effect",
    "mixed_baseline",
    "position_based",
    "markov",
]

Guessable = str | Literal[False] | None  # a column; false says that there is none, whatever the columns' names
Midnights = Annotated[int, Interval(ge=0, le=366)]

MAX_SEGMENT_COLUMNS = 10


def is_log(scale: Scale) -> bool:
    return scale in ("log", "log_density")


def is_density(scale: Scale) -> bool:
    return scale in ("density", "log_density")


@dataclass(frozen=True, kw_only=True)
class Logs(Source):
    propensity: str | float = "propensity"  # production's probability of each logged action: a column or a constant
    propensity_is_mixture: bool = False  # The propensity is that of production and the canaries together.
    scale: Scale = "probability"  # the scale of the propensity, and of targets that name none
    exploration_floor: PositiveShare | None = None  # production gives every action at least this probability
    # The column of down-sampled logs by which a row stands for 1 / (1 - this) rows; false if none.
    drop_probability: Guessable = None
    action: str | None = None  # the column of the logged action
    user: Guessable = None  # the column of the independent unit; guessed by name unless false
    user_is_guessed: bool = False  # set by the pass, when it takes the user from a column's name
    segments: Annotated[tuple[str, ...], MaxLen(MAX_SEGMENT_COLUMNS)] = ()  # columns whose values get their own figures
    where: Sql | None = None  # a SQL condition that a row must meet
    # The column that names a decision, so that a repeat counts once; false turns off the search for repeats.
    id: Guessable = None
    id_days: Midnights = 1  # how many midnights may lie between a decision and its repeat
    max_bad_fraction: ShareBelowOne = 0.0  # the share of bad rows that may be set aside

    episode: Guessable = None  # the episode's column; false says that there is none
    step: str | None = None  # the column that numbers an episode's rows from 0 or 1
    step_is_time: bool = False  # the step only orders an episode's rows, so it may leave gaps
    terminal: str | tuple[str, ...] = ()  # flag columns, any of which ends an episode; replaces `episode` and `step`
    discount: PositiveShare = 1.0  # the discount for each step
    horizon: Annotated[int, Ge(1)] | None = None  # the most steps that an episode can have, under any policy
    episode_days: Midnights = 1  # how many midnights an episode may cross

    slate: Guessable = None  # the slate's column, if each row is one position; false says that there is none
    position: str | None = None  # the position's column
    shown: str | None = None  # a column of lists: each row is a whole slate, top first
    repeats: bool = False  # each position is drawn on its own, so an item may be shown twice
    weighting: Weighting = "whole"  # how slates are weighted
    examination: tuple[PositiveShare, ...] = ()  # the chance that each position is looked at; estimated if absent

    kernel: KernelName | None = None  # the kernel for continuous actions, whose propensity is a density
    bandwidth: Positive | None = None  # the kernel's bandwidth
    max_slope: Slope | None = None  # the most that a reward's mean changes per unit of action

    embedding: str | None = None  # the column of the action's category, which the probabilities then refer to
    logger: str | None = None  # the column that says which policy logged the row
    mixture_propensity: str | None = None  # the loggers' probabilities of the action, averaged by their traffic
    markov_state: str | None = None  # a discrete state that holds all that the past says about the future

    assume: tuple[AssumptionName, ...] = ()  # a list of the assumptions that a verdict may rest on

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kernel:
            object.__setattr__(self, "scale", "log_density" if is_log(self.scale) else "density")
            object.__setattr__(self, "action", self.action or "action")
        self._fill_in_layout()
        self._check_kinds()
        if not isinstance(self.propensity, str):
            require(
                not is_log(self.scale),
                "a constant propensity is never a logarithm; remove scale, or give it to the candidates alone.",
            )
            fits = 0 < self.propensity <= 1 or (self.scale == "density" and 0 < self.propensity < inf)
            require(fits, f"propensity is {self.propensity}; a constant must lie in (0, 1].")
        require(bool(self.episode) == bool(self.step), "episode and step go together; name both, or terminal alone.")
        require(bool(self.slate) == bool(self.position), "slate and position go together; name both columns.")
        require(not (self.episode and self.ranked), "the logs hold episodes or slates, not both; remove one.")
        require(self.ranked or self.weighting == "whole", "weighting is for rankings; name slate and position too.")
        require(self.episode or not self.horizon, "horizon is for episodes; name episode and step too.")
        require(self.episode or self.discount == 1, "discount is for episodes; name episode and step too.")

    def _fill_in_layout(self) -> None:
        """One column stands for the keys that it makes needless, so that the rest of the code asks only for those."""
        if self.terminal:
            flags = (self.terminal,) if isinstance(self.terminal, str) else self.terminal
            require({self.episode, self.step} <= {None, flags[0]}, "terminal replaces episode and step; remove those.")
            for key, value in (("terminal", flags), ("episode", flags[0]), ("step", flags[0])):
                object.__setattr__(self, key, value)
        if self.shown:
            require(not (self.slate or self.position), "with shown, each row is a slate; remove slate and position.")
            require(self.action in (None, self.shown), "with shown, the actions are its items; remove action.")
            object.__setattr__(self, "action", self.shown)
        require(self.episode or not self.step_is_time, "step_is_time is for episodes; name episode and step too.")
        require(self.ranked or not self.repeats, "repeats is for rankings; name shown, or slate and position.")

    def _check_kinds(self) -> None:
        bandwidth, slope = self.bandwidth, self.max_slope
        require(bool(self.kernel) == (bandwidth is not None), "kernel and bandwidth go together; give both.")
        require(slope is None or self.kernel, "max_slope is for continuous actions; give kernel and bandwidth too.")
        require(slope is None or not self.episode, "max_slope bounds one decision, not an episode; remove it.")
        for key in ("slate", "embedding"):
            both = self.kernel and getattr(self, key)
            require(not both, f"{key} is for discrete actions, and kernel for numbers; remove one.")
        require(
            self.exploration_floor is None or not is_density(self.scale),
            "exploration_floor is for discrete actions: a floor under a density puts no limit on the weights.",
        )
        require(not (self.mixture_propensity and self.sequence), "mixture_propensity is for single decisions.")
        require(self.episode or not self.markov_state, "markov_state is for episodes; name episode and step too.")
        require(self.markov_state or "markov" not in self.assume, 'assume has "markov"; name markov_state too.')

    @property
    def ranked(self) -> bool:
        """Whether the logs hold slates, in either layout."""
        return bool(self.slate or self.shown)

    @property
    def sequence(self) -> str | None:
        """The column whose rows form one unit: the episode or the slate."""
        return self.episode or self.slate or self.shown

    @property
    def place(self) -> str | None:
        return self.step or self.position or self.shown

    @property
    def unit(self) -> str:
        """What values are per."""
        return "episode" if self.episode else "slate" if self.ranked else "row"
