"""Everything that defines an evaluation."""

from dataclasses import dataclass, field
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ope.errors import ConfigError, nearest, require
from ope.settings.candidates import Candidate
from ope.settings.gate import Gate
from ope.settings.logs import Logs, Scale
from ope.settings.rewards import Reward
from ope.settings.section import Section
from ope.settings.sweep import Sweep

MAX_CANDIDATES = 200


@dataclass(frozen=True, kw_only=True)
class Window(Section):
    days: int = 14
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        require(1 <= self.days <= 3660, f"days is {self.days}; it must lie in [1, 3660].")
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ConfigError(f"timezone is {self.timezone!r}; give an IANA name such as 'Europe/Berlin'.") from None


@dataclass(frozen=True, kw_only=True)
class Study(Section):
    name: str = "opegate"
    folder: str = "."  # of the config file; set by the loader
    logs: Logs = field(default_factory=Logs)
    rewards: dict[str, Reward] = field(default_factory=lambda: {"reward": Reward()})
    candidates: dict[str, Candidate] = field(default_factory=lambda: {"target": Candidate(target="target")})
    window: Window = field(default_factory=Window)
    sweep: Sweep = field(default_factory=Sweep)
    gate: Gate = field(default_factory=Gate)

    def __post_init__(self) -> None:
        count, baseline = len(self.candidates), self.gate.baseline
        require(self.name.strip(), "name is empty; it names the MLflow experiment.")
        require(self.rewards, "there is no reward; add a [rewards.NAME] table.")
        require(1 <= count <= MAX_CANDIDATES, f"there are {count:,} candidates; give 1 to {MAX_CANDIDATES}.")
        if baseline is not None and baseline not in self.candidates:
            raise ConfigError(f"gate.baseline {baseline!r} is not a candidate.{nearest(baseline, self.candidates)}")
        for name, reward in self.rewards.items():
            require(not reward.q_logged or name == self.deciding, f"rewards.{name}: q_logged is for the first reward.")
            require(not reward.events or self.logs.time, f"rewards.{name}.events needs logs.time; name that column.")
        for name, candidate in self.candidates.items():
            require(
                not candidate.v_target or self.rewards[self.deciding].q_logged,
                f"candidates.{name}: v_target needs q_logged, the reward model's prediction for the logged action.",
            )

    @property
    def deciding(self) -> str:
        """The name of the reward that decides."""
        return next(iter(self.rewards))

    def target_scale(self, name: str) -> Scale:
        candidate = self.candidates[name]
        return candidate.scale or (self.logs.scale if candidate.target else "probability")
