"""Whether the declared production is the policy that wrote the logs.

Logged propensities must equal production's, row by row. Logged or not, the actions must look drawn from it: for any
f that is known before the draw, f(logged action) has the mean sum(p f) and a known variance. The tests take f to be
log p, which is the score test for the temperature; whether p lies in or below some bin; and whether it is some action.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from math import log, sqrt

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Flags, Floats, Ints
from ope.aggregates.logs import LogSummary
from ope.config.logs import Logs
from ope.data import columns as c
from ope.data.clusters import group_of
from ope.data.compiled import compiled
from ope.data.groups import Codes
from ope.data.profile import EXAMPLES, Example, Violation
from ope.errors import Check
from ope.formatting import counted, figure
from ope.tasks.candidates.action_sets import ActionSets
from ope.tasks.candidates.distribution import Distribution
from ope.tasks.candidates.scored import Scored

ALPHA = 1e-4  # the chance that a right production fails
_SLACK = 2e-3  # the relative error in a probability that scores in single precision, or to 3 decimals, can cause
_LEAST_LOG = -8.0  # log p is cut off here, so that one rare draw proves nothing
_BINS = 12  # of probability, each half of the one before
_ONE, _OCTAVE = 1023 << 52, 1 << 52  # in the bits of a float
_ACTIONS = 100  # more are tested in so many groups
_GROUPS = 128  # of users or episodes, which may keep one action throughout
_DRAWS, _SHARPNESS, _SIZES = "draws:", "draws:sharpness", "draws_by_group"
_TOTALS, _ROWS = "production_totals", "production"
_REMEDY = "Declare [production] as it really ran: the same scores, actions, temperature and epsilon, and any canary."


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
    excess = abs(logged - exact) - _SLACK * (1 if logarithms else exact)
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
    group = group_of(frame[unit]) & (_GROUPS - 1) if unit else np.zeros(frame.height, np.intp)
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
    _add_draws(cells, (taken.codes_among(sets.names), weight, group), (of_action + 1 + _BINS).astype(np.uint8), sums)
    observed, expected, variance = sums.transpose(2, 0, 1)
    gaps = observed - expected if unit else np.zeros_like(observed)
    sums = np.vstack([observed.sum(axis=0), expected.sum(axis=0), variance.sum(axis=0), gaps]).T
    # Actions that production never retrieves are spread over the lowest bins, and show best in their total.
    keys += [f"{_DRAWS}an action of probability under {2.0**-i:.2g}" for i in range(_BINS - 1, 0, -1)]
    sums = np.vstack([sums, sums[_BINS:1:-1].cumsum(axis=0)])
    tests = {key: each.copy() for key, each in zip(keys, sums, strict=True) if each[2] > 0}
    return tests | ({_SIZES: np.bincount(group, weight, _GROUPS).astype(np.float64)} if unit else {})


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
) -> None:
    """`sums[group, test]` holds what was observed, what was expected, and the variance."""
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
        sums[group, 0, 2] += weight * weight * (square - mean * mean)
        if drawn >= 0:
            score, in_bin = _score_and_bin(bits[drawn])
            sums[group, 0, 0] += weight * score
            sums[group, in_bin, 0] += weight
            sums[group, test_of_action[codes[drawn]], 0] += weight


def production_checks(logged: LogSummary, tolerance: float) -> Iterator[Check]:
    """An error of more than a fifth of the tolerance is invalid. A smaller one that the logs prove still holds, since
    it can be as large as the lift.
    """
    violation = logged.profile.violations.get(_ROWS, Violation(0, ()))
    examples = "; ".join(f"{each.part} row {each.row}: {each.seen}" for each in violation.examples)
    message = (
        f"[production] must give the logged action its logged probability, above 0: {counted(violation.rows, 'row')} "
    )
    message += f"of {logged.rows:,} fail ({examples})."
    yield Check(check="production", kind="audit", observed=violation.rows, message=message, remedy=_REMEDY)
    if _TOTALS in logged.fits and not violation.rows and (declared := logged.fits[_TOTALS][1]):
        ratio = float(logged.fits[_TOTALS][0] / declared)
        message = f"The logged propensities are {figure(ratio)} times those of [production], which is no mere rounding."
        error = abs(ratio - 1)
        yield Check(
            check="production_mean", kind="audit", observed=error, high=tolerance, message=message, remedy=_REMEDY
        )
    if worst := _worst_test(logged.fits):
        error, message = worst
        invalid = error > max(tolerance / 5, _SLACK)
        yield Check(
            check="production_draws",
            kind="audit",
            severity="invalid" if invalid else "hold",
            observed=error,
            high=_SLACK,
            message=f"The logged actions were not drawn from [production]: {message}.",
            remedy=f"{_REMEDY} If a user keeps one action, name logs.user.",
        )


def _worst_test(fits: Mapping[str, Floats]) -> tuple[float, str] | None:
    """The largest error that the draws prove, in the log odds or the inverse temperature, and what was seen."""
    tests = {key: sums for key, sums in fits.items() if key.startswith(_DRAWS)}
    # A heavy user who may keep one action is one draw, so such a group counts for no more than two usual ones.
    sizes = fits.get(_SIZES, np.ones(_GROUPS))
    weights = 1 / np.maximum(sizes / (2 * np.median(sizes[sizes > 0] if sizes.any() else 1)), 1)
    kept = np.average(weights, weights=sizes) if sizes.any() else 1

    def error(key: str) -> float:
        # Bernstein's inequality. The score test has half of the level, and the others share the rest.
        (observed, expected, variance), gaps = tests[key][:3], tests[key][3:]
        gap, spread = observed - expected - (1 - weights) @ gaps, max(kept * variance, np.sum((weights * gaps) ** 2))
        level, reach = (ALPHA / 4, -_LEAST_LOG) if key == _SHARPNESS else (ALPHA / 4 / len(tests), 1)
        jump = -log(level) * reach / 3
        return float(max(abs(gap) - jump - sqrt(jump**2 - 2 * log(level) * spread), 0) / (kept * variance))

    if not tests:
        return None
    key = max(sorted(tests), key=error)
    observed, expected = tests[key][:2]
    if key == _SHARPNESS:
        more, lower = ("more", "a lower") if observed > expected else ("less", "a higher")
        return error(key), f"its likeliest actions were taken {more} often than it says, as with {lower} temperature"
    return error(key), f"{key.removeprefix(_DRAWS)} was taken {observed:,.0f} times, where it expects {expected:,.0f}"
