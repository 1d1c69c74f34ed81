"""Vowpal Wabbit's text formats for contextual bandits. Their labels are `action:cost:probability`."""

import re

import polars as pl

from ope.data import columns as c
from ope.tasks.sources.base import Request
from ope.tasks.sources.faults import Unreadable, cut_off
from ope.tasks.sources.formats.jsonl import Lines

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_WELL_FORMED = rf"^(?:[^\s:]+(?::{_NUMBER}){{0,2}}(?:\s+|$))*$"
# A label may name other actions, with or without costs. As in VW, the first with a probability above 0 was taken.
_TAKEN = r"(?:^|\s)(?<action>[^\s:]+):(?<cost>[^\s:]+):(?<propensity>[^\s:eE]*[1-9][^\s:]*)"
_TAG = r"(?:^|\s)('\S*|[^\s:]+)$"  # It touches the bar, or starts with a quote.
_BY_CHANCE = 1e-6
_COMMON = {
    "reward": 0.0 - pl.col("cost").cast(pl.Float64),
    "cost": pl.col("cost").cast(pl.Float64),
    "propensity": pl.col("propensity").cast(pl.Float64),
    "action": pl.col("action"),
    "features": pl.col("features"),
}
_CANDIDATE = pl.col("label").str.extract(r"^(\d+)\s+\d+:\S+\s*$")  # --eval puts a policy's choice before the label
_LISTED = pl.col("label").str.replace_all(r":\S*", "").str.extract_all(r"\S+").list.n_unique().cast(pl.Int64)


def _refuse(lines: pl.DataFrame, problem: str, remedy: str) -> None:
    if lines.height:
        raise Unreadable(f"has {problem} on line {lines[c.ROW][0]:,}: {lines['label'][0][:80]!r}.", remedy)


def _lines(block: bytes, before: int) -> pl.DataFrame:
    """Each line's label, split into its parts, and its features, which are null on a blank line."""
    lines = (
        pl.read_lines(block, name="line")
        .select(pl.col("line").str.splitn("|", 2).struct.rename_fields(["label", "features"]).struct.unnest())
        .with_row_index(c.ROW, before + 1)
        .with_columns(pl.col(c.ROW).cast(pl.Int64), label=pl.col("label").str.replace(r"('\S*)\s+$", "${1}"))
    )
    unfinished = lines.filter(pl.col("features").is_null(), pl.col("label").str.strip_chars() != "")
    if not block.endswith(b"\n") and before + lines.height in unfinished[c.ROW]:
        raise cut_off(before + lines.height)
    _refuse(unfinished, "no '|'", "Each line needs the form `action:cost:probability | features`.")
    shared = pl.col("label").str.contains(r"^\s*(?i)shared")
    lines = lines.with_columns(
        shared=shared,
        tag=pl.col("label").str.extract(_TAG).str.strip_prefix("'"),
        label=pl.col("label").str.replace(_TAG, "").str.strip_chars(),
    ).with_columns(pl.col("label").str.extract_groups(_TAKEN).struct.unnest())
    label = pl.col("label").str
    malformed = lines.filter(
        ~pl.col("shared"), label.contains(":"), pl.col("cost").is_null() | ~label.contains(_WELL_FORMED)
    )
    _refuse(malformed, "an unreadable label", "Give the action taken as action:cost:probability, the last above 0.")
    return lines


def _select(events: pl.DataFrame, columns: dict[str, pl.Expr], request: Request) -> pl.DataFrame:
    picked = {name: columns[name] for name in request.pick(list(columns))}
    if events["cost"].has_nulls():
        picked[c.LEFT_OUT] = pl.when(pl.col("cost").is_null()).then(pl.lit("no label"))
    return events.select(c.ROW, **picked)


class VowpalCb(Lines):
    """One event a line."""

    def _columns(self, lines: pl.DataFrame) -> dict[str, pl.Expr]:
        columns, labelled = dict(_COMMON), lines.drop_nulls("cost")
        if labelled.height and labelled.select(_CANDIDATE.is_not_null().all()).item():
            columns |= {"candidate": _CANDIDATE, "target": pl.col("action").eq(_CANDIDATE).cast(pl.Float64)}
        if labelled["label"].str.contains(r"\s").any():
            columns["actions"] = pl.when(pl.col("label").str.contains(r"\s")).then(_LISTED)
        return columns

    def header(self, block: bytes) -> list[str]:
        return list(self._columns(_lines(block, 0)))

    def parse(self, block: bytes, before: int, request: Request) -> pl.DataFrame:
        lines = _lines(block, before).drop_nulls("features")
        _refuse(lines.filter("shared"), "shared features", 'Set format = "vw_cb_adf".')
        return _select(lines, self._columns(lines), request)


class VowpalAdf:
    """A line per action, and a blank line after each event. The labelled line's place, from 1, is the action."""

    preamble = ""
    columns = _COMMON | {"actions": pl.col("actions"), "item": pl.col("item")}

    def header(self, block: bytes) -> list[str]:
        return list(self.columns)

    def split(self, text: str) -> tuple[str, str]:
        last = re.match(r".*\n[ \t]*\n", text, re.DOTALL)
        return (text[: last.end()], text[last.end() :]) if last else ("", text)

    def parse(self, block: bytes, before: int, request: Request) -> pl.DataFrame:
        lines = _lines(block, before).with_columns(event=pl.col("features").is_null().cum_sum())
        closed = lines["features"][-1] is None
        lines = lines.drop_nulls("features")
        labelled = pl.col("cost").is_not_null() & ~pl.col("shared")
        follows = pl.col("event") == pl.col("event").shift()
        remedy = "Put a blank line between events, and one label in each."
        _refuse(lines.filter(pl.col("shared") & follows), "shared features inside an event", remedy)
        _refuse(lines.filter(labelled).filter(follows), "a second label in one event", remedy)
        events = lines.group_by("event", maintain_order=True).agg(
            pl.col(c.ROW).first(),
            features=pl.when(pl.col("shared").first()).then(pl.col("features").first()),
            actions=pl.len().cast(pl.Int64) - pl.col("shared").first(),
            first_action=pl.col(c.ROW).first() + pl.col("shared").first(),
            label=pl.col("label").first(),
        )
        item = pl.coalesce("tag", pl.col("features").str.strip_chars())
        labels = lines.filter(labelled).select("event", "action", "cost", "propensity", item=item, line=c.ROW)
        events = events.join(labels, on="event", how="left", maintain_order="left")
        headless = pl.col("features").is_null() & pl.col("features").shift().is_not_null()
        one_label = pl.col("cost").is_null() != pl.col("cost").shift().is_null()
        _refuse(events.filter(headless & one_label), "the rest of an event after a blank line", remedy)
        if not closed and events.height > 1:
            fewest = events["actions"][:-1].sort()[0]
            if events["cost"][-1] is None or events["actions"][-1] < fewest:
                raise Unreadable(
                    f"looks cut off: its last event, from line {events[c.ROW][-1]:,}, lacks actions or a label.",
                    "Wait for its writer to finish, or restore it. If it is whole, end it with a blank line.",
                )
        return _select(events.with_columns(action=_action(events)), self.columns, request)


def _action(events: pl.DataFrame) -> pl.Expr:
    """The labelled line's place, unless the writer moved it to the top: then the label's own id, or the line's item."""
    place = pl.col("line") - pl.col("first_action") + 1
    chance = pl.col("propensity").cast(pl.Float64).product()
    if not events.select((place == 1).all() & (chance < _BY_CHANCE)).item():
        return place
    return pl.col("action") if events["action"].drop_nulls().n_unique() > 1 else pl.col("item")
