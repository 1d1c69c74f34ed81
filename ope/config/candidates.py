"""The policies under evaluation."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from annotated_types import Interval
from pydantic import AfterValidator, PlainValidator, TypeAdapter

from ope.config.logs import Scale
from ope.config.section import Columns, Positive, PositiveShare, Section, Share
from ope.config.source import Location
from ope.errors import require

Action = bool | int | str
Form = Literal["probability", "probabilities", "action", "scores"]

_KINDS = ("target", "uniform", "always", "choice", "scores", "probabilities", "table", "function", "model")
DRAWS, MOST_DRAWS = 256, 16_384  # of a sampler, for each decision
KNOBS = ("temperature", "epsilon", "blend")  # a list for one of these makes a family of candidates


def moment(value: object) -> date | datetime:
    """Pydantic's own parser would take 20240509 for seconds since 1970."""
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", text := value.strip()):
        with suppress(ValueError):
            value = date.fromisoformat(text) if len(text) == len("YYYY-MM-DD") else datetime.fromisoformat(text)
    if isinstance(value, date) and 1900 <= value.year < 9000:
        return value
    digits = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", str(value))
    day = "-".join(digits.groups()) if digits else "YYYY-MM-DD"
    raise ValueError(f"is {value}; write a day as {day}, or a time as {day}T18:30:00.")


def last_instant(until: date | datetime, timezone: str) -> datetime:
    """In UTC. A day counts to its end, and a time with no offset is in that zone."""
    instant = until if isinstance(until, datetime) else datetime.combine(until, time.max)
    return (instant if instant.tzinfo else instant.replace(tzinfo=ZoneInfo(timezone))).astimezone(UTC)


def _moment_or_false(value: object) -> date | datetime | Literal[False]:
    return False if value is False else moment(value)


def _actions(value: object) -> object:
    if isinstance(value, str) and value.isdecimal():  # It is a number in quotes.
        value = int(value)
    if isinstance(value, int) and value < 1:
        raise ValueError(f"is {value}; give 1 or more.")
    if isinstance(value, tuple) and len({*map(str, value)}) < len(value):
        raise ValueError("repeats an action.")
    return value


def _probabilities(value: object) -> object:
    if isinstance(value, dict) and (numbers := [each for each in value.values() if not isinstance(each, str)]):
        if not all(0 <= number <= 1 for number in numbers):
            raise ValueError("must each lie in [0, 1], or name a column.")
        if len(numbers) == len(value) and abs(sum(numbers) - 1) > 0.02:
            raise ValueError(f"sum to {sum(numbers):g}; they must sum to 1.")
    return value


def _number_or_column(number: Any) -> PlainValidator:
    """Text names a column, unless it spells a number."""
    adapter = TypeAdapter(number)

    def validated(value: object) -> object:
        is_column = isinstance(value, str) and not re.fullmatch(r"[\d\s.,%+-]*(?:[eE][+-]?\d+)?", value)
        return value if is_column else adapter.validate_python(value)

    return PlainValidator(validated)


Epsilon = Annotated[float | str, _number_or_column(Share)]
Temperature = Annotated[float | str, _number_or_column(Positive)]
Moment = Annotated[date | datetime, PlainValidator(moment)]
MomentOrFalse = Annotated[date | datetime | Literal[False], PlainValidator(_moment_or_false)]
# Their number, a column with each row's count or list, or the list itself.
Actions = Annotated[int | str | tuple[Action, ...], AfterValidator(_actions)]
Probabilities = Annotated[str | dict[Action, float | str], AfterValidator(_probabilities)]


@dataclass(frozen=True, kw_only=True)
class Candidate(Section):
    target: str | None = None  # a column with the policy's probability of the logged action
    scale: Scale | None = None  # the scale of `target`; `logs.scale` if absent
    uniform: Actions | None = None  # a uniform choice among these actions, given as `actions` are
    always: Action | None = None  # one action for everyone
    choice: str | None = None  # a column, of the logs or of `table`, with the policy's action
    scores: str | dict[Action, str] | None = None  # a column for each action, a column of lists, or a column of `table`
    probabilities: Probabilities | None = None  # a number or a column for each action, or one column of lists

    table: Location | None = None  # a file, folder or glob that is joined to the logs; in Python, also a frame
    on: Columns = ()  # the columns to join `table` by
    probability: str = "probability"  # the column of `table` with the probabilities
    uncovered: Literal["error", "zero"] = "error"  # what a logged row that the table lacks gets
    partial: bool = False  # the table leaves out actions, so a context may sum to less than 1

    function: str | Callable[..., Any] | None = None  # your function, as "module:function" or "file.py:function"
    model: str | None = None  # an MLflow model's URI or folder
    returns: Literal[Form, "score"] | None = None  # what the function or model gives
    # The columns that the function, model or sampler gets; by default all but the rewards.
    features: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # files, folders and globs that the code reads, which then count towards its version

    sampler: str | Callable[..., Any] | None = None  # your serving code, `serve(batch, rng)`, named as a function is
    # Runs of the sampler for each decision; by default production's number, or else 256.
    draws: Annotated[int, Interval(ge=2, le=MOST_DRAWS)] | None = None

    epsilon: Epsilon = 0.0  # the share of decisions that choose uniformly; a number or a column
    temperature: Temperature | None = None  # draws from a softmax of score / temperature; a number or a column
    blend: Share | None = None  # the share of decisions that follow the candidate; the rest follow production
    actions: Actions | None = None  # the actions on offer: a number, a list, or a column of either

    family: str | None = None  # set by the loader, on each of the candidates that a list of settings makes
    knob: str | None = None  # set by the loader: the key that held the list
    v_target: str | None = None  # a column: your reward model's expectation under this candidate
    # The day or time at which training ended, or false; rows up to it are left out. A registered model's default comes
    # from the registry.
    trained_until: MomentOrFalse | None = None
    retrained: bool = False  # each row is scored by the newest version of `model` whose training ended before it

    canary: PositiveShare | None = None  # the share of the logged traffic that followed the candidate
    canary_since: Moment | None = None  # the day or time from which the canary had that share
    canary_until: Moment | None = None  # the canary's last day or time, if it has stopped

    def __post_init__(self) -> None:
        kinds = [kind for kind in _KINDS if getattr(self, kind) is not None]
        if kinds in (["choice", "table"], ["scores", "table"]):
            require(not isinstance(self.scores, dict), "with a table, scores names one column of it.")
            kinds = ["table"]
        kinds = kinds or (["sampler"] if self.sampler is not None else [])
        found = ", ".join(kinds) or "none"
        require(len(kinds) == 1, f"give exactly one of {', '.join(_KINDS)}, or a sampler; found {found}.")
        for key in (*kinds, "actions"):
            require(getattr(self, key) not in ("", (), {}), f"{key} is empty.")
        require(self.canary or not (self.canary_since or self.canary_until), "give canary, its share of the traffic.")
        require(
            not self.canary or (self.blend is None and not self.family),
            "a canary runs one policy; give it a table of its own, without blend or a list of settings.",
        )
        require(
            not self.knob or (self.knob in KNOBS and getattr(self, self.knob) is not None),
            "knob is set by the loader; remove it, and give a list of settings to make a family.",
        )
        self._check_source()
        self._check_sampler()
        self._check_retrained()
        self._check_form()

    def _check_source(self) -> None:
        require(bool(self.table) == bool(self.on), "table and on go together; on lists the columns to join by.")
        require(self.table or (self.uncovered == "error" and not self.partial), "uncovered and partial need a table.")
        require(
            self.is_code or not (self.returns or (not self.sampler and (self.features or self.files))),
            "returns, features and files describe a function or a model; remove them.",
        )
        for key, function in (("function", self.function), ("sampler", self.sampler)):
            require(
                not isinstance(function, str) or function.rpartition(":")[0],
                f'{key} is written "module:function" or "file.py:function".',
            )
        require(
            not self.model or self.returns,
            'say what the model returns: "score" (of one item at a time), "action", "scores", "probabilities" (one '
            'for each action) or "probability" (of the logged action).',
        )
        require(
            self.returns != "score" or self.actions,
            'returns = "score" needs actions: the column that lists each request\'s offered items, or their list.',
        )

    def _check_retrained(self) -> None:
        if not self.retrained:
            return
        require(
            re.fullmatch(r"models:(//[^/]*)?/[^/@]+/?", self.model or ""),
            'retrained goes through all the versions of a registered model; name it as model = "models:/NAME".',
        )
        require(
            self.trained_until is None,
            "with retrained, each version's tag ope.trained_until says when its training ended; remove trained_until.",
        )
        require(not self.canary, "a canary runs one policy; remove retrained, and name the version that it ran.")

    def _check_sampler(self) -> None:
        require(self.sampler or self.draws is None, "draws says how often a sampler is run; remove it, or name one.")
        if not self.sampler:
            return
        require(
            self.kind == "sampler" or (self.form == "scores" and not self.table),
            "a sampler takes its scores from scores, or from a function or model that returns them. Name anything "
            "else that it needs under features.",
        )
        require(not self.epsilon, "a sampler does its own exploring; remove epsilon, or move it into the sampler.")

    def _check_form(self) -> None:
        form = self.form
        logged_only = self.target or (self.is_code and form == "probability")
        require(self.scale is None or logged_only, "scale describes a target column or a function's result; remove it.")
        require(not self.epsilon or form in ("action", "scores"), "epsilon needs a chosen action or scores.")
        require(
            not self.epsilon or form == "scores" or self.actions,
            "epsilon needs actions: their number, their list, or a column that holds either.",
        )
        require(self.temperature is None or form == "scores", "temperature needs scores.")
        require(
            self.blend is None or not self.v_target, "v_target is the value of the candidate unblended; remove one."
        )
        by_action = isinstance(self.scores or self.probabilities, dict)
        named_already = form == "probability" or by_action or (self.table and not self.choice)
        require(self.actions is None or not named_already, "actions has no meaning for this kind; remove it.")

    @property
    def kind(self) -> str:
        """The key that says how the candidate is given."""
        return "table" if self.table else next(kind for kind in (*_KINDS, "sampler") if getattr(self, kind) is not None)

    @property
    def count(self) -> int | None:
        """The number of actions that it spreads its probability over, if it does not name them."""
        actions = self.uniform or (self.actions if self.form == "action" and not self.sampler else None)
        return actions if isinstance(actions, int) else None

    @property
    def knob_columns(self) -> tuple[str, ...]:
        """The columns that hold each row's temperature or epsilon."""
        return tuple(knob for knob in (self.temperature, self.epsilon) if isinstance(knob, str))

    @property
    def is_registered(self) -> bool:
        """Whether it is a model in MLflow's registry. A name alone is the id of a logged model, which is in none."""
        if not (self.model or "").lower().startswith("models:"):
            return False
        path = urlsplit(str(self.model), allow_fragments=False).path.strip("/")
        return self.retrained or "/" in path or "@" in path

    @property
    def is_dated_by_registry(self) -> bool:
        """Whether the registry is left to say when its training ended."""
        return self.is_registered and self.trained_until is None

    @property
    def is_code(self) -> bool:
        return self.function is not None or self.model is not None

    @property
    def form(self) -> Form:
        """What the candidate says about a row."""
        if self.choice or self.always is not None or self.kind == "sampler":
            return "action"
        if self.scores or self.returns == "score":
            return "scores"
        return "probabilities" if self.probabilities else self.returns or "probability"


@dataclass(frozen=True, kw_only=True)
class Marginals(Section):
    table: Location  # a table of each action's category, under the names of `logs.action` and `logs.embedding`
    probability: str | None = None  # its column of probabilities, if an action's category is drawn at random and logged
    logger: Candidate  # production, described as a candidate is
