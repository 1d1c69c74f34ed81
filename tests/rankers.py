"""A feed served as teams really serve it: a deterministic ranker, a little exploration, and then business rules.

    feed = Ranked.build("gaussian", better=0.15, noise=0.35)
    logs = feed.draw(40_000, np.random.default_rng(0))
    feed.lift                          # the true relative lift in clicks, by simulation, to about 0.05 points
    feed.policy("candidate_scores")    # the keys of a candidate, with the serving code as its sampler

An item is clicked with probability examination[position] x its appeal. The rules allow one item an author, and pin an
advertisement, which nobody offered and nobody clicks, to the third position.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats, Integers = NDArray[np.float64], NDArray[np.int64]
CONTEXTS, ADVERTISEMENT, PINNED_AT = 150, -1, 2


def _ranked(scores: Floats) -> Integers:
    return np.argsort(-scores, axis=1)


def gaussian(scores: Floats, rng: np.random.Generator) -> Integers:
    return _ranked(scores + 0.35 * rng.standard_normal(scores.shape))


def thompson(scores: Floats, rng: np.random.Generator) -> Integers:
    """Every fourth item is new, so its score is less sure."""
    return _ranked(scores + np.where(np.arange(scores.shape[1]) % 4, 0.2, 0.8) * rng.standard_normal(scores.shape))


def exploration_slot(scores: Floats, rng: np.random.Generator) -> Integers:
    """The fifth item is any of those not above it."""
    order, rows = _ranked(scores), np.arange(len(scores))
    other = rng.integers(4, scores.shape[1], len(scores))
    order[rows, 4], order[rows, other] = order[rows, other], order[rows, 4]
    return order


def swaps(scores: Floats, rng: np.random.Generator) -> Integers:
    """Each of the top ten changes places with any other item, one time in ten."""
    order = _ranked(scores)
    for place in range(10):
        rows = np.flatnonzero(rng.random(len(scores)) < 0.1)
        other = rng.integers(scores.shape[1], size=len(scores))[rows]
        order[rows, place], order[rows, other] = order[rows, other], order[rows, place]
    return order


def shuffled_top(scores: Floats, rng: np.random.Generator) -> Integers:
    """The best twenty in any order. Nothing else is ever shown, so a candidate's other favourites lack support."""
    order = _ranked(scores)
    order[:, :20] = rng.permuted(order[:, :20], axis=1)
    return order


SCHEMES = {each.__name__: each for each in (gaussian, thompson, exploration_slot, swaps, shuffled_top)}


def after_rules(order: Integers, authors: Integers, slots: int) -> Integers:
    """Places in the list of offered items, top first, with ADVERTISEMENT at its position."""
    by = np.take_along_axis(authors, order, axis=1)
    free, rows, chosen = np.ones(order.shape, bool), np.arange(len(order)), []
    for _ in range(slots - 1):
        first = free.argmax(axis=1)
        chosen.append(order[rows, first])
        free &= by != by[rows, first][:, None]
    return np.insert(np.stack(chosen, axis=1), PINNED_AT, ADVERTISEMENT, axis=1)


def _pick(table: NDArray, places: Integers, advertisement: float) -> NDArray:
    return np.where(places == ADVERTISEMENT, advertisement, np.take_along_axis(table, places, axis=1))


@dataclass(frozen=True)
class Ranked:
    scheme: Callable[[Floats, np.random.Generator], Integers]
    scores: dict[str, Floats]  # these and the next three are [context, item]
    appeal: Floats
    items: Integers
    authors: Integers
    examination: Floats

    @classmethod
    def build(
        cls, scheme: str, better: float = 0, noise: float = 0, offered: int = 60, slots: int = 8, seed: int = 0
    ) -> Self:
        """The candidate adds `better` times each item's quality, and `noise`, to production's scores."""
        rng = np.random.default_rng(seed)
        quality, error, extra = rng.normal(size=(3, CONTEXTS, offered))
        production = 0.7 * quality + 0.7 * error
        scores = {"production_scores": production, "candidate_scores": production + better * quality + noise * extra}
        items = np.array([rng.choice(50_000, offered, replace=False) for _ in range(CONTEXTS)])
        authors = rng.integers(offered // 2, size=items.shape)
        return cls(
            SCHEMES[scheme], scores, 1 / (1 + np.exp(3 - 0.7 * quality)), items, authors, 0.8 ** np.arange(slots)
        )

    def serve(self, scores: Floats, authors: Integers, rng: np.random.Generator) -> Integers:
        return after_rules(self.scheme(scores, rng), authors, len(self.examination))

    def sampler(self, batch: pl.DataFrame, rng: np.random.Generator) -> Integers:
        scores, offered, authors = (
            batch[name].list.to_array(self.items.shape[1]).to_numpy() for name in ("scores", "offered", "authors")
        )
        return _pick(offered, self.serve(scores, authors, rng), ADVERTISEMENT)

    def policy(self, scores: str) -> dict:
        return {"scores": scores, "actions": "offered", "sampler": self.sampler, "features": ["offered", "authors"]}

    def value(self, scores: str, draws: int = 1000) -> float:
        table, authors, appeal = (np.tile(x, (draws, 1)) for x in (self.scores[scores], self.authors, self.appeal))
        return float((_pick(appeal, self.serve(table, authors, np.random.default_rng(1)), 0) @ self.examination).mean())

    @cached_property
    def lift(self) -> float:
        return self.value("candidate_scores") / self.value("production_scores") - 1

    def keywords(self, weighting: str = "position_based", **production) -> dict:
        """For `ope.evaluate`, without the candidates."""
        examination = {"examination": self.examination.tolist()} if weighting == "position_based" else {}
        return examination | {
            "shown": "shown",
            "id": "request_id",
            "reward": "clicks",
            "reward_range": (0, 1),
            "weighting": weighting,
            "assume": ["position_based", "independent_positions"],
            "production": self.policy("production_scores") | production,
        }

    def draw(self, requests: int, rng: np.random.Generator) -> pl.DataFrame:
        context = rng.integers(CONTEXTS, size=requests)
        places = self.serve(self.scores["production_scores"][context], self.authors[context], rng)
        clicks = rng.random(places.shape) < self.examination * _pick(self.appeal[context], places, 0)
        lists = {name: table[context] for name, table in self.scores.items()} | {
            "offered": self.items[context],
            "authors": self.authors[context],
            "shown": _pick(self.items[context], places, ADVERTISEMENT),
            "clicks": clicks.astype(np.int8),
        }
        columns = {name: pl.Series(table).arr.to_list() for name, table in lists.items()}
        return pl.DataFrame({"request_id": np.arange(requests), **columns})
