"""Five candidates that all tie with production, looked at on each of 30 nights through a 7-day window."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ope.analyse import analyse
from ope.gate.window import Window
from ope.summarise import DaySummary
from tests.calibration.scenarios import Floats, Log, Rng, _bernoulli
from tests.calibration.trials import read, seeded, study_of

NIGHTS, DAYS = 30, 7
_OWN = np.eye(10)[:5]  # candidate k favours action k, so that their errors are nearly independent


@dataclass(frozen=True)
class Tie:
    rows: int  # a day
    logger: Floats
    candidates: Floats  # [candidate, action]
    draw: Callable[[np.ndarray, Rng], Floats]  # rewards, given actions

    def log(self, rng: Rng) -> Log:
        day = np.repeat(np.arange(NIGHTS + DAYS - 1), self.rows)
        action = rng.choice(10, len(day), p=self.logger)
        columns = {
            "reward": self.draw(action, rng),
            "propensity": self.logger[action],
            "time": np.datetime64("2026-03-01T12", "us") + day.astype("timedelta64[D]"),
        }
        targets = {f"c{k}": candidate[action] for k, candidate in enumerate(self.candidates)}
        settings = {"time": "time", "looks": NIGHTS, "candidates": list(targets)}
        return Log(columns | targets, 0, 0, settings=settings | {"exploration_floor": self.logger.min() or None})


_UNIFORM, _NINE = np.full(10, 0.1), np.r_[np.full(9, 1 / 9), 0]
_MEANS = np.r_[np.full(5, 0.5), np.full(4, 0.275), 0]  # 0.4 under `_NINE`, and with 0.8 on one of the first five

TIES = {
    "equal_actions": Tie(1000, _UNIFORM, 0.05 + 0.5 * _OWN, lambda a, rng: _bernoulli(np.full(len(a), 0.3), rng)),
    "rare_clicks": Tie(3000, _UNIFORM, (1 - _OWN) / 9, lambda a, rng: _bernoulli(np.full(len(a), 0.005), rng)),
    "rare_disasters": Tie(300, _UNIFORM, _OWN, lambda a, rng: np.where(a < 5, rng.random(len(a)) > 0.02, 0.98)),
    "deficient_20": Tie(1000, _NINE, 0.8 * _OWN + 0.2 * np.eye(10)[9], lambda a, rng: _bernoulli(_MEANS[a], rng)),
}


def _windows(days: list[DaySummary]) -> Iterator[DaySummary]:
    """The sum of each run of `DAYS` days, as the tail of one block of days plus the head of the next."""
    for start in range(0, NIGHTS, DAYS):
        tails = list(accumulate(reversed(days[start : start + DAYS])))[::-1]
        yield tails[0]
        yield from map(DaySummary.__add__, tails[1:], accumulate(days[start + DAYS : start + 2 * DAYS - 1]))


@np.errstate(all="ignore")
def _month(log: Log) -> tuple[bool, bool, bool]:
    """Whether any candidate ever launches: under the gate, on ESS alone, and with a plain one-sided test."""
    study = study_of(log)
    days = sorted(read(study, log.columns).days.items())
    gate = ess_alone = plain = False
    for night, whole in enumerate(_windows([day for _, day in days])):
        window = Window(study, dict(days[night : night + DAYS]), whole)
        measures = [window.measures(name)[0] for name in study.candidates]
        if not gate and any(measure.lift.bound(1) > 0 for measure in measures):  # no other night can launch
            gate = any(found.verdict == "launch" for found in analyse(study, window.days).candidates.values())
        for terms in (measure.uncapped for measure in measures if measure.uncapped.ess[0] >= 100):
            lead = (terms.weighted_reward - terms.logged).value[0]
            ess_alone, plain = ess_alone or lead > 0, plain or lead > 1.645 * terms.weighted_reward.stderr[0]
    return gate, ess_alone, plain


def false_launches(name: str, months: int) -> list[float]:
    rng = seeded("nights", name)
    return np.mean([_month(TIES[name].log(rng)) for _ in range(months)], axis=0).tolist()
