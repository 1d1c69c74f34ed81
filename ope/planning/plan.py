"""A plan, as it is returned. Figures that do not exist, such as the rows for what no rows can show, are None."""

import datetime
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, Protocol

from ope.formatting import percent
from ope.result import Figures, Goal, Verdict

Kind = Literal["today", "draws", "explore", "canary", "ab_test"]
Obstacle = Literal["invalid", "doubt", "draws", "support", "guardrail", "range", "min_ess", "looks", "window", "rows"]
YEAR = 365
_LABELS = {"today": "Today's logging", "explore": "Explore {}", "canary": "Canary of {}", "ab_test": "A/B test, 50/50"}


@dataclass(frozen=True, kw_only=True)
class Cost(Figures):
    """What an option does to one reward. A cost is reward given up, or the excess of one that should be low."""

    cost: float | None = None  # as expected, in all; negative if the reward improves
    worst_cost: float | None = None  # the most that the logs leave room for
    cost_share: float | None = None  # of production's total while it runs


@dataclass(frozen=True, kw_only=True)
class Option(Cost):
    """One way to collect logs, with the rows and days that it needs to launch four times in five.

    `kind` is today's logging, more draws of a sampler, uniform exploration, a canary or an A/B test. The fields of
    `Cost` concern the deciding reward.
    """

    kind: Kind
    share: float = 0  # of the traffic that does not follow production
    rows: int | None = None  # of all arms; only those of `today` and `draws` include the present ones
    days: int | None = None  # at the present traffic, until the last rewards are known
    fits_window: bool | None = None
    guardrails: dict[str, Cost] = field(default_factory=dict)  # its cost in each; not known for exploration
    config: str = ""  # what to declare once it runs

    @property
    def label(self) -> str:
        if self.kind == "draws":
            return f"Today's, with {self.config}"
        return _LABELS[self.kind].format(percent(self.share))

    @property
    def keeps_the_logs(self) -> bool:
        """Whether the present rows count towards it."""
        return self.kind in ("today", "draws")

    @property
    def within_a_year(self) -> bool:
        return self.rows is not None and (self.days or 0) <= YEAR


@dataclass(frozen=True, kw_only=True)
class CandidatePlan(Figures):
    """What one candidate needs for a launch.

    `obstacle` and `explanation` say what stands in the way under today's logging, `options` lists the ways on, and
    `next_step` gives the advice in words. Rows and days are None where no number would do.
    """

    verdict: Verdict  # on the present logs
    rows: int = 0  # that it was evaluated on
    lift: float | None = None  # worth finding, in the reward's units; negative for a cost
    rows_needed: int | None = None  # under today's logging
    days_needed: int | None = None
    rows_at_one_look: int | None = None
    rows_by_reward: dict[str, int | None] = field(default_factory=dict)  # for each of them alone
    obstacle: Obstacle | None = None  # None if the present logs are enough
    explanation: str
    options: list[Option] = field(default_factory=list)
    cheapest: Option | None = None  # the one that moves least traffic, of those that end soon enough
    proposed: Option | None = None  # that one, if the candidate is held for want of logs and does not look worse
    next_step: str = ""


class PlanDisplay(Protocol):
    """The ways to show a plan, supplied as those of a result are."""

    def plan_text(self, plan: "Plan") -> str: ...
    def plan_report(self, plan: "Plan") -> str: ...


@dataclass(frozen=True, kw_only=True)
class Plan(Figures):
    """What `ope.plan` returns: what each candidate needs to launch, if it is truly better by `lift`.

    Start from `candidates[name]`. `power` is the chance of a launch that is planned for, at the error rate `alpha` over
    `looks` looks. A plan prints as the terminal's summary, and `to_dict` gives the document of `--json`.
    """

    _display: ClassVar[PlanDisplay]

    name: str
    date: datetime.date | None
    reward: str
    goal: Goal = "maximize"
    lift: str | float  # as it was asked for
    power: float
    alpha: float
    looks: int
    window_days: int | None  # None if all the logs are looked at
    delay_days: float = 0  # the longest attribution window, which every option's days include
    incumbent: str | None = None  # the candidate that the lift is over, in place of production
    candidates: dict[str, CandidatePlan]

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the plan as one self-contained HTML page."""
        Path(path).write_text(self._display.plan_report(self), encoding="utf-8")

    def __repr__(self) -> str:
        return self._display.plan_text(self)
