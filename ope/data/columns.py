"""The column contract: what readers are asked for, and the names under which batches carry it.

Canonical names start with "@", so that they sit beside users' own columns without a clash.
"""

from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    NUMBER = auto()  # Float64. Empty is null; text that is no number is NaN, with the text kept in `unparsed(alias)`
    KEY = auto()  # an id: Int64 if the source types it as whole numbers, otherwise String ("007" stays "007")
    TIME = auto()  # Datetime("us", "UTC"). What cannot be parsed is null, with the text kept in `unparsed(alias)`
    RAW = auto()  # the one type that holds all its values in the source: features, and the input of users' functions
    CELL = auto()  # as its file holds it, so text in CSV: for expressions, whose operators say what they need


@dataclass(frozen=True)
class Column:
    """A column of the source, by the user's name for it."""

    name: str
    kind: Kind


PART = "@part"  # UInt32: which of the parts being read the row came from
ROW = "@row"  # Int64: the line of a text file, or else the row counted from 1
SOURCE_ROW = "@source_row"  # Int64, optional: the row that `prepare` made this one from, or 0 if unknown
UNDECIDED = "@undecided"  # String, optional: the cell that kept `where` from judging the row; null for other rows
LEFT_OUT = "@left_out"  # String, optional: why the row is counted but not evaluated; null for rows that are
TIME = "@time"
DAY = "@day"  # Date, in the window's time zone; absent when the logs have no time
PROPENSITY = "@propensity"
DROP_PROBABILITY = "@drop_probability"
TO_PRODUCTION = "@to_production"  # with canaries: the unit's probability under production, over that of the mixture
ACTION = "@action"
USER = "@user"
ID = "@id"
SEQUENCE = "@sequence"  # the episode or slate
PLACE = "@place"  # the step or position
SLATE_ROW = "@slate_row"  # only where a row of the logs is a whole slate: which row of its batch a position came from
EMPTY_SLATE = "@empty_slate"  # present if some slate showed nothing: true on the one position that stands for it
JOINT = "@joint"  # present if a slate's one propensity stands on its last position, with 1 on the others
LOGGER = "@logger"
MIXTURE = "@mixture"  # the action's probability under all the loggers together
EMBEDDING = "@embedding"  # the action's category; propensities and targets are then those of the category
STATE = "@state"
EXAMINATION = "@examination"  # of the row's position, scaled so that its mean within a slate is 1


def reward(name: str) -> str:
    return f"@reward:{name}"


def companion(key: str, reward_name: str) -> str:
    """A further column of a reward's metric, such as the denominator of a ratio."""
    return f"@{key}:{reward_name}"


def q_logged(reward_name: str) -> str:
    return f"@q_logged:{reward_name}"


def target(candidate: str) -> str:
    return f"@target:{candidate}"


def lost(candidate: str, cap: int) -> str:
    """The sum over actions of max(candidate - CAPS[cap] x production, 0), where both policies are known.

    A batch has these columns for caps 0, 1, 2, ... It may stop once they stop changing: the last stands for the rest.
    """
    return f"@lost:{cap}:{candidate}"


def unsupported(candidate: str) -> str:
    """The candidate's probability on the actions that production could not take. It comes with `lost`."""
    return f"@unsupported:{candidate}"


def forgone(candidate: str) -> str:
    """The opposite of `lost`: probability that the candidate takes away from actions which the logs cannot show.

    It comes with `lost`, where a policy's probabilities are sampled. Then w + lost - forgone has mean 1.
    """
    return f"@forgone:{candidate}"


def canary_ratio(candidate: str) -> str:
    """For a candidate with a canary, the log of the ratio that stands in for target over propensity."""
    return f"@canary_ratio:{candidate}"


def v_target(candidate: str) -> str:
    return f"@v_target:{candidate}"


def terminal(column: str) -> str:
    return f"@terminal:{column}"


def key(column: str) -> str:
    """A user's column read as an id, for joins and segments."""
    return f"@key:{column}"


def suspected_unit(column: str) -> str:
    """The hash group of an undeclared column's value, where rows with one value may have shared a draw."""
    return f"@suspected_unit:{column}"


def unparsed(alias: str) -> str:
    return f"{alias}:unparsed"


def untyped(alias: str) -> str:
    """Beside a CELL column whose format gives it no fixed type. It holds the decimal mark, or null if none shows."""
    return f"{alias}:untyped"


def filler(alias: str) -> str:
    """True on the positions that hold 0 because the slate's one number is on its last."""
    return f"{alias}:filler"


def list_fault(check: str) -> str:
    """What is wrong with a slate's lists, or null."""
    return f"@list_fault:{check}"
