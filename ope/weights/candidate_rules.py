"""The row rules of a candidate's columns, and of the weights that they give."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf, log

import polars as pl

from ope._base import Span
from ope.config.logs import Logs, Scale, is_log
from ope.config.study import Study
from ope.data import columns as c
from ope.data.rules import DENSITY_HINT, LARGEST_NUMBER, LOG_HINT, SLACK, Rule, in_range, number, present
from ope.weights import layout_of


def candidate_rules(study: Study, name: str) -> list[Rule]:
    """The rules whose breach spoils only this candidate."""
    candidate, alias, scale = study.candidates[name], c.target(name), study.target_scale(name)
    column = candidate.target or f"probability under {name}"
    model = list(number(c.v_target(name), candidate.v_target)) if candidate.v_target else []
    if study.smoothed(name):
        return [
            *number(alias, column),
            *_weight(study.logs, alias, column, pl.lit(-log(study.logs.bandwidth or 1))),
            *model,
        ]
    requirement, high = _TARGETS[study.checked_scale(name)]
    safe = Span(-inf if is_log(scale) else 0, high)
    remedy = f"Give the candidate's probability of the logged action. {DENSITY_HINT}"
    bounded = replace(in_range("target_range", alias, column, safe, requirement, remedy), if_negative=LOG_HINT)
    rules = [present(alias, column), bounded]
    if candidate.table:
        remedy = 'Add the missing rows to the table, or declare uncovered = "zero" if the candidate never does this.'
        rules[0] = replace(rules[0], check="table_covers", requirement="must be given by the table", remedy=remedy)
    if (scale, study.logs.scale) != ("probability", "probability"):
        rules += _weight(study.logs, alias, column, _logarithm(alias, scale))
    return rules + model


def _logarithm(alias: str, scale: Scale) -> pl.Expr:
    return pl.col(alias) if is_log(scale) else pl.col(alias).log()


def _weight(logs: Logs, alias: str, column: str, log_target: pl.Expr) -> Iterator[Rule]:
    if logs.sequence and layout_of(logs).conditional:  # Products of ratios are taken in log space.
        return
    broken = (log_target - _logarithm(c.PROPENSITY, logs.scale)).fill_nan(0) > log(LARGEST_NUMBER)
    remedy = "Check that the column and the propensity are on the declared scales."
    yield Rule("weight", alias, column, broken, f"must give a weight under {LARGEST_NUMBER:g}", remedy)


_TARGETS: dict[Scale, tuple[str, float]] = {
    "probability": ("must lie in [0, 1]", 1 + SLACK),
    "density": ("must be a finite number, 0 or more", LARGEST_NUMBER),
    "log": ("must be at most 0, as the log of a probability", SLACK),
    "log_density": ("must be the log of a density", LARGEST_NUMBER),
}
