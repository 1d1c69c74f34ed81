"""Head-to-head intervals and harmed segments against the truth."""

from dataclasses import replace
from functools import partial

import numpy as np

from tests.calibration.scenarios import SCENARIOS, deficient
from tests.calibration.stresses import STRESSES
from tests.calibration.trials import Cell, evaluate, seeded

CASES = {name: scenario for name, scenario in SCENARIOS.items() if not name.endswith("_good")}
CASES |= {name: STRESSES[name] for name in ("near_constant_3", "users_20")}
CASES["deficient_30_fair"] = partial(deficient, mass=0.3, pays=0.3)  # at a tie, its logged part looks worse

_SEGMENTS = 0.6 ** np.arange(10) / (0.6 ** np.arange(10)).sum()  # from 40% of the units down to 0.4%


def head_to_head(cell: Cell) -> float:
    """How often the interval holds the candidate's lead over a rival: its even mix with production, or for
    episodes, whose mixes have no simple value, production itself."""
    covered = []
    for log in cell.logs():
        share = 0 if "episode" in log.columns else 0.5
        rival = share * log.columns["target"] + (1 - share) * log.columns["propensity"]
        outcome = evaluate(replace(log, columns=log.columns | {"rival": rival}), candidates=["target", "rival"])
        lower, upper = outcome.comparisons[0].lower, outcome.comparisons[0].upper
        covered.append(lower is None or lower <= (1 - share) * (log.candidate_value - log.logger_value) <= upper)
    return float(np.mean(covered))


def harmed(cell: Cell) -> float:
    """How often any of ten random segments is flagged. They all share the cell's lift."""
    rng, flagged = seeded("segments", cell.name), []
    for log in cell.logs():
        units = log.columns.get("episode", np.arange(len(log.columns["reward"])))
        segment = rng.choice(10, units.max() + 1, p=_SEGMENTS)[units]
        outcome = evaluate(replace(log, columns=log.columns | {"segment": segment}), segments=["segment"])
        flagged.append(any(segment.harmed for segment in outcome.candidates["target"].segments))
    return float(np.mean(flagged))
