"""Ways to store and read the same rows: formats, spellings of time, orders, splits into files, and batch sizes."""

import json
import os
import sqlite3
import sys
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import polars as pl
import tomli_w

from tests.combinations import project

FILE_FORMATS = ["parquet", "csv", "jsonl"]
TIME_SPELLINGS = {
    "aware": lambda moment, zone: moment,
    "naive": lambda moment, zone: moment.astimezone(zone).replace(tzinfo=None),
    "iso": lambda moment, zone: moment.astimezone(zone).isoformat(),
    "epoch": lambda moment, zone: int(moment.timestamp() * 1000),
}
UNAMBIGUOUS_TIMES = ["aware", "iso", "epoch"]
DATABASE = {"format": "sql", "table": "decisions"}


@dataclass(frozen=True)
class Storage:
    format: str
    times: str
    order: str
    files: int | str  # how many, or "by date"
    batch_rows: int | None

    def __str__(self):
        return f"[{self.format}, {self.times} times, {self.order}, files {self.files}, batches {self.batch_rows}]"

    @classmethod
    def draw(cls, rng):
        return cls(
            format=rng.choice([*FILE_FORMATS, "mixed", "delta", "sqlite", "polars", "pandas", "arrays", "no header"]),
            times=rng.choice(list(TIME_SPELLINGS)),
            order=rng.choice(["by time", "by action", "shuffled units", "shuffled rows"]),
            files=rng.choice([1, 3, 7, "by date"]),
            batch_rows=rng.choice([None, None, 23, 100]),
        )


def store(study, storage, folder):
    """Write all but the config. Returns the config, and the logs if they are to be passed in memory."""
    rng = study.random(repr(storage))
    folder.mkdir(parents=True)
    config = project.config(study, folder)
    if "events" in study:
        events, files = project.event_rows(study), rng.choice([1, 3])
        if "events_in_the_logs" in study:  # Logs in memory or in a database have a copy in files, for their events.
            events = [row for run in inseparable_rows(study, study.units) for row in run]
        rng.shuffle(events)
        for number in range(files):
            rows = frame(study, events[number::files], rng.choice(UNAMBIGUOUS_TIMES))
            write_file(rows, folder / "events" / f"{number}.{rng.choice(FILE_FORMATS)}")

    runs = _ordered(study, storage, rng)
    whole = frame(study, [row for run in runs for row in run], storage.times)
    if storage.format in ("polars", "pandas"):
        return config, whole if storage.format == "polars" else whole.to_pandas()
    if storage.format == "arrays":
        return config, whole.to_dict(as_series=False)
    if storage.format == "no header":
        _lists_as_text(whole).write_csv(folder / "logs.tsv", separator="\t", include_header=False)
        config["logs"] |= {"path": "logs.tsv", "header": whole.columns}
        return config, None
    if storage.format == "sqlite":
        write_database(whole, folder)
        config["logs"] |= DATABASE
        return config, None

    config["logs"]["path"] = "logs"
    if "events_in_the_logs" in study:
        config["rewards"]["revenue"]["events"]["path"] = "logs"
    if storage.format == "delta" and "terminal" in study:  # A table's files have no order, which `terminal` needs.
        whole.write_delta(folder / "logs")
        return config, None
    for name, rows in _split(study, storage, runs).items():
        part = frame(study, rows, storage.times)
        if storage.format == "delta":
            part = pl.concat([whole.clear(), part], how="diagonal_relaxed")  # A part may hold only events.
            part.cast(whole.schema).write_delta(folder / "logs", mode="append")
        else:
            suffix = rng.choice(FILE_FORMATS) if storage.format == "mixed" else storage.format
            write_file(retyped(study, part, rng), folder / "logs" / f"{name}.{suffix}")
    return config, None


def inseparable_rows(study, units):
    """The logs, as runs of rows that must stay together and in order."""
    by_unit = [project.unit_rows(study, unit) for unit in units]
    runs = by_unit if "terminal" in study else [[row] for rows in by_unit for row in rows]
    if "events_in_the_logs" in study:
        blank = dict.fromkeys(runs[0][0])
        runs += [[blank | row] for row in project.event_rows(study)]
    return runs


def _ordered(study, storage, rng):
    units = list(study.units)
    if storage.order == "by action":
        units.sort(key=lambda unit: [step.action for step in unit.steps])
    if storage.order == "shuffled units":
        rng.shuffle(units)
    runs = inseparable_rows(study, units)
    if storage.order == "shuffled rows":
        rng.shuffle(runs)
    return runs


def _split(study, storage, runs):
    files = defaultdict(list)
    for number, run in enumerate(runs):
        if storage.files == "by date":
            files[f"date={run[0]['time'].astimezone(study.zone).date()}/part"] += run
        else:
            files[f"part{number * storage.files // len(runs)}"] += run
    return files


def frame(study, rows, times):
    spell = TIME_SPELLINGS[times]
    return pl.DataFrame([row | {"time": spell(row["time"], study.zone)} for row in rows], infer_schema_length=None)


def retyped(study, rows, rng):
    """With a file's own types and order of columns, and without the candidates' columns that have not yet begun."""
    if "retyped_files" not in study:
        return rows
    for name, dtype in rows.schema.items():
        if name != "time" and dtype in (pl.Int64, pl.List(pl.Int64)):
            is_id = name in ("action", "offered") or name.endswith("_choice")
            other = rng.choice([pl.Int64, pl.Int32, pl.Float64] + [pl.String] * is_id)
            rows = rows.cast({name: pl.List(other) if dtype == pl.List else other})
    if rng.random() < 0.5:
        rows = rows.cast({"place_name" if "prepare" in study else "country": pl.Categorical, "request": pl.Categorical})
    not_begun = [name for name in rows.columns if name.endswith("_target") and rows[name].is_null().all()]
    return rows.select(rng.sample(rows.columns, rows.width)).drop(not_begun)


def _lists_as_text(rows):
    return rows.with_columns(
        pl.Series(name, [None if value is None else json.dumps(value) for value in rows[name].to_list()], pl.String)
        for name, dtype in rows.schema.items()
        if dtype == pl.List
    )


def write_file(rows, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    match path.suffix:
        case ".parquet":
            rows.write_parquet(path, row_group_size=40)
        case ".csv":
            _lists_as_text(rows).write_csv(path)
        case ".jsonl":
            rows.write_ndjson(path)


def write_database(rows, folder):
    rows = _lists_as_text(rows).with_columns(pl.selectors.datetime().dt.to_string("iso:strict"))
    with closing(sqlite3.connect(folder / "logs.sqlite")) as database, database:
        database.execute("drop table if exists decisions")
        database.execute(f"create table decisions ({', '.join(rows.columns)})")
        database.executemany(f"insert into decisions values ({', '.join('?' * rows.width)})", rows.rows())


def write_config(config, folder):
    (folder / "ope.toml").write_text(tomli_w.dumps(config))
    return folder / "ope.toml"


@contextmanager
def reading(folder, batch_rows=None):
    """With the folder's database at hand, and if asked with tiny batches, for which opegate has no setting."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, OPE_DATABASE_URL=f"sqlite:///{folder}/logs.sqlite"))
        if batch_rows:
            modules = [module for name, module in list(sys.modules.items()) if name.startswith("ope.")]
            for constant, rows in {"BATCH_ROWS": batch_rows, "FULL_ROWS": batch_rows * 2 // 5}.items():
                holders = [module for module in modules if constant in vars(module)]
                assert holders, f"No module has {constant}, so the batches would not be small."
                for module in holders:
                    stack.enter_context(patch.object(module, constant, rows))
        yield
