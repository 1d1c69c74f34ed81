"""Five candidates that all tie with production, looked at on each of 30 nights through a 7-day window."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ope.analyse import checks_of, judged, result_of
from ope.gate.window import WindowAnalysis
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
    production: bool = False  # whether both policies are declared in full, in place of a floor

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
        if self.production:
            old, *new = ({"probabilities": dict(enumerate(each.tolist()))} for each in (self.logger, *self.candidates))
            settings |= {"action": "action", "production": old, "candidates": dict(zip(targets, new, strict=True))}
            return Log(columns | {"action": action}, 0, 0, settings=settings)
        return Log(columns | targets, 0, 0, settings=settings | {"exploration_floor": self.logger.min() or None})


_UNIFORM, _NINE = np.full(10, 0.1), np.r_[np.full(9, 1 / 9), 0]
_MEANS = np.r_[np.full(5, 0.5), np.full(4, 0.275), 0]  # 0.4 under `_NINE`, and with 0.8 on one of the first five

TIES = {
    "equal_actions": Tie(1000, _UNIFORM, 0.05 + 0.5 * _OWN, lambda a, rng: _bernoulli(np.full(len(a), 0.3), rng)),
    "rare_clicks": Tie(3000, _UNIFORM, (1 - _OWN) / 9, lambda a, rng: _bernoulli(np.full(len(a), 0.005), rng)),
    "rare_disasters": Tie(300, _UNIFORM, _OWN, lambda a, rng: np.where(a < 5, rng.random(len(a)) > 0.02, 0.98)),
    "deficient_20": Tie(1000, _NINE, 0.8 * _OWN + 0.2 * np.eye(10)[9], lambda a, rng: _bernoulli(_MEANS[a], rng)),
}
TIES |= {f"{name}, production declared": replace(tie, production=True) for name, tie in TIES.items()}


@np.errstate(all="ignore")
def _month(log: Log) -> tuple[bool, bool, bool]:
    """Whether any candidate ever launches: under the gate, on ESS alone, and with a plain one-sided test."""
    study = study_of(log)
    days = sorted(read(study, log.columns).days.items())
    gate = ess_alone = plain = False
    for night in range(NIGHTS):
        window = WindowAnalysis(study, dict(days[night : night + DAYS]))
        analyses = [window.analyses(name)[0] for name in study.candidates]
        if not gate and any(analysis.lift.bound(1) > 0 for analysis in analyses):  # No other night can launch.
            result = result_of(WindowAnalysis(study, window.days, judged(checks_of(window))))
            gate = any(candidate.verdict == "launch" for candidate in result.candidates.values())
        for terms in (analysis.uncapped for analysis in analyses if analysis.uncapped.ess[0] >= 100):
            lead = (terms.weighted_reward - terms.logged).value[0]
            ess_alone, plain = ess_alone or lead > 0, plain or lead > 1.645 * terms.weighted_reward.stderr[0]
    return gate, ess_alone, plain


def false_launches(name: str, months: int) -> list[float]:
    rng = seeded("nights", name)
    return np.mean([_month(TIES[name].log(rng)) for _ in range(months)], axis=0).tolist()
