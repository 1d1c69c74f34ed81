"""The frame that a user's function, model or sampler is given: columns of the logs, and of lookups joined to them.

Code is given a row for each request, or with `returns = "score"` a row for each request and offered item. A lookup that
is keyed by the item has a value for each offered item, which a row for each request holds as a list.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ope._base import Ints, once
from ope.config.candidates import Candidate
from ope.config.lookups import ITEM
from ope.config.study import Study, plain_name
from ope.data import columns as c
from ope.data.clusters import Hashes
from ope.data.columns import Column, Kind
from ope.errors import Finding, InputError
from ope.tasks.candidates.action_sets import ActionSets, items_of, lengths_of, spelled
from ope.tasks.candidates.lookup_index import LookupIndex, combined, hash_of, index_of
from ope.tasks.candidates.policy import raw, raw_alias
from ope.tasks.candidates.scores import action_column, offered_in
from ope.tasks.sources import Part, column_names, list_parts
from ope.tasks.sources.coerce import as_natural, lists_from_text

# Vowpal Wabbit's logs are read with their label under all of these names.
_VOWPAL_REWARDS = ("reward", "cost", "reward_first", "reward_sum", "reward_mean", "reward_max")


def with_lists(column: pl.Series) -> pl.Series:
    """A text file spells its lists out. These are the lists as any other file would hold them."""
    lists = lists_from_text(column)
    if lists is column or not column.count() or not column.str.ends_with("]").all():
        return column
    kind = as_natural(items_of(lists), ".").dtype
    return lists.cast(pl.List(kind)) if kind.is_numeric() and not column.str.contains("[\"']").any() else lists


@dataclass
class Matches:
    """How often each lookup was searched for each request, and found nothing. A request may be asked about twice."""

    _requests: list[pl.DataFrame] = field(default_factory=list)

    def note(self, lookup: str, frame: pl.DataFrame, searched: Ints, missing: Ints) -> None:
        counts = frame.select(c.PART, c.ROW).with_columns(searched=searched, missing=missing, lookup=pl.lit(lookup))
        self._requests.append(counts)

    @staticmethod
    def taken(matches: Iterable["Matches"]) -> dict[str, Ints]:
        """By lookup, the searches and the misses since they were last taken."""
        requests = []
        for each in matches:
            requests += each._requests
            each._requests = []
        if not requests:
            return {}
        once_each = pl.concat(requests).unique(["lookup", c.PART, c.ROW])
        totals = once_each.group_by("lookup").agg(pl.col("searched", "missing").sum())
        return {lookup: np.array(counts) for lookup, *counts in totals.rows()}


class Inputs:
    def __init__(self, study: Study, policy: Candidate, features: Sequence[str], by_item: bool = False) -> None:
        """With no features, it gives all the logs' columns but the rewards, and `by_item` all the lookups' too."""
        self.study, self.policy, self.by_item = study, policy, by_item
        self.matches = Matches()
        self.everything = not features
        self._item_names = {ITEM, plain_name(str(study.logs.action))} if policy.actions else set()
        self._parts = {name: _parts_of(study, name) for name in study.lookups if features or by_item}
        self._headers = {name: self._header(name) for name in self._parts}
        in_lookups = [column for header in self._headers.values() for column in header.values()]
        self.features = list(features or [ITEM, *in_lookups] * by_item)
        self.needs = action_column(policy.actions)
        self._is_beside_the_offers: dict[str, bool] = {}
        self._lookup_of: dict[str, str] = {}  # by each feature or key that a lookup holds
        self._keyed_by_item: set[str] = set()
        for feature in self.features:
            if not (by_item and plain_name(feature) in self._item_names) and not self._resolve(feature, self._headers):
                self.needs |= raw(feature)
        if any(study.lookups[name].time for name in self._lookup_of.values()):
            self.needs[c.TIME] = Column(str(study.logs.time), Kind.TIME)
        self._indexes = {name: self._index(name) for name in study.lookups if name in self._lookup_of.values()}

    def _header(self, name: str) -> dict[str, str]:
        """A lookup's columns, apart from those that it is joined by, under their plain names."""
        lookup = self.study.lookups[name]
        joined_by = {plain_name(column) for column in (*lookup.on, lookup.time) if column}
        header = {plain_name(column): column for column in column_names(lookup, self._parts[name][-1])}
        return {plain: column for plain, column in header.items() if plain not in joined_by}

    def _resolve(self, column: str, among: Iterable[str]) -> str | None:
        """The lookup that holds the column, if one does. What that lookup is joined by becomes needed too."""
        holders = [name for name in among if plain_name(column) in self._headers[name]]
        if len(holders) > 1:
            message = f"The lookups {holders[0]} and {holders[1]} both have a column {column!r}."
            raise InputError(Finding("lookup", message, "Rename one of them, in its files or with prepare."))
        if not holders:
            return None
        name = self._lookup_of[column] = holders[0]
        earlier = list(self._headers)[: list(self._headers).index(name)]
        for key in self.study.lookups[name].on:
            if plain_name(key) in self._item_names:
                self._keyed_by_item.add(name)
            elif holder := self._resolve(key, earlier):
                self._keyed_by_item |= {name} if holder in self._keyed_by_item else set()
            else:
                self._refuse_hindsight(name, key)
                self.needs[c.key(key)] = Column(key, Kind.KEY)
        return name

    def _refuse_hindsight(self, name: str, key: str) -> None:
        """Only a policy that is asked about the logged action may know what that was."""
        unknown = [*self.study.reward_columns, *[str(self.study.logs.action)] * (self.policy.form != "probability")]
        if plain_name(key) in map(plain_name, unknown):
            message = f"lookups.{name} is joined by {key!r}, which a policy cannot know before it has chosen."
            raise InputError(Finding("lookup", message, "To join it to each offered item, give the policy's actions."))

    def _index(self, name: str) -> LookupIndex:
        columns = [column for column, holder in self._lookup_of.items() if holder == name]
        return index_of(name, self.study.lookups[name], self._parts[name], columns, self.study.window.timezone)

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The features, under the user's names for them."""
        offers = Offers(self.policy, frame)
        joined = self._joined(frame, offers)
        columns = self._all_logged(frame) if self.everything else {}
        if self.by_item:
            columns = {name: self._for_each_item(name, column, offers) for name, column in columns.items()}
        for name in self.features:
            column = joined[name] if name in joined else frame.get_column(raw_alias(name), default=None)
            if self.by_item and plain_name(name) in self._item_names:
                column = offers.items
            elif self._lookup_of.get(name) in self._keyed_by_item:
                column = column if self.by_item else offers.as_lists(column)
            elif self.by_item:
                column = column.gather(offers.request) if name in joined else self._for_each_item(name, column, offers)
            columns[name] = column
        return pl.DataFrame(columns)

    def _all_logged(self, frame: pl.DataFrame) -> dict[str, pl.Series]:
        hidden = {plain_name(column) for column in self.study.reward_columns}
        holders = {name.partition(".")[0] for name in hidden}  # A nested reward comes inside its outermost column.
        if {"reward", "cost"} <= {*frame.columns} and {"features", "reward_first"} & {*frame.columns}:
            hidden |= {*_VOWPAL_REWARDS}
        if self.by_item:
            hidden |= self._item_names
        return {
            column.name: column
            for column in frame
            if not column.name.startswith("@")
            and plain_name(column.name) not in (hidden | holders if column.dtype == pl.Struct else hidden)
        }

    def _for_each_item(self, name: str, column: pl.Series, offers: "Offers") -> pl.Series:
        """A list with a value for each offered item is dealt out to them. Anything else is repeated for each."""
        column = with_lists(column)
        if not isinstance(column.dtype, pl.List | pl.Array):
            return column.gather(offers.request)
        lengths = lengths_of(column.arr.to_list() if column.dtype == pl.Array else column)
        fits = bool(np.array_equal(lengths, offers.lengths))
        if self._is_beside_the_offers.setdefault(name, fits) and not fits:
            row = offers.frame[c.ROW][int((lengths != offers.lengths).argmax())]
            message = f"Column {name!r} has a value for each offered item on earlier rows, but not on row {row:,}."
            raise InputError(Finding("features", message, "Give it one value for each item, or leave it out."))
        return items_of(column) if self._is_beside_the_offers[name] else column.gather(offers.request)

    def _joined(self, frame: pl.DataFrame, offers: "Offers") -> dict[str, pl.Series]:
        """The lookups' columns: with a value for each offered item if they are keyed by it, or else each request."""
        joined: dict[str, pl.Series] = {}

        def hashes(key: str, by_item: bool) -> Hashes:
            if plain_name(key) in self._item_names:
                return hash_of(offers.sets.names).take(offers.sets.codes)
            own = hash_of(joined[key] if key in joined else frame[c.key(key)])
            is_by_request = key not in joined or self._lookup_of[key] not in self._keyed_by_item
            return own.repeat(offers.lengths) if by_item and is_by_request else own

        for name, index in self._indexes.items():
            by_item, times = name in self._keyed_by_item, None
            if index.lookup.time:  # A row without a time is a bad row, and finds nothing meanwhile.
                times = frame[c.TIME].to_physical().fill_null(np.iinfo(np.int64).min).to_numpy()
                times = times.repeat(offers.lengths) if by_item else times
            rows, missing = index.find(combined(hashes(key, by_item) for key in index.lookup.on), times)
            joined |= rows.to_dict()
            searches = offers.lengths if by_item else np.ones(frame.height, np.intp)
            misses = offers.sets.totals(missing.astype(np.float64)) if by_item else missing
            self.matches.note(name, frame, searches, misses.astype(np.intp))
        return joined


def _parts_of(study: Study, lookup: str) -> list[Part]:
    try:
        return list_parts(study.lookups[lookup], study.window.timezone)
    except InputError as error:
        messages = (f"lookups.{lookup}: {each.message.replace('log files', 'files')}" for each in error.findings)
        raise InputError(*(Finding("lookup", message, error.findings[0].remedy) for message in messages)) from None


@dataclass(frozen=True)
class Offers:
    """The items that a policy may choose from on each request of a frame, end to end."""

    policy: Candidate
    frame: pl.DataFrame

    @once
    def sets(self) -> ActionSets:
        actions, requests = self.policy.actions, self.frame.height
        if isinstance(actions, tuple):
            return ActionSets.repeated(spelled(actions), requests)
        if isinstance(actions, int):
            return ActionSets.numbered(np.full(requests, actions))
        if (sets := offered_in(self.frame, str(actions))) is None:
            message = f"Column {actions!r} must hold a list of the offered items on each row."
            raise InputError(Finding("actions", message, "Name such a column as actions, or list the items there."))
        return sets

    @once
    def lengths(self) -> Ints:
        return np.diff(self.sets.starts)

    @once
    def request(self) -> pl.Series:
        """Of each item."""
        return pl.Series(np.arange(self.frame.height, dtype=np.uint32).repeat(self.lengths))

    @property
    def items(self) -> pl.Series:
        """In the type that the config or the logs give them."""
        actions = self.policy.actions
        if isinstance(actions, str):
            return items_of(with_lists(self.frame[raw_alias(actions)]))
        names = pl.Series(actions, strict=False) if isinstance(actions, tuple) else self.sets.names
        return names.gather(self.sets.codes)

    def as_lists(self, values: pl.Series) -> pl.Series:
        import pyarrow as pa  # It is slow to import.

        lists = pl.Series(pa.LargeListArray.from_arrays(self.sets.starts, values.rechunk().to_arrow()))
        return lists.cast(pl.List(values.dtype))
