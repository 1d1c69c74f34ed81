"""How well the models predicted rows that they had not seen, from sums that add up over days."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from ope._base import Floats
from ope.config.candidates import Candidate
from ope.config.study import Study
from ope.errors import Check
from ope.result import finite

PRICED_ACTIONS = 64  # that a bandit's model tells apart; the rest get the context's prediction
CALIBRATION_EDGES = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)


def reward_errors(reward: Floats, weight: Floats, predicted: Floats, constant: Floats) -> dict[str, Floats]:
    return {"reward": np.array([weight.sum(), weight @ (reward - predicted) ** 2, weight @ (reward - constant) ** 2])}


@np.errstate(all="ignore")
def figures(fits: Mapping[str, Floats]) -> dict[str, dict[str, Any]]:
    models: dict[str, dict[str, Any]] = {}
    if "reward" in fits:
        rows, error, spread = fits["reward"]
        models["reward"] = {
            "rows": round(rows),
            "rmse": finite(np.sqrt(error / rows)),
            "r2": finite(1 - error / spread),
        }
    if "propensity" in fits:
        (rows, loss, blind), (pairs, expected, taken) = fits["propensity"], fits["calibration"]
        bins = zip(pairwise(CALIBRATION_EDGES), pairs.tolist(), expected.tolist(), taken.tolist(), strict=True)
        models["propensity"] = {
            "rows": round(rows),
            "log_loss": finite(loss / rows),
            "log_loss_without_features": finite(blind / rows),
            "calibration_error": finite(np.abs(expected - taken).sum() / 2 / rows),
            "calibration": [
                {"low": low, "high": high, "pairs": round(n), "predicted": predicted / n, "observed": observed / n}
                for (low, high), n, predicted, observed in bins
                if n
            ],
        }
    return models


def prices_every_action(study: Study, candidate: Candidate, logged_actions: int) -> bool:
    """Whether a bandit's model is asked about the candidate's own actions, as `dm` needs."""
    # A count smaller than the number of actions means that the sets vary by row, and does not say how.
    named = (candidate.count or logged_actions) >= logged_actions and not isinstance(candidate.uniform, str)
    whole = study.knows_every_action(candidate) and candidate.blend is None
    return whole and named and logged_actions <= PRICED_ACTIONS


def model_checks(study: Study, models: Mapping[str, Mapping[str, Any]]) -> Iterator[Check]:
    if (r2 := models.get("reward", {}).get("r2")) is not None:
        yield Check(
            check="reward_model",
            kind="support",
            severity="warning",
            observed=r2,
            low=0,
            high=None,
            message=f"The reward model predicts worse than a constant (out-of-fold R² is {r2:.3f}): ignore dm.",
            remedy="Give it features that bear on the reward, or remove it. The verdict does not rest on it.",
        )
    if not (settings := study.models.propensity):
        return
    label = "The propensities are estimated, not logged: every figure is wrong if the logger looked at anything but "
    label += f"{', '.join(settings.features) or 'chance'}."
    yield Check(check="estimated_propensities", kind="support", severity="warning", observed=1, message=label)
    if not settings.may_launch:
        yield Check(
            check="estimated_propensities",
            kind="support",
            severity="hold",
            observed=1,
            message="The propensities are estimated, which is not enough for a launch or a reject.",
            remedy="Log them. If the features are all that the logger saw, declare models.propensity.may_launch.",
        )
    if (error := models.get("propensity", {}).get("calibration_error")) is not None:
        yield Check(
            check="propensity_calibration",
            kind="support",
            severity="hold",
            observed=error,
            high=study.gate.propensity_tolerance,
            message=f"The estimated propensities are badly calibrated: {error:.1%} of their probability is misplaced.",
            remedy="Use fewer features, or days with more rows.",
        )
