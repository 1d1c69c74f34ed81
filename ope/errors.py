"""What can go wrong, as data and as exceptions."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong or worth knowing.

    `check` is a name for programs to match. `message` says where, what was seen and what is required, and `remedy` says
    what to do next.
    """

    check: str
    message: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.message}\n  Next: {self.remedy}" if self.remedy else self.message


class InputError(ValueError):
    """The input breaks one or more rules. `findings` lists them all."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = findings

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class ConfigError(InputError):
    """The config or the call is wrong, whatever the data holds."""

    def __init__(self, *problems: str | Finding) -> None:
        super().__init__(*(Finding("config", problem) if isinstance(problem, str) else problem for problem in problems))


class ServiceError(RuntimeError):
    """An outside service or the machine failed. The fault may pass, so the step is worth another try."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ConfigError(problem)


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest of the known words, or nothing."""
    by_case = {name.casefold(): name for name in known}
    close = get_close_matches(word.casefold(), by_case, n=1)
    return f" Did you mean {by_case[close[0]]!r}?" if close else ""


@dataclass(frozen=True, kw_only=True)
class Check:
    """One test of the logs: the number `observed` must lie between `low` and `high`, where None is no limit.

    `message` and `remedy` are worded for a failure, even if the check passed. `severity` says what a failure does: it
    makes the verdict `invalid`, makes it `hold`, or only adds a warning.
    """

    check: str
    column: str | None = None
    candidate: str | None = None  # None if it concerns them all
    kind: Literal["schema", "support", "audit", "watch"] = "schema"
    severity: Literal["invalid", "hold", "warning"] = "invalid"
    observed: float
    measured: float | None = None  # the plain figure, where `observed` is a confidence limit on it
    low: float | None = None
    high: float | None = 0
    message: str
    remedy: str = ""
    passed: bool | None = None  # set by a judge

    @property
    def finding(self) -> Finding:
        return Finding(self.check, self.message, self.remedy)
