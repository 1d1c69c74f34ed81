"""How a person reads a result: in what order, and in what words."""

from collections.abc import Mapping
from math import inf
from typing import Any

from ope.formatting import ABSENT, figure

Document = Mapping[str, Any]

FEATURED = 8  # more lines than this cannot be told apart
_VERDICTS = ("launch", "hold", "reject", "invalid")


def sign(result: Document) -> int:
    return -1 if result["goal"] == "minimize" else 1


def assured(result: Document, found: Document) -> float | None:
    """The pessimistic bound on the lift."""
    bound: float | None = found["lift_lower" if sign(result) == 1 else "lift_upper"]
    return bound


def ranked(result: Document) -> dict[str, Document]:
    """By verdict, then by the pessimistic bound, so that a lucky estimate never comes first."""

    def place(pair: tuple[str, Document]) -> tuple[int, float]:
        bound = assured(result, pair[1])
        return _VERDICTS.index(pair[1]["verdict"]), inf if bound is None else -sign(result) * bound

    return dict(sorted(result["candidates"].items(), key=place))


def featured(result: Document) -> dict[str, Document]:
    """The candidates that the detailed charts show."""
    return dict([(name, found) for name, found in ranked(result).items() if found["estimates"]][:FEATURED])


def tally(result: Document) -> str:
    verdicts = [found["verdict"] for found in result["candidates"].values()]
    return ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in _VERDICTS if verdict in verdicts)


def duels(result: Document) -> dict[tuple[str, str], dict[str, Any]]:
    """Each paired difference, seen from both sides. `lead` is 1 or -1 if the interval says which is better."""
    found = {}
    for pair in result["comparisons"]:
        gap, low, high = pair["difference"], pair["lower"], pair["upper"]
        if None not in (gap, low, high):
            first, second, lead = pair["candidate"], pair["versus"], sign(result) * ((low > 0) - (high < 0))
            found[first, second] = {"difference": gap, "lower": low, "upper": high, "lead": lead}
            found[second, first] = {"difference": 0 - gap, "lower": 0 - high, "upper": 0 - low, "lead": -lead}
    return found


def estimates(found: Document) -> tuple[list[float | None], dict[str, dict[float | None, Document]]]:
    """The caps, with None last, and each estimator's figures at those where it has any."""
    by_estimator: dict[str, dict[float | None, Document]] = {}
    for each in found["estimates"]:
        by_estimator.setdefault(each["estimator"], {})[each["cap"]] = each
    return [*sorted({each["cap"] for each in found["estimates"]} - {None}), None], by_estimator


def tuned(result: Document) -> bool:
    return any(each["chosen_by"] for found in featured(result).values() for each in found["estimates"])


def relative(found: Document) -> str:
    """The lift as a share of production's value, where that means something."""
    lift, base = found["lift"], found["logged_value"]
    return f"{lift / base:+,.1%}" if lift is not None and base and base > 0 else ""


def share(value: float | None) -> str:
    return ABSENT if value is None else f"{figure(float(f'{100 * value:.3g}'))}%"


def words(key: str) -> str:
    return key.replace("_", " ")
