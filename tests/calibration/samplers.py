"""Feeds that are served by a sampler: errors, coverage, the rows to a verdict, and the audit.

Running the real serving code costs too much for thousands of logs. So each ranker is replaced by a bank of its own
slates, from which both the logs and the sampler draw. That also makes every probability, and the truth, exact.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

import ope
from ope.config.candidates import DRAWS
from tests.calibration.rows_needed import Z_LEVEL, Z_POWER
from tests.calibration.trials import seeded
from tests.rankers import ADVERTISEMENT, CONTEXTS, SCHEMES, Integers, Ranked, exploration_slot, gaussian, swaps

SLATES = 2048  # in a bank, for each context
NEAR, FAR = (0.05, 0.0), (0.15, 0.35)  # a candidate's `better` and `noise`


@dataclass(frozen=True)
class Bank:
    feed: Ranked
    slates: Integers  # [context, slate, position]: places among the offered items, and last the advertisement

    @classmethod
    def of(cls, feed: Ranked, scores: str) -> "Bank":
        """The banks of one scheme share their random numbers, as two rankers' draws do."""

        def slates(context: int) -> Integers:
            rows = (np.tile(each[context], (SLATES, 1)) for each in (feed.scores[scores], feed.authors))
            return feed.serve(*rows, seeded("bank", context)).astype(np.int8)

        offered = feed.items.shape[1]
        table = np.array([slates(context) for context in range(CONTEXTS)])
        return cls(feed, np.where(table == ADVERTISEMENT, offered, table))

    @cached_property
    def appeal(self):
        return np.c_[self.feed.appeal, np.zeros(CONTEXTS)]

    @cached_property
    def values(self):
        """Of each slate of the bank, over the contexts."""
        return (self.appeal[np.arange(CONTEXTS)[:, None, None], self.slates] @ self.feed.examination).mean(axis=0)

    @cached_property
    def exposure(self):
        """[context, item]"""
        looks = np.tile(self.feed.examination, SLATES) / SLATES
        return np.array([np.bincount(each.ravel(), looks, self.appeal.shape[1]) for each in self.slates])

    def sampler(self, batch: pl.DataFrame, rng: np.random.Generator) -> Integers:
        return self.slates[batch["context"].to_numpy(), rng.integers(SLATES, size=batch.height)]

    @property
    def policy(self) -> dict:
        return {"sampler": self.sampler, "features": ["context"]}

    def draw(self, requests: int, rng: np.random.Generator) -> pl.DataFrame:
        context = rng.integers(CONTEXTS, size=requests)
        shown = self.slates[context, rng.integers(SLATES, size=requests)]
        clicks = rng.random(shown.shape) < self.feed.examination * self.appeal[context[:, None], shown]
        ids = rng.integers(2**40) + np.arange(requests)  # Each log gets draws of its own.
        return pl.DataFrame({"request_id": ids, "context": context, "shown": shown, "clicks": clicks.astype(np.int8)})


@cache
def bank(scheme: str, better: float = 0, noise: float = 0) -> Bank:
    return Bank.of(Ranked.build(scheme, better, noise), "candidate_scores")


def tie(scheme: str, better: Bank, worse: Bank) -> Bank:
    """A mix of the two that earns what production does, or a hair less."""
    gains = np.cumsum(better.values - worse.values)
    count = int(np.argmax(gains > (bank(scheme).values - worse.values).sum()))
    return replace(better, slates=np.concatenate([better.slates[:, :count], worse.slates[:, count:]], axis=1))


def evaluate(production: Bank, candidates: dict[str, Bank], logs: pl.DataFrame, draws: int, **more) -> ope.Result:
    """Each candidate is judged at 5%, as if it were alone."""
    keywords = production.feed.keywords(**more) | {"production": production.policy | {"draws": draws}}
    policies = {name: each.policy for name, each in candidates.items()}
    return ope.evaluate(logs, candidates=policies, alpha=0.05 * len(candidates), caps=[], **keywords)


def errors(scheme: str, trials: int, requests: int = 500, draws: int = DRAWS, **more) -> dict[str, float]:
    """The rates of false launches and of coverage. The ties are near production, and far from it."""
    production, rng = bank(scheme), seeded("errors", scheme, requests, draws)
    candidates = {
        "near tie": tie(scheme, bank(scheme, *NEAR), bank(scheme, -0.05)),
        "far tie": tie(scheme, bank(scheme, 0.3, 0.35), bank(scheme, -0.05, 0.35)),
        "worse": bank(scheme, -0.05),
    }
    outcomes = []
    for _ in range(trials):
        results = evaluate(production, candidates, production.draw(requests, rng), draws, **more).candidates
        outcome = {"invalid": any(each.verdict == "invalid" for each in results.values())}
        for name, each in results.items():
            truth = candidates[name].values.mean()
            outcome[f"{name} launches"] = each.verdict == "launch"
            outcome[f"{name} covers"] = each.value is not None and each.lower <= truth <= each.upper
        outcomes.append(outcome)
    return pl.DataFrame(outcomes).mean().row(0, named=True)


@dataclass(frozen=True)
class Whole(Bank):
    """Its sampler returns every slate of the bank once, so that the product works with exact probabilities."""

    def sampler(self, batch: pl.DataFrame, rng: np.random.Generator) -> Integers:
        return self.slates[batch["context"][0]]


def _rows_to_launch(production: Bank, candidate: Bank, logs: list[pl.DataFrame], draws: int) -> float:
    """For 80% power, from how far the bound lies below the estimate. What the rule gives up for the items that the
    draws miss is priced from the truth, so that the logs' luck does not enter."""
    results = [evaluate(production, {"new": candidate}, each, draws).candidates["new"] for each in logs]
    reach = np.mean([each.lift - each.unsupported * each.logged_value - each.lift_lower for each in results])
    examination, outside = production.feed.examination, np.mean([each.unsupported for each in results])
    missed = candidate.exposure * (1 - production.exposure / examination.max()).clip(0) ** draws
    earns = (missed * production.appeal).sum() / missed.sum()
    gain = candidate.values.mean() - production.values.mean() - outside * examination.sum() * earns
    return logs[0].height * (reach * (1 + Z_POWER / Z_LEVEL) / gain) ** 2


def rows(scheme: str, setting: tuple[float, float], requests: int, trials: int) -> dict[str, float]:
    """The requests to a launch with exact probabilities, and how many times those the usual draws take."""
    production, candidate, rng = bank(scheme), bank(scheme, *setting), seeded("rows", scheme, setting)
    logs = [production.draw(requests, rng) for _ in range(trials)]
    exact = _rows_to_launch(*(Whole(each.feed, each.slates) for each in (production, candidate)), logs, SLATES)
    lift = candidate.values.mean() / production.values.mean() - 1
    return {"lift": lift, "exact": exact, "ratio": _rows_to_launch(production, candidate, logs, DRAWS) / exact}


# The scheme, the candidate, about the requests that it needs, and the logs of that size in a run of 100 trials.
ROWS = [
    ("gaussian", NEAR, 150, 100),
    ("thompson", NEAR, 150, 100),
    ("swaps", NEAR, 5000, 10),
    ("gaussian", FAR, 5000, 10),
    ("thompson", FAR, 5000, 10),
    ("swaps", FAR, 25_000, 2),
]


def _with(name: str, **changes) -> Bank:
    return Bank.of(replace(Ranked.build(name), **changes), "production_scores")


def wrong_code(logged: str) -> dict[str, Bank]:
    feed = Ranked.build(logged)
    return {f"`{other}`": bank(other) for other in SCHEMES if other != logged} | {
        "no rule on authors": _with(logged, authors=np.tile(np.arange(feed.items.shape[1]), (CONTEXTS, 1))),
        "other scores": bank(logged, 0, 0.1),
        **(
            {"10% more noise": _with(logged, scheme=lambda x, rng: gaussian(x / 1.1, rng))}
            if logged == "gaussian"
            else {}
        ),
    }


def audit(logged: str, trials: int, requests: int = 10_000) -> dict[str, str]:
    """The verdicts on logs of one scheme under the right serving code, and on one log under each wrong one."""
    production, rng = bank(logged), seeded("audit", logged)

    def verdict(declared: Bank) -> str:
        keywords = production.feed.keywords() | {"production": declared.policy}
        candidates = {"copy": declared.policy | {"draws": 2}}
        return (
            ope.evaluate(production.draw(requests, rng), candidates=candidates, **keywords).candidates["copy"].verdict
        )

    right = [verdict(production) for _ in range(trials)]
    wrong = {name: verdict(each) for name, each in wrong_code(logged).items()}
    missed = [name for name in wrong if wrong[name] != "invalid"]
    return {
        "right code invalid": f"{right.count('invalid')} of {trials}",
        "wrong code invalid": f"{len(wrong) - len(missed)} of {len(wrong)}",
        "missed": ", ".join(missed) or "none",
    }


def _noise(spread: float):
    return lambda scores, rng: gaussian(scores * 0.35 / spread, rng)


def _on_a_share(share: float, scheme):
    return lambda scores, rng: np.where(rng.random((len(scores), 1)) < share, scheme(scores, rng), np.argsort(-scores))


EXPLORATION = {
    "None": lambda scores, rng: np.argsort(-scores),
    "Noise of 0.05": _noise(0.05),
    "Noise of 0.1": _noise(0.1),
    "Noise of 0.2": _noise(0.2),
    "Noise of 0.35": _noise(0.35),
    "Noise of 0.5": _noise(0.5),
    "Noise of 0.5 on a tenth of requests": _on_a_share(0.1, _noise(0.5)),
    "One slot for any item": exploration_slot,
    "Each item swapped one time in ten": swaps,
}


def exploration(name: str, requests: int = 3000) -> dict[str, float]:
    """What a way to explore costs in clicks, and for each candidate the requests that `ope plan` asks for."""
    feeds = [replace(Ranked.build("gaussian", *each), scheme=EXPLORATION[name]) for each in ((0, 0), NEAR, FAR)]
    production, *candidates = (Bank.of(feed, "candidate_scores") for feed in feeds)
    value, logs = production.values.mean(), production.draw(requests, seeded("exploration", name))
    figures = {"cost": 1 - value / replace(feeds[0], scheme=EXPLORATION["None"]).value("production_scores", 1)}
    keywords = production.feed.keywords() | {"production": production.policy}
    for label, candidate in zip(("near", "far"), candidates, strict=True):
        lift = float(candidate.values.mean() - value)
        plan = ope.plan(logs, lift=lift, candidates={"new": candidate.policy}, **keywords).candidates["new"]
        never = (candidate.exposure * (production.exposure == 0)).sum() / candidate.exposure.sum()
        figures |= {f"{label} lift": lift / value, f"{label} never shown": never, f"{label} requests": plan.rows_needed}
    return figures


def _figure(key: str, value) -> str:
    if value is None or isinstance(value, str):
        return value or "never"
    if key.endswith(("requests", "exact")):
        return f"{float(f'{value:.2g}'):,.0f}"
    return f"{value:.2f}" if key == "ratio" else f"{100 * value:.2f}%"


def tables(trials: int, map: Callable) -> Iterator[tuple[list[str], list[list[str]]]]:
    """Each as its header and its rows. `trials` is 100 for the manual's figures."""

    def table(title: str, labels: Iterable[str], results: Iterable[dict]) -> tuple[list[str], list[list[str]]]:
        results = list(results)
        cells = [[label, *(_figure(*each) for each in row.items())] for label, row in zip(labels, results, strict=True)]
        return [title, *results[0]], cells

    yield table("Scheme", SCHEMES, map(partial(errors, trials=2 * trials), SCHEMES))
    sized = [(*case, max(logs * trials // 100, 1)) for *case, logs in ROWS]
    labels = [f"{scheme}, {'near' if setting == NEAR else 'far'}" for scheme, setting, *_ in ROWS]
    yield table("Candidate", labels, map(rows, *zip(*sized, strict=True)))
    yield table("Logged by", SCHEMES, map(partial(audit, trials=max(trials // 25, 1)), SCHEMES))
    yield table("Exploration", EXPLORATION, map(exploration, EXPLORATION))
