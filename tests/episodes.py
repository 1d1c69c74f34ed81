"""Gymnasium's tabular environments as logs of episodes, with exact values.

    world = World.of("Taxi-v4", horizon=200)
    production, candidate = world.epsilon_greedy(0.3), world.epsilon_greedy(0.1)
    logs = world.draw(production, 1000, np.random.default_rng(0))
    world.value(candidate) - world.value(production)        # the true lift
    world.tie(production, seed=0)                           # differs from production in every state, and is no better

A policy is an array [state, action] of probabilities; `declared` gives it as the keys of a candidate.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import gymnasium
import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class World:
    start: Floats
    chance: Floats  # this and the next three are [state, action, outcome]
    next_state: NDArray[np.int64]
    reward: Floats
    ends: NDArray[np.bool_]
    horizon: int

    @classmethod
    def of(cls, name: str, horizon: int, **options) -> World:
        env = gymnasium.make(name, **options).unwrapped
        most = max(len(outcomes) for actions in env.P.values() for outcomes in actions.values())
        table = np.zeros((len(env.P), len(env.P[0]), most, 4))
        for state, actions in env.P.items():
            for action, outcomes in actions.items():
                table[state, action, : len(outcomes)] = outcomes
        chance, next_state, reward, ends = np.moveaxis(table, -1, 0)
        return cls(env.initial_state_distrib, chance, next_state.astype(int), reward, ends > 0, horizon)

    def _backup(self, values: Floats) -> Floats:
        return (self.chance * (self.reward + ~self.ends * values[self.next_state])).sum(axis=2)

    def value(self, policy: Floats) -> float:
        values = np.zeros(len(self.start))
        for _ in range(self.horizon):
            values = (policy * self._backup(values)).sum(axis=1)
        return float(self.start @ values)

    @cached_property
    def best_actions(self) -> NDArray[np.int64]:
        values = np.zeros(len(self.start))
        for _ in range(600):
            values = self._backup(0.99 * values).max(axis=1)
        return self._backup(0.99 * values).argmax(axis=1)

    def epsilon_greedy(self, epsilon: float) -> Floats:
        actions = self.chance.shape[1]
        return (1 - epsilon) * np.eye(actions)[self.best_actions] + epsilon / actions

    def tie(self, production: Floats, seed: int) -> Floats:
        """Nearly greedy in a random half of the states, and in the rest as careless as it takes to undo the gain."""
        careful = np.random.default_rng(seed).random((len(self.start), 1)) < 0.5
        low, high, wanted = 0.0, 1.0, self.value(production)
        for _ in range(30):
            middle = (low + high) / 2
            policy = np.where(careful, self.epsilon_greedy(0.05), self.epsilon_greedy(middle))
            low, high = (middle, high) if self.value(policy) > wanted else (low, middle)
        if high == 1:
            raise ValueError("this half of the states gains too much to undo; try another seed")
        return policy

    def draw(self, policy: Floats, episodes: int, rng: np.random.Generator) -> pl.DataFrame:
        def pick(chances: Floats) -> NDArray[np.int64]:
            return (rng.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)

        episode, state, steps = np.arange(episodes), rng.choice(len(self.start), episodes, p=self.start), []
        for step in range(self.horizon):
            action = pick(policy[state])
            outcome = state, action, pick(self.chance[state, action])
            columns = {"episode": episode, "step": step, "state": state, "action": action}
            steps.append(pl.DataFrame({**columns, "reward": self.reward[outcome]}))
            going = ~self.ends[outcome]
            episode, state = episode[going], self.next_state[outcome][going]
            if not going.any():
                break
        return pl.concat(steps).sort("episode", "step")


def declared(policy: Floats) -> dict:
    """The keys of a candidate, or of production, that follows `policy`."""

    def probabilities(batch: pl.DataFrame) -> Floats:
        return policy[batch["state"].to_numpy()]

    return {"function": probabilities, "returns": "probabilities", "features": ["state"], "actions": policy.shape[1]}
