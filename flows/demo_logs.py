"""A simulated home feed whose click rates are known, so that every policy has an exact true value."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Flags

Table = NDArray[np.float64]  # a row for each device, a column for each story
Codes = NDArray[np.int64]  # a row for each day, a column for each visit

ROWS_PER_DAY = 20_000
DEVICES = {"phone": 0.5, "desktop": 0.3, "tablet": 0.2}
HEADLINE_RATES = np.array([[0.22, 0.12, 0.09, 0.04], [0.10, 0.20, 0.12, 0.05], [0.11, 0.08, 0.18, 0.03]])
HEADLINES = HEADLINE_RATES.shape[1]
ARCHIVE = 1000  # dull stories, each shown about once a day
CLICK_RATES = np.hstack([HEADLINE_RATES, np.full((len(DEVICES), ARCHIVE), 0.08)])
PRODUCTION = np.tile([0.96 / HEADLINES] * HEADLINES + [0.04 / ARCHIVE] * ARCHIVE, (len(DEVICES), 1))


@dataclass(frozen=True)
class Simulation:
    days: list[pl.DataFrame]
    true_values: dict[str, float]
    true_logged_value: float
    candidates: dict[str, Table]


def simulate(days: int, window: int, seed: int) -> Simulation:
    """Each candidate has a column, `p_` and its name."""
    rng = np.random.default_rng(seed)
    shape = (days, ROWS_PER_DAY)
    device, story = _visits(shape, rng)
    click = rng.random(shape) < CLICK_RATES[device, story]
    candidates = {
        "personalised": _favouring(HEADLINE_RATES.argmax(axis=1), 0.7),
        "sponsored": _favouring(HEADLINE_RATES.argmin(axis=1), 0.7),
        "long-shot": _favouring(np.full(len(DEVICES), _luckiest(story[-window:], click[-window:])), 1),
    }
    return Simulation(
        days=_as_logs(device, story, click, candidates),
        true_values={name: _true_value(policy) for name, policy in candidates.items()},
        true_logged_value=_true_value(PRODUCTION),
        candidates=candidates,
    )


def with_canary(simulation: Simulation, name: str, share: float, days: int, seed: int) -> list[pl.DataFrame]:
    """Later days, on which a share of the visits follows a candidate that treats all devices alike."""
    rng, shape = np.random.default_rng([seed, 1]), (days, ROWS_PER_DAY)
    device, story = _visits(shape, rng)
    in_canary = rng.random(shape) < share
    story[in_canary] = rng.choice(PRODUCTION.shape[1], in_canary.sum(), p=simulation.candidates[name][0])
    return _as_logs(device, story, rng.random(shape) < CLICK_RATES[device, story], simulation.candidates)


def _visits(shape: tuple[int, int], rng: np.random.Generator) -> tuple[Codes, Codes]:
    """Each one's device, and the story that production shows."""
    device = rng.choice(len(DEVICES), shape, p=list(DEVICES.values()))
    return device, rng.choice(PRODUCTION.shape[1], shape, p=PRODUCTION[0])


def _as_logs(device: Codes, story: Codes, click: Flags, candidates: dict[str, Table]) -> list[pl.DataFrame]:
    columns = {
        "device": np.array(list(DEVICES))[device],
        "story": story,
        "click": click.astype(np.int8),
        "propensity": PRODUCTION[device, story],
        **{f"p_{name}": policy[device, story] for name, policy in candidates.items()},
    }
    return [pl.DataFrame({name: column[day] for name, column in columns.items()}) for day in range(len(device))]


def _favouring(favourites: NDArray[np.intp], share: float) -> Table:
    """Shows each device its favourite story this often, and otherwise does as production does."""
    policy: Table = (1 - share) * PRODUCTION
    policy[np.arange(len(DEVICES)), favourites] += share
    return policy


def _luckiest(story: Codes, click: Flags) -> int:
    """The story with the best click rate in the logs, of those shown three times or more: the winner's curse."""
    shown, clicked = np.bincount(story.ravel()), np.bincount(story.ravel(), click.ravel())
    return int(np.argmax(np.where(shown >= 3, clicked / np.maximum(shown, 1), 0)))


def _true_value(policy: Table) -> float:
    return float(np.array(list(DEVICES.values())) @ (policy * CLICK_RATES).sum(axis=1))
