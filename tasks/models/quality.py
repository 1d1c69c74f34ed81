"""How well the models predicted rows that they had not seen, from sums that add up over days."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise

import numpy as np

from ope._base import Floats
from ope.config.candidates import Candidate
from ope.config.models import PropensityModel
from ope.config.study import Study
from ope.errors import Check
from ope.result import CalibrationBin, ModelQuality, PropensityQuality, RewardQuality, finite

PRICED_ACTIONS = 64  # that a bandit's model tells apart; the rest get the context's prediction
CALIBRATION_EDGES = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)


def reward_errors(reward: Floats, weight: Floats, predicted: Floats, constant: Floats) -> dict[str, Floats]:
    return {"reward": np.array([weight.sum(), weight @ (reward - predicted) ** 2, weight @ (reward - constant) ** 2])}


@np.errstate(all="ignore")
def figures(fits: Mapping[str, Floats]) -> ModelQuality:
    quality = ModelQuality()
    if "reward" in fits:
        rows, error, spread = fits["reward"]
        rmse, r2 = finite(np.sqrt(error / rows)), finite(1 - error / spread)
        quality["reward"] = RewardQuality(rows=round(rows), rmse=rmse, r2=r2)
    if "propensity" in fits:
        (rows, loss, blind), (pairs, expected, taken) = fits["propensity"], fits["calibration"]
        bins = zip(pairwise(CALIBRATION_EDGES), pairs.tolist(), expected.tolist(), taken.tolist(), strict=True)
        quality["propensity"] = PropensityQuality(
            rows=round(rows),
            log_loss=finite(loss / rows),
            log_loss_without_features=finite(blind / rows),
            calibration_error=finite(np.abs(expected - taken).sum() / 2 / rows),
            calibration=[
                CalibrationBin(low=low, high=high, pairs=round(n), predicted=predicted / n, observed=observed / n)
                for (low, high), n, predicted, observed in bins
                if n
            ],
        )
    return quality


def prices_every_action(study: Study, candidate: Candidate, logged_actions: int) -> bool:
    """Whether a bandit's model is asked about the candidate's own actions, as `dm` needs."""
    # A count smaller than the number of actions means that the sets vary by row, and does not say how.
    named = (candidate.count or logged_actions) >= logged_actions and not isinstance(candidate.uniform, str)
    whole = study.knows_every_action(candidate) and candidate.blend is None
    return whole and named and logged_actions <= PRICED_ACTIONS


def quality_checks(quality: ModelQuality, propensity: PropensityModel | None, tolerance: float) -> Iterator[Check]:
    warning = partial(Check, kind="support", severity="warning")
    hold = partial(Check, kind="support", severity="hold")
    if "reward" in quality and (r2 := quality["reward"]["r2"]) is not None:
        message = f"The reward model predicts worse than a constant (out-of-fold R² is {r2:.3f}): ignore dm."
        remedy = "Give it features that bear on the reward, or remove it. The verdict does not rest on it."
        yield warning(check="reward_model", observed=r2, low=0, high=None, message=message, remedy=remedy)
    if not propensity:
        return
    message = "The propensities are estimated, not logged: every figure is wrong if the logger looked at anything but "
    message += f"{', '.join(propensity.features) or 'chance'}."
    yield warning(check="estimated_propensities", observed=1, message=message)
    if not propensity.may_launch:
        message = "The propensities are estimated, which is not enough for a launch or a reject."
        remedy = "Log them. If the features are all that the logger saw, declare models.propensity.may_launch."
        yield hold(check="estimated_propensities", observed=1, message=message, remedy=remedy)
    if "propensity" in quality and (error := quality["propensity"]["calibration_error"]) is not None:
        message = f"The estimated propensities are badly calibrated: {error:.1%} of their probability is misplaced."
        remedy = "Use fewer features, or days with more rows."
        yield hold(check="propensity_calibration", observed=error, high=tolerance, message=message, remedy=remedy)
