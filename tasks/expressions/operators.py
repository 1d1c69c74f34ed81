"""Working out each term of an expression from its operands. Polars' SQL computes, once the types have been chosen."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import polars as pl

from ope.config.sql import FUNCTIONS, NULL, Term
from ope.tasks.expressions.common_types import alike, comparable, holds_times, in_common_type, may_mean_numbers
from ope.tasks.expressions.values import (
    Misfit,
    Value,
    first_bad,
    flags,
    in_one_zone,
    is_mostly_numbers,
    laid_out,
    listed,
    numbers,
    of_cells,
    owners,
    side_by_side,
    text,
    times,
    whole_lists,
)

_EQUALITIES = ("=", "<>", "<=>", "in")
_ORDERINGS = ("<", "<=", ">", ">=")
_ON_TEXT = {"like": "LIKE", "ilike": "ILIKE", "~": "~", "~*": "~*", "concatenate": "||"}
_NUMBER_TYPES = re.compile(r"U?(TINY|SMALL|BIG)?INT|U?INT\d+|FLOAT|DOUBLE|DECIMAL")


@dataclass(frozen=True)
class Evaluator:
    """Works out terms on one batch's columns. An operator on lists applies to each of their items."""

    columns: Mapping[str, Value]
    height: int
    timezone: str
    by_item: bool  # whether the result is wanted for each item of a slate

    def __call__(self, term: Term) -> Value:
        name = term.operator
        if name == "column":
            return self.columns[term.detail]
        if name in ("constant", "set"):
            return _constant(term.detail if name == "set" else [term.detail])
        if name == "interval":
            return self._sql("INTERVAL {0}", [_constant([term.detail])])
        operands = list(map(self, term.operands))
        if name.startswith("array"):
            return self._on_lists(name, operands)
        if name == "<=>" and term.operands[1] == NULL:
            return self._sql("{0} IS NULL", [operands[0] if self.by_item else whole_lists(operands[0])])
        if name in ("case", "coalesce") and any(each.operator == "array" for each in term.operands):
            return self._choose_lists(name, operands)
        return self._operate(term, side_by_side(operands))

    def _operate(self, term: Term, operands: list[Value]) -> Value:
        name = term.operator
        if name in (*_EQUALITIES, *_ORDERINGS):
            return self._compare(name, *operands)
        if name in ("+", "-", "*", "/", "%"):
            return self._calculate(name, operands)
        if name in ("and", "or", "xor", "not"):
            return self._connect(name, [flags(each) for each in operands])
        if name in ("case", "coalesce", "greatest", "least"):
            return self._choose(name, operands)
        if name in ("cast", "try_cast"):
            return self._cast(name, operands[0], term.detail)
        if name == "field":
            holder = operands[0]
            if holder.cells.dtype != pl.Struct:
                raise Misfit(f"it asks for the field {term.detail!r} of a single value", "Correct the expression.")
            return replace(of_cells(holder.cells.struct.field(term.detail), term.detail), bad=holder.bad)
        if name in _ON_TEXT:
            return self._sql(f"{{0}} {_ON_TEXT[name]} {{1}}", [text(each) for each in operands])
        readers: dict[str, Callable[[Value], Value]] = {"n": numbers, "i": _whole, "t": text, "d": times}
        letters = FUNCTIONS[name].ljust(len(operands), FUNCTIONS[name][-1])
        operands = [readers[letter](each) for letter, each in zip(letters, operands, strict=False)]
        if name in ("pow", "power"):
            operands = [each.holding(each.cells.cast(pl.Float64)) for each in operands]
        return self._sql(_call(name, len(operands)), operands)

    def _sql(self, template: str, operands: Sequence[Value]) -> Value:
        """The template names its operands by their places. Some functions take only literals, so those stay such."""
        height = next((len(each.cells) for each in operands if not each.is_constant), 1)
        columns, spelled, is_call = {}, [], template.endswith(")")
        for place, operand in enumerate(operands):
            if operand.is_constant and operand.cells.dtype in (pl.String, pl.Null, *([pl.Int64] if is_call else [])):
                spelled.append(_literal(operand.cells[0]))
            else:
                spelled.append(f"v{place}")
                columns[f"v{place}"] = operand.cells.new_from_index(0, height) if operand.is_constant else operand.cells
        result = pl.DataFrame(columns).select(pl.sql_expr(template.format(*spelled))).to_series()
        return _outcome(result, operands)

    def _calculate(self, operator: str, operands: list[Value]) -> Value:
        """Whole numbers stay exact as far as 128 bits go, and are floats beyond, so that nothing wraps around."""
        if operator in "+-" and any(holds_times(each) for each in operands):
            operands = [times(each) if each.is_text else each for each in operands]
            return self._sql(f"{{0}} {operator} {{1}}", in_one_zone(operands, self.timezone))
        if any(each.cells.dtype == pl.Duration for each in operands):
            return self._sql(f"{{0}} {operator} {{1}}", operands)
        operands = [numbers(each) for each in operands]
        dtype: type[pl.DataType] = pl.Float64
        if operator != "/" and all(each.cells.dtype.is_integer() for each in operands):
            largest = prod(_magnitude(each.cells) + 1 for each in operands)  # It bounds a sum too.
            dtype = pl.Int64 if largest < 2**63 else pl.Int128 if largest < 2**127 else pl.Float64
        return self._sql(f"{{0}} {operator} {{1}}", [each.holding(each.cells.cast(dtype)) for each in operands])

    def _connect(self, name: str, operands: list[Value]) -> Value:
        """A bad cell does not count in a row that another operand decides."""
        if name == "not":
            return _outcome(~operands[0].cells, operands)
        cells = operands[0].cells
        for each in operands[1:]:
            cells = cells & each.cells if name == "and" else cells | each.cells if name == "or" else cells ^ each.cells
        outcome = _outcome(cells, operands)
        if outcome.bad is None or name == "xor":
            return outcome
        bad = outcome.bad
        for each in operands:
            decides = (each.cells == (name == "or")).fill_null(False)
            decides = decides if each.bad is None else decides & each.bad.is_null()
            bad = _unless(decides, bad)
        return replace(outcome, bad=bad)

    def _compare(self, operator: str, left: Value, right: Value) -> Value:
        def compared(one: Value, other: Value) -> Value:
            if operator != "in":
                return self._sql(f"{{0}} {operator} {{1}}", [one, other])
            cells, members = in_common_type(one.cells, other.cells)
            return _outcome(cells.is_in(members.implode()), [one])

        is_ordered = operator in _ORDERINGS
        outcome = compared(*comparable([left, right], is_ordered, self.timezone))
        column, quoted = (right, left) if left.is_constant else (left, right)
        if column.is_untyped and column.is_text and quoted.is_quoted and may_mean_numbers(quoted, column, is_ordered):
            as_numbers = compared(numbers(left), numbers(right)).cells
            is_read = numbers(column).cells.is_not_null()
            if len(differing := ((outcome.cells != as_numbers) & is_read).arg_true()):
                raise Misfit(
                    f"{column.cells[differing[0]]!r} in {column.name or 'a column'} meets a quoted number, "
                    "which gives one result as text and another as numbers",
                    "Drop the quotes to compare numbers, or write cast(column as text) to compare text.",
                    differing[0] if column.lengths is None else owners(column.lengths)[differing[0]],
                )
        return outcome

    def _choose(self, name: str, operands: list[Value]) -> Value:
        """`case`, `coalesce`, `greatest` and `least` give one of their operands."""
        conditions = [flags(each) for each in operands[:-1:2]] if name == "case" else []
        options = [*operands[1::2], operands[-1]] if name == "case" else operands
        is_ordered = name in ("greatest", "least")
        options = comparable(options, is_ordered, self.timezone) if is_ordered else alike(options, self.timezone)
        if name == "case":
            count = len(conditions)
            branches = " ".join(f"WHEN {{{place}}} THEN {{{count + place}}}" for place in range(count))
            template = f"CASE {branches} ELSE {{{2 * count}}} END"
        else:
            template = _call(name, len(options))
        outcome = self._sql(template, [*conditions, *options])
        columns = [each for each in options if not each.is_constant]
        is_untyped = bool(columns) and all(each.is_untyped for each in columns)
        bad = _bad_on_the_way(conditions, options) if name == "case" and outcome.bad is not None else outcome.bad
        name, mark = " or ".join(each.name for each in columns if each.name), columns[0].mark if columns else "."
        return replace(outcome, name=name, is_untyped=is_untyped, mark=mark, bad=bad)

    def _choose_lists(self, name: str, operands: list[Value]) -> Value:
        """As in coalesce(clicked, array[]), the choice is between whole lists, whose lengths may differ."""
        places = [*range(1, len(operands), 2), len(operands) - 1] if name == "case" else range(len(operands))
        options = alike([listed(operands[place], self.height) for place in places], self.timezone)
        for place, option in zip(places, options, strict=True):
            operands[place] = whole_lists(option)
        chosen = self._choose(name, operands)
        return laid_out(chosen.cells, chosen)

    def _cast(self, name: str, value: Value, target: str) -> Value:
        if target in ("TEXT", "VARCHAR", "CHAR") or target.startswith(("VARCHAR(", "CHAR(")):
            return text(value)
        if target == "BOOLEAN" and value.is_text:
            read = flags(value)
        elif _NUMBER_TYPES.match(target) and value.is_text:
            read = numbers(value)
        else:
            read = times(value) if target in ("DATE", "TIMESTAMP", "DATETIME") and value.is_text else value
        cast = self._sql(f"{name}({{0}} AS {target})", [read])
        return replace(cast, bad=value.bad) if name == "try_cast" else cast

    def _on_lists(self, name: str, operands: list[Value]) -> Value:
        if name == "array":
            items = alike([whole_lists(each) for each in operands], self.timezone)
            if not items:
                return Value(pl.Series(dtype=pl.Null), lengths=pl.zeros(self.height, pl.UInt32, eager=True))
            cells = pl.select(pl.concat_list(pl.lit(self.in_every_row(each)) for each in items)).to_series()
            return laid_out(cells, Value(cells, bad=first_bad(each.bad for each in items)))
        lists, *others = listed(operands[0], self.height), *operands[1:]
        if name == "array_contains":
            return self._contains(lists, others[0])
        if name in ("array_sum", "array_mean") or (name in ("array_lower", "array_upper") and is_mostly_numbers(lists)):
            lists = numbers(lists)
            lists = lists.holding(lists.cells.cast(pl.Float64))
        if name == "array_length":
            assert lists.lengths is not None
            return Value(lists.lengths)
        arguments = side_by_side([whole_lists(lists), *map(_whole, others)])
        outcome = self._sql(_call(name, len(operands)), arguments)
        outcome = replace(outcome, name=lists.name, is_untyped=lists.is_untyped)
        return laid_out(outcome.cells, outcome) if outcome.lengths is None else outcome

    def _contains(self, lists: Value, sought: Value) -> Value:
        """Whether the row's list holds the value, or each of its items. A missing list holds nothing."""
        lists, sought = comparable([lists, sought], is_ordered=False, timezone=self.timezone)
        items, cells = in_common_type(lists.cells, self.in_every_row(sought))
        assert lists.lengths is not None
        whole = whole_lists(replace(lists, cells=items, lengths=lists.lengths.fill_null(0)))
        return self._sql("{1} = ANY({0})", side_by_side([whole, replace(sought, cells=cells, is_constant=False)]))

    def in_every_row(self, value: Value) -> pl.Series:
        return value.cells.new_from_index(0, self.height) if value.is_constant else value.cells


def _constant(values: Sequence[object]) -> Value:
    if all(type(each) is int for each in values):
        is_long = any(abs(each) >= 2**63 for each in values)  # type: ignore[arg-type]
        return Value(pl.Series(values, dtype=pl.Int128 if is_long else pl.Int64), is_constant=True)
    cells = pl.Series(values, strict=False)
    return Value(cells.str.normalize("NFC") if cells.dtype == pl.String else cells, is_constant=True)


def _whole(value: Value) -> Value:
    value = numbers(value)
    return value.holding(value.cells.cast(pl.Int64))


def _literal(value: str | int | None) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else str(value)


def _call(name: str, count: int) -> str:
    return f"{name}({', '.join(f'{{{place}}}' for place in range(count))})"


def _outcome(cells: pl.Series, operands: Sequence[Value]) -> Value:
    """What is worked out from these operands has their shape, and their bad cells."""
    lengths = next((each.lengths for each in operands if each.lengths is not None), None)
    is_constant = all(each.is_constant for each in operands)
    if len(cells) == 1 and not is_constant:  # Polars folds such terms as coalesce(1, x) to a constant.
        cells = cells.new_from_index(0, next(len(each.cells) for each in operands if not each.is_constant))
    return Value(cells, is_constant=is_constant, lengths=lengths, bad=first_bad(each.bad for each in operands))


def _unless(rows: pl.Series, bad: pl.Series) -> pl.Series:
    return pl.select(pl.when(~pl.lit(rows)).then(bad)).to_series()


def _bad_on_the_way(conditions: Sequence[Value], options: Sequence[Value]) -> pl.Series:
    """The bad cells that a `case` reads in each row, so that it can guard against them."""
    *taken, otherwise = (pl.lit(each.bad, pl.String) for each in options)
    for condition, option in reversed(list(zip(conditions, taken, strict=True))):
        chosen = pl.when(pl.lit(condition.cells)).then(option).otherwise(otherwise)
        otherwise = pl.coalesce(pl.lit(condition.bad, pl.String), chosen)
    height = max(len(each.cells) for each in (*conditions, *options))
    bad = pl.select(otherwise).to_series()
    return bad if len(bad) == height else bad.new_from_index(0, height)


def _magnitude(whole: pl.Series) -> int:
    return max((abs(end) for end in (whole.min(), whole.max()) if isinstance(end, int)), default=0)
