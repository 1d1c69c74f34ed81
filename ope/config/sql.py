"""SQL expressions on one row. Whatever is not known to read only the row is refused, before Polars sees it."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated

from pydantic import AfterValidator

from ope.errors import ConfigError, nearest, require

_TOKEN = re.compile(
    r"""\s*( '(?!'')(?:[^'\\]|\\[^']|'')*' | "(?:[^"]|"")+" | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w'"])
    | [^\W\d]\w*(?![\w'"]) | (?!--|/\*)(?:<=>|<>|!=|<=|>=|==|::|\|\||!?~\*?|[-+*/%<>=(),.\[\]]) )""",
    re.VERBOSE,
)
_KEYWORDS = frozenset(
    """all and any array as between both case distinct else end escape false for from ilike in is leading like not null
    or precision regexp rlike then trailing true when xor""".split()  # noqa: SIM905
)
_BEYOND_THE_ROW = frozenset(
    """select over filter within values table with join union exists current_date current_time
    current_timestamp""".split()  # noqa: SIM905
)
FUNCTIONS = frozenset(
    """abs acos array_contains array_get array_length array_lower array_mean array_sum array_upper asin atan
    atan2 cast cbrt ceil ceiling char_length coalesce concat concat_ws cos date date_part date_trunc div
    ends_with exp extract floor greatest if ifnull least left length ln log log10 log1p log2 lower ltrim mod
    nullif pi position pow power regexp_like replace right round rtrim sign sin split_part sqrt starts_with
    strftime strpos strptime substr substring tan timestamp trim try_cast upper""".split()  # noqa: SIM905
)

Token = tuple[str, str | None]  # its text, and the column that it names, if any


def columns_of(expression: str) -> list[str]:
    """The columns that the expression reads. Raises ConfigError if it might read anything else."""
    return list(dict.fromkeys(column for _, column in parsed(expression) if column))


def _checked(expression: str) -> str:
    columns_of(expression)
    return expression


Sql = Annotated[str, AfterValidator(_checked)]


def renamed(expression: str, rename: Callable[[str], str], changes: Mapping[int, Token]) -> str:
    """The expression with other names for its columns, after the tokens at some places have been changed."""

    def spelled(token: str, column: str | None) -> str:
        if column:
            return '"{}"'.format(rename(column).replace('"', '""'))
        # Polars takes 0.2 for a decimal, which rounds and refuses to divide by zero, and 0.2e0 for a float.
        return f"{token}e0" if re.fullmatch(r"\d*\.\d+", token) else token

    return " ".join(spelled(*changes.get(place, token)) for place, token in enumerate(parsed(expression)))


def reads_whole_lists(expression: str) -> bool:
    words = (token.lower() for token, column in parsed(expression) if not column)
    return any(word in ("[", "any", "all") or word.startswith("array_") for word in words)


def searched_columns(expression: str) -> list[str]:
    """Those that stand first in the brackets of `any` or `all`."""
    tokens = list(parsed(expression))
    pairs = zip(tokens, tokens[2:], strict=False)
    return [column for (word, named), (_, column) in pairs if column and not named and word.lower() in ("any", "all")]


def _tokens(expression: str) -> list[str]:
    tokens, place, text = [], 0, expression.strip()
    while place < len(text):
        token = _TOKEN.match(text, place)
        if not token:
            raise ConfigError(
                f"{expression!r} cannot be read from {text[place:].strip()[:20]!r} on; give one SQL expression."
            )
        tokens.append(token[1])
        place = token.end()
    return tokens


def parsed(expression: str) -> Iterator[Token]:
    tokens, depth = _tokens(expression), 0
    words = ["", "", *map(str.lower, tokens), ""]
    own_row = "an expression reads only its own row: no files, tables, subqueries, aggregates, windows or clocks"
    for token, earlier, before, word, after in zip(tokens, words, words[1:], words[2:], words[3:], strict=False):
        depth += (token == "(") - (token == ")")
        require(depth >= 0, f"{expression!r} closes a bracket that it did not open.")
        opens_query = word in _BEYOND_THE_ROW or (before, word) == ("(", "from")
        require(
            not opens_query, f"{expression!r} has {token!r}, but {own_row}. Put a column of that name in double quotes."
        )
        is_name = re.match(r'[^\W\d]|"', token) and word not in _KEYWORDS
        is_type = before in ("as", "::") or after.startswith("'") or (earlier, before) == ("extract", "(")
        if not is_name or is_type or (before == "." and after != "("):
            yield token, None
        elif after == "(":
            require(word in FUNCTIONS, f"{expression!r} calls {token}, but {own_row}.{nearest(word, FUNCTIONS)}")
            yield token, None
        else:
            yield token, token[1:-1].replace('""', '"') if token.startswith('"') else token
    require(tokens and not depth, f"{expression!r} is empty, or leaves a bracket open.")
