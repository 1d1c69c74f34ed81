"""Models that are fitted to each day's logs."""

from dataclasses import dataclass

from ope.errors import require
from ope.settings.section import Section

MAX_FEATURES = 100


@dataclass(frozen=True, kw_only=True)
class Model(Section):
    features: tuple[str, ...] = ()  # columns that were known before the action was chosen
    folds: int = 3
    sample: int | None = None  # the most rows of one day to train on

    def __post_init__(self) -> None:
        count = len(self.features)
        require(count <= MAX_FEATURES, f"features names {count:,} columns; the limit is {MAX_FEATURES}.")
        require(len(set(self.features)) == count, "features names a column twice.")
        require(2 <= self.folds <= 10, f"folds is {self.folds}; it must lie in [2, 10].")
        require(self.sample is None or self.sample >= 100, f"sample is {self.sample}; it must be 100 or more.")


@dataclass(frozen=True, kw_only=True)
class PropensityModel(Model):
    may_launch: bool = False  # declares that the features hold everything that the logger looked at


@dataclass(frozen=True, kw_only=True)
class Models(Section):
    reward: Model | None = None  # for episodes, fitted Q evaluation
    propensity: PropensityModel | None = None

    @property
    def declared(self) -> dict[str, Model]:
        return {name: model for name, model in vars(self).items() if model}
