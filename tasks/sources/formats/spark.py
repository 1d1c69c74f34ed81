"""Spark's records of which files it has committed. A failed or overwritten job leaves others beside them."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from ope.tasks.sources.faults import bad_source
from ope.tasks.sources.files import below, open_file

SINK_LOG = "_spark_metadata"
_JOB_MARKER = re.compile(r"(?P<folder>.*/|)_(?P<stage>started|committed)_(?P<job>\w+)")
_JOB_OF_FILE = re.compile(r"(.*/|)[^/]*-tid-(\d+)-[^/]*")


def committed_by_stream(folder: str, names: list[str]) -> list[str]:
    """The names less those in the folder that the streaming sink's log does not list."""
    logs = {name: re.fullmatch(r".*/(\d+)(\.compact)?", name) for name in below(f"{folder}/{SINK_LOG}/")}
    batches = sorted((int(match[1]), bool(match[2]), name) for name, match in logs.items() if match)
    start = max((number for number, compact, _ in batches if compact), default=0)  # It repeats all before it.
    live: set[str] = set()
    for log in (name for number, _, name in batches if number >= start):
        with open_file(log) as file:
            try:
                for record in map(json.loads, filter(bytes.strip, file.readlines()[1:])):
                    change = live.discard if record.get("action") == "delete" else live.add
                    change(_tail(unquote(record["path"])))
            except (ValueError, LookupError, AttributeError, TypeError):
                message = f"{log} should list the files that Spark has committed, but cannot be read."
                raise bad_source(message, "Restore it, or copy the live files elsewhere.") from None
    table = Path(folder).resolve()
    return [name for name in names if _tail(name) in live or not Path(name).resolve().is_relative_to(table)]


def _tail(path: str) -> str:
    """A file's name and partition, which stay the same when the table is copied or mounted elsewhere."""
    return re.sub(r"^.*?/(?=([^/]+=[^/]*/)*[^/]*$)", "", path)


def committed_by_job(names: list[str], seen: Iterable[str]) -> list[str]:
    """The names less those that Databricks' `_started_*` and `_committed_*` markers show to be dead."""
    jobs, added, removed = set(), set(), set()
    for marker in filter(None, map(_JOB_MARKER.fullmatch, seen)):
        jobs.add((marker["folder"], marker["job"]))
        if marker["stage"] == "committed":
            # A marker that is only half written has committed nothing.
            with open_file(marker.string) as file, suppress(ValueError, AttributeError, TypeError):
                commit = json.load(file)
                added |= {marker["folder"] + name for name in commit.get("added", ())}
                removed |= {marker["folder"] + name for name in commit.get("removed", ())}

    def is_live(name: str) -> bool:
        job = _JOB_OF_FILE.fullmatch(name)
        return name not in removed and (name in added or not job or job.groups() not in jobs)

    return list(filter(is_live, names)) if jobs else names
