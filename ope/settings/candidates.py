"""The policies under evaluation."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

from ope.errors import require
from ope.settings.logs import Scale
from ope.settings.section import Section

_KINDS = ("target", "uniform", "table")


@dataclass(frozen=True, kw_only=True)
class Candidate(Section):
    target: str | None = None  # a column: the candidate's probability of the logged action
    scale: Scale | None = None  # of that column; the propensity's if absent
    uniform: int | str | None = None  # the number of actions, or a column that holds it

    table: str | None = None
    on: tuple[str, ...] = ()
    probability: str = "probability"
    uncovered: Literal["error", "zero"] = "error"

    v_target: str | None = None
    trained_until: date | datetime | None = None

    def __post_init__(self) -> None:
        kinds = [kind for kind in _KINDS if getattr(self, kind) is not None]
        require(len(kinds) == 1, f"give exactly one of {', '.join(_KINDS)}; found {', '.join(kinds) or 'none'}.")
        require(not isinstance(self.uniform, int) or self.uniform > 0, f"uniform is {self.uniform}; give 1 or more.")
        require(bool(self.table) == bool(self.on), "table and on go together; on lists the columns to join by.")
        require(self.scale is None or self.target, "scale describes a target column; remove it.")
