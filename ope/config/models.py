"""Models that are fitted to each day's logs."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Interval, MaxLen

from ope.config.section import Columns, Section

MAX_FEATURES = 100


@dataclass(frozen=True, kw_only=True)
class Model(Section):
    features: Annotated[Columns, MaxLen(MAX_FEATURES)] = ()  # columns that were known before the action was chosen
    # The number of folds; each is scored by a model trained on the others.
    folds: Annotated[int, Interval(ge=2, le=10)] = 3
    # The most rows of one day to train on: 100,000, or 500,000 for episodes.
    sample: Annotated[int, Ge(100)] | None = None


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
