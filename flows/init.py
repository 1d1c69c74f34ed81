"""A first `ope.toml`, guessed from the names and values of the logs' columns."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import polars as pl

from ope.config.source import Source
from ope.config.study import MAX_CANDIDATES
from ope.data import columns as c
from ope.errors import Finding, InputError
from ope.tasks.sources import Part, list_parts, read
from ope.tasks.sources.base import ReadLog
from ope.tasks.sources.coerce import as_key
from ope.tasks.sources.faults import Unreadable
from ope.tasks.sources.listing import fixed_folder
from ope.tasks.sources.times import as_time

# Names in snake case, the likeliest first.
_PROPENSITY = (r".*(propensity|pscore).*", r"(log_?)?(\w*(action|logg|behavio|prod)\w*_)?(p|prob\w*)(_log\w*|_action)?")
_TARGET = (r"(.*_)?(target|candidate|new|policy|pi|p|prob|probability)(_.*)?",)
_REWARD = (
    r"reward",
    r"(is_|has_)?(click|visit|conver|purchase|order|bought|revenue|spend|outcome|success)[a-z]*|reward_.*|y|r",
)
_COST = (r"cost|loss|latency(_ms)?",)
_ACTION = (r"(logged_|chosen_)?(action|arm|treatment|variant)(_id)?", r"(item|product|ad|article|offer)(_id)?|a")
_ARM = (r"segment|group|bucket|cell",)  # an action only where the logs look like an A/B test
_USER = (r"(.*_)?(user|customer|visitor|member|account|patient)(_?id)?|uid", r"(client|device|cookie|session)(_?id)?")
_TIME = (r"(.*_)?(time_?stamp|ts|datetime|time)", r".*_at|(.*_)?(date|day|dt)")
_EPISODE = (r"(episode|trajectory|mdp)(_?id)?", r"session(_?id)?")
_STEP = (r"(time_?)?step|t|sequence_number",)
_MOST_ARMS = 10
_PARTS_SAMPLED = 20


def propose(path: str) -> str:
    parts = list_parts(Source(path=path))
    logs = _Guesses(path, *_sample(path, parts[-_PARTS_SAMPLED:]), in_days=parts[-1].day is not None)
    return "\n".join(logs.lines()) + "\n"


def _sample(path: str, parts: list[Part]) -> tuple[pl.DataFrame, str | None]:
    """The first batch of the last few parts, and the encoding in which it was read."""
    problems: list[Finding] = []
    for encoding in (None, "cp1252"):
        read_log = ReadLog()
        for batch in read(Source(path=path, encoding=encoding), parts, {}, read_log, everything=True):
            return batch.drop(c.PART, c.ROW, c.LEFT_OUT, c.DROP_PROBABILITY, strict=False), encoding
        problems = problems or list(read_log.unreadable.values())
    raise InputError(*problems or [Finding("source", f"{path} has no rows.", "Point at logs that hold decisions.")])


def _text(value: object) -> str:
    """A TOML string, which is also safe inside a comment."""
    return json.dumps(str(value), ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _text(name)


def _line(setting: str, comment: str) -> str:
    return f"{setting:<34}  # {comment}"


def _snake(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def _has_values(column: pl.Series) -> bool:
    return column.null_count() < len(column)


def _is_number(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype == pl.Boolean


def _is_probability(column: pl.Series) -> bool:
    return column.dtype.is_numeric() and column.cast(pl.Float64).is_between(0, 1).sum() > 0.9 * len(column)


def _is_logarithm(column: pl.Series) -> bool:
    return column.dtype.is_float() and "log" in column.name.lower() and (column < 0).any() and (column <= 0).all()


def _is_time(column: pl.Series) -> bool:
    try:
        return as_time(column.head(1000), None, "UTC", pl.int_range(1000, eager=True))[0].is_not_null().any()
    except Unreadable:  # times whose order of day and month `ope check` will ask about
        return column.dtype == pl.String


@dataclass
class _Guesses:
    path: str
    unclaimed: pl.DataFrame  # the sample, less the columns that have been given a role
    encoding: str | None
    in_days: bool

    def _matching(self, patterns: tuple[str, ...], fits: Callable[[pl.Series], bool]) -> Iterator[pl.Series]:
        for pattern in patterns:
            for column in self.unclaimed.get_columns():
                if re.fullmatch(pattern, _snake(column.name)) and not column.dtype.is_nested() and fits(column):
                    yield column

    def _claim(self, patterns: tuple[str, ...], fits: Callable[[pl.Series], bool] = _has_values) -> pl.Series | None:
        column = next(self._matching(patterns, fits), None)
        return None if column is None else self.unclaimed.drop_in_place(column.name)

    def _claim_all(self, patterns: tuple[str, ...], fits: Callable[[pl.Series], bool]) -> list[pl.Series]:
        found = []
        while (column := self._claim(patterns, fits)) is not None:
            found.append(column)
        return found

    def lines(self) -> Iterator[str]:
        rows = self.unclaimed.height
        stem = PurePosixPath(fixed_folder(self.path) if "*" in self.path else self.path).name.partition(".")[0]
        yield f'# Proposed from {rows:,} rows. Check each line marked "guess", then run `ope check`.'
        yield _line(f"name = {_text(stem.strip() or 'opegate')}", "also the MLflow experiment")
        yield from ("", "[logs]", f"path = {_text(self.path)}")
        if self.encoding:
            yield _line(f"encoding = {_text(self.encoding)}", "guess: the text is not UTF-8")
        propensity = self._claim(_PROPENSITY, lambda column: _is_probability(column) or _is_logarithm(column))
        action = self._claim(_ACTION + _ARM * (propensity is None))
        yield from self._logs(propensity, action)
        yield from self._rewards()
        yield from self._candidates(propensity, action)
        yield from ("", "[window]", _line("days = 14", "how many days each night's verdict rests on"))
        yield _line('timezone = "UTC"', "of those days, and of times that carry no offset")
        yield from ("", "[gate]", _line("min_ess = 100", "no launch on fewer effective decisions than this"))
        if others := self.unclaimed.columns:
            yield from ("", f"# Columns not used: {', '.join(map(_text, others[:8]))}{', ...' * (len(others) > 8)}")

    def _logs(self, propensity: pl.Series | None, action: pl.Series | None) -> Iterator[str]:
        time = self._claim(_TIME[:1] if self.in_days else (*_TIME, r".*"), self._fits_time)
        if time is not None:
            yield _line(f"time = {_text(time.name)}", "guess")
        elif not self.in_days:
            yield _line('# time = "timestamp"', "none found, so every row is in the window")
        if propensity is not None:
            yield _line(
                f"propensity = {_text(propensity.name)}", "guess: the logger's probability of the logged action"
            )
            yield from [_line('scale = "log"', "guess: no value is above 0")] * _is_logarithm(propensity)
        else:
            # Left for the user to switch on: equal shares in a log do not prove that it was randomised.
            arms = 2 if action is None else action.n_unique()
            yield "# EDIT: no propensity column was found. Name it, or, if the actions were assigned at random"
            yield f"# with equal chances (1 in {arms}), remove the # from the next line."
            yield f"# propensity = {1 / arms}"
        yield '# action = "item_id"' if action is None else _line(f"action = {_text(action.name)}", "guess")
        if (
            next(self._matching(_EPISODE, _has_values), None) is not None
            and (step := self._claim(_STEP, _is_number)) is not None
        ):
            episode = self._claim(_EPISODE)
            assert episode is not None
            yield _line(f"episode = {_text(episode.name)}", "guess: remove it and step if actions have no later effect")
            yield _line(f"step = {_text(step.name)}", "guess")
        if (user := self._claim(_USER)) is not None:
            yield _line(f"user = {_text(user.name)}", "guess: one user's rows are not independent")
        else:
            yield _line('# user = "user_id"', "none found; if users return, intervals are too narrow without it")
        if (drop := self._claim((r"p_?drop|drop_prob\w*",), _is_probability)) is not None:
            yield _line(f"drop_probability = {_text(drop.name)}", "guess: the chance that a row was down-sampled away")

    @staticmethod
    def _fits_time(column: pl.Series) -> bool:
        named = any(re.fullmatch(pattern, _snake(column.name)) for pattern in _TIME)
        return isinstance(column.dtype, pl.Datetime) or (named and _is_time(column))

    def _rewards(self) -> Iterator[str]:
        # A column named just "reward" is the one; beside it, "cost" or "reward_sum" is only another view of it.
        rewards = self._claim_all(_REWARD[:1], _is_number) or self._claim_all(_REWARD, _is_number)
        costs = [] if rewards else self._claim_all(_COST, _is_number)
        if not rewards + costs:
            yield from ("", "[rewards.reward]", _line('column = "reward"', "EDIT: no reward column was found"))
        for place, column in enumerate(rewards + costs):
            role = "guess: reported beside the first" if place else "guess: the first reward decides"
            yield from ("", _line(f"[rewards.{_key(column.name)}]", role), f"column = {_text(column.name)}")
            yield from [_line('goal = "minimize"', "guess")] * bool(costs)
            values = column.cast(pl.Float64).drop_nulls()
            if binary := next((b for b in ([0, 1], [-1, 0]) if values.is_in([float(v) for v in b]).all()), None):
                yield _line(f"range = {binary}", "guess: only these two values were seen")
            else:
                seen = f"# range = [{values.min()!r}, {values.max()!r}]"
                yield _line(seen, "as seen; give the possible range, needed for costs and negatives")

    def _candidates(self, propensity: pl.Series | None, action: pl.Series | None) -> Iterator[str]:
        logged_as_log = propensity is not None and _is_logarithm(propensity)
        targets = self._claim_all(
            _TARGET, lambda s: not re.match(r"[vq]_", _snake(s.name)) and (_is_probability(s) or _is_logarithm(s))
        )
        for column in targets[:MAX_CANDIDATES]:
            yield from ("", f"[candidates.{_key(column.name)}]")
            yield _line(f"target = {_text(column.name)}", "guess: the candidate's probability of the logged action")
            if _is_logarithm(column) != logged_as_log:
                yield _line(f'scale = "{"probability" if logged_as_log else "log"}"', "guess")
        if targets:
            return
        yield from ("", "# No column looks like a candidate's probability, so here is a start. To add your own:")
        yield from ("# [candidates.mine]", '# target = "p_mine"')
        if (available := self._claim((r"(n_|num_)?actions",), lambda s: s.dtype.is_integer())) is not None:
            yield from ("", "[candidates.uniform]", _line(f"uniform = {_text(available.name)}", "each row's actions"))
        elif action is None:
            yield from ("", "[candidates.uniform]", _line("uniform = 0", "EDIT: the number of actions"))
        elif propensity is None and action.n_unique() <= _MOST_ARMS:
            for arm in as_key(action).drop_nulls().unique().sort():
                yield from ("", f"[candidates.{_key(f'always {arm}')}]", f"always = {_text(arm)}")
        else:
            yield from ("", "[candidates.uniform]", _line(f"uniform = {action.n_unique()}", "guess: the actions seen"))
