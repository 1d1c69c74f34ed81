"""Logs in which a canary, some share of the traffic, followed a candidate in place of production.

Each unit then comes from the mixture m = (1 - share) production + share candidate. It gets the sample weight
production / m, so that every mean is again under production and the weights stay candidate / production. Their product
for the canary's own candidate is candidate / m, which is at most 1 / share (Hesterberg's defensive mixture, 1995).

Under `position_based` a slate keeps that sample weight, and its product with a position's weight is the item's exposure
under the candidate over that under the mixture, which has the same bound.
"""

from collections.abc import Container, Iterator
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import polars as pl

from ope.config.study import Study
from ope.data import columns as c
from ope.data.rules import Rule, present
from ope.errors import require


def is_running(study: Study, name: str, columns: Container[str]) -> pl.Expr:
    """Whether the candidate's canary had its share at each row's time. A day counts whole."""
    candidate, zone, running = study.candidates[name], ZoneInfo(study.window.timezone), pl.lit(True)

    def compared(key: str, given: date, edge: time) -> tuple[pl.Expr, date]:
        is_day = not isinstance(given, datetime)
        needs = "logs.time, or logs in date=YYYY-MM-DD folders" if is_day else "logs.time to be a time of day"
        require(c.TIME in columns or (is_day and c.DAY in columns), f"candidates.{name}: {key} needs {needs}.")
        if c.TIME not in columns:
            return pl.col(c.DAY), given
        moment = given if isinstance(given, datetime) else datetime.combine(given, edge)
        return pl.col(c.TIME), (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)

    if candidate.canary_since:
        when, first = compared("canary_since", candidate.canary_since, time.min)
        running &= when >= first
    if candidate.canary_until:
        when, last = compared("canary_until", candidate.canary_until, time.max)
        running &= when <= last
    return running.fill_null(False)


def rules(study: Study) -> Iterator[Rule]:
    """A row whose mixture is unknown spoils production's value, and so every candidate."""
    if study.canaries:
        column = " and ".join(study.candidates[name].target or f"probability under {name}" for name in study.canaries)
        remedy = "Give the candidate's probability on every row since the canary began, or correct canary_since."
        requirement = "must be a probability on every row while its canary runs"
        rule = present(c.TO_PRODUCTION, column, remedy)
        yield Rule("canary", rule.alias, column, rule.broken, requirement, remedy, safe=rule.safe)
