"""Feature columns of any type as small whole numbers, which is all that trees and one-hot designs need."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock
from typing import Any, Self

import numpy as np
import polars as pl
import sklearn.ensemble  # noqa: F401 (Its thread pool can be limited only once it is loaded.)
from numpy.typing import NDArray
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import ThreadpoolController

from ope._base import Floats, Ints
from ope.config.logs import Logs
from ope.config.models import MAX_FEATURES
from ope.data import columns as c
from ope.data.rules import LARGEST_NUMBER
from ope.errors import Finding, InputError
from ope.tasks.candidates.action_sets import ActionSets, as_action, lengths_of
from ope.tasks.candidates.distribution import Distribution
from ope.tasks.candidates.policy import raw_alias
from ope.tasks.candidates.scores import as_lists
from ope.tasks.sources.coerce import as_natural

Codes = NDArray[np.uint8]  # [row, feature]; 0 is a missing value or a rare category

BOOSTING = {"learning_rate": 0.2, "max_iter": 60, "early_stopping": True, "random_state": 0}
_LEVELS = 250
_ONE_HOT_COLUMNS = 256
_one_at_a_time, _pools = Lock(), ThreadpoolController()


def commonest(column: pl.Series, most: int) -> list[str]:
    counts = column.cast(pl.String).drop_nulls().alias("value").value_counts()
    return counts.sort("count", "value", descending=[True, False])["value"].head(most).to_list()


def index_in(column: pl.Series, known: Sequence[str]) -> Ints:
    """Each value's place among the known ones; one past the last for any other."""
    places = column.cast(pl.String).cast(pl.Enum(known), strict=False).to_physical()
    return places.cast(pl.Int64).fill_null(len(known)).to_numpy()


class RowArrays:
    """A base for records whose every field has an entry for each row, so that rows can be picked from all at once."""

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class PricedActions:
    """The actions that a model tells apart. All the others are taken as one, which comes last."""

    names: pl.Series
    logged_actions: int

    @classmethod
    def of(cls, logs: Logs, sample: pl.DataFrame, most: int) -> Self:
        logged = pl.Series(dtype=pl.String)
        if logs.action and not logs.kernel:
            logged = as_action(sample[c.ACTION].cast(pl.String))
        return cls(pl.Series(commonest(logged, most), dtype=pl.String), logged.n_unique())

    def __len__(self) -> int:
        return len(self.names)

    def logged(self, frame: pl.DataFrame) -> Ints:
        if not len(self):
            return np.zeros(frame.height, np.intp)
        return ActionSets.single(frame[c.ACTION]).codes_among(self.names).astype(np.intp)

    def shares(self, candidate: Distribution) -> Floats | None:
        """[row, action]. A count below the number of logged actions means that the sets vary, and does not say how."""
        vague = candidate.count is not None and (candidate.count[candidate.known] < self.logged_actions).any()
        return None if vague else candidate.table(self.names)


def sample_weights(frame: pl.DataFrame) -> Floats:
    """How many rows each stands for after down-sampling; 0 for those that are left out."""
    weight = pl.repeat(1.0, pl.len())
    if c.DROP_PROBABILITY in frame.columns:
        drop = pl.col(c.DROP_PROBABILITY)
        weight = pl.when(drop.is_between(0, 1, "left")).then(1 / (1 - drop))
    if c.LEFT_OUT in frame.columns:
        weight = pl.when(pl.col(c.LEFT_OUT).is_null()).then(weight)
    return frame.select(weight.fill_null(0)).to_series().to_numpy()


def rewards_of(frame: pl.DataFrame, name: str) -> tuple[Floats, Floats]:
    """The rewards and `sample_weights`, both 0 where the reward is broken: validation reports those rows."""
    reward = frame[c.reward(name)].to_numpy()
    sound = np.abs(reward) <= LARGEST_NUMBER
    return np.where(sound, reward, 0), sample_weights(frame) * sound


@contextmanager
def alone() -> Iterator[None]:
    """scikit-learn swaps the process's warning filters as it works, so its calls must not overlap. Each uses one
    core, so that sums come out the same whatever the number of cores."""
    with _one_at_a_time, _pools.limit(limits=1):
        yield


def _numbers(column: pl.Series) -> Floats:
    numbers = column.dt.epoch() if column.dtype in (pl.Date, pl.Datetime) else column
    return numbers.cast(pl.Float64, strict=False).to_numpy()


Feature = tuple[str, int | None]  # a column, and a place in its lists if it holds vectors


def _features(sample: pl.DataFrame, names: Sequence[str]) -> list[Feature]:
    """Each place of a vector is a feature of its own."""
    features: list[Feature] = []
    for name in names:
        column = sample[raw_alias(name)]
        vectors = as_lists(column) if column.count() else None
        if vectors is not None:
            features += [(name, place) for place in range(lengths_of(vectors).max())]
        elif column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
            message = f"Feature {name!r} holds {column.dtype}, where single values or vectors are required."
            raise InputError(Finding("features", message, "Name its fields, or derive such columns with prepare."))
        else:
            features.append((name, None))
    if len(features) > MAX_FEATURES:
        message = f"The features hold {len(features):,} values a row; the limit is {MAX_FEATURES}."
        raise InputError(Finding("features", message, "Name fewer, or shorten the vectors with prepare."))
    return features


def _columns(frame: pl.DataFrame, features: Collection[Feature]) -> Iterator[pl.Series]:
    vectors = {name: as_lists(frame[raw_alias(name)]) for name, place in features if place == 0}
    for name, place in features:
        if place is None:
            yield frame[raw_alias(name)]
        elif (lists := vectors[name]) is None:  # Another file may hold a single value where the sample had vectors.
            raise InputError(
                Finding("features", f"Feature {name!r} holds vectors only in some rows.", "Mend the rest.")
            )
        else:
            yield as_natural(lists.list.get(place, null_on_oob=True), ".")


@dataclass(frozen=True)
class Encoder:
    levels: dict[Feature, Floats | list[str]]  # a number's bin edges, or the commonest categories

    @classmethod
    def of(cls, sample: pl.DataFrame, names: Sequence[str]) -> Self:
        levels: dict[Feature, Floats | list[str]] = {}
        features = _features(sample, names)
        for feature, column in zip(features, _columns(sample, features), strict=True):
            if column.dtype in (pl.String, pl.Categorical, pl.Enum):
                levels[feature] = commonest(column, _LEVELS)
            else:
                numbers = _numbers(column)
                numbers = np.sort(numbers[np.isfinite(numbers)])
                few = np.unique(numbers)
                evenly = np.linspace(0, len(numbers), _LEVELS, endpoint=False).astype(np.intp)
                levels[feature] = few if len(few) <= _LEVELS else np.unique(numbers[evenly])
        return cls(levels)

    @property
    def categorical(self) -> list[bool]:
        return [isinstance(levels, list) for levels in self.levels.values()]

    def __call__(self, frame: pl.DataFrame) -> Codes:
        codes = np.empty((frame.height, len(self.levels)), np.uint8)
        for index, (levels, column) in enumerate(zip(self.levels.values(), _columns(frame, self.levels), strict=True)):
            if isinstance(levels, list):
                codes[:, index] = (index_in(column, levels) + 1) % (len(levels) + 1)
            else:
                numbers = _numbers(column)
                codes[:, index] = np.where(np.isnan(numbers), 0, levels.searchsorted(numbers, "right").clip(1))
        return codes

    def one_hot(self, codes: Codes) -> Any:
        """A sparse design: a constant, and a few coarse bins of each feature."""
        bins = int(np.clip(_ONE_HOT_COLUMNS // max(len(self.levels), 1) - 1, 2, 16))
        counts = np.array([max(len(levels), 1) for levels in self.levels.values()])
        coarse = np.where(self.categorical, codes * (codes <= bins), np.ceil(codes.astype(int) * bins / counts))
        encoder = OneHotEncoder(categories=[[0], *[range(bins + 1)] * len(self.levels)])
        with alone():
            return encoder.fit_transform(np.c_[np.zeros(len(codes)), coarse.clip(max=bins)].astype(np.uint8))
