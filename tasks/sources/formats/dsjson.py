"""Vowpal Wabbit's DSJSON, as Azure Personalizer and the reinforcement_learning client write it."""

import json
import re
from typing import Any

import polars as pl

from ope.data import columns as c
from ope.tasks.sources.base import Request
from ope.tasks.sources.faults import Unreadable
from ope.tasks.sources.formats.jsonl import JsonLines, explained, read_fields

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
    "o": pl.List(pl.Struct({"v": pl.String, "ActionTaken": pl.Boolean})),
    "c._multi": pl.List(pl.String),  # the actions' features, in the order that `a` counts from 1
}
_CHECKPOINT = re.compile(rb"^\[.*\]$", re.M)
_ROUNDING = 1e-5  # The writers hold single-precision numbers.

_COST = pl.coalesce("_label_cost", "_original_label_cost")
_ACTION = pl.coalesce("_label_Action", pl.col("a").list.first()).cast(pl.Int64)
_PDROP = pl.col("pdrop").fill_null(0.0)
# `p` runs parallel to `a`, chosen action first; it is not indexed by `_labelIndex`.
_DRAWN = pl.col("p").list.first()
# The client's converter multiplies the label's probability by 1 - pdrop, which the row's weight makes up for already.
_HOLDS_PDROP = (_PDROP > 0) & pl.col("_label_probability").is_close(_DRAWN * (1 - _PDROP), rel_tol=_ROUNDING)
_OUTCOME = pl.element().struct
_OBSERVED = pl.col("o").list.eval(
    _OUTCOME["v"].cast(pl.Float64, strict=False).filter(~_OUTCOME["ActionTaken"].fill_null(False)).drop_nulls()
)
_ID = pl.coalesce(pl.element().str.json_path_match(path) for path in ("$._tag", "$.i.id", "$._id", "$.id", "$.*.id"))
_IDS = pl.col("c._multi").list.eval(_ID)


def _observed(summary: pl.Expr) -> pl.Expr:
    """With no observation that is a number, the label holds the default reward."""
    return pl.when(_OBSERVED.list.len() > 0).then(summary).otherwise(0.0 - _COST)


_COLUMNS = {
    "reward": 0.0 - _COST,
    "cost": _COST,
    "propensity": pl.when(_HOLDS_PDROP).then(_DRAWN).otherwise(pl.coalesce("_label_probability", _DRAWN)),
    "action": _ACTION,
    "actions": pl.col("a").list.len().cast(pl.Int64),
    "a": pl.col("a").cast(pl.List(pl.Int64)),
    "p": pl.col("p"),
    "item": _IDS.list.get(_ACTION - 1, null_on_oob=True),
    "items": _IDS.list.gather(pl.col("a").cast(pl.List(pl.Int64)).fill_null([]) - 1, null_on_oob=True),
    "pdrop": _PDROP,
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


def _context(name: str) -> pl.Expr:
    """A value by its path, such as "c.User.id". In a list of objects, it is taken from the first that has the key."""
    _, top, *keys = name.split(".")
    value = pl.col(f"c.{top}")
    for key in map(json.dumps, keys):
        value = pl.coalesce(value.str.json_path_match(f"$[{key}]"), value.str.json_path_match(f"$[*][{key}]"))
    return value


def _refuse_apprentice(events: pl.DataFrame) -> None:
    """Only some events give the mode away, and leaving out just those would select rows by their reward."""
    relabelled = ~pl.col("_label_cost").is_close(pl.col("_original_label_cost"), rel_tol=_ROUNDING)
    if lines := events.filter(relabelled, _LEFT_OUT.is_null())[c.ROW].head(1).to_list():
        raise Unreadable(
            f"was logged in apprentice mode: on line {lines[0]:,}, _label_cost differs from _original_label_cost. "
            "That mode logs the model's draw but shows the baseline's action, so the rewards say nothing of others.",
            "Use logs from online mode, and move these out of the path or the window.",
        )


class Dsjson(JsonLines):
    def header(self, block: bytes) -> list[str]:
        return list(_COLUMNS)

    def parse(self, block: bytes, before: int, request: Request) -> pl.DataFrame:
        if block.startswith(b"[") or b"\n[" in block:
            block = _CHECKPOINT.sub(b"", block)
        columns = {name: _COLUMNS[name] for name in request.pick(list(_COLUMNS))}
        columns |= {name: _context(name) for name in request.names if name.startswith("c.")}
        columns |= {c.DROP_PROBABILITY: _PDROP, c.LEFT_OUT: _LEFT_OUT}
        keys = {key for column in columns.values() for key in column.meta.root_names()}
        with explained(block, before):
            events = read_fields(block, before, {k: (tuple(k.split(".")), _TYPES.get(k, pl.String)) for k in keys})
        if events["_label_cost"].has_nulls() and (b'"_outcomes"' in block or b'"_label_ca"' in block):
            raise Unreadable(
                "holds slate, conditional or continuous-action events; only contextual-bandit DSJSON is read.",
                "Export one row per slot or decision, as JSON Lines or Parquet.",
            )
        _refuse_apprentice(events)
        rows = events.select(c.ROW, **columns)
        return rows if rows[c.LEFT_OUT].is_not_null().any() else rows.drop(c.LEFT_OUT)
