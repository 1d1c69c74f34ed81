"""Which undeclared columns may be the unit that was randomised, and so are read for the test of dependence.

Reading every column would cost more than all the rest of a pass. So the first rows that have a column decide: it is
passed over once they show that rows which share its value do not, as a rule, share their action. Even of ten
million shuffled rows, the first hold about twenty pairs from units that have only two rows each.

What the action caused, such as a latency, goes with the action too. Such a measurement is known by its name, or by
rows of nearly the same size agreeing as rows of one value do, and is passed over as well.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock

import numpy as np
import polars as pl

from ope._base import Floats, Ints
from ope.config import names
from ope.config.logs import is_log
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data.clusters import GROUPS, group_of
from ope.data.columns import Column, Kind
from ope.data.groups import factorised
from ope.errors import InputError
from ope.gate.audit.dependence import seeks_units
from ope.tasks.sources import Part, first_rows
from ope.thresholds import FEW_VALUES

_ROWS = 20_000  # So many first rows decide which spare columns are read for the test of dependence.
_MOSTLY = 0.5  # A spare column is read if its rows agree on the action this much of the way from chance to always.


@dataclass
class Suspects:
    """Those of one pass. It is safe to call from several threads."""

    study: Study
    parts: Sequence[Part]
    is_suspect: dict[str, bool] = field(default_factory=dict)  # by the name of each column that has been looked at
    _lock: Lock = field(default_factory=Lock)

    def among(self, spare: Sequence[str], index: int) -> dict[str, Column]:
        """Of the spare columns of the part at that index, those to read."""
        if not seeks_units(self.study):
            return {}
        taken = _numbers_and_lists(self.study)
        taken |= {plain_name(name) for name in names.matching(names.OUTCOME, spare)}
        spare = [name for name in spare if plain_name(name) not in taken]
        with self._lock:
            if new := [name for name in spare if name not in self.is_suspect]:
                found = set(_suspects(self.study, self.parts[index:], new))
                self.is_suspect |= {name: name in found for name in new}
        return {c.suspected_unit(name): Column(name, Kind.RAW) for name in spare if self.is_suspect[name]}


def _numbers_and_lists(study: Study) -> set[str]:
    """The columns that the policies' settings show to hold no ids, and the user's. They are not worth a look."""
    policies = [*study.candidates.values(), *filter(None, [study.production])]
    named = [study.logs.user, study.logs.propensity, *(reward.q_logged for reward in study.rewards.values())]
    named += [
        getattr(each, key) for each in policies for key in ("target", "v_target", "scores", "probabilities", "actions")
    ]
    return {plain_name(name) for name in named if isinstance(name, str)}


def with_groups(rows: pl.DataFrame) -> pl.DataFrame:
    """With each suspect's values replaced by their hash groups, which have one type in every part."""
    suspects = [column for column in rows if column.name.startswith(c.suspected_unit(""))]
    return rows.with_columns(map(_groups, suspects)) if suspects else rows


def _groups(values: pl.Series) -> pl.Series:
    """Empty values, and any that are no ids, get one more group."""
    groups = np.full(len(values), GROUPS, np.uint16)
    if values.count() and _may_hold_ids(values):
        ids = values.cast(pl.Int64, strict=False) if values.dtype.is_float() else values
        if ids.dtype in (pl.Binary, pl.Int128, pl.UInt128):  # UUIDs, which NumPy cannot hold
            ids = ids.bin.encode("hex") if ids.dtype == pl.Binary else ids.cast(pl.String)
        groups = np.where(ids.is_null().to_numpy(), GROUPS, group_of(ids)).astype(np.uint16)
    return pl.Series(values.name, groups)


def _may_hold_ids(values: pl.Series) -> bool:
    """Fractions are measurements. Whole floats may be ids, as pandas writes them once one is empty."""
    if values.dtype.is_float():
        return bool((values == values.floor()).all())
    return not (values.dtype.is_nested() or values.dtype in (pl.Boolean, pl.Object, pl.Duration))


def _roles(study: Study) -> dict[str, Column]:
    logs = study.logs
    named = {c.TIME: (logs.time, Kind.TIME), c.USER: (logs.user, Kind.KEY), c.ACTION: (logs.action, Kind.RAW)}
    if not logs.action:
        named[c.PROPENSITY] = logs.propensity if isinstance(logs.propensity, str) else None, Kind.NUMBER
        named |= {c.target(name): (each.target, Kind.NUMBER) for name, each in study.candidates.items()}
    return {alias: Column(name, kind) for alias, (name, kind) in named.items() if name}


def _suspects(study: Study, parts: Sequence[Part], spare: Sequence[str]) -> Iterator[str]:
    wanted = _roles(study) | {c.suspected_unit(name): Column(name, Kind.RAW) for name in spare}
    rows = pl.DataFrame()
    with suppress(InputError, NotImplementedError, TypeError):  # The last two are Arrow's, for types that it lacks.
        rows = first_rows(study.logs, parts, wanted, _ROWS, study.window.timezone)
    if rows.is_empty():  # A spare column that cannot be read must neither stop the pass nor hide the others.
        for half in (spare[: len(spare) // 2], spare[len(spare) // 2 :]) if len(spare) > 1 else ():
            yield from _suspects(study, parts[:1], half)
        return
    # Neighbours in time are compared. Other rows come at random, lest rows that are sorted by action seem to agree.
    order = np.random.default_rng(0).permutation(rows.height)
    if c.TIME in rows:
        order = order[np.argsort(rows[c.TIME].to_physical().to_numpy()[order], kind="stable")]
    draws, actions = _draws(study, rows)
    users = np.arange(rows.height)  # A row without a user is a user of its own.
    if c.USER in rows:
        users = np.where(rows[c.USER].is_null().to_numpy(), users, -1 - _codes(rows[c.USER]))
    for name in spare:
        values = rows.get_column(c.suspected_unit(name), default=None)
        if values is None or not values.count():  # These rows say nothing of it.
            yield name
        elif _may_hold_ids(values):
            known = order[values.is_not_null().to_numpy()[order]] if values.has_nulls() else order
            if not _has_few_values(_codes(values), actions) and _goes_with_the_draw(values, known, users, draws):
                yield name


def _codes(values: pl.Series) -> Ints:
    return factorised(values)[0].astype(np.intp)


def _draws(study: Study, rows: pl.DataFrame) -> tuple[list[Ints], float]:
    """A number for what each row drew, and about how many actions there are.

    Without the action, all that shows of a draw is whether each candidate favours it more than production does.
    """
    logs = study.logs
    if c.ACTION in rows:
        action = rows[c.ACTION]
        codes = _codes(action.list.first() if action.dtype == pl.List else action)
        return [codes], float(codes.max() + 1)

    def logarithms(values: Floats, in_logarithms: bool) -> Floats:
        return values if in_logarithms else np.log(values.clip(1e-300))

    given = rows[c.PROPENSITY].to_numpy() if c.PROPENSITY in rows else np.ones(1)
    old = logarithms(given if isinstance(logs.propensity, str) else np.array([logs.propensity]), is_log(logs.scale))
    draws = []
    for name in study.candidates:
        if c.target(name) in rows:
            ratio = logarithms(rows[c.target(name)].to_numpy(), is_log(study.target_scale(name))) - old
            draws.append((ratio > 0).astype(np.intp))
    telling = [draw for draw in draws if np.ptp(draw)]  # A copy of production, for one, tells no rows apart.
    return telling or draws, float(np.nan_to_num(np.exp(-old.clip(-50))).mean())


def _has_few_values(codes: Ints, actions: float) -> bool:
    """No more than there are actions, and mixed, so that later rows are unlikely to bring many more."""
    distinct = codes.max() + 1
    return bool(1 < distinct <= max(FEW_VALUES, actions) and np.count_nonzero(np.diff(codes)) > 2 * distinct)


def _goes_with_the_draw(column: pl.Series, order: Ints, users: Ints, draws: Sequence[Ints]) -> bool:
    """Whether rows mostly drew what the next row of their value did, where that is another user's.

    `order` lists the rows to compare. Each value counts alike, so that a stand-in such as "anonymous" cannot drown the
    others.
    """
    has_sizes = column.dtype.is_numeric()
    values = column.rank("dense").fill_null(0).to_numpy().astype(np.intp) if has_sizes else _codes(column)
    by_value = order[np.sort(values[order] << 32 | np.arange(len(order))).astype(np.uint32)]  # a quick stable sort
    first, second = by_value[:-1], by_value[1:]
    is_next_size = values[first] != values[second]
    is_pair = ~is_next_size & (users[first] != users[second])
    if not is_pair.any():
        return False
    paired = values[first[is_pair]]
    weights = 1 / np.bincount(paired)[paired]
    for draw in draws:
        by_chance, agrees = np.sum((np.bincount(draw) / len(draw)) ** 2), draw[first] == draw[second]
        beyond_chance = np.average(agrees[is_pair], weights=weights) - by_chance
        # Units may be numbered arm by arm, so that neighbours agree. But then no value, bar a stand-in, has two arms.
        overlaps = has_sizes and len(np.unique(paired[~agrees[is_pair]])) > 1
        is_measurement = overlaps and agrees[is_next_size].mean() - by_chance >= _MOSTLY * beyond_chance
        if beyond_chance >= _MOSTLY * (1 - by_chance) and not is_measurement:
            return True
    return False
