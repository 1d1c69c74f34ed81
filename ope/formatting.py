"""Figures and users' text, as they may leave the program: readable, harmless to a terminal, and free of secrets."""

import json
import re
from decimal import Decimal
from typing import Any

ABSENT = "-"
NOISE = 1e-12  # what rounding leaves of a zero

# Control characters, other line separators, overrides of the text's direction, and undecodable bytes of file names.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_SETTING = re.compile(
    r"""( [?&;] (?: sig | key | code | auth | pass | jwt | sas | odbc_connect | authorization
                  | [\w.-]* (?: signature | token | secret | credentials? | passphrase
                              | (?:api|access|account|secret|private|subscription) [-_]? key (?:_?id)? ) ) =
        | (?: password | passwd | \bpwd ) = | \bBearer\ (?=\S{16}) )
        (?: '[^'\n]*' | "[^"\n]*" | \{[^}\n]*\} | [^\s&;'"]+ )""",
    re.IGNORECASE | re.VERBOSE,
)
# A password may hold a slash, an @ or a space, so everything goes up to the address's last @.
_USER_AND_PASSWORD = re.compile(
    r"""(?<=://) (?: [^\s/:]* : \S* @
                   | [^\s/:@\[]* : (?!\d+\b|\s) [^\n@]* @ (?:\S*@)?
                   | (?<!abfs://) (?<!abfss://) [^\s/]* @ )  # Azure puts a container's name before the @""",
    re.VERBOSE,
)


def redact(text: str) -> str:
    """Text less the users and passwords of addresses, and the signatures, tokens and passwords in their queries."""
    return _USER_AND_PASSWORD.sub("", _SECRET_SETTING.sub(r"\1***", text))


def printable(text: str) -> str:
    """Redacted text with its control characters spelled out. Line breaks stay, so users' text needs `one_line`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], redact(text))


def one_line(text: str) -> str:
    """Printable text with its line breaks spelled out too, so that it cannot pass for a line of ours."""
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def redacted(document: Any) -> Any:
    """Plain data with every text among its values redacted."""
    if isinstance(document, dict):
        return {key: redacted(value) for key, value in document.items()}
    if isinstance(document, list | tuple):
        return [redacted(item) for item in document]
    return redact(document) if isinstance(document, str) else document


def to_json(document: Any) -> str:
    """Plain data as one line of strict, redacted JSON."""
    return json.dumps(redacted(document), allow_nan=False)


def figure(value: float | None, sign: str = "", digits: int = 4) -> str:
    """A number to so many significant digits, or whole if it has more. A `sign` of "+" shows one on all but 0."""
    if value is None or value != value:
        return ABSENT
    if abs(value) < NOISE:
        return "0"
    if abs(value) >= 1e15:
        return format(value, f"{sign}.3g").replace("e+", " x 10^").replace("inf", "infinity")
    if abs(value) >= 10 ** (digits - 1):
        return format(value, f"{sign},.0f")
    return format(Decimal(f"{value:.{digits}g}"), f"{sign},f")


def about(value: float, digits: int = 3) -> str:
    """A forecast, whose further digits would mean nothing even where it is large."""
    return figure(float(f"{value:.{digits}g}"))


def percent(share: float | None, sign: str = "", digits: int = 3) -> str:
    """A share of 1 as a percentage."""
    if share is None or share != share:
        return ABSENT
    return f"{figure(100 * share if abs(share) >= NOISE else 0, sign, digits)}%"


def interval(lower: float | None, upper: float | None, sign: str = "") -> str:
    return ABSENT if lower is None and upper is None else f"{figure(lower, sign)} to {figure(upper, sign)}"


def counted(count: float, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{count:,.0f} {noun}" if round(count) == 1 else f"{count:,.0f} {noun}s"


def described(given: object) -> str:
    """What Python passed, for a message about a wrong call: its type and size, and none of its values."""
    library, name = type(given).__module__.partition(".")[0], type(given).__name__
    kind = name if library == "builtins" else f"{library} {name}"
    kind = f"{'an' if kind[0] in 'aeiou' else 'a'} {kind}"
    if shape := getattr(given, "shape", None):
        return f"{kind} of shape {tuple(shape)}"
    return f"{kind} of {counted(len(given), 'item')}" if isinstance(given, list | tuple | set | dict) else kind
