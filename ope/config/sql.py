"""SQL expressions on one row. Whatever is not known to read only the row is refused, before Polars sees it."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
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

_ORDERING = frozenset(["<", ">", "<=", ">=", "between", "greatest", "least"])
_MATCHING = frozenset(["like", "ilike", "regexp", "rlike", "~", "~*", "!~", "!~*"])
_COMPARING = _MATCHING | {"=", "==", "<>", "!=", "<=>", "<", ">", "<=", ">=", "between", "in", "is"}
_ARITHMETIC = frozenset(["+", "-", "*", "/", "%", "::"])
_CUTTING = frozenset(["left", "right", "split_part", "substr", "substring"])  # Only their first argument is text.
_OF_TEXT = frozenset(
    """char_length concat concat_ws ends_with length lower ltrim position regexp_like replace rtrim starts_with strpos
    strptime trim upper""".split()  # noqa: SIM905
)
_MAKING_TEXT = _MATCHING | _CUTTING | _OF_TEXT | {"||", "text", "varchar", "char", "string"}
_CHOOSING = frozenset(["coalesce", "greatest", "ifnull", "least", "nullif"])  # They give one of their arguments.

Token = tuple[str, str | None]  # its text, and the column that it names, if any


def columns_of(expression: str) -> list[str]:
    """The columns that the expression reads. Raises ConfigError if it might read anything else."""
    return list(dict.fromkeys(column for _, column in _parsed(expression) if column))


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

    return " ".join(spelled(*changes.get(place, token)) for place, token in enumerate(_parsed(expression)))


def reads_whole_lists(expression: str) -> bool:
    return any(
        token == "[" or (token.lower().startswith("array_") and not column) for token, column in _parsed(expression)
    )


@dataclass(frozen=True)
class Meeting:
    """Columns that meet quoted literals, or a function of text. Both are given by their tokens' places."""

    columns: dict[int, str]
    literals: dict[int, str]  # without their quotes
    needs_text: bool  # If not, numbers would do as well.
    is_ordered: bool  # whether it matters which is the greater


def meetings(expression: str) -> Iterator[Meeting]:
    tokens = list(_parsed(expression))
    words = ["" if column else token.lower() for token, column in tokens]
    for places in _operands(words):
        columns = {place: column for place in places if (column := tokens[place][1])}
        literals = {place: tokens[place][0][1:-1] for place in places if words[place].startswith("'")}
        said = {words[place] for place in places}
        needs_text = bool(said & _MAKING_TEXT)
        if columns and (literals or needs_text) and not said & (_ARITHMETIC - {"::"} if needs_text else _ARITHMETIC):
            yield Meeting(columns, literals, needs_text, bool(said & _ORDERING))


def _operands(words: list[str]) -> list[list[int]]:
    """The places of the tokens, in groups whose values are of one type. A column's word is empty."""
    groups: list[list[int]] = []
    places = iter(range(len(words)))

    def terms() -> list[tuple[str, list[int]]]:
        """Up to the closing bracket, each with the word that began it."""
        found: list[tuple[str, list[int]]] = [("", [])]
        for place in places:
            word, term = words[place], found[-1][1]
            said = [words[each] for each in term]
            if word in (")", "]", "end"):
                break
            if word in ("(", "[", "case"):
                is_call = word == "(" and said and said[-1] in FUNCTIONS
                is_index = word == "[" and said == [*said[:-1], ""]
                term += bracket(term.pop() if is_call else place if is_index or word == "case" else None, terms())
            elif word in (",", "or", "xor", "when", "then", "else") or (
                word == "and" and said.count("and") == said.count("between")
            ):
                found.append((word, []))
            else:
                term.append(place)
        return found

    def bracket(opener: int | None, inside: list[tuple[str, list[int]]]) -> list[int]:
        """Settles the groups that end here, and gives the tokens that make up the bracket's own value."""
        name, own = ("", []) if opener is None else (words[opener], [opener])
        value: list[int] = [] if name in _MAKING_TEXT else [*own]
        subject = inside[0][1] if name == "case" else []
        for number, (before, term) in enumerate(inside):
            is_value = not name or name in _CHOOSING or before in ("then", "else")
            is_value |= (name == "if" and number > 0) or (name == "array_get" and number == 0)
            if name in _OF_TEXT or (name in _CUTTING and number == 0):
                groups.append(term + own)
            elif is_value and not any(words[place] in _COMPARING for place in term):
                value += term
            elif (subject and before == "when") or name == "array_contains":
                subject += term
            elif term is not subject:
                groups.append(term)
        groups.append(subject)
        return value

    outermost = [term for _, term in terms()]
    return groups + outermost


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


def _parsed(expression: str) -> Iterator[Token]:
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
