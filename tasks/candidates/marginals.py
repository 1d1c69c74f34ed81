"""A policy's probability of the logged category: the sum over actions of p(action) p(category | action)."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import polars as pl

from ope.config.candidates import Candidate, Marginals
from ope.config.logs import Logs
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.errors import Finding, InputError
from ope.tasks.candidates.action_sets import as_action, spelled
from ope.tasks.candidates.lookup import VALUE, InMemory, lookup_of
from ope.tasks.candidates.policy import Policy
from ope.tasks.candidates.table import checked_rows, table_parts, table_rows
from ope.tasks.candidates.table_rules import describe
from ope.tasks.sources import Part
from ope.tasks.sources.shuffle import stack

_GIVEN = "@given_action"  # p(category | action)


def context_columns(candidate: Candidate, logs: Logs) -> dict[str, Column]:
    context = (key for key in candidate.on if plain_name(key) != plain_name(str(logs.action)))
    return {c.key(key): Column(key, Kind.KEY) for key in context}


def marginal_policy(study: Study, marginals: Marginals, candidate: Candidate) -> Policy:
    parts = table_parts(candidate.table) if candidate.table else ()
    return _load(study.logs, marginals, candidate, table_parts(marginals.table), parts)


def with_marginals(study: Study, marginals: Marginals, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Add each row's category, unless it was logged, and production's probability of it."""
    logger = marginal_policy(study, marginals, marginals.logger)
    categories = _categories(study.logs, marginals, table_parts(marginals.table))
    category_of = InMemory(categories.select(c.ACTION, pl.col(c.EMBEDDING).alias(VALUE)))
    for batch in batches:
        if c.ACTION in batch.columns and not marginals.probability:
            action = pl.format("action {}, not in marginals.table", c.ACTION)
            batch = _with(batch, c.EMBEDDING, category_of(as_action(batch[c.ACTION]).to_frame()), action)
        if logger.logged and {c.EMBEDDING, *logger.needs} <= {*batch.columns}:
            batch = _with(batch, c.PROPENSITY, logger.logged(batch), describe([*logger.needs, c.EMBEDDING]))
        yield batch


def _with(batch: pl.DataFrame, alias: str, values: pl.Series, if_empty: pl.Expr) -> pl.DataFrame:
    batch = batch.with_columns(values.alias(alias))
    if values.has_nulls():
        return batch.with_columns(pl.when(pl.col(alias).is_null()).then(if_empty).alias(c.unparsed(alias)))
    return batch


@lru_cache(maxsize=2)
def _categories(logs: Logs, marginals: Marginals, parts: tuple[Part, ...]) -> pl.DataFrame:
    columns = {c.ACTION: Column(str(logs.action), Kind.KEY), c.EMBEDDING: Column(str(logs.embedding), Kind.KEY)}
    columns |= {_GIVEN: Column(marginals.probability, Kind.NUMBER)} if marginals.probability else {}
    table = stack(table_rows(marginals.table, columns, parts)).cast({c.ACTION: pl.String})
    table = table.with_columns(as_action(table[c.ACTION]))
    table = table if marginals.probability else table.with_columns(pl.lit(1.0).alias(_GIVEN))
    given = pl.col(_GIVEN)
    sound = given.is_between(0, 1) & ((given.sum().over(c.ACTION) - 1).abs() < 1e-3)
    wrong = table.filter(~(sound & pl.all_horizontal(pl.all().is_not_null())).fill_null(False))
    if wrong.height:
        message = f"{marginals.table} must give each action one category, or probabilities of categories that sum to 1"
        raise InputError(Finding("marginals", f"{message}; {wrong[c.ACTION][0]!r} has neither.", "Correct its rows."))
    return table


@lru_cache(maxsize=16)
def _load(
    logs: Logs, marginals: Marginals, candidate: Candidate, category_parts: tuple[Part, ...], parts: tuple[Part, ...]
) -> Policy:
    categories, needs = _categories(logs, marginals, category_parts), context_columns(candidate, logs)
    keys, known = [*needs, c.EMBEDDING], categories[c.ACTION].unique()

    def summed(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.cast({c.ACTION: pl.String})
        if (unknown := rows.filter(~pl.col(c.ACTION).is_in(known.implode()), pl.col(VALUE) > 0)).height:
            message = f"Action {unknown[c.ACTION][0]!r} has no category in {marginals.table}."
            raise InputError(Finding("marginals", message, "Add every action that any policy takes."))
        shares = (pl.col(VALUE) * pl.col(_GIVEN)).sum().clip(0, 1)
        return rows.join(categories, on=c.ACTION).group_by(keys).agg(shares)

    if candidate.table:
        rules, frames = checked_rows(candidate, logs.action, parts)
        lookup = lookup_of((summed(rows.rename({str(rules.action): c.ACTION})) for rows in frames), keys)
    else:
        lookup = InMemory(summed(_evenly(candidate, known, marginals.table)))
    or_zero = not candidate.table or candidate.uncovered == "zero"

    def logged(frame: pl.DataFrame) -> pl.Series:
        share = lookup(frame.select(keys)) if c.EMBEDDING in frame.columns else pl.zeros(frame.height, eager=True)
        return share.fill_null(0) if or_zero else share

    return Policy(needs, logged=logged, explain=lambda frame: frame.select(describe(keys)).to_series())


def _evenly(candidate: Candidate, known: pl.Series, table: str) -> pl.DataFrame:
    if isinstance(candidate.uniform, int) and candidate.uniform != len(known):
        message = f"uniform is {candidate.uniform:,}, but {table} lists {len(known):,} actions."
        raise InputError(Finding("marginals", message, "List the actions that it is uniform over."))
    always = () if candidate.always is None else (candidate.always,)
    listed = candidate.uniform if isinstance(candidate.uniform, tuple) else always
    actions = known if isinstance(candidate.uniform, int) else spelled(listed)
    return pl.DataFrame({c.ACTION: actions, VALUE: 1 / len(actions)})
