"""SQL expressions on one row, as trees of `Term`s. Whatever is not known to read only the row is refused."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator

from ope.errors import ConfigError, nearest, require

# Each function, with what its arguments are read as: n a number, i a whole number, t text, d a date or time, l a list
# and v any value. The last letter stands for any further arguments too.
FUNCTIONS = {
    name: arguments
    for arguments, names in {
        "n": "abs acos asin atan atan2 cbrt ceil ceiling div exp floor ln log log10 log1p log2 mod pi pow power sign "
        "sin cos sqrt tan",
        "ni": "round",
        "t": "char_length concat concat_ws date ends_with length lower ltrim position regexp_like replace rtrim "
        "starts_with strpos strptime timestamp trim upper",
        "ti": "left right substr substring",
        "tti": "split_part",
        "td": "date_part date_trunc extract",
        "dt": "strftime",
        "l": "array_length array_lower array_mean array_sum array_upper",
        "li": "array_get",
        "lv": "array_contains",
        "v": "cast coalesce greatest if ifnull least nullif try_cast",
    }.items()
    for name in names.split()
}
MAX_DEPTH = 200

# By the parser's name for each node.
_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "dpipe": "concatenate"},
    **{"eq": "=", "neq": "<>", "nullsafeeq": "<=>", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="},
    **{"like": "like", "ilike": "ilike", "regexplike": "~", "regexpilike": "~*"},
}
_CONDITIONS = {"and", "or", "not", "in", "array_contains", *_OPERATORS.values()} - {*"+-*/%", "concatenate"}
_KEYWORDS = """ALL AND ANY AS BETWEEN CASE DISTINCT ELSE END FALSE FOR FROM ILIKE IN IS LIKE NOT OR OVER REGEXP RLIKE
    SELECT THEN TRUE WHEN XOR""".split()  # noqa: SIM905
_OWN_SYNTAX = ("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM")
_CALL = "()"  # added to a function's name, so that the parser does not know it and leaves it as it is
_XOR = "xor"  # the comment on an `and` that stands for this operator, which the parser lacks
_CLOCKS = ("current_date", "current_time", "current_timestamp")
_OWN_ROW = "an expression reads only its own row: no files, tables, subqueries, aggregates, windows or clocks"


@dataclass(frozen=True)
class Term:
    """An operator or function with its operands, or a leaf: a "column", a "constant", a "set" or an "interval"."""

    operator: str
    operands: tuple["Term", ...] = ()
    detail: Any = None  # a column's or field's name, a constant's value, a set's values, or the type of a cast

    def walk(self) -> Iterator["Term"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()


NULL = Term("constant")


def columns_of(expression: str) -> list[str]:
    """The columns that the expression reads. Raises ConfigError if it might read anything else."""
    return list(dict.fromkeys(term.detail for term in parsed(expression).walk() if term.operator == "column"))


def is_condition(expression: str) -> bool:
    """Whether the expression is true or false, whatever its columns hold."""
    return parsed(expression).operator in _CONDITIONS


def _checked(expression: str) -> str:
    parsed(expression)
    return expression


Sql = Annotated[str, AfterValidator(_checked)]


@lru_cache(maxsize=256)
def parsed(expression: str) -> Term:
    import sqlglot

    quoted = repr(expression if len(expression) < 200 else expression[:200] + "...")
    try:
        trees = sqlglot.Dialect().parser().parse(_tokens(expression), f"0 {expression}")
        require(len(trees) == 1 and trees[0], "is empty, or holds several statements; give one SQL expression.")
        return _term(trees[0], 0)
    except sqlglot.errors.SqlglotError as error:
        place = next((each.get("highlight") for each in getattr(error, "errors", ())), None)
        near = f" near {place!r}" if place else ""
        raise ConfigError(f"{quoted} cannot be read{near}; give one SQL expression, and close its quotes.") from None
    except RecursionError:
        raise ConfigError(f"{quoted} is nested too deeply; simplify it.") from None
    except ConfigError as error:
        raise ConfigError(f"{quoted} {error}") from None


def _tokens(expression: str) -> list[Any]:
    """Adjusted so that calls keep their names, and words of statements, such as "limit", may name columns.

    A dialect of our own could say the same, but sqlglot's compiled build cannot be subclassed.
    """
    from sqlglot import Parser, Tokenizer, TokenType

    operators = {"~": TokenType.RLIKE, "<=>": TokenType.NULLSAFE_EQ, "XOR": TokenType.AND}
    tokens = Tokenizer().tokenize(f"0 {expression}")  # As the first word, "show" or "call" would start a command.
    for before, token, after in zip(tokens, tokens[1:], [*tokens[2:], None], strict=False):
        word = token.text.upper()
        is_word = word.isidentifier() and token.token_type in (TokenType.VAR, Tokenizer.KEYWORDS.get(word))
        is_type = before.token_type in (TokenType.ALIAS, TokenType.DCOLON)
        token.comments = [_XOR] if is_word and word == "XOR" else []
        if word in operators and token.token_type not in (TokenType.STRING, TokenType.IDENTIFIER):
            token.token_type = operators[word]
        elif not is_word or word in _KEYWORDS or is_type:
            continue
        elif after and after.token_type == TokenType.L_PAREN and word not in _OWN_SYNTAX:
            token.token_type, token.text = TokenType.VAR, token.text + _CALL
        elif token.token_type not in Parser.TYPE_TOKENS:
            token.token_type = TokenType.VAR
    return tokens[1:]


def _term(node: Any, depth: int) -> Term:
    """The parser's node, in fewer operators: `between` as two comparisons, every `case` and `if` in one form."""
    require(depth < MAX_DEPTH, f"nests over {MAX_DEPTH} operations; simplify it.")
    node = node.unnest() if node.key == "paren" else node

    def of(*nodes: Any) -> tuple[Term, ...]:
        return tuple(_term(each, depth + 1) for each in nodes if each is not None)

    kind, given = node.key, node.args
    if leaf := _leaf(node):
        return leaf
    if given.get("negate"):
        return Term("not", (Term(_OPERATORS.get(kind, "<=>"), of(node.this, node.expression)),))
    match kind:
        case "eq" if node.expression.key == "any":
            return _among(*of(node.this, node.expression.this))
        case "neq" if node.expression.key == "anonymous" and node.expression.name.lower() == "all":
            require(len(node.expression.expressions) == 1, "gives all() other than one list.")
            return Term("not", (_among(*of(node.this, *node.expression.expressions)),))
        case "in" if node.expressions:
            return _among(of(node.this)[0], Term("array", of(*node.expressions)))
        case "and" | "or":
            if any(each.comments == [_XOR] for each in node.find_all(type(node))):
                return Term("xor" if node.comments == [_XOR] else kind, of(node.this, node.expression))
            return Term(kind, of(*node.flatten()))
        case "not":
            return Term("not", of(node.this))
        case "neg":
            (operand,) = of(node.this)
            is_number = operand.operator == "constant" and type(operand.detail) in (int, float)
            return Term("constant", detail=-operand.detail) if is_number else Term("-", (_constant(0), operand))
        case "is" | "nullsafeneq":
            same = Term("<=>", of(node.this, node.expression))
            return same if kind == "is" else Term("not", (same,))
        case "between":
            value, low, high = of(node.this, given["low"], given["high"])
            return Term("and", (Term(">=", (value, low)), Term("<=", (value, high))))
        case "case":
            branches: list[Term] = []
            for branch in given["ifs"]:
                condition, value = of(branch.this, branch.args["true"])
                branches += [Term("=", (*of(node.this), condition)) if node.this else condition, value]
            otherwise = of(given.get("default")) or (NULL,)
            return Term("case", (*branches, *otherwise))
        case "cast" | "trycast":
            target = node.to.expressions[0] if node.to.is_type("array") and node.to.expressions else node.to
            return Term("cast" if kind == "cast" else "try_cast", of(node.this), target.sql())
        case "array":
            return Term("array", of(*node.expressions))
        case "bracket" if len(node.expressions) == 1:
            return Term("array_get", of(node.this, *node.expressions))
        case "dot" if node.expression.key == "identifier":
            (holder,), name = of(node.this), node.expression.name
            is_path = holder.operator == "column"
            return Term("column", detail=f"{holder.detail}.{name}") if is_path else Term("field", (holder,), name)
        case "extract":
            return Term("date_part", (_constant(node.name.lower()), *of(node.expression)))
        case "strposition":
            return Term("strpos", of(node.this, given["substr"]))
        case "substring":
            return Term("substr", of(node.this, given.get("start"), given.get("length")))
        case "trim":
            text, *characters = of(node.this, given.get("expression"))
            for side in {"LEADING": "l", "TRAILING": "r"}.get(given.get("position"), "lr"):
                text = Term(f"{side}trim", (text, *characters))
            return text
        case "anonymous" if isinstance(node.this, str):
            return _call(node.this.lower().removesuffix(_CALL), of(*node.expressions))
    if kind in _OPERATORS:
        return Term(_OPERATORS[kind], of(node.this, node.expression))
    require(kind != "alias", f"cannot be read near {node.alias!r}; put a name with spaces in double quotes.")
    require(kind != "any", "may compare with a list only as = any(list) or <> all(list).")
    raise ConfigError(f"has {node.sql().replace(_CALL + '(', '(')[:60]!r}, but {_OWN_ROW}.")


def _constant(value: object) -> Term:
    return Term("constant", detail=value)


def _leaf(node: Any) -> Term | None:
    match node.key:
        case "column" if all(part.key == "identifier" for part in node.parts):
            is_clock = node.name.lower() in _CLOCKS and not node.this.quoted
            require(not is_clock, f"has {node.name!r}, but {_OWN_ROW}. Put a column of that name in double quotes.")
            return Term("column", detail=".".join(part.name for part in node.parts))
        case "literal" if node.is_string:
            return _constant(node.this)
        case "literal":
            require(
                re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", node.this), f"has {node.this}, which is no number."
            )
            return _constant(int(node.this) if re.fullmatch(r"\d{1,38}", node.this) else float(node.this))
        case "boolean" | "null":
            return _constant(node.this)
        case "interval" if node.this is not None and node.this.key == "literal":
            return Term("interval", detail=f"{node.this.name} {node.text('unit').lower()}".strip())
    return None


def _among(value: Term, options: Term) -> Term:
    """Whether the value is one of the options: a list that the row holds, or those that are written out."""
    if options.operator != "array" or not options.operands:
        return Term("array_contains", (options, value))
    kinds = {type(each.detail) if each.operator == "constant" else None for each in options.operands}
    if kinds <= {int, float} or kinds == {str}:
        return Term("in", (value, Term("set", detail=tuple(each.detail for each in options.operands))))
    return Term("or", tuple(Term("=", (value, each)) for each in options.operands))


def _call(name: str, arguments: tuple[Term, ...]) -> Term:
    require(name != "all", "may compare with a list only as = any(list) or <> all(list).")
    require(name in FUNCTIONS, f"calls {name}, but {_OWN_ROW}.{nearest(name, FUNCTIONS)}")
    count = {"pi": 0, "if": 3, "nullif": 2, "ifnull": 2, "mod": 2, "array_get": 2, "array_contains": 2}.get(name)
    fits = bool(arguments) if count is None else len(arguments) == count
    require(fits, f"gives {name} {len(arguments)} arguments, where it takes {'some' if count is None else count}.")
    if name == "nullif":
        return Term("case", (Term("=", arguments), NULL, arguments[0]))
    if name in ("date", "timestamp") and len(arguments) == 1:
        return Term("cast", arguments, name.upper())
    return Term({"if": "case", "ifnull": "coalesce", "mod": "%"}.get(name, name), arguments)
