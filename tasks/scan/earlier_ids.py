"""Repeats in a window whose originals lie before it.

A pass over a window drops only the repeats that lie within `id_days` of their originals. A sample of the window's ids
shows later ones if both rows are inside it. Here that sample is also compared with the ids of the week before.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl

from ope._base import add, total
from ope.aggregates.logs import LogSummary
from ope.aggregates.samples import Sample
from ope.config.study import Study
from ope.data import columns as c
from ope.data.columns import Column, Kind
from ope.summarise import DaySummary
from ope.tasks.scan.batches import dated, reach
from ope.tasks.scan.repeats import BY_ID, id_sample
from ope.tasks.scan.summarise import Scan
from ope.tasks.sources import Part, read
from ope.tasks.sources.base import ReadLog

_DAYS_COMPARED = 7  # The days before a window in which the originals of its repeats are looked for.


def earlier_days(study: Study, scan: Scan, first: date) -> list[date]:
    """The days before `first` whose ids are wanted: none, unless the window has a sample of its own."""
    if not any(day and BY_ID in summary.logged.samples for day, summary in scan.days.items()):
        return []
    return [first - timedelta(back) for back in range(1, reach(study) + _DAYS_COMPARED + 1)]


def id_samples(study: Study, parts: Sequence[Part], days: Collection[date]) -> dict[date, Sample]:
    """Of these days, from the id and time columns alone. These rows are not judged, so their faults are passed over."""
    logs, zone, read_log = study.logs, study.window.timezone, ReadLog()
    columns = {c.ID: Column(str(logs.id), Kind.KEY)} | ({c.TIME: Column(logs.time, Kind.TIME)} if logs.time else {})
    samples: dict[date, Sample] = {}
    for batch in dated(read(logs, parts, columns, read_log, timezone=zone), parts, zone, read_log):
        if c.ID in batch.columns and c.DAY in batch.columns:
            wanted = batch.filter(pl.col(c.DAY).is_in(list(days)), pl.col(c.ID).is_not_null())
            for (day,), rows in wanted.partition_by(c.DAY, as_dict=True).items():
                samples[day] = add(samples.get(day), id_sample(rows, parts))
    return samples


def with_earlier_ids(scan: Scan, earlier: Iterable[Sample]) -> Scan:
    """The scan, with the earlier rows of its sampled ids in its sample, where the check of repeats finds them."""
    sampled = {day: each.logged.samples[BY_ID] for day, each in scan.days.items() if BY_ID in each.logged.samples}
    window = total(sampled.values())
    originals = total(_only(sample, np.isin(sample.key, window.key)) for sample in earlier) if window else None
    if not originals or not len(originals.key):
        return scan
    # An id counts once, however often it was repeated before the window.
    _, firsts = np.unique(originals.key, return_index=True)
    originals = replace(_only(originals, firsts), rows=np.ones(len(firsts), np.intp))
    return replace(scan, days=add(scan.days, {next(iter(sampled)): DaySummary(LogSummary(samples={BY_ID: originals}))}))


def _only(sample: Sample, chosen: np.ndarray) -> Sample:
    return Sample(sample.key[chosen], sample.value[chosen], sample.part[chosen], sample.rows[chosen], sample.parts)
