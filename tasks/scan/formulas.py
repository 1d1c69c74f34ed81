"""What is worked out from each row: the `where` condition, rewards' expressions, and winsorized values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl
from polars import selectors

from ope._base import total
from ope.config import sql
from ope.config.rewards import Reward
from ope.config.sql_literals import meetings
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data import sequences
from ope.data.columns import Column, Kind
from ope.errors import Check, ConfigError, Finding, InputError, nearest
from ope.formatting import percent
from ope.summarise import Days
from ope.tasks.candidates.action_sets import items_of
from ope.tasks.candidates.scores import as_lists
from ope.tasks.scan.queries import outcome_of, query_of, with_times
from ope.tasks.scan.scan_log import ScanLog
from ope.tasks.sources import Part, column_names
from ope.tasks.sources.base import Written
from ope.tasks.sources.coerce import as_natural, as_number, lists_from_text

FILTERED = "filtered"  # how the counts name the rows that fail `where`
_FAILS = "@fails_where"


def _alias(column: str) -> str:
    return f"@sql:{column}"


def inputs(study: Study) -> dict[str, Column]:
    """The columns that the condition and the expressions read."""
    expressions = [study.logs.where, *(reward.expression for reward in study.rewards.values())]
    columns: dict[str, Column] = {}
    for expression in filter(None, expressions):
        columns = {_alias(name): Column(name, Kind.RAW) for name in sql.columns_of(expression)} | columns
        quoted = (name for meeting in meetings(expression) for name in meeting.columns.values())
        columns |= {_alias(name): Written(name, Kind.RAW) for name in quoted}
    return columns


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
    study: Study
    parts: Sequence[Part]

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with their rewards in place of the inputs. Those that fail `where` are only marked as yet."""
        added = []
        if where := self.study.logs.where:
            values = self._inputs("logs.where", where, rows, has_lists=sql.reads_whole_lists(where))
            meets = self._evaluate("logs.where", where, values, rows, pl.Boolean)
            added.append((~meets).fill_null(True).alias(_FAILS))
        for name, reward in self.study.rewards.items():
            if reward.expression:
                added.append(self._reward(f"rewards.{name}.expression", reward.expression, rows).alias(c.reward(name)))
        return rows.drop(selectors.starts_with(_alias(""))).with_columns(added)

    def _reward(self, key: str, expression: str, rows: pl.DataFrame) -> pl.Series:
        """Lists beside `shown` are taken item by item, unless the expression sums them up or picks from them."""
        whole_lists = sql.reads_whole_lists(expression)
        values = self._inputs(key, expression, rows, has_lists=whole_lists or bool(self.study.logs.shown))
        lists = [each for each in values if isinstance(each.dtype, pl.List | pl.Array)]
        if not lists or whole_lists:
            return self._evaluate(key, expression, values, rows, pl.Float64)
        values = values.with_columns(each.arr.to_list() for each in lists if isinstance(each.dtype, pl.Array))
        first, *others = (values[each.name].list.len().fill_null(0) for each in lists)
        for lengths in others:
            if len(unequal := (lengths != first).arg_true()):
                raise self._fault(key, rows[unequal[0] :], "its lists differ in length", "Give each item one value.")
        filled = first > 0
        items = values.filter(filled).explode([each.name for each in lists])
        numbers = self._evaluate(key, expression, items, rows, pl.Float64)
        return _dealt_out(numbers, first)

    def _inputs(self, key: str, expression: str, rows: pl.DataFrame, has_lists: bool) -> pl.DataFrame:
        """The expression's columns. Beside each whose type was guessed is its text, as `unparsed(column)`."""
        logs, values = self.study.logs, {}
        for column in sql.columns_of(expression):
            if _alias(column) not in rows.columns:
                hint = nearest(column, column_names(logs, self.parts[rows[c.PART][0]]))
                raise self._fault(key, rows, f"there is no column {column!r}.{hint}", "Put text in 'single quotes'.")
            values[column] = rows[_alias(column)]
            if logs.time and plain_name(column) == plain_name(logs.time):
                local = rows[c.TIME].dt.convert_time_zone(self.study.window.timezone)
                values[column] = local.dt.replace_time_zone(None)
            elif values[column].dtype == pl.String and values[column].null_count() == rows.height:
                values[column] = pl.Series(dtype=pl.Null).clear(rows.height)  # Text gives an empty column no type.
            elif c.unparsed(_alias(column)) in rows.columns:
                values[c.unparsed(column)] = rows[c.unparsed(_alias(column))]
            elif has_lists and (lists := lists_from_text(text := values[column])).dtype != text.dtype:
                values[column] = lists
                if not text.str.contains("[\"']").any():  # Quotes say that the items are text.
                    values[column] = _with_items(lists, as_natural(items_of(lists), "."))
                    values[c.unparsed(column)] = lists
        for column in sql.searched_columns(expression):  # Polars would search the other rows instead.
            if not values[column].dtype.is_nested() and values[column].dtype != pl.Null:
                raise self._fault(key, rows, f"a list is required in {column!r}", "Compare single values with =.")
        return pl.DataFrame({f"@{column}": each for column, each in values.items()} or {"@": rows[c.ROW]})

    def _evaluate(
        self, key: str, expression: str, values: pl.DataFrame, rows: pl.DataFrame, dtype: type[pl.DataType]
    ) -> pl.Series:
        typed = with_times(expression, values, rows[c.ROW])
        queries = dict.fromkeys(query_of(expression, typed, as_text) for as_text in (True, False))
        outcomes = [outcome_of(query, typed, dtype) for query in queries]
        results = [each for each in outcomes if isinstance(each, pl.Series)]
        if not results:
            types = ", ".join(f"{name} is {values[f'@{name}'].dtype}" for name in sql.columns_of(expression))
            raise self._fault(key, rows, str(outcomes[0]), f"Correct the expression or the column; here {types}.")
        if len(results) < len(outcomes) or (len(results) > 1 and not results[0].equals(results[1])):
            problem = (
                "a quoted number meets a column without a type, which gives one result as text and another as numbers"
            )
            remedy = "Drop the quotes to compare numbers, or write cast(column as text) to compare text."
            raise self._fault(key, rows, problem, remedy)
        return results[0]

    def _fault(self, key: str, rows: pl.DataFrame, problem: str, remedy: str) -> InputError:
        where = f"{self.parts[rows[c.PART][0]].name}, from row {rows[c.ROW][0]:,}"
        ending = "" if problem.endswith((".", "?")) else "."
        return InputError(Finding("expression", f"{key} fails on {where}: {problem}{ending}", remedy))


def _dealt_out(items: pl.Series, lengths: pl.Series) -> pl.Series:
    """The items, dealt out in order into lists of those lengths."""
    owner = pl.int_range(len(lengths), eager=True).repeat_by(lengths).filter(lengths > 0).explode().set_sorted()
    lists = pl.DataFrame({"owner": owner, "items": items}).group_by("owner", maintain_order=True).agg("items")["items"]
    filled = (lengths > 0).cum_sum().cast(pl.Int64) - 1
    return lists.append(pl.Series([[]], dtype=lists.dtype)).gather(filled.set(lengths == 0, -1))


def _with_items(lists: pl.Series, items: pl.Series) -> pl.Series:
    """The same lists with other items. Those that are missing stay so."""
    places = pl.int_range(len(lists), eager=True).set(lists.is_null(), None)
    return _dealt_out(items, lists.list.len().fill_null(0)).gather(places)


def without_filtered(rows: pl.DataFrame, log: ScanLog, parts: Sequence[Part], unit: str) -> pl.DataFrame:
    """The rows that meet `where`. An episode or slate meets it whole or not at all."""
    fails = rows[_FAILS]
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
