"""The test of dependence: did the rows of one stretch of time, or of one value of a column, share a draw?

Rows that share a draw have the same sign of weight less 1, so their sums lie further from 0 than independence allows.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from math import log, sqrt

import numpy as np

from ope._base import Floats
from ope.aggregates.logs import LogSummary
from ope.config.logs import Logs
from ope.config.study import Study
from ope.data import columns as c
from ope.data.rules import ROUNDING
from ope.diagnostics.loggers import is_balanced
from ope.errors import Check
from ope.formatting import about
from ope.inference.support import CONTRADICTION
from ope.summarise import CandidateSummary
from ope.thresholds import FEW_VALUES

SHARED_DRAWS = "shared_draws"
_STRETCHES = {"ten minutes": 1, "hour": 6, "four hours": 24}  # each as so many of the shortest


def seeks_units(study: Study) -> bool:
    """Whether spare columns are tested. That needs the action, or else a candidate's column to stand in for it."""
    logs = study.logs
    return logs.user is not False and bool(logs.action or any(each.target for each in study.candidates.values()))


def dependence_checks(
    logs: Logs, logged: LogSummary, name: str, whole: CandidateSummary, days: Mapping[date, CandidateSummary]
) -> Iterator[Check]:
    """One check, of the surest sign. A column comes before the time, since it names the unit to declare."""
    checks = list(_of_columns(logs, logged, name, whole))
    tables = [day.by_cell[c.TIME] for day in days.values() if c.TIME in day.by_cell]
    if tables and not is_balanced(logs):  # Loggers that take turns would each give a mixture's weights a lean.
        checks.append(max(_of_time(logs, name, tables), key=lambda check: check.observed))
    if checks:
        failed = [check for check in checks if check.column and check.observed > 1]
        yield max(failed or checks, key=lambda check: check.observed)


def _of_columns(logs: Logs, logged: LogSummary, name: str, whole: CandidateSummary) -> Iterator[Check]:
    """A column with no more values than there are actions may merely describe the action, as its category does."""
    actions = max(FEW_VALUES, logged.choices, len(logged.audit.actions) if logged.audit else 0)
    for alias, table in sorted(whole.by_cell.items()):
        if alias == c.TIME or np.count_nonzero(table[:, 0]) <= actions:
            continue
        column, (multiple, ratio) = alias.removeprefix(c.suspected_unit("")), spread([table])
        dismissal = "drop it with logs.prepare" if logs.user else "set logs.user = false"
        yield _check(
            name,
            column,
            multiple,
            f"Rows with the same {column!r} share their draw of the action{_variance(logs, ratio)}",
            f'If {column} is the unit that was randomised, set logs.user = "{column}". If it is only known once the '
            f"action is taken, {dismissal}.",
        )


def _of_time(logs: Logs, name: str, tables: Sequence[Floats]) -> Iterator[Check]:
    for stretch, length in _STRETCHES.items():
        multiple, ratio = spread([day.reshape(-1, length, day.shape[1]).sum(axis=1) for day in tables])
        yield _check(
            name,
            None,
            multiple,
            f"Rows of the same {stretch} share their draw of the action, as in a switchback or while a split changes"
            f"{_variance(logs, ratio)}",
            "Set logs.user to a column with one value for each unit that was randomised, such as a period of time in "
            "one region; logs.prepare can derive it. If the split changed instead, log each row's real probability.",
        )


def _variance(logs: Logs, ratio: float) -> str:
    unit = "user" if logs.user else logs.unit
    return f": their weights vary about {about(ratio, 2)} times as much as those of independent {unit}s would."


def _check(name: str, column: str | None, multiple: float, message: str, remedy: str) -> Check:
    return Check(
        check=SHARED_DRAWS,
        candidate=name,
        column=column,
        kind="audit",
        severity="hold",
        observed=multiple,
        high=1,
        message=message,
        remedy=remedy,
    )


def spread(tables: Sequence[Floats]) -> tuple[float, float]:
    """How far the cells' sums spread, as a multiple of what independence allows; and the ratio of their variances.

    The statistic is the sum of the products of different units' terms within a cell, which independence gives a mean
    of 0. Its limit is that of Laurent and Massart (2000). A table's own mean is bias, so it is taken off first.
    """
    tables = [table[table[:, 0] > 0] for table in tables]
    cells = np.vstack(tables)
    means = np.concatenate([np.full(len(table), table[:, 2:].sum() / max(table[:, 0].sum(), 1)) for table in tables])
    units, groups = cells[:, 0], cells.shape[1] - 2
    by_group = (cells[:, 2:] - (means * units / groups)[:, None]) / np.sqrt(units)[:, None]
    sums = by_group.sum(axis=1)
    if groups == 1:
        variances = eigenvalues = cells[:, 1] / units
    else:  # Users who keep their action tie the cells together. The products between groups show by how much.
        variances, products, is_pair = (by_group**2).sum(axis=1), by_group.T @ by_group, ~np.eye(groups, dtype=bool)
        eigenvalues = np.linalg.eigvalsh(np.where(is_pair, products - products[is_pair].mean(), 0))
    surprise = -log(CONTRADICTION)
    limit = 2 * sqrt(surprise) * np.linalg.norm(eigenvalues) + 2 * surprise * eigenvalues.max()
    limit += ROUNDING**2 * units.sum()  # Weights that are off by mere rounding show nothing.
    multiple, ratio = (sums @ sums - variances.sum()) / limit, sums @ sums / max(variances.sum(), 1e-300)
    # Missing support spreads the sums too, but only downwards. Whatever their distribution, independent sums whose
    # means are at most 0 have positive parts that average no more than half their standard deviation.
    positive = (sums + means.clip(max=0) * np.sqrt(units)).clip(0)
    reaches_up = positive.mean() > sqrt(variances.mean()) / 2
    return float(multiple if reaches_up else min(multiple, 1)), float(ratio)
