"""What the logs' columns mean."""

from dataclasses import dataclass
from typing import Literal

from ope.errors import require
from ope.settings.source import Source

Scale = Literal["probability", "log", "density", "log_density"]
Weighting = Literal["whole", "cascade", "independent", "pseudo_inverse"]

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

    def __post_init__(self) -> None:
        if check_source := getattr(super(), "__post_init__", None):
            check_source()
        if not isinstance(self.propensity, str):
            require(0 < self.propensity <= 1, f"propensity is {self.propensity}; a constant must lie in (0, 1].")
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
