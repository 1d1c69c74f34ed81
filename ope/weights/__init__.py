"""Estimator families beyond plain importance weights. docs/estimators.md says which fits which logs."""

from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import require


def columns(study: Study) -> dict[str, Column]:
    """Further log columns that the declared families need. Settings that cannot go together are refused first."""
    _check(study)
    logs = study.logs
    named = {
        c.ACTION: (logs.kernel and logs.action, Kind.NUMBER),
        c.EMBEDDING: (logs.embedding, Kind.KEY),
        c.LOGGER: (logs.logger, Kind.KEY),
        c.MIXTURE: (logs.mixture_propensity, Kind.NUMBER),
        c.STATE: (logs.markov_state, Kind.KEY),
    }
    return {alias: Column(name, kind) for alias, (name, kind) in named.items() if name}


def _check(study: Study) -> None:
    logs, sweep = study.logs, study.sweep
    require(logs.kernel or not sweep.bandwidths, "bandwidths is for continuous actions; give kernel and bandwidth too.")
    require(
        not (logs.sequence and sweep.regularisers),
        f"{' and '.join(sweep.regularisers)}: these weights are for single decisions; for {logs.unit}s, use caps.",
    )
    require(
        not sweep.risk or logs.weighting in ("whole", "cascade"),
        f'risk needs the weight of the whole slate, which weighting = "{logs.weighting}" does not give.',
    )
    for name, candidate in study.candidates.items() if logs.embedding and not study.marginals else ():
        by_action = logs.action and plain_name(logs.action) in map(plain_name, candidate.on)
        require(
            candidate.form == "probability" and candidate.uniform is None and not by_action,
            f"candidates.{name} gives the probabilities of actions, where embedding needs those of categories. Name a "
            "column that holds them, or add [marginals] to have them worked out.",
        )
    for name, candidate in study.candidates.items() if logs.kernel else ():
        require(
            candidate.target and candidate.scale in (None, "density", "log_density"),
            f"candidates.{name}: with a kernel, target names the column of the candidate's action, or else of its "
            'density, with scale = "density".',
        )
