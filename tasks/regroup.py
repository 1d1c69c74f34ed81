"""Bring the rows of each id together, whatever their order, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

ROWS_IN_MEMORY = 1_000_000
_FAN_OUT = 32
_DEEPEST = 3  # past this, the rows share so few ids that another split cannot help


def stack(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal_relaxed")


def regroup(batches: Iterable[pl.DataFrame], keys: list[str], depth: int = 0) -> Iterator[pl.DataFrame]:
    """Frames in which every value of the keys is complete. What does not fit in memory spills to a temporary folder."""
    with TemporaryDirectory(prefix="ope-") as folder:
        held: list[pl.DataFrame] = []
        spilled: defaultdict[int, list[Path]] = defaultdict(list)

        def spill() -> None:
            # As text, so that an id typed differently in two files still meets itself.
            shard = pl.concat_str(keys, separator="\0", ignore_nulls=True).hash(depth) % _FAN_OUT
            shards = stack(held).with_columns(shard.alias("@shard"))
            for (index,), rows in shards.partition_by("@shard", as_dict=True, include_key=False).items():
                spilled[index].append(Path(folder, f"{index}-{len(spilled[index])}.arrow"))
                rows.write_ipc(spilled[index][-1])
            held.clear()

        rows_held = 0
        for batch in batches:
            if rows_held >= ROWS_IN_MEMORY and depth < _DEEPEST:
                spill()
                rows_held = 0
            held.append(batch)
            rows_held += batch.height
        if spilled:
            spill()
        if held:
            yield stack(held)
        for paths in spilled.values():
            yield from regroup((pl.read_ipc(path.read_bytes()) for path in paths), keys, depth + 1)
