"""The kinds of log. A new one is a `LogKind`, in a file of its own if it needs one, and an entry in a table here."""

from ope.config.logs import AssumptionName, Logs
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.data.rules import Rule, log_rules, present, probability
from ope.errors import require
from ope.weights import canary, continuous, sequential
from ope.weights.kind import Layout, LogKind, Seen
from ope.weights.sequence_rules import episode_limits

DECISIONS = Layout(
    applies=lambda logs: not logs.sequence,
    estimators={name: name for name in ("ips", "snips", "beta_ips")},
    conditional=True,
)


def _check_embedding(study: Study) -> None:
    if study.marginals:
        return
    action = study.logs.action
    for name, candidate in study.candidates.items():
        by_action = action and plain_name(action) in map(plain_name, candidate.on)
        require(
            candidate.form == "probability" and candidate.uniform is None and not by_action,
            f"candidates.{name} gives the probabilities of actions, where embedding needs those of categories. Name a "
            "column that holds them, or add [marginals] to have them worked out.",
        )


# Weights on the actions' categories (Saito and Joachims, 2022).
EMBEDDING = LogKind(
    applies=lambda logs: logs.embedding,
    check=_check_embedding,
    columns=lambda logs: {c.EMBEDDING: Column(str(logs.embedding), Kind.KEY)},
    rules=lambda logs: [present(c.EMBEDDING, str(logs.embedding))],
    assumes={"no_direct_effect": "actions of one category earn the same"},
)
_MIXED: dict[AssumptionName, str] = {
    "mixed_baseline": "the policy to beat is the mixture of all the loggers, not the best or the latest"
}
LOGGERS = LogKind(
    applies=lambda logs: logs.logger,
    columns=lambda logs: {c.LOGGER: Column(str(logs.logger), Kind.KEY)},
    rules=lambda logs: [present(c.LOGGER, str(logs.logger))],
    assumes=_MIXED,
    relies=lambda logs, seen: seen.loggers > 1,
)
MIXTURE = LogKind(
    applies=lambda logs: logs.mixture_propensity,
    columns=lambda logs: {c.MIXTURE: Column(str(logs.mixture_propensity), Kind.NUMBER)},
    rules=lambda logs: probability(logs, c.MIXTURE, str(logs.mixture_propensity)),
    assumes=_MIXED,
    relies=lambda logs, seen: not logs.logger,
)
MARKOV_STATES = LogKind(
    applies=lambda logs: logs.markov_state,
    columns=lambda logs: {c.STATE: Column(str(logs.markov_state), Kind.KEY)},
    rules=lambda logs: [present(c.STATE, str(logs.markov_state))],
)

LAYOUTS = (
    DECISIONS,
    sequential.EPISODES,
    sequential.WHOLE,
    sequential.CASCADE,
    sequential.INDEPENDENT,
    sequential.PSEUDO_INVERSE,
    sequential.POSITION_BASED,
)
KINDS = (*LAYOUTS, continuous.CONTINUOUS, EMBEDDING, LOGGERS, MIXTURE, MARKOV_STATES)


def layout_of(logs: Logs) -> Layout:
    return next(layout for layout in LAYOUTS if layout.applies(logs))


def kinds_of(logs: Logs) -> list[LogKind]:
    """The logs' layout, and whatever else describes them."""
    return [kind for kind in KINDS if kind.applies(logs)]


def columns(study: Study) -> dict[str, Column]:
    """The further columns that these logs need. Settings that cannot go together are refused first."""
    logs = study.logs
    require(
        logs.kernel or not study.sweep.bandwidths,
        "bandwidths is for continuous actions; give kernel and bandwidth too.",
    )
    layout = layout_of(logs)
    require(layout.examined or not logs.examination, 'examination is for weighting = "position_based"; set that too.')
    require(
        layout.conditional or layout.examined or not study.canaries,
        'a canary needs the probability of its whole slate; use weighting = "whole", "cascade" or "position_based".',
    )
    needed: dict[str, Column] = {}
    for kind in kinds_of(logs):
        kind.check(study)
        needed |= kind.columns(logs)
    return needed


def rules(study: Study) -> list[Rule]:
    """The row rules that concern every candidate: those of all logs, and those of these logs' kinds."""
    own = (rule for kind in kinds_of(study.logs) for rule in kind.rules(study.logs))
    return [*log_rules(study), *own, *episode_limits(study), *canary.rules(study)]


def assumptions(logs: Logs, horizon: int, loggers: int) -> dict[AssumptionName, str]:
    """What a verdict on these logs would assume, each with its meaning."""
    relied_on = (kind for kind in kinds_of(logs) if kind.relies(logs, Seen(horizon, loggers)))
    return {name: meaning for kind in relied_on for name, meaning in kind.assumes.items()}


def bias(study: Study, candidate: str, reward: str) -> float:
    """The most by which the weights' design can move the candidate's value, as far as the config bounds it."""
    return sum(kind.bias(study, candidate, reward) for kind in kinds_of(study.logs))
