"""Whether the declared production is the policy that wrote the logs.

Logged propensities must equal production's, row by row. Logged or not, the actions must look drawn from it: for any
f that is known before the draw, f(logged action) has the mean sum(p f) and a known variance. The tests take f to be
log p, which is the score test for the temperature; whether p lies in or below some bin; and whether it is some action.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from math import log

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Flags, Floats, Ints
from ope.aggregates.logs import LogSummary
from ope.aggregates.propensities import USER_GROUPS
from ope.config.logs import Logs
from ope.config.study import Study
from ope.data import columns as c
from ope.data.clusters import GROUPS, group_of
from ope.data.compiled import compiled
from ope.data.groups import Codes
from ope.data.profile import EXAMPLES, Example, Violation
from ope.data.rules import ROUNDING
from ope.errors import Check
from ope.formatting import counted, figure
from ope.gate.audit.counts import Counts, counts_check, has_fixed_split
from ope.gate.audit.splits import DAYS, POSITIONS, WINDOW, Split
from ope.summarise import Days
from ope.tasks.candidates.action_sets import ActionSets
from ope.tasks.candidates.distribution import Distribution
from ope.tasks.candidates.policy import Scored

_LEAST_LOG = -8.0  # The test of production's temperature cuts log p off here, so that one rare draw proves nothing.
_BINS = 12  # Production's draws are counted in so many bins of probability, each half of the one before.
_ONE, _OCTAVE = 1023 << 52, 1 << 52  # in the bits of a float
_ACTIONS = 100  # Production's draws are counted for so many actions, or groups of them, and for so many positions.
_GROUPS = 2 * USER_GROUPS  # These tests are few, so they have room for more groups, which gives them more power.
_DRAWS, _SHARPNESS, _SIZES = "draws:", "draws:sharpness", "draws_by_group"
_AT_PLACE = "sharpness_at:"
_TOTALS, _ROWS = "production_totals", "production"

Tests = dict[tuple[str, str], Floats]  # by place, and by what is counted: the sums that `draw_sums` gives


def audited(frame: pl.DataFrame, probability: pl.Series, logs: Logs, parts: Sequence[str]) -> Scored:
    """The batch with production's probability as its propensity, and the rows that contradict it.

    Those keep the propensity that was logged. Without one, an action that production cannot take is left out.
    """
    logarithms, declared = logs.scale == "log", probability.to_numpy()
    exact = np.log(declared) if logarithms else declared
    wrong, fits = declared == 0, {}
    if c.ACTION in frame.columns and frame[c.ACTION].has_nulls():  # The row rules report these.
        wrong &= frame[c.ACTION].is_not_null().to_numpy()
    propensity = pl.Series(c.PROPENSITY, exact, nan_to_null=True)
    unusable = wrong
    if (logged := frame.get_column(c.PROPENSITY, default=None)) is not None:
        given, both = logged.to_numpy(), logged.is_not_null().to_numpy() & ~np.isnan(declared)
        wrong, unusable = wrong | both & ~agree(given, exact, logarithms), wrong & ~both
        fits[_TOTALS] = np.array(
            [np.sum(each, where=both) for each in (np.exp(given) if logarithms else given, declared)]
        )
        propensity = propensity.zip_with(pl.Series(~wrong), logged)
    columns = [propensity]
    if probability.has_nulls():
        nothing = pl.when(probability.is_null()).then(pl.lit("[production] gives none"))
        columns.append(pl.select(nothing.alias(c.unparsed(c.PROPENSITY))).to_series())
    if unusable.any():
        before = pl.col(c.LEFT_OUT) if c.LEFT_OUT in frame.columns else None
        reason = pl.when(pl.Series(unusable)).then(pl.lit("not_production")).otherwise(before)
        columns.append(frame.select(reason.alias(c.LEFT_OUT)).to_series())
    if not wrong.any():
        return Scored(frame.with_columns(columns), fits=fits)

    def example(row: int) -> Example:
        action = f"action {frame[c.ACTION][row]!r}, " if c.ACTION in frame.columns else ""
        was = "" if logged is None or logged[row] is None else f"logged {logged[row]:.6g}, "
        return Example(parts[frame[c.PART][row]], frame[c.ROW][row], f"{action}{was}declared {exact[row]:.6g}")

    rows = np.flatnonzero(wrong)
    if logs.shown:  # A slate's positions are one row of the logs.
        rows = rows[frame[c.SEQUENCE].gather(rows).is_first_distinct().to_numpy()]
    first = rows[np.lexsort((frame[c.ROW].to_numpy()[rows], frame[c.PART].to_numpy()[rows]))[:EXAMPLES]]
    violation = Violation(len(rows), tuple(sorted(map(example, first.tolist()))))
    return Scored(frame.with_columns(columns), fits=fits, violations={_ROWS: violation})


def agree(logged: Floats, exact: Floats, logarithms: bool) -> Flags:
    """Within the slack, and rounding to as many decimals as the logged number has, from two up."""
    excess = abs(logged - exact) - ROUNDING * (1 if logarithms else exact)
    differ = ~(excess <= 0)
    for decimals in range(2, 10):
        if not differ.any():
            break
        rounded = abs(logged.round(decimals) - logged) <= 1e-7 * abs(logged)  # It may be in single precision.
        differ &= ~(rounded & (excess <= 0.5 * 10.0**-decimals))
    return ~differ


def draw_sums(production: Distribution, taken: ActionSets, frame: pl.DataFrame) -> dict[str, Floats]:
    """For each test: what was observed, what was expected, its variance, and then the gap in each group of rows.

    `taken` and `frame` have a row for each draw.
    """
    sets, probabilities = production.sets, production.with_floor(production.sets, production.probabilities)
    weight = np.ones(len(taken))
    if taken.names.has_nulls():  # An empty action is no draw.
        weight *= taken.names.is_not_null().to_numpy()[taken.codes]
    if c.DROP_PROBABILITY in frame.columns:
        drop = frame[c.DROP_PROBABILITY].to_numpy()
        weight *= np.where((drop >= 0) & (drop < 1), 1 / (1 - drop), 0)
    if c.TO_PRODUCTION in frame.columns:
        weight *= frame[c.TO_PRODUCTION].fill_null(0).to_numpy()
    unit = next((alias for alias in (c.USER, c.SEQUENCE) if alias in frame.columns), None)
    unit = unit or (c.ROW if c.DROP_PROBABILITY in frame.columns or c.TO_PRODUCTION in frame.columns else None)
    group = group_of(frame[unit]) // (GROUPS // _GROUPS) if unit else np.zeros(frame.height, np.intp)
    labels, of_action = (
        [f"action {name!r}" for name in sets.names.head(_ACTIONS).cast(pl.String)],
        np.arange(len(sets.names)),
    )
    if len(sets.names) > _ACTIONS:
        labels = [f"one of the actions in group {index + 1} of {_ACTIONS}" for index in range(_ACTIONS)]
        of_action = (group_of(sets.names) % _ACTIONS).astype(np.intp)
    edges = [*(2.0**-i for i in range(_BINS)), 0]
    bins = [f"an action of probability {low:.2g} to {high:.2g}" for high, low in pairwise(edges)]
    keys = [_SHARPNESS, *(_DRAWS + label for label in bins + labels)]
    sums = np.zeros((_GROUPS, len(keys), 3))
    cells = sets.starts, sets.codes, probabilities, probabilities.view(np.int64)
    rows, by_row = (taken.codes_among(sets.names), weight, group), np.zeros((2, len(taken)))
    _add_draws(cells, rows, (of_action + 1 + _BINS).astype(np.uint8), sums, by_row)
    observed, expected, variance = sums.transpose(2, 0, 1)
    gaps = observed - expected if unit else np.zeros_like(observed)
    sums = np.vstack([observed.sum(axis=0), expected.sum(axis=0), variance.sum(axis=0), gaps]).T
    # Actions that production never retrieves are spread over the lowest bins, and show best in their total.
    keys += [f"{_DRAWS}an action of probability under {2.0**-i:.2g}" for i in range(_BINS - 1, 0, -1)]
    sums = np.vstack([sums, sums[_BINS:1:-1].cumsum(axis=0)])
    tests = {key: each.copy() for key, each in zip(keys, sums, strict=True) if each[2] > 0}
    if c.PLACE in frame.columns:
        tests |= _sharpness_by_place(frame[c.PLACE], group, *by_row)
    return tests | ({_SIZES: np.bincount(group, weight, _GROUPS).astype(np.float64)} if unit else {})


def _sharpness_by_place(places: pl.Series, group: Ints, gaps: Floats, variances: Floats) -> dict[str, Floats]:
    """From each row's part in the score test. One position that is drawn otherwise can cancel against the others."""
    place = np.nan_to_num(places.cast(pl.Float64).to_numpy(), nan=_ACTIONS).clip(0, _ACTIONS).astype(np.intp)
    by_group = np.bincount(place * _GROUPS + group, gaps, (_ACTIONS + 1) * _GROUPS).reshape(-1, _GROUPS)
    variance = np.bincount(place, variances)[:_ACTIONS]
    return {
        f"{_AT_PLACE}{at}": np.concatenate([[by_group[at].sum(), 0, variance[at]], by_group[at]])
        for at in np.flatnonzero(variance > 0)
    }


@compiled
def _score_and_bin(bits: int) -> tuple[float, np.uint64]:
    """log p to within 0.006, and the test of p's bin, from its bits. The tests hold for any f, and this is quick."""
    below_one = min(max(_ONE - bits, 0), int(-_LEAST_LOG / log(2) * _OCTAVE))
    fraction = (below_one & (_OCTAVE - 1)) / _OCTAVE
    return log(2) * (0.3466 * fraction * (1 - fraction) - below_one / _OCTAVE), np.uint64(1 + (below_one >> 52))


@partial(compiled, reorder=True)
def _add_draws(
    cells: tuple[Ints, Codes, Floats, NDArray[np.int64]],
    rows: tuple[Codes, Floats, Ints],
    test_of_action: NDArray[np.uint8],
    sums: Floats,
    by_row: Floats,
) -> None:
    """`sums[group, test]` holds what was observed, what was expected, and the variance. `by_row` gets each row's gap
    between the first two, and its variance, in the score test."""
    (starts, codes, probabilities, bits), (taken, weights, groups) = cells, rows
    for row in range(len(taken)):
        weight, group, mean, square, drawn = weights[row], np.uint64(groups[row]), 0.0, 0.0, -1
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            (score, in_bin), expected = _score_and_bin(bits[cell]), weight * probabilities[cell]
            mean += probabilities[cell] * score
            square += probabilities[cell] * score * score
            drawn = int(np.intp(cell)) if codes[cell] == taken[row] else drawn
            for test in (in_bin, np.uint64(test_of_action[np.uint32(codes[cell])])):
                sums[group, test, 1] += expected
                sums[group, test, 2] += expected * (weight - expected)
        sums[group, 0, 1] += weight * mean
        by_row[0, row], by_row[1, row] = -weight * mean, weight * weight * (square - mean * mean)
        sums[group, 0, 2] += by_row[1, row]
        if drawn >= 0:
            score, in_bin = _score_and_bin(bits[drawn])
            sums[group, 0, 0] += weight * score
            by_row[0, row] += weight * score
            sums[group, in_bin, 0] += weight
            sums[group, test_of_action[codes[drawn]], 0] += weight


def production_checks(study: Study, logged: LogSummary, days: Days) -> Iterator[Check]:
    tolerance, remedy = study.gate.propensity_tolerance, _remedy(study)
    violation = logged.profile.violations.get(_ROWS, Violation(0, ()))
    examples = "; ".join(f"{each.part} row {each.row}: {each.seen}" for each in violation.examples)
    message = (
        f"[production] must give the logged action its logged probability, above 0: {counted(violation.rows, 'row')} "
    )
    message += f"of {logged.rows:,} fail ({examples})."
    yield Check(check="production", kind="audit", observed=violation.rows, message=message, remedy=remedy)
    if _TOTALS in logged.fits and not violation.rows and (declared := logged.fits[_TOTALS][1]):
        ratio = float(logged.fits[_TOTALS][0] / declared)
        message = f"The logged propensities are {figure(ratio)} times those of [production], which is no mere rounding."
        error = abs(ratio - 1)
        yield Check(
            check="production_mean", kind="audit", observed=error, high=tolerance, message=message, remedy=remedy
        )
    if not has_fixed_split(study, logged):  # A fixed split has a test that needs no [production].
        counts = [_counts(split, tests, logged) for split, tests in _tests_by_split(study, logged, days) if tests]
        opening = "The logged actions were not drawn from [production]"
        remedy += " If a user keeps one action, name logs.user."
        yield from counts_check("production_draws", counts, opening, remedy, tolerance)


def _remedy(study: Study) -> str:
    settings = "the same scores, actions, temperature and epsilon, or else its serving code as a sampler"
    if study.production and study.production.sampler:
        settings = "the same sampler, scores and features"
    others = "Look too for rows that were lost, and for traffic that followed another policy."
    return f"Declare [production] as it really ran: {settings}. {others}"


def _tests_by_split(study: Study, logged: LogSummary, days: Days) -> Iterator[tuple[Split, Tests]]:
    def tests(label: str, fits: Mapping[str, Floats]) -> Tests:
        return {(label, key): sums for key, sums in fits.items() if key.startswith(_DRAWS)}

    yield WINDOW, tests("", logged.fits)
    daily = [tests(str(day), summary.logged.fits) for day, summary in days.items() if day]
    if len(daily) > 1:
        yield DAYS, {key: sums for each in daily for key, sums in each.items()}
    if study.logs.ranked:
        first = 0 if logged.openings.get("0") else 1  # the number that the logs give the top of a slate
        places = {int(key.removeprefix(_AT_PLACE)): key for key in logged.fits if key.startswith(_AT_PLACE)}
        yield POSITIONS, {(str(place + 1 - first), _SHARPNESS): logged.fits[key] for place, key in places.items()}


def _counts(split: Split, tests: Tests, logged: LogSummary) -> Counts:
    """The score test for the temperature has half of the level, and the others share the rest."""
    labels, keys = zip(*tests, strict=True)
    places, place = np.unique(labels, return_inverse=True)
    sums, is_sharpness = np.array([*tests.values()]), np.array(keys) == _SHARPNESS
    observed, expected, variance = sums[:, :3].T

    def seen(test: int) -> str:
        if is_sharpness[test]:
            more, less = ("more", "less") if observed[test] > expected[test] else ("less", "more")
            return f"its likeliest actions were taken {more} often than it says, as if it explored {less}"
        what = keys[test].removeprefix(_DRAWS)
        return f"{what} was taken {observed[test]:,.0f} times, where it expects {expected[test]:,.0f}"

    return Counts(
        split,
        places.tolist(),
        place,
        observed,
        expected,
        variance,
        gaps=sums[:, 3:],
        group_sizes=logged.fits.get(_SIZES, np.ones(_GROUPS)),
        jump=np.where(is_sharpness, -_LEAST_LOG, 1.0),
        shares_of_level=0.5 / np.where(is_sharpness, is_sharpness.sum(), len(tests)),
        seen=seen,
    )
