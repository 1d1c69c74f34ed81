"""A first `ope.toml`, guessed from the names and values of the logs' columns."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import polars as pl

from ope.config import names
from ope.config.source import Source
from ope.config.study import MAX_CANDIDATES
from ope.flows import log_sample as values
from ope.flows.log_sample import LogSample, items
from ope.tasks.config import parse
from ope.tasks.sources.coerce import as_key
from ope.tasks.sources.files import fixed_folder

_MOST_ARMS = 10
_MOST_LISTED = 8
_ANY = (r".*",)


def propose(path: str, encoding: str | None = None, header: Sequence[str] = (), prepare: str | None = None) -> str:
    source = parse(Source, {"path": path, "encoding": encoding, "header": header, "prepare": prepare}, "settings")
    return "\n".join(_Proposal(source, LogSample.of(source)).lines()) + "\n"


def _text(value: object) -> str:
    """A TOML string, which is also safe inside a comment."""
    return json.dumps(str(value), ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _text(name)


def _line(setting: str, comment: str) -> str:
    return f"{setting:<34}  # {comment}"


def _guess(key: str, column: pl.Series, why: str = "") -> str:
    return _line(f"{key} = {_text(column.name)}", f"guess: {why}" if why else "guess")


@dataclass
class _Proposal:
    """Each section claims its columns in turn, and later ones build on what the earlier claimed."""

    source: Source
    sample: LogSample
    time: pl.Series | None = None
    propensity: pl.Series | None = None
    action: pl.Series | None = None
    shown: pl.Series | None = None
    offered: pl.Series | None = None

    def lines(self) -> Iterator[str]:
        path, sample = self.source.path, self.sample
        stem = PurePosixPath(fixed_folder(path) if "*" in path else path).name.partition(".")[0]
        yield f'# Proposed from {sample.unclaimed.height:,} rows. Check each line marked "guess", then run `ope check`.'
        yield _line(f"name = {_text(stem.strip() or 'opegate')}", "also the MLflow experiment")
        yield from ("", "[logs]", f"path = {_text(path)}")
        if self.source.encoding:
            yield f"encoding = {_text(self.source.encoding)}"
        if self.source.header:
            yield f"header = [{', '.join(map(_text, self.source.header))}]"
        if self.source.prepare:
            yield f"prepare = {_text(self.source.prepare)}"
        self._claim_decision()
        production = list(self._production())
        yield from self._decision(has_production="[production]" in production)
        yield from self._sequences()
        yield from self._units()
        yield from production
        yield from self._rewards()
        yield from list(self._candidates()) or self._starting_candidates()
        yield from ("", "[window]", _line("days = 14", "how many days each night's verdict rests on"))
        yield _line('timezone = "UTC"', "of those days, and of times that carry no offset")
        yield from ("", "[gate]", _line("min_ess = 100", "no launch on fewer effective decisions than this"))
        if others := sample.unclaimed.columns:
            more = ", ..." if len(others) > _MOST_LISTED else ""
            yield from ("", f"# Columns not used: {', '.join(map(_text, others[:_MOST_LISTED]))}{more}")

    def _numbers(self, column: pl.Series) -> pl.Series:
        """The column, or the items of its lists if those run beside the shown items."""
        return items(column) if values.runs_beside(column, self.shown) else column

    def _claim_decision(self) -> None:
        sample = self.sample
        self.shown = sample.claim(names.SHOWN, values.is_id_list)
        self.propensity = sample.claim(names.PROPENSITY, lambda column: values.is_propensity(self._numbers(column)))
        if self.propensity is None:
            self.propensity = sample.claim_anyway(names.SURELY_PROPENSITY)
        if self.shown is None:
            usual = names.ACTION + names.ITEM_SHOWN + (names.ARM if self.propensity is None else ())
            self.action = sample.claim(usual, values.is_key)
        self.offered = sample.claim(names.OFFERED, values.is_id_list)
        self.time = sample.claim(names.TIME[:1] if sample.in_days else names.TIME, values.is_time)
        if self.time is None and not sample.in_days:
            self.time = sample.claim(_ANY, lambda column: isinstance(column.dtype, pl.Datetime))
        if self.time is None and not sample.in_days:
            self.time = sample.claim_anyway(names.SURELY_TIME)

    def _role(self, key: str, column: pl.Series, expected: str, why: str = "") -> str:
        """A guess, or else a line that asks for a look at values which do not fit."""
        if column.name not in self.sample.unfit:
            return _guess(key, column, why)
        return _line(f"{key} = {_text(column.name)}", f"EDIT: its values do not look like {expected}; see `ope check`")

    @property
    def _sound_propensity(self) -> pl.Series | None:
        return None if self.propensity is None or self.propensity.name in self.sample.unfit else self.propensity

    def _decision(self, has_production: bool) -> Iterator[str]:
        if self.time is not None:
            yield self._role("time", self.time, "times")
        elif not self.sample.in_days:
            yield _line('# time = "timestamp"', "none found, so every row is in the window")
        if self.propensity is not None:
            yield self._role(
                "propensity", self.propensity, "probabilities", "the logger's probability of the logged action"
            )
            if values.is_logarithm(items(self.propensity)):
                yield _line('scale = "log"', "guess: no value is above 0")
        elif not has_production:
            # This is left for the user to switch on, since equal shares in a log do not prove that it was randomised.
            arms = 2 if self.action is None else self.action.n_unique()
            yield "# EDIT: no propensity column was found. Name it, or, if the actions were assigned at random"
            yield f"# with equal chances (1 in {arms}), remove the # from the next line."
            yield f"# propensity = {1 / arms}"
        if self.shown is not None:
            yield _guess("shown", self.shown, "each row is a slate, top first")
            yield _line('weighting = "whole"', "assumes nothing; `ope check` shows what the others would buy")
        else:
            yield '# action = "item_id"' if self.action is None else _guess("action", self.action)

    def _sequences(self) -> Iterator[str]:
        """The slates or episodes on which a run would otherwise hold."""
        if self.shown is not None or not (suspect := self.sample.sequences()):
            return
        kind, group, place, _ = suspect
        why = "if actions have no later effect, replace these by episode = false"
        if group == place:
            flags = self.sample.claim_all(names.TERMINAL + names.CUT_SHORT, values.is_flag)
            yield _line(f"terminal = [{', '.join(_text(flag.name) for flag in flags)}]", f"guess: {why}")
            return
        if not group:
            yield f"# EDIT: {_text(place)} seems to number the rows of slates. Set position, and slate to a column that"
            yield "# names each one, or else slate = false."
            return
        rows = self.sample.unclaimed
        groups = rows.drop_in_place(group)
        places = rows.drop_in_place(place) if place else self.time if kind == "episode" else None
        if places is None:
            yield f"# EDIT: {_text(group)} seems to name {kind}s. Set {kind} and the column that orders their rows,"
            yield f"# or else {kind} = false."
        elif kind == "slate":
            yield from (_guess("slate", groups, "its rows are one ranking"), _guess("position", places))
        else:
            yield from (_guess("episode", groups, why), _guess("step", places))
            if not values.counts_steps(groups, places):
                yield _line("step_is_time = true", "guess: the steps only give the order")

    def _units(self) -> Iterator[str]:
        sample = self.sample
        if (user := sample.claim(names.USER, values.names_users)) is not None:
            yield _guess("user", user, "one user's rows are not independent")
        else:
            yield _line('# user = "user_id"', "none found; if users return, intervals are too narrow without it")
        if (ids := sample.claim(names.ID, sample.names_decisions)) is not None:
            yield _guess("id", ids, "a row that is logged twice counts once")
            if ids.dtype.is_integer() and (ids <= 1).any():
                yield _line("id_days = 0", "guess: a counter like this may start afresh each day")
        if (drop := sample.claim(names.DROP_PROBABILITY, values.is_probability)) is not None:
            yield _guess("drop_probability", drop, "the chance that a row was down-sampled away")

    def _is_scores(self, column: pl.Series) -> bool:
        """Lists of numbers, one for each action. Without a list of the actions, each one's number is its place."""
        if not (values.is_list(column) and items(column).dtype.is_numeric()):
            return False
        if self.offered is not None:
            return values.runs_beside(column, self.offered)
        taken = self.action if self.shown is None else items(self.shown)
        return taken is not None and taken.dtype.is_integer() and (taken < column.list.len().max()).all()

    def _temperature(self, scores: pl.Series, given: pl.Series | None) -> float | None:
        if self.action is None or given is None:
            return None
        return values.temperature_behind(scores, self.offered, self.action, given)

    def _policy(self, column: pl.Series, temperature: float | None = None) -> Iterator[str]:
        is_scores = names.matching(names.SCORES, [column.name])
        yield _guess("scores" if is_scores else "probabilities", column)
        if self.offered is not None:
            yield _guess("actions", self.offered, "what those numbers belong to")
        if is_scores and temperature:
            yield _line(f"temperature = {temperature:g}", "at which the scores give the logged probabilities")
        elif is_scores:
            yield _line("temperature = 1", "guess: it samples by a softmax; remove this if it takes the highest")

    def _production(self) -> Iterator[str]:
        def is_production(column: pl.Series) -> bool:
            return bool(names.matching(names.PRODUCTION, [column.name])) and self._is_scores(column)

        column = self.sample.claim(names.SCORES + names.PROBABILITIES, is_production)
        if column is None:
            return
        temperature = self._temperature(column, self._sound_propensity)
        lines = ["[production]", *self._policy(column, temperature)]
        if not temperature:
            lines.append(
                _line('# sampler = "serving.py:serve"', "in place of that, if your own code explores or filters")
            )
        compared = self.action is not None and self._sound_propensity is not None
        if compared and not temperature and names.matching(names.SCORES, [column.name]):
            note = "# EDIT: no softmax of these scores gives the propensities. Say how production chooses, if you can:"
            lines = [note, *(f"# {line}" for line in lines)]
        yield from ("", *lines)

    def _rewards(self) -> Iterator[str]:
        def fits(column: pl.Series) -> bool:
            return values.is_number(self._numbers(column))

        # A column named just "reward" is the one; beside it, "cost" or "reward_sum" is only another view of it.
        rewards = self.sample.claim_all(names.REWARD[:1], fits) or self.sample.claim_all(names.REWARD, fits)
        costs = [] if rewards else self.sample.claim_all(names.COST, fits)
        if not rewards + costs:
            named = self.sample.claim_anyway(names.SURELY_REWARD)
            unfound = _line('column = "reward"', "EDIT: no reward column was found")
            yield from ("", "[rewards.reward]", unfound if named is None else self._role("column", named, "numbers"))
        for place, column in enumerate(rewards + costs):
            role = "guess: reported beside the first" if place else "guess: the first reward decides"
            yield from ("", _line(f"[rewards.{_key(column.name)}]", role), f"column = {_text(column.name)}")
            if costs:
                yield _line('goal = "minimize"', "guess")
            seen = items(column).cast(pl.Float64)
            if binary := next((ends for ends in ([0, 1], [-1, 0]) if seen.is_in([*map(float, ends)]).all()), None):
                yield _line(f"range = {binary}", "guess: only these two values were seen")
            else:
                span = f"# range = [{seen.to_numpy().min():g}, {seen.to_numpy().max():g}]"
                yield _line(span, "as seen; give the possible range, needed for costs and negatives")
            if place:
                yield _line('# margin = "2%"', "makes it a guardrail, which may be this much worse")

    def _candidates(self) -> Iterator[str]:
        propensity = None if self._sound_propensity is None else self._numbers(self._sound_propensity)

        def is_target(column: pl.Series) -> bool:
            numbers = self._numbers(column)
            fits = values.is_probability(numbers) or values.is_logarithm(numbers)
            if not (fits and values.weighs_like_a_policy(numbers, propensity)):
                return False
            is_sure = names.matching(names.SURELY_TARGET, [column.name])
            return bool(is_sure) or self.action is None or not values.ignores_both_actions(column, self.action)

        targets = self.sample.claim_all(names.TARGET, is_target)
        scored = self.sample.claim_all(names.SCORES + names.PROBABILITIES, self._is_scores)[:MAX_CANDIDATES]
        if not targets + scored and (named := self.sample.claim_anyway(names.SURELY_TARGET[1:])) is not None:
            targets = [named]
        taken = {column.name for column in (*targets, *scored)}
        for column in scored:
            # A target column that these scores explain is the same candidate, and the scores say more.
            same = {each.name: t for each in targets if (t := self._temperature(column, each))}
            targets = [each for each in targets if each.name not in same]
            short = re.sub(r"(?i)_(scores?|logits|probs|probabilities)$", "", column.name)
            taken.add(name := column.name if short in taken else short)
            yield from ("", f"[candidates.{_key(name)}]", *self._policy(column, next(iter(same.values()), None)))
        logged_as_log = propensity is not None and values.is_logarithm(propensity)
        for column in targets[: MAX_CANDIDATES - len(scored)]:
            yield from ("", f"[candidates.{_key(column.name)}]")
            yield self._role(
                "target", column, "a policy's probabilities", "the candidate's probability of the logged action"
            )
            if values.is_logarithm(items(column)) != logged_as_log:
                yield _line(f'scale = "{"probability" if logged_as_log else "log"}"', "guess")

    def _starting_candidates(self) -> Iterator[str]:
        yield from ("", "# No column looks like a candidate's probability, so here is a start. To add your own:")
        yield from ("# [candidates.mine]", '# target = "p_mine"')
        available = self.sample.claim(names.ACTION_COUNT, lambda column: column.dtype.is_integer())
        available = self.offered if available is None else available
        action = self.action if self.shown is None else items(self.shown)
        if available is not None:
            yield from ("", "[candidates.uniform]", _guess("uniform", available, "each row's actions"))
        elif action is None:
            yield from ("", "[candidates.uniform]", _line("uniform = 0", "EDIT: the number of actions"))
        elif self.propensity is None and self.shown is None and action.n_unique() <= _MOST_ARMS:
            for arm in as_key(action).drop_nulls().unique().sort():
                yield from ("", f"[candidates.{_key(f'always {arm}')}]", f"always = {_text(arm)}")
        else:
            yield from ("", "[candidates.uniform]", _line(f"uniform = {action.n_unique()}", "guess: the actions seen"))
