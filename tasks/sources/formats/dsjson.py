"""Vowpal Wabbit's DSJSON, as Azure Personalizer and the reinforcement_learning client write it."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from ope.data import columns as c
from ope.tasks.sources.base import Request
from ope.tasks.sources.faults import Unreadable
from ope.tasks.sources.formats.jsonl import Lines, Path, explain, read_fields

_TYPES: dict[str, Any] = {
    "_label_cost": pl.Float64,
    "_original_label_cost": pl.Float64,
    "_label_probability": pl.Float64,
    "_label_Action": pl.Float64,
    "_skipLearn": pl.Boolean,
    "RewardValue": pl.Float64,
    "pdrop": pl.Float64,
    "Timestamp": pl.String,
    "EventId": pl.String,
    "a": pl.List(pl.Float64),
    "p": pl.List(pl.Float64),
    "o": pl.List(pl.Struct({"v": pl.Float64, "ActionTaken": pl.Boolean})),
}

# In apprentice mode the label says whether the baseline was imitated, and the real outcome is the original.
_COST = pl.coalesce("_original_label_cost", "_label_cost")
_OUTCOME = pl.element().struct
_OBSERVED = pl.col("o").list.eval(_OUTCOME["v"].filter(~_OUTCOME["ActionTaken"].fill_null(False)).drop_nulls())


def _observed(summary: pl.Expr) -> pl.Expr:
    """With no observation, the label holds the default reward."""
    return pl.when(_OBSERVED.list.len() > 0).then(summary).otherwise(0.0 - _COST)


_COLUMNS = {
    "reward": 0.0 - _COST,
    "cost": _COST,
    # `p` runs parallel to `a`, chosen action first; it is not indexed by `_labelIndex`.
    "propensity": pl.coalesce("_label_probability", pl.col("p").list.first()),
    "action": pl.coalesce("_label_Action", pl.col("a").list.first()).cast(pl.Int64),
    "actions": pl.col("a").list.len().cast(pl.Int64),
    "pdrop": pl.col("pdrop").fill_null(0.0),
    "time": pl.col("Timestamp"),
    "event_id": pl.col("EventId"),
    "reward_first": _observed(_OBSERVED.list.first()),
    "reward_sum": _observed(_OBSERVED.list.sum()),
    "reward_mean": _observed(_OBSERVED.list.mean()),
    "reward_max": _observed(_OBSERVED.list.max()),
}
_LEFT_OUT = (
    pl.when("_skipLearn")
    .then(pl.lit("marked _skipLearn"))
    .when(pl.col("RewardValue").is_not_null() & _COST.is_null())
    .then(pl.lit("reward without a decision"))
)


def _context(names: set[str]) -> Mapping[str, tuple[Path, Any]]:
    """Values of the context, by their exact path, such as "c.User.id"."""
    return {name: (tuple(name.split(".")), pl.String) for name in names if name.startswith("c.")}


class Dsjson(Lines):
    def header(self, block: bytes) -> list[str]:
        return list(_COLUMNS)

    def parse(self, block: bytes, before: int, request: Request) -> pl.DataFrame:
        columns = {name: _COLUMNS[name] for name in request.pick(list(_COLUMNS))}
        columns |= {c.DROP_PROBABILITY: _COLUMNS["pdrop"], c.LEFT_OUT: _LEFT_OUT}
        keys = {key for column in columns.values() for key in column.meta.root_names()}
        context = _context(request.names)
        try:
            events = read_fields(block, before, {**{key: ((key,), _TYPES[key]) for key in keys}, **context})
        except pl.exceptions.PolarsError as error:
            raise explain(block, before, error) from None
        if events["_label_cost"].has_nulls() and (b'"_outcomes"' in block or b'"_label_ca"' in block):
            raise Unreadable(
                "holds slate, conditional or continuous-action events; only contextual-bandit DSJSON is read.",
                "Export one row per slot or decision, as JSON Lines or Parquet.",
            )
        rows = events.select(c.ROW, *context, **columns)
        return rows if rows[c.LEFT_OUT].is_not_null().any() else rows.drop(c.LEFT_OUT)
