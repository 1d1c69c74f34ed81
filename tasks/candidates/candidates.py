"""The policies of one pass, and the columns that they add to a batch. A candidate that breaks is set aside."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import polars as pl

from ope._base import Floats, Ints, add
from ope.config.candidates import Candidate
from ope.config.logs import Logs
from ope.config.study import Study
from ope.data import columns as c
from ope.data.pairs import part_offsets
from ope.data.sequences import NUMBER
from ope.errors import ConfigError, Finding, InputError
from ope.tasks.candidates.audit import audited
from ope.tasks.candidates.distribution import Distribution
from ope.tasks.candidates.inputs import Matches
from ope.tasks.candidates.load import load_policy
from ope.tasks.candidates.mixtures import CANARY_ONLY, STAND_IN, blended, following, logarithms, reweighted
from ope.tasks.candidates.policy import Policy, Scored
from ope.tasks.candidates.sampling import Sampling
from ope.tasks.candidates.slices import Slice
from ope.tasks.candidates.support import UNNAMED, bounded, lost, summed_shares
from ope.tasks.sources.faults import Unreadable
from ope.weights import layout_of

# Hears a candidate's name, some rows of the batch, and its distribution on them. Reward models price that.
Pricing = Callable[[str, Ints, Distribution], None]
Rows = TypeVar("Rows", bound=Slice)

_MOST_CELLS = 700_000  # scores in one slice of a batch
_FIRST_ROWS, _FIRST_ROWS_OF_CODE = 2048, 64  # until it is known how many scores a row has
_MOST_DRAWS = 4_000_000  # of an item, by one sampler in one batch: some seconds' work, so that progress shows


@dataclass
class _Answers:
    """What one policy said of a batch's slices."""

    logged: list[pl.Series] = field(default_factory=list)
    propensities: list[pl.Series] = field(default_factory=list)  # the logs' own, for production to be audited by
    losses: list[Floats] = field(default_factory=list)
    shares: dict[str, float] = field(default_factory=dict)
    sampled: list[dict[str, Floats]] = field(default_factory=list)  # further columns, beside a sampled production


class Candidates:
    def __init__(self, study: Study, names: Iterable[str], parts: Sequence[str]) -> None:
        self.study, self.parts, self._offsets = study, parts, part_offsets(parts)
        self.policies: dict[str, Policy] = {}
        self.broken: dict[str, tuple[Finding, ...]] = {}
        self._slice_rows: dict[bool, int] = {False: _FIRST_ROWS, True: _FIRST_ROWS_OF_CODE}  # by whether code is run
        self._loaded: list[tuple[Candidate, Policy]] = []
        with self.as_production():
            self.production = self.load(study.production) if study.production else None
        self.all_canaries: dict[str, Policy] = {}  # They wrote some of the logs, so every pass needs them.
        for name in study.canaries | study.sampled_canaries:
            with self.as_production(f"The canary {name}"):
                self.all_canaries[name] = self.load(study.candidates[name])
        self.canaries = {name: self.all_canaries[name] for name in study.canaries}
        for name in names:
            with self.as_candidate(name):
                self.policies[name] = self.load(study.candidates[name])

    def load(self, settings: Candidate) -> Policy:
        """Candidates that differ only in their knobs share a policy, unless a knob is built into it."""
        plain = replace(settings, blend=None, family=None, knob=None, v_target=None, trained_until=None)
        plain = replace(plain, canary=None, canary_since=None, canary_until=None)
        for other, policy in self._loaded:
            knobs = {"temperature": None, "epsilon": 0} if policy.logged is None else {}
            if vars(other) | knobs == vars(plain) | knobs and other.knob_columns == plain.knob_columns:
                return policy
        self._loaded.append((plain, load_policy(self.study, plain)))
        return self._loaded[-1][1]

    @property
    def most_decisions(self) -> int:
        """The single decisions or positions in one batch. Only samplers limit them."""
        policies = filter(None, [self.study.production, *self.study.candidates.values()])
        return min((_MOST_DRAWS // self.study.draws(each) for each in policies if each.sampler), default=sys.maxsize)

    def sampling(self, rows: Slice) -> Sampling:
        return Sampling(self.study, rows, self.production, self.all_canaries, self._offsets)

    @contextmanager
    def as_candidate(self, name: str) -> Iterator[None]:
        """A fault in here breaks that candidate alone."""
        try:
            yield
        except ConfigError:
            raise
        except InputError as error:
            self.broken[name] = error.findings
        except Unreadable as fault:
            self.broken[name] = (fault.finding("The candidate"),)

    @contextmanager
    def as_production(self, subject: str = "[production]") -> Iterator[None]:
        """A fault in here leaves nothing to evaluate."""
        try:
            yield
        except InputError as error:
            findings = (replace(each, message=f"{subject}: {each.message}") for each in error.findings)
            raise type(error)(*findings) from None
        except Unreadable as fault:
            raise InputError(fault.finding(subject)) from None

    def score(self, frame: pl.DataFrame, only: Collection[str] | None = None, price: Pricing | None = None) -> Scored:
        """A policy whose columns the batch lacks adds none, and validation reports it."""
        return self.score_rows(Slice(frame), only, price)

    @np.errstate(all="ignore")
    def score_rows(self, batch: Slice, only: Collection[str] | None = None, price: Pricing | None = None) -> Scored:
        """No policy sees the rows that are left out."""
        frame = batch.frame
        if c.LEFT_OUT not in frame.columns or frame[c.LEFT_OUT].null_count() == frame.height:
            return self._score(batch, only, price)
        is_kept = pl.col(c.LEFT_OUT).is_null()  # An episode or slate is kept whole, or not at all.
        kept = frame.select(is_kept.all().over(NUMBER) if NUMBER in frame.columns else is_kept).to_series()
        if not kept.any():
            return Scored(frame)
        rows = kept.arg_true().to_numpy()
        price_kept: Pricing | None = price and (lambda name, at, each: price(name, rows[at], each))
        scored = self._score(batch.with_frame(frame.filter(kept)), only, price_kept)
        changed = {c.PROPENSITY, c.LEFT_OUT, *scored.frame.columns} - ({*frame.columns} - {c.PROPENSITY, c.LEFT_OUT})
        back = (kept.cum_sum() - 1).set(~kept, None)
        columns = {each.name: each.gather(back) for each in scored.frame if each.name in changed}
        columns[c.LEFT_OUT] = columns[c.LEFT_OUT].zip_with(kept, frame[c.LEFT_OUT])
        return replace(scored, frame=frame.with_columns(columns.values()))

    def _score(self, batch: Slice, only: Collection[str] | None, price: Pricing | None) -> Scored:
        study, frame, columns = self.study, batch.frame, {*batch.frame.columns}
        misnamed = study.logs.propensity != Logs.propensity and c.PROPENSITY not in columns
        if (study.logs.action and c.ACTION not in columns) or misnamed:
            return Scored(frame)
        if self.production and not self.production.needs.keys() <= columns:
            return Scored(frame)
        names = self.policies if only is None else only
        answers = {name: _Answers() for name in names if self.policies[name].needs.keys() <= columns}
        batch = batch.with_frame(self.reweighted(batch)) if self.canaries else batch
        production, draws = self._ask_in_slices(batch, answers, price)
        scored = self._with_propensity(batch, production)
        added, shares, logged = [], {}, {}
        for name, answer in answers.items():
            policy = self.policies[name]
            with self.as_candidate(name):
                if name not in self.broken and id(policy) not in logged and policy.logged:
                    logged[id(policy)] = batch.logged(policy)
            if name in self.broken:  # Its summary is thrown away.
                added.append(pl.zeros(frame.height, eager=True).alias(c.target(name)))
            else:
                target = logged[id(policy)] if policy.logged else pl.concat(answer.logged, rechunk=True)
                added += self._target_columns(name, batch.with_frame(scored.frame), target)
                added += _lost_columns(name, answer.losses)
                added += _end_to_end(answer.sampled)
                answer.losses.clear()
                shares[name] = answer.shares or self._shares_without_scores(name, scored.frame)
        scored = replace(scored, frame=scored.frame.hstack(added), fits=scored.fits | draws, action_shares=shares)
        return replace(scored, lookups=self._matches(answers))

    def _matches(self, names: Iterable[str]) -> dict[str | None, dict[str, Ints]]:
        """What lookups found in this batch, by candidate and for production. Several may share one policy."""
        asked: dict[str | None, Policy] = {name: self.policies[name] for name in names}
        asked |= {None: self.production} if self.production else {}
        distinct = {id(policy): policy for policy in (*asked.values(), *self.all_canaries.values())}
        counts = {key: Matches.taken(policy.matches) for key, policy in distinct.items()}
        return {name: counts[id(policy)] for name, policy in asked.items() if counts[id(policy)]}

    def _with_propensity(self, batch: Slice, answers: _Answers) -> Scored:
        """A declared production gives the propensity, and any that was logged audits it."""
        frame, policy, settings = batch.frame, self.production, self.study.production
        if not (policy and settings):
            return Scored(frame)
        with self.as_production():
            declared = batch.logged(policy) if policy.logged else pl.concat(answers.logged)
        declared = declared.exp() if self.study.scale_of(settings) == "log" else declared
        if policy.sampler:  # A pool's frequencies are not the probabilities that a logger would know.
            frame = frame.drop(c.PROPENSITY, strict=False)
        elif c.PROPENSITY in frame.columns:
            logged = answers.propensities or [batch.logged_propensity(policy, settings, declared)]
            frame = frame.with_columns(pl.concat(logged))
        declared = declared.set(frame[CANARY_ONLY], STAND_IN) if self.canaries else declared
        return audited(frame, declared, self.study.logs, self.parts)

    def reweighted(self, batch: Slice) -> pl.DataFrame:
        """Production's audit needs the sample weights, so the policies that wrote the logs are asked first."""
        study, frame = self.study, batch.frame

        def asked(subject: str, policy: Policy, settings: Candidate) -> Floats:
            """[sense, row]: given the rows above, and then as the weights need it, if that is another."""
            senses = 1 if layout_of(study.logs).conditional else 2
            if not policy.needs.keys() <= {*frame.columns}:
                return np.full((senses, frame.height), np.nan)
            with self.as_production(subject):
                if policy.logged:
                    return logarithms(batch.logged(policy), study.scale_of(settings))[None]
                given: list[list[Floats]] = []
                for _, rows in self.slices(batch, policy.takes_turns):
                    ways = (rows.conditional, rows.distribution)[:senses]
                    given.append([logarithms(way(policy, settings).of(rows.taken), "probability") for way in ways])
            return np.concatenate(given, axis=1)

        old = asked("[production]", self.production, study.production) if self.production and study.production else None
        new = {name: asked(f"The canary {name}", each, study.candidates[name]) for name, each in self.canaries.items()}
        return reweighted(frame, study, old, new)

    def slices(self, batch: Rows, runs_code: bool) -> Iterator[tuple[int, Rows]]:
        """Each with its first row, and sized by the scores that the one before turned out to hold."""
        start = 0
        while start < batch.frame.height:
            left = batch.frame.height - start
            slices = -(-left // self._slice_rows[runs_code])
            rows = batch.part(start, -(-left // slices))
            yield start, rows
            self._slice_rows[runs_code] = max(_MOST_CELLS * rows.frame.height // max(rows.cells, 1), 1)
            start += rows.frame.height

    def _ask_in_slices(
        self, batch: Slice, answers: dict[str, _Answers], price: Pricing | None
    ) -> tuple[_Answers, dict[str, Floats]]:
        """Fill in the answers that take whole distributions. Returns production's, and the sums that audit it."""
        study, production = self.study, _Answers()
        draws: dict[str, Floats] = {}
        logger = (
            self.production if self.production and self.production.knows_every_action and study.logs.action else None
        )
        whole = {
            name: policy
            for name in answers
            if (policy := self.policies[name]).knows_every_action
            and study.logs.action
            and (logger or price or policy.logged is None or policy.action_shares is None)
        }
        if not logger and not whole:
            return production, draws
        runs_code = any(policy and policy.takes_turns for policy in (logger, *whole.values()))
        for start, rows in self.slices(batch, runs_code):
            old, sampling = None, self.sampling(rows)
            if logger and study.production:
                with self.as_production():
                    if logger.sampler:
                        old, propensity, sums = sampling.as_logger(study.candidates[name] for name in whole)
                    else:
                        old, propensity, sums = rows.as_logger(logger, study.production)
                    if c.PROPENSITY in rows.frame.columns and not logger.sampler:
                        production.propensities.append(rows.logged_propensity(logger, study.production, propensity))
                production.logged.append(propensity)
                draws = add(draws, sums)
                # A number of actions that varies by row says nothing of which they were.
                old = old if old.count is None or study.production.count else None
            for name, policy in whole.items():
                with self.as_candidate(name):
                    if name not in self.broken:
                        settings, (new, columns) = study.candidates[name], sampling.candidate(name, policy)
                        answers[name].sampled.append(columns)
                        _note(
                            answers[name], rows, new, None if name in self.canaries else old, settings.blend, study.logs
                        )
                        if price and settings.blend is None:
                            price(name, np.arange(start, start + rows.frame.height), new.by_decision())
        return production, draws

    def _target_columns(self, name: str, batch: Slice, target: pl.Series) -> Iterator[pl.Series]:
        """The candidate's column, and what to show of the rows where it is no probability."""
        study, frame, policy, alias = self.study, batch.frame, self.policies[name], c.target(name)
        if (blend := study.candidates[name].blend) is not None and c.PROPENSITY in frame.columns:
            target = blended(target, study.checked_scale(name), blend, study.logs, frame)
        yield target.alias(alias)
        explained = batch.explain(policy, study.candidates[name]) if target.has_nulls() else None
        if explained is not None:
            yield explained.set(target.is_not_null(), None).alias(c.unparsed(alias))
        elif text := next((c.unparsed(need) for need in policy.needs if c.unparsed(need) in frame.columns), None):
            yield frame[text].alias(c.unparsed(alias))

    def _shares_without_scores(self, name: str, frame: pl.DataFrame) -> dict[str, float]:
        if (known := self.policies[name].action_shares) is not None:
            return summed_shares(known["action"], known["share"].to_numpy() * frame.height, frame.height)
        plain = self.study.target_scale(name) == "probability" and not self.study.logs.embedding
        return {UNNAMED: frame.height} if plain and {c.ACTION, c.PROPENSITY} <= {*frame.columns} else {}


def _note(
    answers: _Answers, rows: Slice, new: Distribution, old: Distribution | None, blend: float | None, logs: Logs
) -> None:
    answers.logged.append(new.of(rows.taken))
    if rows.names_shares(old):
        shares = summed_shares(new.sets.names, new.action_totals(), answers.logged[-1].count())
        answers.shares = bounded(add(answers.shares, shares))
    if old is not None:
        share = None if blend is None else following(blend, logs, rows.frame, answers.logged[-1], old.of(rows.taken))
        answers.losses.append(lost(new, old, share))


def _end_to_end(slices: list[dict[str, Floats]]) -> list[pl.Series]:
    aliases = slices[0] if slices else ()
    return [pl.Series(alias, np.concatenate([each[alias] for each in slices])) for alias in aliases]


def _lost_columns(name: str, slices: list[Floats]) -> list[pl.Series]:
    """A slice's last line stands for the higher caps that other slices need."""
    lines = range(max(map(len, slices), default=0))
    columns = (np.concatenate([losses[min(line, len(losses) - 1)] for losses in slices]) for line in lines)
    aliases = [c.unsupported(name), *(c.lost(name, cap) for cap in lines)]
    return [pl.Series(alias, column) for alias, column in zip(aliases, columns, strict=False)]
