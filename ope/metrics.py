"""What a reward's value is. A new metric is a key of `Reward` for each further column, and an entry in `METRICS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A function of the totals of the reward and of some companion columns, which hold counts or amounts.

    Each total is tallied plain and weighted, at every cap, and comes to `value` as a `Mean`, so the metric's error
    follows by the delta method. With companions, the value must stay the same when all the totals are scaled alike.
    """

    companions: Mapping[str, str] = field(default_factory=dict)  # the keys that name them, each with its meaning
    value: Callable[..., Any]  # of `reward` and the companions, as keywords
    keeps_sign: bool = True  # whether it is never negative where the reward is not


MEAN = Metric(value=lambda reward: reward)

# Such as clicks per impression (Deng, Knoblich and Lu, 2018).
RATIO = Metric(
    companions={"per": "A ratio is per a count or an amount, such as impressions"},
    value=lambda reward, per: reward / per,
)

METRICS = [RATIO, MEAN]  # A reward has the first whose companions it names.
