"""The Python interface. Each function imports what it needs when called, so that `import ope` costs nothing."""

from __future__ import annotations

import datetime
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ope.errors import ConfigError
from ope.planning.plan import Plan
from ope.result import Result

if TYPE_CHECKING:
    import polars as pl


def evaluate(
    logs: Any = None,
    *,
    reward: str | None = None,
    propensity: str | float | None = None,
    candidates: Mapping[str, Any] | Sequence[str] | None = None,
    production: Mapping[str, Any] | None = None,
    action: str | None = None,
    user: str | bool | None = None,
    episode: str | bool | None = None,
    step: str | None = None,
    discount: float | None = None,
    q_logged: str | None = None,
    v_target: Mapping[str, str] | str | None = None,
    caps: Sequence[float] | None = None,
    reward_range: tuple[float, float] | None = None,
    min_ess: float | None = None,
    looks: int | None = None,
    segments: Sequence[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    date: datetime.date | str | None = None,
    **settings: Any,
) -> Result:
    """Estimate each candidate's value from production's logs, and say whether it should launch.

    `logs` is a file, folder or glob, a Polars or pandas frame, or a dictionary of arrays, in which two dimensions make
    a column of lists. With no keywords its columns are `reward`, `propensity` and `target`.

    `candidates` maps each name to the column that holds the candidate's probability of the
    logged action, or to the keys of a `[candidates.NAME]` table. Any key of `[logs]`, `[sweep]` or `[gate]` is a
    keyword too, and keywords override `config`. All the rows are used, unless `date` names the last day of a window.

    Raises `InputError` when the input breaks a rule. If some candidates are still sound, the result is returned, and
    the broken ones are `invalid`.
    """
    keywords = {key: value for key, value in locals().items() if key not in ("logs", "config", "date", "settings")}
    from ope.tasks.keywords import study_from
    from ope.tasks.scan.evaluate import evaluate_logs, refusal

    result = evaluate_logs(study_from(config, keywords | settings), logs, _day(date))
    if all(candidate.verdict == "invalid" and not candidate.estimates for candidate in result.candidates.values()):
        raise refusal(result)
    return result


def plan(
    logs: Any = None,
    *,
    lift: str | float = "2%",
    explore: Sequence[float] | float | None = None,
    canary: Sequence[float] | float | None = None,
    actions: int | None = None,
    config: str | os.PathLike[str] | None = None,
    date: datetime.date | str | None = None,
    **keywords: Any,
) -> Plan:
    """Say how many rows each candidate would need to launch four times in five, if it were better by `lift`.

    `lift` is a percentage of production's value, or a gain in the reward's units. Beside today's logging and an A/B
    test, the options are uniform exploration over `actions` at each rate of `explore`, and a canary with each share of
    `canary`. The other keywords are those of `evaluate`.
    """
    from ope.flows.plan import plan_logs
    from ope.planning.planner import Question
    from ope.tasks.keywords import study_from

    return plan_logs(study_from(config, keywords), logs, _day(date), Question.of(lift, explore, canary, actions))


def _day(date: datetime.date | str | None) -> datetime.date | None:
    try:
        return datetime.date.fromisoformat(str(date)[:10]) if date else None
    except ValueError:
        raise ConfigError(f"date is {date!r}; write it as YYYY-MM-DD.") from None


def history(config: str | os.PathLike[str] = "ope.toml") -> pl.DataFrame:
    """Past verdicts, oldest first: `date`, `candidate`, `verdict` and the headline figures."""
    from ope.flows.history import history as recorded

    return recorded(os.fspath(config))
