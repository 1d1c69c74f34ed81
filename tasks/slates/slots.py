"""Slates in the one layout that is scored, and a policy's probabilities on them in the sense that a weighting needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from ope._base import Flags, Floats, Ints, once
from ope.config.candidates import Candidate
from ope.config.logs import Logs
from ope.data import columns as c
from ope.data import sequences
from ope.data.compiled import compiled
from ope.data.groups import Codes
from ope.errors import ConfigError, Finding, InputError
from ope.tasks.candidates.action_sets import ActionSets, starts_of
from ope.tasks.candidates.audit import agree, draw_sums
from ope.tasks.candidates.distribution import Distribution, Scores
from ope.tasks.candidates.policy import Policy, raw_alias
from ope.tasks.candidates.scores import offered_in
from ope.tasks.candidates.slices import Slice
from ope.tasks.slates import draws
from ope.tasks.slates.examination import Contests
from ope.weights import layout_of

_NO_ITEM = "(no item)"  # what a candidate shows once it has run out
_NEVER = np.iinfo(np.int32).max
_ROUNDING = 1e-6  # Probabilities that differ by less are the same.


def slate_starts(frame: pl.DataFrame) -> Ints:
    """The first row of each slate, and then the end."""
    number = frame[sequences.NUMBER].to_numpy()
    return np.concatenate([[0], np.flatnonzero(number[1:] != number[:-1]) + 1, [len(number)]])


def places(starts: Ints) -> Ints:
    """Each row's position in its slate, from 0."""
    return np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))


@dataclass(frozen=True)
class _Ranking:
    """A policy that fills slates without repeats. Each field has a row for each request."""

    scores: Scores  # never probabilities; a request that is not known has no item available
    known: Flags
    temperatures: Floats
    epsilons: Floats


@dataclass(frozen=True)
class _Alike:
    """Slates of one length and about as many items, as a table, so that they are worked out together."""

    slates: Ints
    positions: int
    cells: Ints  # [slate, item]: among the policy's scores
    is_item: Flags  # [slate, item]: false on the padding
    scores: Floats  # [slate, item]
    temperatures: Floats
    epsilons: Floats


@dataclass(kw_only=True)
class Slots(Slice):
    """Whole slates. The frame has a row for each position, and each position belongs to a request that policies score.

    With `logs.shown` a slate is one request. Otherwise each position is a request of its own.
    """

    logs: Logs
    reward: str  # the alias of the reward that decides
    slates: pl.DataFrame | None  # with `logs.shown`, the batch as it was read; `c.SLATE_ROW` points into it
    _offer: tuple[ActionSets, ActionSets, Codes] | None = field(default=None, init=False)  # see `_laid_out`
    _drawn: tuple[Candidate, Distribution] | None = field(default=None, init=False)  # production's conditional

    def part(self, start: int, rows: int) -> Self:
        """So many rows, and the rest of the last slate."""
        end = self.starts[self.starts.searchsorted(min(start + rows, self.frame.height))]
        return super().part(start, int(end) - start)

    @once
    def starts(self) -> Ints:
        return slate_starts(self.frame)

    @once
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @once
    def place(self) -> Ints:
        return places(self.starts)

    @once
    def slate(self) -> Ints:
        """Of each position."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @once
    def request(self) -> Ints:
        """Of each position."""
        return np.arange(self.frame.height) if self.slates is None else self.slate

    @once
    def requests(self) -> pl.DataFrame:
        if self.slates is None:
            return self.frame
        own = self.frame[c.SLATE_ROW].to_numpy()[self.starts[:-1]].astype(np.intp)
        return self.slates.slice(int(own[0]), len(own)) if own[-1] - own[0] < len(own) else self.slates[own]

    @once
    def examination(self) -> Floats:
        """Each position's share of its slate's examination."""
        return np.asarray(self.frame[c.EXAMINATION].to_numpy() / self.lengths[self.slate])

    def by_request(self, alias: str) -> Floats:
        """NaN where a request's positions disagree."""
        numbers = super().by_request(alias)
        if self.slates is None:
            return numbers
        least, most = (each.reduceat(numbers, self.starts[:-1]) for each in (np.minimum, np.maximum))
        return np.where(least == most, least, np.nan)

    def logged(self, policy: Policy) -> pl.Series:
        """A policy that is asked about each position's own item needs its slate's lists on every position."""
        assert policy.logged
        frame = self.frame
        lists = (each for each in self.requests if each.dtype.is_nested() and frame[each.name].dtype == pl.Null)
        wanted = (each for each in lists if policy.everything or each.name in policy.needs)
        return policy.logged(frame.with_columns(each[self.request] for each in wanted))

    def distribution(self, policy: Policy, settings: Candidate) -> Distribution:
        distribution = self._weighed(policy, settings)
        missing = (1 - distribution.sets.totals(distribution.probabilities)) * distribution.known
        if distribution.floor is not None or missing.max() < _ROUNDING:
            return distribution
        # Production never leaves a position empty, so the logs cannot say what that earns.
        nothing = ActionSets.repeated(pl.Series([_NO_ITEM]), len(missing))
        return distribution.plus(nothing, np.where(missing < _ROUNDING, 0, missing))

    def _weighed(self, policy: Policy, settings: Candidate) -> Distribution:
        layout = layout_of(self.logs)
        if layout.conditional:
            return self.conditional(policy, settings)
        ranking, is_ranked = self._one_ranking(policy, settings)
        from_ranking = self._exposures if layout.examined else self._marginals
        if ranking and is_ranked.all():
            return from_ranking(ranking)
        given = self._as_given(policy, settings).by_decision()
        given = self._summed_by_examination(given) if layout.examined else given
        if ranking is None:
            return given
        return _either(is_ranked if layout.examined else is_ranked[self.slate], from_ranking(ranking), given)

    def conditional(self, policy: Policy, settings: Candidate) -> Distribution:
        """Of each position's item, given the items above it."""
        if self._drawn and self._drawn[0] is settings:
            return self._drawn[1]
        picks_each_position = self.slates is None and settings.form == "action" and not settings.epsilon
        if self.logs.repeats or picks_each_position:
            return self._as_given(policy, settings).by_decision()
        return self._given_above(self._ranking(policy, settings), self.request, bool(settings.uniform))

    def as_logger(self, policy: Policy, settings: Candidate) -> tuple[Distribution, pl.Series, dict[str, Floats]]:
        """Whatever the weighting, it is the draws given the items above that are audited."""
        drawn = self.conditional(policy, settings)
        if not layout_of(self.logs).conditional and settings.form != "scores" and not settings.epsilon:
            _, is_ranked = self._one_ranking(policy, settings)
            if not is_ranked.all() and drawn.count is None:  # Marginals are all that is known of such a slate.
                drawn = _either(is_ranked[self.slate], drawn, self._as_given(policy, settings).by_decision())
        self._drawn = settings, drawn
        probability, sums = drawn.of(self.taken), draw_sums(drawn, self.taken, self.frame)
        if layout_of(self.logs).conditional:
            return drawn, probability, sums
        sums |= self.examination_audit(partial(self.placements, policy, settings))
        weighed = self._weighed(policy, settings)
        return weighed, weighed.of(self.taken) * (probability > 0), sums

    def logged_propensity(self, policy: Policy, settings: Candidate, declared: pl.Series) -> pl.Series:
        """A slate's propensities may be in any sense that a logger could know. If they are right in another sense than
        the weighting's, they have done their job, and are emptied."""
        logged, in_logarithms = self.frame[c.PROPENSITY], self.logs.scale == "log"

        def on_scale(probabilities: Floats) -> Floats:
            return np.log(probabilities) if in_logarithms else probabilities

        def is_right(probabilities: Floats) -> Flags:
            agrees = agree(logged.to_numpy(), on_scale(probabilities), in_logarithms) | logged.is_null().to_numpy()
            return np.asarray(np.logical_and.reduceat(agrees, self.starts[:-1])[self.slate])

        if c.JOINT in self.frame.columns:  # The whole slate's, on its last position, becomes that of the last draw.
            above = np.multiply.reduceat(declared.set(~self.frame[c.JOINT], 1).to_numpy(), self.starts[:-1])
            on_each = pl.Series(on_scale(above)[self.slate])
            return (logged - on_each if in_logarithms else logged / on_each).set(self.frame[c.JOINT], None)
        if layout_of(self.logs).conditional or policy.logged:
            return logged
        right = is_right(self.conditional(policy, settings).of(self.taken).to_numpy())
        if layout_of(self.logs).examined and not right.all():
            own = np.ones(self.frame.height)
            own[~right] = self.placements(policy, settings, ~right)[np.arange((~right).sum()), self.place[~right]]
            right |= is_right(own)
        return logged.set(pl.Series(right), None)

    def names_shares(self, production: Distribution | None) -> bool:
        """Many items of a catalogue go unshown by chance. If production names its own, `unsupported` says more."""
        return production is None or production.count is not None

    def explain(self, policy: Policy, settings: Candidate) -> pl.Series | None:
        offered = self.offered(settings)
        if offered is not None and offered.repeats.any():
            return self.offered_twice(offered)
        return super().explain(policy, settings)

    def offered(self, settings: Candidate) -> ActionSets | None:
        """Each request's items, if a column lists them for this policy."""
        column = settings.actions or settings.uniform
        is_read = isinstance(column, str) and raw_alias(column) in self.requests.columns
        return offered_in(self.requests, str(column)) if is_read else None

    def offered_twice(self, offered: ActionSets) -> pl.Series:
        """For each position, an item that its request lists twice, or null."""
        cells = np.flatnonzero(offered.repeats)
        requests, first = np.unique(offered.starts.searchsorted(cells, "right") - 1, return_index=True)
        items = "item " + offered.names.gather(offered.codes[cells[first]]).cast(pl.String) + " offered twice"
        return pl.Series(dtype=pl.String).clear(len(offered)).scatter(requests, items)[self.request]

    def examination_audit(self, placements: Callable[[Flags], Floats]) -> dict[str, Floats]:
        return self.contests(placements).audit() if self.logs.examination and self.reward in self.frame.columns else {}

    def contests(self, placements: Callable[[Flags], Floats]) -> Contests:
        """What these slates say of each position's examination, given where production places their items."""
        frame = self.frame
        stands_for = frame.get_column(c.TO_PRODUCTION, default=1) / (
            1 - frame.get_column(c.DROP_PROBABILITY, default=0)
        )
        earned = abs((frame[self.reward] * stands_for).to_numpy())
        rewarded = np.isfinite(earned) & (earned > 0)
        return Contests.of(placements(rewarded), self.place[rewarded], earned[rewarded])

    def _as_given(self, policy: Policy, settings: Candidate) -> Distribution:
        """Each request's own distribution, from which no shown item is taken out."""
        distribution = super().conditional(policy, settings)
        self.cells = max(self.cells, int(np.diff(distribution.sets.starts)[self.request].sum()))
        return replace(distribution, row_of=self.request)

    def _ranking(self, policy: Policy, settings: Candidate) -> _Ranking:
        scores, (temperatures, epsilons, sound) = self.scores(policy), self.knobs(settings)
        if scores.count is not None and not len(scores.values):  # It only counts its items, and so cannot go wrong.
            return _Ranking(scores, sound, temperatures, epsilons)
        if scores.are_probabilities:
            scores = replace(scores, values=np.log(scores.values), are_probabilities=False)
            temperatures = np.ones(len(sound))
        known, twice = scores.has_best & sound, scores.sets.repeats
        if twice.any():
            known = known & (scores.sets.totals(twice.astype(np.float64)) == 0)
        if not known.all():
            scores = replace(scores, values=np.where(scores.sets.spread(known), scores.values, -np.inf))
        return _Ranking(scores, known, temperatures, epsilons)

    def _laid_out(self, offered: ActionSets, request: Ints) -> tuple[ActionSets, Codes]:
        """The items on offer at each position; and for each offered cell, the position at which its item is shown."""
        if request is self.request and self._offer and self._offer[0].matches(offered):  # Policies often share it.
            return self._offer[1:]
        shown = self.taken.codes_among(offered.names)
        laid = (
            offered.of_rows(request),
            _spent(offered.starts, offered.codes, request, self.starts, shown, len(offered.names)),
        )
        self.cells = max(self.cells, len(laid[0].codes))
        if request is self.request:
            self._offer = offered, *laid
        return laid

    def _given_above(self, ranking: _Ranking, request: Ints, is_uniform: bool = False) -> Distribution:
        scores, known, epsilons = ranking.scores, ranking.known[request], ranking.epsilons
        sets, spent = self._laid_out(scores.sets, request)
        if scores.count is None or not (is_uniform or epsilons.any()):
            shares = draws.conditional(scores, request, self.place, spent, ranking.temperatures, epsilons)
            return Distribution(sets, shares, known)
        # What the choice leaves is spread over the items that remain. Those shown above have that floor taken off.
        shares = draws.conditional(scores, request, self.place, spent, ranking.temperatures, 0 * epsilons)
        count, shares = scores.count[request], shares * sets.spread(1 - epsilons[request])
        known = known & (count > self.place) & (count % 1 == 0)
        floor = np.where(known, (1 - sets.totals(shares)) / (count - self.place), 0)
        shown = ActionSets(self.starts, self.taken.codes, self.taken.names).of_rows(self.slate)
        is_above = places(shown.starts) < shown.spread(self.place)
        above = ActionSets(starts_of(self.place), shown.codes[is_above], shown.names)
        return Distribution(sets, shares, known, count, floor).plus(above, -above.spread(floor))

    def _one_ranking(self, policy: Policy, settings: Candidate) -> tuple[_Ranking | None, Flags]:
        """The policy as a ranking, and the slates that are filled from their first request's, if there are any.

        Probabilities or choices that differ between a slate's positions are no ranking: they are its marginals.
        """
        slates, top = len(self.lengths), self.request[self.starts[self.slate]]
        if self.logs.repeats or (settings.uniform and self.scores(policy).count is not None):
            return None, np.zeros(slates, bool)
        ranking, is_ranked = self._ranking(policy, settings), np.ones(slates, bool)
        if (ranking.epsilons * (ranking.temperatures + (ranking.scores.count is not None))).any():
            raise ConfigError(
                f'weighting = "{self.logs.weighting}" needs the probability of each item at each position, which '
                "cannot be worked out for epsilon beside a temperature, or beside actions that are only counted. "
                'Remove one, list the actions, or use the weighting "whole" or "cascade".'
            )
        if self.slates is None and (settings.form == "scores" or settings.epsilon):
            self._require_one_set_of_scores(ranking, top)
        elif self.slates is None:
            given = super().conditional(policy, settings)
            first = replace(given, row_of=top).by_decision()
            sets, own, firsts = given.sets.aligned(given.probabilities, first.sets, first.probabilities)
            is_ranked = np.maximum.reduceat(sets.totals(abs(own - firsts)), self.starts[:-1]) < _ROUNDING
        return ranking if is_ranked.any() else None, is_ranked

    def _require_one_set_of_scores(self, ranking: _Ranking, top: Ints) -> None:
        own, same = (self._given_above(ranking, each).of(self.taken).to_numpy() for each in (self.request, top))
        if (differs := abs(own - same) > _ROUNDING * own).any():
            raise InputError(
                Finding(
                    "scores",
                    f"The scores of row {self.frame[c.ROW][int(differs.argmax())]} are not those of its slate's first "
                    f'row, and weighting = "{self.logs.weighting}" needs one set of scores for each slate.',
                    'Use "whole" or "cascade"; or if each position is drawn on its own, set logs.repeats.',
                )
            )

    @once
    def _top(self) -> Ints:
        """Each slate's first request."""
        return self.request[self.starts[:-1]]

    def _alike(self, ranking: _Ranking, chosen: Flags | bool = True) -> Iterator[_Alike]:
        offered = ranking.scores.sets.starts
        sizes = np.diff(offered)[self._top] * chosen
        shapes = np.where(sizes > 0, self.lengths * 128 + 2 * np.log2(sizes + 1), 0).astype(np.intp)
        for shape in np.unique(shapes[sizes > 0]):
            slates = np.flatnonzero(shapes == shape)
            top, item = self._top[slates], np.arange(sizes[slates].max())
            is_item = item < sizes[slates, None]
            cells = np.where(is_item, offered[top, None] + item, 0)
            scores = np.where(is_item, ranking.scores.values[cells], -np.inf)
            knobs = ranking.temperatures[top], ranking.epsilons[top]
            yield _Alike(slates, int(self.lengths[slates[0]]), cells, is_item, scores, *knobs)

    def _exposures(self, ranking: _Ranking) -> Distribution:
        """Each item's share of its slate's examination."""
        offered, shares = ranking.scores.sets, np.zeros(len(ranking.scores.values))
        for alike in self._alike(ranking):
            examination = self.examination[self.starts[alike.slates[0]] :][: alike.positions]
            seen = draws.exposures(alike.scores, examination, alike.temperatures, alike.epsilons)
            shares[alike.cells[alike.is_item]] = seen[alike.is_item]
        top = self._top
        return Distribution(offered.of_rows(top), offered.cells_of(top, shares), ranking.known[top], row_of=self.slate)

    def _marginals(self, ranking: _Ranking) -> Distribution:
        """Of each position's item, whatever is shown elsewhere."""
        top = self._top[self.slate]
        sets = ranking.scores.sets.of_rows(top)
        shares, self.cells = np.zeros(len(sets.codes)), max(self.cells, len(sets.codes))
        for alike in self._alike(ranking):
            marginals = draws.marginals(alike.scores, alike.positions, alike.temperatures, alike.epsilons)
            first_cells = sets.starts[self.starts[alike.slates, None] + np.arange(alike.positions)]
            cells = first_cells[:, None] + np.arange(alike.scores.shape[1])[:, None]
            shares[cells[alike.is_item]] = marginals[alike.is_item]
        return Distribution(sets, shares, ranking.known[top])

    def placements(self, policy: Policy, settings: Candidate, wanted: Flags) -> Floats:
        """[wanted position, position]: the marginal probability of that position's item at each of its slate's."""
        ranking, is_ranked = self._one_ranking(policy, settings)
        shares, line = np.zeros((np.count_nonzero(wanted), self.lengths.max())), wanted.cumsum() - 1
        if not is_ranked.all():
            given, rows = self._as_given(policy, settings), np.flatnonzero(wanted)
            items, slates = self.taken.of_rows(rows), self.slate[rows]
            for position in range(shares.shape[1]):
                there = self.request[self.starts[slates] + np.minimum(position, self.lengths[slates] - 1)]
                share = replace(given, row_of=there).of(items).fill_null(0).to_numpy()
                shares[:, position] = share * (position < self.lengths[slates]) * ~is_ranked[slates]
        if ranking:
            _, spent = self._laid_out(ranking.scores.sets, self.request)
            for alike in self._alike(ranking, is_ranked & np.logical_or.reduceat(wanted, self.starts[:-1])):
                shown_at = spent[alike.cells]
                is_shown = alike.is_item & (shown_at != _NEVER)
                rows = self.starts[alike.slates, None] + np.where(is_shown, shown_at, 0)
                cells = is_shown & wanted[rows]
                placed = draws.placements(alike.scores, alike.positions, cells, alike.temperatures, alike.epsilons)
                shares[line[rows[cells]], : alike.positions] = placed
        return shares

    def _summed_by_examination(self, marginals: Distribution) -> Distribution:
        """Exposures, from a distribution for each position."""
        sets, first = marginals.sets, self.starts[:-1]
        by_slate = Distribution(
            ActionSets(sets.starts[self.starts], sets.codes, sets.names),
            marginals.probabilities * sets.spread(self.examination),
            np.logical_and.reduceat(marginals.known, first),
            None if marginals.count is None else marginals.count[first],
            None if marginals.floor is None else np.add.reduceat(marginals.floor * self.examination, first),
            self.slate,
        )
        no_items = ActionSets.numbered(np.zeros(len(first), np.intp), sets.names)
        return by_slate.plus(no_items, np.zeros(0))  # Uniting the sets sums each item's cells.


def _either(is_first: Flags, first: Distribution, second: Distribution) -> Distribution:
    """Each row from one or the other."""
    sets, firsts, seconds = first.sets.aligned(first.probabilities, second.sets, second.probabilities)
    probabilities, known = (
        np.where(sets.spread(is_first), firsts, seconds),
        np.where(is_first, first.known, second.known),
    )
    return Distribution(sets, probabilities, known, row_of=first.row_of)


@compiled
def _spent(starts: Ints, codes: Codes, request: Ints, slates: Ints, shown: Codes, names: int) -> Codes:
    """For each cell of the rows that the slots draw from, the position at which the slate shows its item."""
    spent, shown_at = np.empty(len(codes), np.int32), np.full(names + 1, _NEVER, np.int32)
    for slate in range(len(slates) - 1):
        first, end = slates[slate], slates[slate + 1]
        for slot in range(end - 1, first - 1, -1):
            shown_at[shown[slot]] = slot - first
        for cell in range(np.uint64(starts[request[first]]), np.uint64(starts[request[end - 1] + 1])):
            spent[cell] = shown_at[np.uint32(codes[cell])]
        for slot in range(first, end):
            shown_at[shown[slot]] = _NEVER
    return spent
