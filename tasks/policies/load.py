from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from ope import columns as c
from ope.columns import Column, Kind
from ope.errors import Finding, InputError
from ope.ledger import Ledger
from ope.settings.source import Source
from ope.settings.study import Study
from ope.tasks.sources import list_parts, read


@dataclass(frozen=True)
class Policy:
    needs: dict[str, Column] = field(default_factory=dict)
    apply: Callable[[pl.DataFrame], pl.DataFrame] = lambda frame: frame  # adds `columns.target(name)`
    unsupported: Callable[[pl.Series], float] = lambda logged_actions: 0  # its mass on all other actions


def load_policy(study: Study, name: str) -> Policy:
    candidate, alias = study.candidates[name], c.target(name)
    if candidate.target:
        return Policy({alias: Column(candidate.target, Kind.NUMBER)})
    if isinstance(actions := candidate.uniform, str):
        return Policy(
            {alias: Column(actions, Kind.NUMBER)}, lambda frame: frame.with_columns((1 / pl.col(alias)).alias(alias))
        )
    if actions:
        return Policy(
            apply=lambda frame: frame.with_columns(pl.lit(1 / actions).alias(alias)),
            unsupported=lambda logged: max(1 - len(logged) / actions, 0),
        )
    keys = {c.key(column): Column(column, Kind.KEY) for column in candidate.on}
    source, ledger = Source(path=str(candidate.table)), Ledger()
    table = pl.concat(
        read(source, list_parts(source), keys | {alias: Column(candidate.probability, Kind.NUMBER)}, ledger)
    )
    if alias not in table.columns:
        raise InputError(Finding("table", f"{candidate.table} has no column {candidate.probability!r}."))
    table = table.select(pl.col(*keys).cast(pl.String), alias)
    text = [pl.col(key).cast(pl.String) for key in keys]
    return Policy(
        keys,
        lambda frame: frame.with_columns(
            frame.select(text).join(table, on=list(keys), how="left", maintain_order="left")[alias]
        ),
    )
