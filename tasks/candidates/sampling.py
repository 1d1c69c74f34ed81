"""The samplers of one slice: which draws each policy needs, and the probabilities that follow from them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Flags, Floats, Ints, once
from ope.aggregates.outside_pool import outside_pool_terms
from ope.config.candidates import Candidate
from ope.config.study import Study
from ope.data import columns as c
from ope.data.groups import Codes
from ope.errors import Finding, InputError
from ope.tasks.candidates.action_sets import ActionSets
from ope.tasks.candidates.audit import draw_sums
from ope.tasks.candidates.distribution import Distribution, Scores
from ope.tasks.candidates.policy import Policy
from ope.tasks.candidates.pool import Estimate, Positions, frequencies, paired
from ope.tasks.candidates.sampler import Decisions, Draws, Stream, seeds_of
from ope.tasks.candidates.slices import Slice
from ope.weights import layout_of
from ope.weights.canary import is_running


@dataclass(frozen=True)
class _Arm:
    """A sampled canary."""

    policy: Policy
    settings: Candidate
    scores: Scores | None
    shares: Floats  # [position]: of the traffic, and 0 while it was not running


@dataclass
class Sampling:
    """Nothing is drawn until it is needed. A single decision is a slate of one position."""

    study: Study
    rows: Slice
    production: Policy | None
    canaries: dict[str, Policy]  # If production is sampled, each takes its share of production's draws.
    part_offsets: Ints
    _drawn: dict[tuple[int, Stream], Draws] = field(default_factory=dict, init=False)  # production's, by their number
    _latest: tuple[Policy, Scores] | None = field(default=None, init=False)  # A family shares its scores.

    def as_logger(self, candidates: Iterable[Candidate]) -> tuple[Distribution, pl.Series, dict[str, Floats]]:
        """As `Slice.as_logger`. Production's side of the candidates' pairs is drawn too, since its faults are its own.

        Given the pool, each position's item was drawn from the pool's frequencies there, so the usual audit is exact.
        """
        for count in {self.study.draws(settings) for settings in candidates if settings.sampler}:
            self._draw_production(count, *([Stream.POOL] if count == self._pool_size else []), Stream.PAIRS)
        by_position = self._pool
        if self._runs is not self._alone:
            by_position = frequencies(self._members, self._alone, self._pool_is_known(self._alone))
        sums = draw_sums(by_position, self.rows.taken, self.rows.frame) | self.rows.examination_audit(self.placements)
        pool = self._for_each_position(self._pool)
        return pool, pool.of(self.rows.taken), sums

    def candidate(self, name: str, policy: Policy) -> tuple[Distribution, dict[str, Floats]]:
        """Of any candidate that knows every action: its distribution, and more columns if production is sampled."""
        settings = self.study.candidates[name]
        if not (self.production and self.production.sampler):
            return self._unpooled(policy, settings), {}
        if policy.sampler:
            scores, count = self._scores(policy, settings), self.study.draws(settings)
            old, (new,) = self._drawn[count, Stream.PAIRS], self._draw(policy, settings, scores, count, Stream.PAIRS)
            estimate = paired(self._pool, old, new, self._runs, self._known(scores, self._runs))
            distribution = self._for_each_position(estimate.distribution)
        else:
            distribution = self.rows.distribution(policy, settings)
            estimate = Estimate.independent(self._for_each_run(distribution))
        sets, own, members = estimate.own.sets.aligned(estimate.own.probabilities, *self._member_counts)
        missed = outside_pool_terms(name, estimate.own.with_floor(sets, own), members)
        columns = {alias: sets.totals(each) for alias, each in missed.items()} | {c.forgone(name): estimate.forgone}
        share = 1 if settings.blend is None else settings.blend
        return distribution, {alias: share * each[self._runs.run] for alias, each in columns.items()}

    def placements(self, positions: Flags) -> Floats:
        """[one of these positions, place]: how often the pool has that position's logged item at each place."""
        members, starts = self._members.codes, self.rows.starts
        slate = self._decisions.logged.spread(np.arange(len(starts) - 1))[positions]
        first, length, logged = starts[slate], np.diff(starts)[slate], members[positions, -1:]
        placements = np.zeros((len(slate), np.diff(starts).max()))
        for place in range(placements.shape[1]):
            there = members[first + np.minimum(place, length - 1)]
            placements[:, place] = (there == logged).mean(axis=1) * (place < length)
        return placements * self._pool_is_known(self._alone)[positions, None]

    def _unpooled(self, policy: Policy, settings: Candidate) -> Distribution:
        """Beside exact propensities, a sampler's plain frequencies are unbiased."""
        if not policy.sampler:
            return self.rows.distribution(policy, settings)
        scores = self._scores(policy, settings)
        (draws,) = self._draw(policy, settings, scores, self.study.draws(settings), Stream.PAIRS)
        return self._for_each_position(frequencies(draws, self._runs, self._known(scores, self._runs)))

    @once
    def _decisions(self) -> Decisions:
        rows = self.rows
        has_one_each = rows.requests.height == len(rows.starts) - 1
        frame = rows.requests if has_one_each else rows.requests[rows.starts[:-1]]
        logged = ActionSets(rows.starts, rows.taken.codes, rows.taken.names)
        return Decisions(frame, logged, seeds_of(frame, self.part_offsets))

    @once
    def _alone(self) -> Positions:
        return Positions.alone(self.rows.frame.height)

    @once
    def _runs(self) -> Positions:
        """Those that the weighting adds up."""
        if not layout_of(self.study.logs).examined:
            return self._alone
        lengths = np.diff(self.rows.starts)
        return Positions(self.rows.starts, self.rows.frame[c.EXAMINATION].to_numpy() / lengths.repeat(lengths))

    def _for_each_position(self, by_run: Distribution) -> Distribution:
        return by_run if self._runs is self._alone else replace(by_run, row_of=self._runs.run)

    def _for_each_run(self, described: Distribution) -> Distribution:
        rows = np.arange(len(described.sets)) if described.row_of is None else described.row_of
        return replace(described, row_of=rows[self._runs.starts[:-1]]).by_decision()

    @once
    def _pool_size(self) -> int:
        assert self.study.production
        return self.study.draws(self.study.production)

    @once
    def _members(self) -> Draws:
        """Of each decision's pool. The logged slate is the last."""
        if (self._pool_size, Stream.POOL) not in self._drawn:
            self._draw_production(self._pool_size, Stream.POOL)
        draws, logged = self._drawn[self._pool_size, Stream.POOL], self.rows.taken
        self._require_full(draws)
        return draws.beside(Draws(logged.codes[:, None], logged.names))

    @once
    def _member_cells(self) -> tuple[ActionSets, Codes]:
        return self._runs.cells(self._members)

    @once
    def _member_counts(self) -> tuple[ActionSets, Floats]:
        """The items of each run's pool, and how many of its members show each."""
        sets, cells = self._member_cells
        return sets, np.bincount(cells.ravel()).astype(np.float64)

    @once
    def _pool(self) -> Distribution:
        return self._runs.distribution(*self._member_cells, self._pool_is_known(self._runs))

    @once
    def _production_scores(self) -> Scores | None:
        assert self.production and self.study.production
        return self._scores(self.production, self.study.production)

    def _scores(self, policy: Policy, settings: Candidate) -> Scores | None:
        if not policy.scores:
            return None
        if self._latest is None or self._latest[0] is not policy:
            self._latest = policy, policy.scores(self._decisions.frame)
            self.rows.cells = max(self.rows.cells, len(self._latest[1].values))
        temperatures = self.rows.knobs(settings)[0]  # The scores are divided by them.
        return self._latest[1].only(self._for_each_decision((temperatures > 0) | (not settings.temperature)))

    def _draw_production(self, count: int, *streams: Stream) -> None:
        assert self.production and self.study.production
        draws = self._draw(self.production, self.study.production, self._production_scores, count, *streams)
        for stream, each in zip(streams, draws, strict=True):
            self._drawn[count, stream] = self._with_canaries(each, stream) if self._arms else each

    @once
    def _arms(self) -> list[_Arm]:
        """The canaries that ran during these rows."""
        frame, arms = self._decisions.frame, []
        for name, share in self.study.sampled_canaries.items():
            policy, settings = self.canaries[name], self.study.candidates[name]
            running = frame.with_columns(running=is_running(self.study, name, frame.columns))["running"].to_numpy()
            if not running.any():
                continue
            if lacking := [column.name for alias, column in policy.needs.items() if alias not in frame.columns]:
                message = f"Row {frame[c.ROW][int(running.argmax())]} lacks the canary {name}'s column {lacking[0]!r}."
                raise InputError(Finding("canary", message, "Log it on every row, or correct canary_since."))
            shares = self._decisions.logged.spread(share * running)
            arms.append(_Arm(policy, settings, self._scores(policy, settings), shares))
        return arms

    def _with_canaries(self, draws: Draws, stream: Stream) -> Draws:
        """Each draw goes to an arm by chance, as a request did."""
        count, seeds = draws.codes.shape[1], stream.seeds(self._decisions, purpose=1)
        luck = np.array([np.random.default_rng(seed).random(count) for seed in seeds])
        luck = luck.repeat(np.diff(self.rows.starts), axis=0)
        for arm in self._arms:
            (theirs,) = self._draw(arm.policy, arm.settings, arm.scores, count, stream)
            draws = draws.replaced((luck >= 0) & (luck < arm.shares[:, None]), theirs)
            luck = luck - arm.shares[:, None]
        return draws

    def _pool_is_known(self, runs: Positions) -> Flags:
        known = self._known(self._production_scores, runs)
        for arm in self._arms:
            known = known & (self._known(arm.scores, runs) | (arm.shares[runs.starts[:-1]] == 0))
        return known

    def _draw(
        self, policy: Policy, settings: Candidate, scores: Scores | None, count: int, *streams: Stream
    ) -> list[Draws]:
        assert policy.sampler
        self.rows.cells = max(self.rows.cells, self.rows.frame.height * count)
        temperatures = self._for_each_decision(self.rows.knobs(settings)[0])
        return policy.sampler(self._decisions, scores, temperatures, count, *streams)

    def _for_each_decision(self, by_request: NDArray[Any]) -> NDArray[Any]:
        return by_request if len(by_request) == len(self._decisions.logged) else by_request[self.rows.starts[:-1]]

    def _known(self, scores: Scores | None, runs: Positions) -> Flags:
        """For each run, whether its decision has the scores that its sampler needs."""
        if scores is None:
            return np.ones(len(runs.starts) - 1, bool)
        return self._decisions.logged.spread(scores.has_best)[runs.starts[:-1]]

    def _require_full(self, draws: Draws) -> None:
        """The logged slate could be told from the other members of its pool if they were shorter."""
        is_empty = (draws.codes == draws.names.is_null().arg_max()).any(axis=1)
        is_empty &= self._pool_is_known(self._alone) & self.rows.frame[c.ACTION].is_not_null().to_numpy()
        if not is_empty.any():
            return
        position, starts = int(is_empty.argmax()), self.rows.starts
        row, place = self.rows.frame[c.ROW][position], position - starts[starts <= position][-1] + 1
        if not self.study.logs.ranked:
            message, remedy = f"The sampler returned no action for row {row}.", "Give doing nothing an id of its own."
        else:
            message = f"The sampler left position {place} empty for row {row}, whose logged slate fills it."
            remedy = (
                "Return every position. If chance decides how long a slate is, fill up the logged slates and the "
                "sampler's alike with an item that earns nothing."
            )
        raise InputError(Finding("candidate_code", message, remedy))
