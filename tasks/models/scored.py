"""What the reward models have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ope._base import Floats
from ope.config.study import Study, plain_name
from ope.tasks.candidates.candidates import Candidates

PRICED_ACTIONS = 64  # that a bandit's model tells apart; the rest get the context's prediction


@dataclass(frozen=True)
class Scored:
    """A batch with its candidates' columns, and what the models say of it."""

    frame: pl.DataFrame
    values: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)  # by candidate: q_logged and v_target
    fits: dict[str, Floats] = field(default_factory=dict)


def knows_every_action(study: Study, name: str, logged_actions: int) -> bool:
    """Whether the candidate surely gives the probability of actions that were not taken, as `dm` needs."""
    candidate, action = study.candidates[name], study.logs.action
    if (
        not action
        or study.logs.embedding
        or candidate.target
        or (candidate.is_code and candidate.form == "probability")
    ):
        return False
    if candidate.table and not candidate.choice:
        return not candidate.partial and plain_name(action) in map(plain_name, candidate.on)
    spread = candidate.uniform or (candidate.actions if candidate.epsilon and candidate.form == "action" else None)
    # A count smaller than the number of actions means that the sets vary by row, and does not say how.
    return logged_actions <= spread if isinstance(spread, int) else not isinstance(spread, str)


def shares_over(
    evaluated: Candidates, name: str, frame: pl.DataFrame, actions: Sequence[str], logged_actions: int
) -> tuple[pl.DataFrame, Floats | None]:
    """The frame with the candidate's column; and if known, [row, action] probabilities with all the rest last."""
    probabilities = evaluated.probabilities(
        name, frame, actions if knows_every_action(evaluated.study, name, logged_actions) else ()
    )
    frame = frame.with_columns(evaluated.columns(name, frame, probabilities))
    if len(probabilities) < 2:
        return frame, None
    shares = np.empty((len(probabilities), frame.height))
    shares[:-1] = [chance.fill_null(0).to_numpy() for chance in probabilities[1:]]
    shares[-1] = 1 - shares[:-1].sum(axis=0)
    return frame, shares.T
