"""How often each action was taken, where production's probabilities are known exactly and so tolerate no error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ope._base import Floats, Ints
from ope.aggregates.logs import HALF_A_DECIMAL, LogSummary
from ope.aggregates.propensities import Audit
from ope.config.study import Study
from ope.data.rules import ROUNDING
from ope.errors import Check
from ope.formatting import counted
from ope.gate.audit.splits import FIND_THE_CAUSE, Split, audits_by_split
from ope.inference.support import AUDIT_ALPHA
from ope.summarise import Days
from ope.thresholds import FEW_VALUES
from ope.weights import layout_of


@dataclass(frozen=True)
class Counts:
    """Totals over the draws in the places of a split, beside those that production's probabilities lead to expect."""

    split: Split
    places: Sequence[str]
    place: Ints  # [test]: an index into those
    observed: Floats  # [test]
    expected: Floats
    variance: Floats  # if the rows are independent
    gaps: Floats  # [test, group of users]: observed less expected; zeros if there are no users
    group_sizes: Floats  # [group of users]
    jump: Floats  # [test]: the most that one row can add
    shares_of_level: Floats  # [test]
    seen: Callable[[int], str]  # what a test saw

    @np.errstate(all="ignore")
    def proven_errors(self) -> Floats:
        """[test]: the error in the log odds that Bernstein's inequality proves, or 0.

        A heavy user who may keep one action is one draw, so such a group counts for no more than two usual ones.
        """
        sizes = self.group_sizes if self.group_sizes.any() else np.ones(len(self.group_sizes))
        weights = 1 / np.maximum(sizes / (2 * np.median(sizes[sizes > 0])), 1)
        variance = np.average(weights, weights=sizes) * self.variance
        gap = self.observed - self.expected - self.gaps @ (1 - weights)
        between_users = self.gaps**2 @ weights**2
        # An action that few users happened to keep shows little spread. The place's other tests show what is usual.
        inflation = np.divide(between_users, variance, np.zeros_like(variance), where=variance > 0)
        usual = np.bincount(self.place, inflation)[self.place] / np.bincount(self.place)[self.place]
        spread = np.maximum(variance * np.maximum(usual, 1), between_users)
        surprise = -np.log(AUDIT_ALPHA / 2 * self.shares_of_level)
        jump = surprise * self.jump / 3
        return np.where(
            variance > 0, (abs(gap) - jump - np.sqrt(jump**2 + 2 * surprise * spread)).clip(0) / variance, 0
        )


def counts_check(check: str, counts: Sequence[Counts], opening: str, remedy: str, tolerance: float) -> Iterator[Check]:
    """An error of more than a fifth of the tolerance is invalid. A smaller one that the logs prove still holds, since
    it can be as large as the lift. The message is of the place with the largest error."""
    if not counts:
        return
    errors = [each.proven_errors() for each in counts]
    worst, own = max(zip(counts, errors, strict=True), key=lambda pair: pair[1].max())
    test = _plainest(worst, own)
    surely = max(
        error.max() for each, error in zip(counts, errors, strict=True) if not each.split.may_follow_the_action
    )
    message = f"{opening}{worst.split.at(worst.places[worst.place[test]])}: {worst.seen(test)}."
    if others := len(np.setdiff1d(worst.place[own > ROUNDING], worst.place[test])):
        message += f" The draws are off in {counted(others, f'other {worst.split.noun}')} too."
    yield Check(
        check=check,
        kind="audit",
        severity="invalid" if surely > max(tolerance / 5, ROUNDING) else "hold",
        observed=float(own.max()),
        high=ROUNDING,
        message=message,
        remedy=worst.split.remedy(remedy),
    )


def _plainest(counts: Counts, errors: Floats) -> int:
    """The test to tell of: in the place with the largest error, the one that is off by the most rows."""
    place = min(np.unique(counts.place[errors >= errors.max() * (1 - 1e-9)]), key=counts.places.__getitem__)
    failing = np.flatnonzero((counts.place == place) & (errors >= min(errors.max() / 2, ROUNDING)))
    rows_off = (abs(counts.observed - counts.expected) / counts.jump)[failing].round(6)
    return int(min(failing[rows_off == rows_off.max()][:FEW_VALUES], key=counts.seen))


def has_fixed_split(study: Study, logged: LogSummary) -> bool:
    """Whether each action has the same probability on every row. Shares of exposure are no probabilities."""
    return bool(logged.audit and logged.audit.is_fixed_split and not layout_of(study.logs).examined)


def sample_ratio_checks(study: Study, logged: LogSummary, days: Days) -> Iterator[Check]:
    """The test of a fixed split, which is the same whether [production] declares it or the propensities prove it."""
    if has_fixed_split(study, logged):
        counts = [_sample_ratios(split, audit) for split, audit in audits_by_split(study, logged, days)]
        check, tolerance = (
            "production_draws" if study.production else "propensity_audit",
            study.gate.propensity_tolerance,
        )
        yield from counts_check(check, counts, "Sample ratio mismatch", FIND_THE_CAUSE, tolerance)


def _sample_ratios(split: Split, audit: Audit) -> Counts:
    """A test for each action in each place, even where it was never taken."""
    given, sizes = audit.least, audit.sizes
    rows, weight_squares = sizes.sum(axis=1, keepdims=True), audit.weight_squares[:, None]
    chance, observed = given / given.sum(), audit.totals.sum(axis=2) * given
    # A probability that ends at its third decimal may have been rounded, so the nearest that rounds to it is tested.
    room = np.where(np.isclose(given.round(3), given) & ~np.isclose(given.round(2), given), HALF_A_DECIMAL, 0)
    expected = observed.clip(rows * (chance - room), rows * (chance + room))
    # Sample weights may depend on the action, so the variance is the greater of the expected and the observed.
    seen_variance = audit.squares * given**2 * (1 - 2 * chance) + weight_squares * chance**2
    gaps = audit.totals * given[:, None] - (expected / rows)[..., None] * sizes[:, None]

    def seen(test: int) -> str:
        place, action = divmod(int(test), len(given))
        count, whole = observed[place, action], rows[place, 0]
        return (
            f"action {audit.actions[action]!r} was taken {count:,.0f} times in {whole:,.0f} ({count / whole:.2%}), "
            f"where its probability of {chance[action]:.4g} would give about {whole * chance[action]:,.0f}"
        )

    return Counts(
        split,
        places=audit.places,
        place=np.arange(len(sizes)).repeat(len(given)),
        observed=observed.ravel(),
        expected=expected.ravel(),
        variance=np.maximum(weight_squares * chance * (1 - chance), seen_variance).ravel(),
        gaps=gaps.reshape(observed.size, -1) * (sizes.shape[1] > 1),
        group_sizes=sizes.sum(axis=0),
        jump=(weight_squares / rows).repeat(len(given)),
        shares_of_level=np.full(observed.size, 1 / observed.size),
        seen=seen,
    )
