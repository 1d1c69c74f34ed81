"""From a policy's scores to its distribution at each position of some slates, in the sense that a weighting needs."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Flags, Floats, Ints, once
from ope.config.candidates import Candidate
from ope.config.logs import Logs
from ope.data import columns as c
from ope.data import sequences
from ope.data.compiled import compiled
from ope.data.groups import Codes
from ope.errors import ConfigError, Finding, InputError
from ope.tasks.candidates.action_sets import ActionSets, starts_of
from ope.tasks.candidates.audit import draw_sums
from ope.tasks.candidates.candidates import Slice
from ope.tasks.candidates.distribution import Distribution, Scores
from ope.tasks.candidates.policy import Policy
from ope.tasks.slates import draws
from ope.tasks.slates.examination import Contests
from ope.tasks.slates.policies import never_repeats
from ope.weights import layout_of

_NO_ITEM = "(no item)"  # what a candidate shows once it has run out
_NEVER = np.iinfo(np.int32).max


def slate_starts(frame: pl.DataFrame) -> Ints:
    """The first row of each slate, and then the end."""
    number = frame[sequences.NUMBER].to_numpy()
    return np.concatenate([[0], np.flatnonzero(number[1:] != number[:-1]) + 1, [len(number)]])


def places(starts: Ints) -> Ints:
    """Each row's position in its slate, from 0."""
    return np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))


def repeated(sets: ActionSets) -> Flags:
    """For each cell, whether its row has had that item already."""
    return _repeated(sets.starts, sets.codes, len(sets.names))


@dataclass(frozen=True)
class _Draw:
    """A policy's scores, laid over the slots. The members of a family share it."""

    scores: Scores
    source: Ints  # for each slot, the row of the scores that it draws from
    sets: ActionSets  # for each slot
    spent: Codes  # for each score, the position at which its item is shown

    @once
    def known(self) -> Flags:
        """For each slot. A policy that only counts its items has no scores to go wrong."""
        if self.scores.count is not None and not len(self.scores.values):
            return np.ones(len(self.source), bool)
        return self.scores.has_best[self.source]


@dataclass(kw_only=True)
class Slots(Slice):
    """Whole slates, with a row for each position."""

    logs: Logs
    reward: str  # the alias of the one that decides
    slates: Slice | None  # the same with a row for each slate, if the logs are so
    _laid: tuple[Scores, _Draw] | None = field(default=None, init=False)

    @once
    def starts(self) -> Ints:
        return slate_starts(self.frame)

    @once
    def place(self) -> Ints:
        return places(self.starts)

    @once
    def slate(self) -> Ints:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def scores(self, policy: Policy) -> Scores:
        return self.slates.scores(policy) if self.slates else super().scores(policy)

    def distribution(self, policy: Policy, settings: Candidate) -> Distribution:
        distribution = self._weighed(policy, settings)
        missing = (1 - distribution.sets.totals(distribution.probabilities)) * distribution.known
        if distribution.floor is not None or missing.max() < 1e-5:
            return distribution
        # Production never leaves a position empty, so the logs cannot say what that earns.
        nothing = ActionSets.repeated(pl.Series([_NO_ITEM]), len(missing))
        return _plus(distribution, nothing, np.where(missing < 1e-5, 0, missing))

    def names_shares(self, production: Distribution | None) -> bool:
        """Many items of a catalogue go unshown by chance. If production names its own, `unsupported` says more."""
        return production is None or production.count is not None

    def as_logger(self, policy: Policy, settings: Candidate) -> tuple[Distribution, pl.Series, dict[str, Floats]]:
        """Whatever the weighting, it is the draws given the items above that are audited."""
        drawn = self.conditional(policy, settings)
        probability, sums = drawn.of(self.taken), draw_sums(drawn, self.taken, self.frame)
        if layout_of(self.logs).conditional:
            return drawn, probability, sums
        weighed = self.marginal(policy, settings)
        if self.logs.examination and self.reward in self.frame.columns:
            sums |= self.contests(weighed).audit()
        weighed = self._exposure(weighed) if layout_of(self.logs).examined else weighed
        return weighed, weighed.of(self.taken) * (probability > 0), sums

    def contests(self, production: Distribution) -> Contests:
        """What these slates say of each position's examination, given production's marginal probabilities."""
        earned = self.frame[self.reward] / (1 - self.frame.get_column(c.DROP_PROBABILITY, default=0))
        return Contests.of(production, self.taken, earned.to_numpy(), self.starts)

    def _weighed(self, policy: Policy, settings: Candidate) -> Distribution:
        if layout_of(self.logs).conditional:
            return self.conditional(policy, settings)
        marginal = self.marginal(policy, settings)
        return self._exposure(marginal) if layout_of(self.logs).examined else marginal

    def conditional(self, policy: Policy, settings: Candidate) -> Distribution:
        """Of each position's item, given the items above it."""
        if not never_repeats(settings, self.logs):
            return self._afresh(policy, settings)
        return self._given_above(self._draw(policy), settings)

    def marginal(self, policy: Policy, settings: Candidate) -> Distribution:
        """Of each position's item, whatever is shown elsewhere."""
        if not never_repeats(settings, self.logs) or (settings.uniform and self.scores(policy).count is not None):
            return self._afresh(policy, settings)
        draw = self._draw(policy)
        if settings.epsilon and (settings.temperature or draw.scores.count is not None):
            raise ConfigError(
                f'weighting = "{self.logs.weighting}" needs the probability of each item at each position, which '
                "cannot be worked out for epsilon beside a temperature, or beside actions that are only counted. "
                'Remove one, list the actions, or use the weighting "whole" or "cascade".'
            )
        if not self.slates:
            draw = self._from_the_top(draw, settings)
        shares = _marginals(draw, self.starts, _temperature(draw.scores, settings), float(settings.epsilon))
        return Distribution(draw.sets, shares, draw.known)

    def _afresh(self, policy: Policy, settings: Candidate) -> Distribution:
        distribution = super().distribution(policy, settings)
        return self._on_slots(distribution) if self.slates else distribution

    def _on_slots(self, by_slate: Distribution) -> Distribution:
        count, floor = (None if each is None else each[self.slate] for each in (by_slate.count, by_slate.floor))
        probabilities = _rows(by_slate.sets.starts, by_slate.probabilities, self.slate)
        self.cells = max(self.cells, len(probabilities))
        return Distribution(
            _of_rows(by_slate.sets, self.slate), probabilities, by_slate.known[self.slate], count, floor
        )

    def _draw(self, policy: Policy) -> _Draw:
        given = self.scores(policy)
        if self._laid and self._laid[0] is given:
            return self._laid[1]
        scores = _usable(given)
        if self._laid and (latest := self._laid[1]).scores.sets.matches(given.sets):  # Policies often share one offer.
            draw = replace(latest, scores=scores)
        else:
            source = self.slate if self.slates else np.arange(self.frame.height)
            self._refuse_repeats(given.sets, source)
            draw = self._laid_over(scores, source)
        self._laid = given, draw
        return draw

    def _laid_over(self, scores: Scores, source: Ints) -> _Draw:
        sets = scores.sets
        shown = self.taken.codes_among(sets.names)
        spent = _spent(sets.starts, sets.codes, source, self.starts, shown, len(sets.names))
        draw = _Draw(scores, source, _of_rows(sets, source), spent)
        self.cells = max(self.cells, len(draw.sets.codes))
        return draw

    def _refuse_repeats(self, sets: ActionSets, source: Ints) -> None:
        if (twice := repeated(sets)).any():
            cell = int(twice.argmax())
            row = self.frame[c.ROW][int(source.searchsorted(sets.starts.searchsorted(cell, "right") - 1))]
            message = f"Row {row} offers the item {str(sets.names[int(sets.codes[cell])])!r} twice."
            raise InputError(Finding("repeated_item", message, "List each item once, with one score."))

    def _given_above(self, draw: _Draw, settings: Candidate) -> Distribution:
        scores, epsilon = draw.scores, float(settings.epsilon)
        counted = scores.count is not None and bool(settings.uniform or epsilon)
        slots = draw.source, self.place, draw.spent
        shares = draws.conditional(scores, *slots, _temperature(scores, settings), 0.0 if counted else epsilon)
        if scores.count is None or not counted:
            return Distribution(draw.sets, shares, draw.known)
        # What the choice leaves is spread over the items that remain. Those shown above have that floor taken off.
        count, shares = scores.count[draw.source], shares * (1 - epsilon)
        known = draw.known & (count > self.place) & (count % 1 == 0)
        floor = np.where(known, (1 - draw.sets.totals(shares)) / (count - self.place), 0)
        shown = _of_rows(ActionSets(self.starts, self.taken.codes, self.taken.names), self.slate)
        is_above = places(shown.starts) < shown.spread(self.place)
        above = ActionSets(starts_of(self.place), shown.codes[is_above], shown.names)
        return _plus(Distribution(draw.sets, shares, known, count, floor), above, -above.spread(floor))

    def _from_the_top(self, draw: _Draw, settings: Candidate) -> _Draw:
        """With a row for each position, the first row's scores, which the others must agree with."""
        top = self._laid_over(draw.scores, self.starts[self.slate])
        own, same = (self._given_above(each, settings).of(self.taken).to_numpy() for each in (draw, top))
        if (differs := abs(own - same) > 1e-6 * own).any():
            raise InputError(
                Finding(
                    "scores",
                    f"The scores of row {self.frame[c.ROW][int(differs.argmax())]} are not those of its slate's first "
                    f'row, and weighting = "{self.logs.weighting}" needs one set of scores for each slate.',
                    'Use "whole" or "cascade"; or if each position is drawn on its own, set logs.repeats.',
                )
            )
        return top

    def _exposure(self, marginal: Distribution) -> Distribution:
        """Each item's share of its slate's examination, at every position."""
        sets, first = marginal.sets, self.starts[:-1]
        share = self.frame[c.EXAMINATION].to_numpy() / np.diff(self.starts)[self.slate]
        by_slate = Distribution(
            ActionSets(sets.starts[self.starts], sets.codes, sets.names),
            marginal.probabilities * sets.spread(share),
            np.logical_and.reduceat(marginal.known, first),
            None if marginal.count is None else marginal.count[first],
            None if marginal.floor is None else np.add.reduceat(marginal.floor * share, first),
        )
        no_items = ActionSets.numbered(np.zeros(len(first), np.intp), sets.names)
        return self._on_slots(_plus(by_slate, no_items, np.zeros(0)))  # This sums each item's cells.


def _usable(scores: Scores) -> Scores:
    """Probabilities as their logarithms, and no item available in a row that is spoiled."""
    if scores.are_probabilities:
        scores = replace(scores, values=np.log(scores.values))
    if scores.has_best.all():
        return scores
    return replace(scores, values=np.where(scores.sets.spread(scores.has_best), scores.values, -np.inf))


def _temperature(scores: Scores, settings: Candidate) -> float:
    return 1.0 if scores.are_probabilities else float(settings.temperature or 0)


def _plus(distribution: Distribution, sets: ActionSets, probabilities: Floats) -> Distribution:
    united, own, added = distribution.sets.aligned(distribution.probabilities, sets, probabilities)
    return replace(distribution, sets=united, probabilities=own + added)


def _of_rows(sets: ActionSets, rows: Ints) -> ActionSets:
    return ActionSets(starts_of(np.diff(sets.starts)[rows]), _rows(sets.starts, sets.codes, rows), sets.names)


def _marginals(draw: _Draw, starts: Ints, temperature: float, epsilon: float) -> Floats:
    """Slates of one length, and with about as many items, are worked out together."""
    shares, offered = np.empty(len(draw.sets.codes)), draw.scores.sets.starts
    lists, first_cell = draw.source[starts[:-1]], draw.sets.starts[starts[:-1]]
    lengths, sizes = np.diff(starts), np.diff(offered)[lists]
    shapes = np.where(sizes > 0, lengths * 128 + 2 * np.log2(sizes + 1), 0).astype(np.intp)
    for shape in np.unique(shapes[sizes > 0]):
        alike = np.flatnonzero(shapes == shape)
        size, positions, item = sizes[alike, None], int(lengths[alike[0]]), np.arange(sizes[alike].max())
        scores = np.where(
            item < size, draw.scores.values.take(offered[lists[alike], None] + item, mode="clip"), -np.inf
        )
        cells = (first_cell[alike, None] + np.arange(positions) * size)[:, :, None] + item
        real = np.broadcast_to((item < size)[:, None], cells.shape)
        shares[cells[real]] = draws.marginal(scores, positions, temperature, epsilon)[real]
    return shares


@compiled
def _rows(starts: Ints, cells: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """The cells of these rows, end to end."""
    size = 0
    for row in rows:
        size += starts[row + 1] - starts[row]
    taken, end = np.empty(size, cells.dtype), np.uint64(0)
    for row in rows:
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            taken[end] = cells[cell]
            end += np.uint64(1)
    return taken


@compiled
def _repeated(starts: Ints, codes: Codes, names: int) -> Flags:
    twice, latest_row = np.empty(len(codes), np.bool_), np.full(names, -1)
    for row in range(len(starts) - 1):
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            twice[cell] = latest_row[np.uint32(codes[cell])] == row
            latest_row[np.uint32(codes[cell])] = row
    return twice


@compiled
def _spent(starts: Ints, codes: Codes, source: Ints, slates: Ints, shown: Codes, names: int) -> Codes:
    """For each cell of the rows that the slots draw from, the position at which the slate shows its item."""
    spent, shown_at = np.empty(len(codes), np.int32), np.full(names + 1, _NEVER, np.int32)
    for slate in range(len(slates) - 1):
        first, end = slates[slate], slates[slate + 1]
        for slot in range(end - 1, first - 1, -1):
            shown_at[shown[slot]] = slot - first
        for cell in range(np.uint64(starts[source[first]]), np.uint64(starts[source[end - 1] + 1])):
            spent[cell] = shown_at[np.uint32(codes[cell])]
        for slot in range(first, end):
            shown_at[shown[slot]] = _NEVER
    return spent
