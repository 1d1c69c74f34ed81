"""Figures and users' text, as people should see them."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_CREDENTIALS = re.compile(r"(?<=://)\S*@")
ABSENT = "-"


def printable(text: str) -> str:
    """Users' text with terminal control characters spelled out."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def redact(text: str) -> str:
    """Text less the user and password of any address in it."""
    return _CREDENTIALS.sub("", text)


def figure(value: float | None, sign: str = "") -> str:
    """About four significant digits, with no exponent in the usual range. A `sign` of "+" always shows one."""
    if value is None:
        return ABSENT
    return format(value, f"{sign},.0f" if 1000 <= abs(value) < 1e12 else f"{sign}.4g")


def interval(lower: float | None, upper: float | None, sign: str = "") -> str:
    return ABSENT if lower is None and upper is None else f"{figure(lower, sign)} to {figure(upper, sign)}"
