"""Episodes, and each way of weighting slates."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ope._base import Floats
from ope.config.logs import Logs, Weighting
from ope.config.study import Study
from ope.data.rules import Rule
from ope.data.sequences import Sequences
from ope.errors import require
from ope.weights.kind import Layout, Signed
from ope.weights.sequence_rules import list_rules, sequence_rules


def cascade(log_ratio: Floats, sequences: Sequences) -> Signed:
    """The product of the ratios so far: episodes (Precup et al., 2000), and rankings that are read from the top
    (McInerney et al., 2020)."""
    return sequences.running_total(log_ratio), None


def whole(log_ratio: Floats, sequences: Sequences) -> Signed:
    """The product of all the slate's ratios, at every position."""
    return sequences.total(log_ratio).repeat(sequences.lengths), None


def independent(log_ratio: Floats, sequences: Sequences) -> Signed:
    """Each position's own ratio (Li et al., 2018)."""
    return log_ratio, None


def pseudo_inverse(log_ratio: Floats, sequences: Sequences) -> Signed:
    """1 + sum(ratio - 1), at every position (Swaminathan et al., 2017)."""
    weight = 1 + sequences.total(np.expm1(log_ratio))
    return np.log(np.abs(weight)).repeat(sequences.lengths), np.sign(weight).repeat(sequences.lengths)


def _check(study: Study) -> None:
    regularisers, unit = study.sweep.regularisers, study.logs.unit
    require(
        not regularisers,
        f"{' and '.join(regularisers)}: these weights are for single decisions; for {unit}s, use caps.",
    )


def _check_without_slate_weight(study: Study) -> None:
    _check(study)
    require(
        not study.sweep.risk,
        f'risk needs the weight of the whole slate, which weighting = "{study.logs.weighting}" does not give.',
    )


def _check_whole(study: Study) -> None:
    _check(study)
    modelled = study.rewards[study.deciding].q_logged and any(each.v_target for each in study.candidates.values())
    require(
        not modelled,
        'A reward model cannot be used with weighting = "whole". Use "cascade", which reads the same probabilities, '
        "or remove q_logged and v_target.",
    )


def _slate_rules(logs: Logs) -> Iterator[Rule]:
    if logs.action:
        yield from list_rules(logs)
    if logs.slate:  # Slates that come as lists are in order by construction.
        yield from sequence_rules(logs)


def _weighted(weighting: Weighting, logs: Logs) -> bool:
    return logs.ranked and logs.weighting == weighting


_slates = partial(
    Layout,
    rules=_slate_rules,
    estimators={"ips": "pdis", "snips": "wpdis", "beta_ips": "beta_ips"},  # Each position has a weight of its own.
    relies=lambda logs, seen: seen.horizon > 1,
)

EPISODES = Layout(
    applies=lambda logs: logs.episode,
    check=_check,
    rules=sequence_rules,
    estimators={name: name for name in ("ips", "snips", "pdis", "wpdis", "beta_ips")},
    combine=cascade,
    conditional=True,
    cumulative=True,
    open_ended=True,
)
WHOLE = _slates(
    applies=partial(_weighted, "whole"), check=_check_whole, combine=whole, conditional=True, open_ended=True
)
CASCADE = _slates(
    applies=partial(_weighted, "cascade"),
    check=_check,
    combine=cascade,
    conditional=True,
    cumulative=True,
    open_ended=True,  # A slate may be cut where the user stopped scrolling.
    assumes={"top_down": "a position's reward does not depend on the items below it"},
)
INDEPENDENT = _slates(
    applies=partial(_weighted, "independent"),
    check=_check_without_slate_weight,
    combine=independent,
    independent=True,
    assumes={
        "independent_positions": "a position's reward depends only on its own item, and the probabilities are marginal"
    },
)
PSEUDO_INVERSE = _slates(
    applies=partial(_weighted, "pseudo_inverse"),
    check=_check_without_slate_weight,
    combine=pseudo_inverse,
    assumes={
        "additive_rewards": "a slate's reward is a sum of one effect for each position's item",
        "independent_draws": "the logger fills each position independently of the others",
    },
)
# A row's ratio is that of its item's examination-weighted exposures over all positions (Li et al., 2018).
POSITION_BASED = _slates(
    applies=partial(_weighted, "position_based"),
    check=_check_without_slate_weight,
    combine=independent,
    independent=True,
    examined=True,
    assumes={
        "position_based": "an item's reward is its own appeal times the chance that its position is looked at, "
        "whatever else is shown"
    },
)
