"""Verdicts from state weights, where the state is Markov and where it hides something.

The bounds were designed on Taxi and FrozenLake. The rare states and the hidden ones also shaped the check.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import polars as pl

import ope
from tests.calibration.trials import seeded
from tests.episodes import World, declared

HEADER = ["Logs", "Episodes", "Right", "Wrong", "A tie launches", "Least coverage", "The check fails"]
EPSILON = 0.3  # production's
FACTORS = (0, 0.35, 0.7, 1.35, 1.7)  # of production's epsilon


def maze(states=200, horizon=30):
    """Random moves and rewards, in episodes that only the horizon ends."""
    rng, shape = np.random.default_rng(0), (states, 4, 3)
    chance, ends = rng.dirichlet(np.ones(3), shape[:2]), np.zeros(shape, bool)
    return World(
        np.full(states, 1 / states), chance, rng.integers(states, size=shape), rng.random(shape), ends, horizon
    )


def long_tail(rare=3000):
    """Half of all steps are in one state, and the rest are spread over rare ones. Action 0 pays 1 anywhere."""
    start = np.r_[0.5, np.full(rare, 0.5 / rare)]
    shape, rng = (rare + 1, 2, 2), np.random.default_rng(0)
    next_state = np.stack([np.zeros(shape[:2], int), rng.integers(1, rare + 1, shape[:2])], axis=2)
    reward = np.broadcast_to(np.array([1.0, 0])[:, None], shape)
    return World(start, np.full(shape, 0.5), next_state, reward, np.zeros(shape, bool), horizon=5)


def fatigue(delay, horizon=30):
    """Action 0 pays 1 now, and costs as much some steps later. The state is the last few actions."""
    state, action = np.indices((2**delay, 2))
    pushed = 2 * state + (action == 0)
    reward = ((action == 0) * 1.0 - (pushed >> delay) * horizon / (horizon - delay))[..., None] + [-1, 1]
    next_state = (pushed % 2**delay)[..., None].repeat(2, axis=2)
    owed = np.bitwise_count(np.arange(2**delay))
    start = (EPSILON / 2) ** owed * (1 - EPSILON / 2) ** (delay - owed)  # as production leaves it, so steps look alike
    return World(start, np.full(reward.shape, 0.5), next_state, reward, reward > 9, horizon)


def gymnasium(name, horizon, **options):
    return partial(World.of, name, horizon, **options)


@dataclass(frozen=True)
class Task:
    make: Callable[[], World]
    episodes: int
    limits: dict = field(default_factory=dict)  # if absent, the range of one step's reward is declared
    seen: pl.Expr = field(default_factory=lambda: pl.col("state"))  # what is declared as the state
    users: int = 0  # Each adds a level of their own to every reward. A few have most of the episodes.
    own_ties: Callable[["Task"], list] | None = None

    @cached_property
    def world(self):
        return self.make()

    @cached_property
    def production(self):
        return self.world.epsilon_greedy(EPSILON)

    @cached_property
    def ties(self):
        if self.own_ties:
            return self.own_ties(self)
        found = []
        for seed in range(40):
            try:
                found.append(self.world.tie(self.production, seed))
            except ValueError:
                continue
            if len(found) == 2:
                break
        return found

    def draw(self, rng):
        logs = self.world.draw(self.production, self.episodes, rng).with_columns(seen=self.seen)
        if not self.users:
            return logs
        activity = rng.lognormal(size=self.users)
        user = rng.choice(self.users, self.episodes, p=activity / activity.sum())[logs["episode"].to_numpy()]
        return logs.with_columns(user=user, reward=pl.col("reward") + rng.uniform(-0.5, 0.5, self.users)[user])

    @property
    def keys(self):
        slack = 0.5 if self.users else 0
        limits = self.limits or {"reward_range": [self.world.reward.min() - slack, self.world.reward.max() + slack]}
        return limits | {
            **{"episode": "episode", "step": "step", "action": "action", "horizon": self.world.horizon, "caps": []},
            **{"markov_state": "seen", "assume": ["markov"], "production": declared(self.production)},
            **({"user": "user"} if self.users else {}),
        }


def _worse_in_rare_states(task):
    """It gains in the common state just what it loses in the rare ones."""
    chance = np.r_[0.99, np.full(len(task.production) - 1, 0.71)]
    return [np.c_[chance, 1 - chance]]


def _keener(task):
    """In `fatigue`, every policy that ignores the state is a tie. Production takes action 0 with a chance of 0.15."""
    return [np.tile([chance, 1 - chance], (len(task.production), 1)) for chance in (0.25, 0.6)]


WINS, TAXI, STATE = {"return_range": [0, 1]}, gymnasium("Taxi-v4", 200), pl.col("state")
TRUE = {
    "Taxi": Task(TAXI, 1000),
    "FrozenLake": Task(gymnasium("FrozenLake-v1", 100), 2000, WINS),
    "Taxi in the rain": Task(gymnasium("Taxi-v4", 200, is_rainy=True), 1000),
    "FrozenLake 8x8": Task(gymnasium("FrozenLake8x8-v1", 200), 1000, WINS),
    "CliffWalking, slippery": Task(gymnasium("CliffWalkingSlippery-v1", 100), 500),
    "A random maze": Task(maze, 500),
    "The maze, with 200 users": Task(maze, 1000, users=200),
    "3,000 rare states": Task(long_tail, 2000, own_ties=_worse_in_rare_states),
}
FALSE = {
    "Taxi, less the passenger and the goal": Task(TAXI, 1000, seen=STATE // 20),
    "FrozenLake, less the column": Task(gymnasium("FrozenLake-v1", 100), 2000, WINS, seen=STATE // 4),
    "The maze, with states merged in fours": Task(maze, 500, seen=STATE // 4),
    "A cost one step later": Task(partial(fatigue, 1), 500, seen=pl.lit(0), own_ties=_keener),
    "A cost 8 steps later": Task(partial(fatigue, 8), 500, seen=pl.lit(0), own_ties=_keener),
}


def trials(name: str, task: Task, logs: int, factors=FACTORS) -> pl.DataFrame:
    """A row for each candidate on each log. Each is judged at the level that it would have alone."""
    world, rng = task.world, seeded("state weights", name)
    policies = {f"tie {index}": tie for index, tie in enumerate(task.ties)}
    policies |= {f"epsilon x {factor}": world.epsilon_greedy(EPSILON * factor) for factor in factors}
    values, logged = {key: world.value(policy) for key, policy in policies.items()}, world.value(task.production)
    candidates = {key: declared(policy) for key, policy in policies.items()}

    def rows() -> Iterator[dict]:
        for _ in range(logs):
            result = ope.evaluate(task.draw(rng), **task.keys, candidates=candidates, alpha=0.05 * len(candidates))
            for key, outcome in result.candidates.items():
                yield {
                    "candidate": key,
                    "tie": key.startswith("tie"),
                    "launch": outcome.verdict == "launch",
                    "right": outcome.verdict == ("launch" if values[key] > logged else "reject"),
                    "wrong": outcome.verdict == ("reject" if values[key] > logged else "launch"),
                    "covers": outcome.lower - 1e-9 <= values[key] <= outcome.upper + 1e-9,
                    "caught": "markov" not in [each.name for each in outcome.assumptions],
                }

    return pl.DataFrame(rows())


def row(name: str, logs: int) -> list[str]:
    task = (TRUE | FALSE)[name]
    table = trials(name, task, logs, FACTORS if task.own_ties is not _keener else ())
    ties, others = table.filter("tie"), table.filter(~pl.col("tie"))
    least_cover = table.group_by("candidate").agg(pl.col("covers").mean())["covers"].min()
    shares = others["right"].mean(), others["wrong"].mean(), ties["launch"].mean(), least_cover, table["caught"].mean()
    return [name, f"{task.episodes:,}", *("" if share is None else f"{share:.1%}" for share in shares)]
