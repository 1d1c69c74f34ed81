"""What is worked out from each row: the `where` condition, rewards' expressions, and winsorized values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from ope._base import total
from ope.config import sql
from ope.config.rewards import Reward
from ope.config.source import Source
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data import sequences
from ope.data.columns import Column, Kind
from ope.errors import Check, ConfigError, Finding, InputError, nearest
from ope.formatting import percent
from ope.summarise import Days
from ope.tasks.candidates.action_sets import items_of
from ope.tasks.candidates.scores import as_lists
from ope.tasks.expressions import values
from ope.tasks.expressions.operators import Evaluator
from ope.tasks.expressions.values import Misfit, Value
from ope.tasks.scan.scan_log import ScanLog
from ope.tasks.sources import Part, column_names
from ope.tasks.sources.coerce import as_number, decimal_mark
from ope.tasks.sources.faults import first_line

FILTERED = "filtered"  # how the counts name the rows that fail `where`
_FAILS = "@fails_where"


def _alias(column: str) -> str:
    return f"@sql:{column}"


def inputs(*expressions: str | None) -> dict[str, Column]:
    """The columns that these expressions read."""
    names = (name for expression in expressions if expression for name in sql.columns_of(expression))
    return {_alias(name): Column(name, Kind.CELL) for name in names}


def refuse_biased_filter(study: Study) -> None:
    """Weights correct for which actions were taken, but not for which rows were then kept."""
    logs = study.logs
    roles: dict[object, str] = {
        each.target: "a candidate's probability of the action" for each in study.candidates.values()
    }
    roles |= dict.fromkeys((logs.propensity, logs.mixture_propensity), "production's probability of the action")
    roles |= {logs.embedding: "the action's category", logs.drop_probability: "set after the outcome was known"}
    roles |= dict.fromkeys((logs.place, *logs.terminal), f"different within one {logs.unit}")
    for name, reward in study.rewards.items():
        roles |= dict.fromkeys(reward.columns(name), f"part of the reward {name!r}")
        roles[reward.q_logged] = "a prediction for the action"
    roles[logs.action] = "the action"
    barred = {plain_name(column): role for column, role in roles.items() if isinstance(column, str)}
    for column in sql.columns_of(logs.where) if logs.where else ():
        if role := barred.get(plain_name(column)):
            message = (
                f"logs.where reads {column!r}, which is {role}. A filter on the action, or on anything that follows "
                "from it, keeps different rows under each policy, and so biases the answer."
            )
            remedy = "Filter only on what was known before the decision. To redefine a reward, use its expression."
            raise ConfigError(Finding("where", message, remedy))


@dataclass(frozen=True)
class Formulas:
    """Works out expressions on a source's batches, which hold their `inputs`. `key` names one in messages."""

    source: Source
    parts: Sequence[Part]
    timezone: str

    def meets(self, key: str, condition: str, rows: pl.DataFrame) -> pl.Series:
        """Whether each row meets the condition. A cell that keeps it from being judged is an error."""
        meets, bad = self.judged(key, condition, rows)
        if bad is not None:
            first = bad.is_not_null().arg_true()[0]
            raise self._fault(key, rows, Misfit(bad[first], "Correct that cell, or read it with try_cast.", first))
        return meets

    def judged(self, key: str, condition: str, rows: pl.DataFrame) -> tuple[pl.Series, pl.Series | None]:
        """Whether each row meets the condition, and the cells, if any, that keep it from being judged."""
        meets = self._value(key, condition, rows, values.flags, by_item=False)
        if meets.lengths is not None:
            misfit = Misfit("it gives a list, not true or false", "Search a list with value = any(list).")
            raise self._fault(key, rows, misfit)
        return meets.cells.fill_null(False), meets.bad

    def reward(self, name: str, expression: str, rows: pl.DataFrame, by_item: bool) -> list[pl.Series]:
        """The reward's columns, as a reader would give them: NaN where a cell is bad, and that cell beside it."""
        alias = c.reward(name)
        number = self._value(f"rewards.{name}.expression", expression, rows, values.numbers, by_item)
        cells = number.cells.cast(pl.Float64)
        number = values.whole_lists(number.holding(cells if number.bad is None else _nan_at(number.bad, cells)))
        return [number.cells.alias(alias), *([] if number.bad is None else [number.bad.alias(c.unparsed(alias))])]

    def _value(
        self, key: str, expression: str, rows: pl.DataFrame, read: Callable[[Value], Value], by_item: bool
    ) -> Value:
        try:
            columns = {name: self._column(name, rows, by_item) for name in sql.columns_of(expression)}
            if not expression.isascii():  # Unicode has two spellings of "ö", and macOS writes the other.
                texts = {name: each for name, each in columns.items() if each.is_text}
                columns |= {name: each.holding(each.cells.str.normalize("NFC")) for name, each in texts.items()}
            evaluator = Evaluator(columns, rows.height, self.timezone, by_item)
            value = read(evaluator(sql.parsed(expression)))
        except Misfit as misfit:
            raise self._fault(key, rows, misfit) from None
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            types = ", ".join(f"{name} is {rows[_alias(name)].dtype}" for name in sql.columns_of(expression))
            raise self._fault(key, rows, Misfit(first_line(error), f"Correct the expression; here {types}.")) from None
        bad = value.bad if value.bad is not None and value.bad.count() else None
        return replace(value, cells=evaluator.in_every_row(value), is_constant=False, bad=bad)

    def _column(self, name: str, rows: pl.DataFrame, may_spell_lists: bool) -> Value:
        alias = _alias(name)
        if alias not in rows.columns:
            hint = nearest(name, column_names(self.source, self.parts[rows[c.PART][0]]))
            raise Misfit(f"there is no column {name!r}.{hint}", "Put text in 'single quotes'.")
        if self.source.time and plain_name(name) == plain_name(self.source.time):
            return Value(rows[c.TIME].dt.convert_time_zone(self.timezone).dt.replace_time_zone(None), name)
        value = values.of_cells(rows[alias], name)
        if (marks := rows.get_column(c.untyped(alias), default=None)) is not None:
            is_one_mark = not marks.has_nulls() and (marks == marks[0]).all()
            value = replace(value, is_untyped=True, mark=marks[0] if is_one_mark else None)
        elif value.is_text:
            value = replace(value, mark=self.source.decimal or decimal_mark([value.cells], "."))
        return values.with_lists(value) if may_spell_lists else value

    def _fault(self, key: str, rows: pl.DataFrame, misfit: Misfit) -> InputError:
        row = rows.row(misfit.row or 0, named=True)
        number = row.get(c.SOURCE_ROW, row[c.ROW])
        place = f", {'from row' if misfit.row is None else 'row'} {number:,}" if number else ""
        ending = "" if str(misfit).endswith((".", "?")) else "."
        message = f"{key} fails on {self.parts[row[c.PART]].name}{place}: {misfit}{ending}"
        return InputError(Finding("expression", message, misfit.remedy))


def _nan_at(bad: pl.Series, numbers: pl.Series) -> pl.Series:
    return numbers.set(bad.is_not_null(), float("nan"))


def without_inputs(rows: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([column for column in rows if not column.name.startswith(_alias(""))])


def with_formulas(study: Study, parts: Sequence[Part], rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with their rewards in place of the inputs. Those that fail `where` are only marked as yet."""
    logs, added = study.logs, []
    formulas = Formulas(logs, parts, study.window.timezone)
    if logs.where:
        meets, bad = formulas.judged("logs.where", logs.where, rows)
        fails = ~meets if bad is None else (~meets).set(bad.is_not_null(), None)
        added += [fails.alias(_FAILS), *([] if bad is None else [bad.alias(c.UNDECIDED)])]
    for name, reward in study.rewards.items():
        if reward.expression:
            added += formulas.reward(name, reward.expression, rows, by_item=bool(logs.shown))
    return without_inputs(rows).hstack(added)


def _with_items(lists: pl.Series, items: pl.Series) -> pl.Series:
    """The same lists with other items. Those that are missing stay so."""
    return values.as_lists(items, lists.list.len())


def without_filtered(rows: pl.DataFrame, log: ScanLog, parts: Sequence[Part], unit: str) -> pl.DataFrame:
    """The rows that meet `where`. An episode or slate meets it whole or not at all."""
    fails = rows[_FAILS]
    if fails.has_nulls():  # A row that could not be judged goes the way of its unit, or else on to be reported.
        unit_fails = pl.col(_FAILS).any().over(sequences.NUMBER) if sequences.NUMBER in rows.columns else False
        fails = rows.select(pl.col(_FAILS).fill_null(unit_fails)).to_series()
    if sequences.FIRST in rows.columns and len(cuts := (~rows[sequences.FIRST] & (fails != fails.shift())).arg_true()):
        message = (
            f"logs.where keeps some rows of one {unit} and not others, as at row {rows[c.ROW][cuts[0]]:,} of "
            f"{parts[rows[c.PART][cuts[0]]].name}. "
            "What differs there may follow from the actions, which biases the answer."
        )
        raise InputError(Finding("where", message, f"Filter only on what was known before the {unit} began."))
    return log.leave_out(rows.drop(_FAILS), fails, FILTERED)


def with_numbers(rows: pl.DataFrame, name: str, mark: str) -> pl.DataFrame:
    """A reward beside `shown` is read as it comes, but text cannot be winsorized."""
    if (alias := c.reward(name)) not in rows.columns:
        return rows
    lists = as_lists(rows[alias])
    values = rows[alias] if lists is None else items_of(lists)
    if values.dtype.is_numeric() or values.dtype.is_nested() or values.dtype in (pl.Boolean, pl.Null):
        return rows
    numbers, unparsed = as_number(values, mark, rows[c.ROW])
    if lists is not None:
        numbers = _with_items(lists, numbers)
        unparsed = None if unparsed is None else _with_items(lists, unparsed).list.drop_nulls().list.first()
    rows = rows.with_columns(numbers.alias(alias))
    return rows if unparsed is None else rows.with_columns(unparsed.alias(c.unparsed(alias)))


def winsorized(rows: pl.DataFrame, name: str, cap: float, log: ScanLog) -> pl.DataFrame:
    if (alias := c.reward(name)) not in rows.columns:
        return rows
    listed = rows[alias].dtype.is_nested()
    value = pl.element() if listed else pl.col(alias)
    number = value.cast(pl.Float64, strict=False)
    above = ((number > cap) & number.is_not_nan()).fill_null(False)
    capped = pl.when(above).then(cap).otherwise(value)
    changed, values = above.cast(pl.Int64), pl.lit(1)
    if listed:
        lists = pl.col(alias).cast(pl.List(pl.Float64), strict=False)
        capped, changed, values = lists.list.eval(capped), lists.list.eval(above).list.sum(), lists.list.len()
    counted = pl.col(c.LEFT_OUT).is_null() if c.LEFT_OUT in rows.columns else pl.lit(True)
    for note, count in ((f"winsorized {name} values", changed), (f"{name} values", values)):
        log.note(rows, rows.with_columns((count * counted).alias(note))[note], note)
    return rows.with_columns(capped.alias(alias))


def winsorizing_checks(rewards: Mapping[str, Reward], days: Days) -> Iterator[Check]:
    notes = total(day.logged.notes for day in days.values()) or {}
    for name, reward in rewards.items():
        if values := notes.get(f"{name} values"):
            above = notes.get(f"winsorized {name} values", 0)
            yield Check(
                check="winsorized",
                column=name,
                kind="watch",
                severity="warning",
                observed=above / values,
                message=f"{percent(above / values)} of the {name} values ({above:,} of {values:,}) were winsorized: "
                f"they lie above {reward.winsorize_at:g}, and count as that.",
                remedy="The verdict is about the winsorized metric. Raise winsorize_at if the larger values matter.",
            )
