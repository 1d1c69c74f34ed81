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

    The logs are read once, and nothing is recorded. With no keywords, their columns are `reward`, `propensity` and
    `target`. docs/reference/python.md lists every keyword, and statistics.md says what a verdict promises.

    Args:
        logs: A file, folder or glob; a Polars or pandas frame; or a dictionary of arrays, in which a two-dimensional
            array is a column of lists. By default, the logs that `config` names.
        reward: The column of the reward that decides.
        propensity: The column with production's probability of each logged action, or a constant.
        candidates: For each name, a column with the candidate's probability of the logged action, a function, or the
            keys of a `[candidates.NAME]` table. A list of columns names each candidate after its column.
        production: The logging policy, described as a candidate is. It gives the propensities and tightens the bounds.
        action: The column of the logged action. Policies that name actions need it, as does the audit by action.
        user: The column of the independent unit. It is guessed from the columns' names, unless this is False.
        episode: The column that names each row's episode. False says that the rows are single decisions.
        step: The column that numbers an episode's rows, from 0 or 1.
        discount: The discount for each step of an episode; 1 by default.
        q_logged: The column with your reward model's prediction for the logged action.
        v_target: The column with that model's expectation under the candidate; one for all, or one for each name.
        caps: The caps on the weights at which to report each estimator. They never change a verdict.
        reward_range: The lowest and highest reward of one row. A launch needs it for costs and for rewards below 0.
        min_ess: The least effective sample size for a launch; 100 by default.
        looks: How many evaluations share the error rate; 1 by default.
        segments: Columns whose values get their own figures.
        config: A config file, whose settings the keywords override.
        date: The last day of a window to evaluate. By default all the rows are used.
        **settings: Any other key of `[logs]`, `[window]`, `[sweep]` or `[gate]`; the deciding reward's keys, such as
            `goal` and `margin`; and `rewards` and `lookups`, as dictionaries by name.

    Returns:
        Each candidate's verdict, reasons and figures. A broken candidate is `invalid`, and spares the others.

    Raises:
        ConfigError: The settings are wrong, whatever the logs hold.
        InputError: The logs break a rule, so that no candidate has an estimate. Its `findings` list every fault.

    Example:
        >>> logs = {"click": [1, 0, 0, 0] * 500, "p_v42": [0.8, 0.8, 0.2, 0.2] * 500}
        >>> result = ope.evaluate(logs, reward="click", propensity=0.5, candidates={"v42": "p_v42"})
        >>> result.candidates["v42"].verdict
        'launch'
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
    """Say how many rows each candidate needs to launch four times in five, if it is truly better by `lift`.

    The plan covers today's logging, exploration, canaries and an A/B test. It is for one look, unless `looks` says
    otherwise, and nothing is recorded. docs/reference/planning.md says how it chooses among the options.

    Args:
        logs: As for `evaluate`.
        lift: The gain worth finding: a percentage of the value to beat, such as "2%", or a number in the reward's
            units. It is positive even for a cost.
        explore: Shares of decisions on which production would choose uniformly. By default 2% and 5% are shown, but
            never proposed.
        canary: Shares of traffic that would go to the candidate; by default 1%, 5%, 20% and 50%.
        actions: How many actions exploration would choose among, if the logs do not show that.
        config: A config file, whose settings the keywords override.
        date: The last day of a window to plan from.
        **keywords: The other keywords of `evaluate`.

    Returns:
        For each candidate, its obstacle, the rows, days and cost of each option, and the next step.

    Raises:
        InputError: The settings or the logs break a rule.

    Example:
        >>> print(ope.plan(config="ope.toml", lift="5%").candidates["v42"].next_step)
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
    """List the verdicts that nightly runs recorded, from the state folder and any shared MLflow.

    Of several attempts at one night, the last counts. Only `ope gate` says whether a verdict still stands.

    Args:
        config: The study's config file.

    Returns:
        A Polars frame with a row for each night and candidate, oldest first: `date`, `candidate`, `verdict`, the
        headline figures such as `lift` and `ess`, `reason`, `model_uri`, `logs` and `finished`.

    Example:
        >>> ope.history("ope.toml").filter(candidate="v42").select("date", "verdict", "lift")
    """
    from ope.flows.history import history as recorded

    return recorded(os.fspath(config))
