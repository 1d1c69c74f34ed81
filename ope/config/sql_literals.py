"""Where an expression's columns meet quoted literals, which says whether a column of a CSV is text or numbers."""

from collections.abc import Iterator
from dataclasses import dataclass

from ope.config.sql import FUNCTIONS, parsed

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


@dataclass(frozen=True)
class Meeting:
    """Columns that meet quoted literals, or a function of text. Both are given by their tokens' places."""

    columns: dict[int, str]
    literals: dict[int, str]  # without their quotes
    needs_text: bool  # If not, numbers would do as well.
    is_ordered: bool  # whether it matters which is the greater


def meetings(expression: str) -> Iterator[Meeting]:
    tokens = list(parsed(expression))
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
        so_far: list[tuple[str, list[int]]] = [("", [])]
        for place in places:
            word, term = words[place], so_far[-1][1]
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
                so_far.append((word, []))
            else:
                term.append(place)
        return so_far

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
