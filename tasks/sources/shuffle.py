"""Bring the rows of each id together, whatever their order, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, starmap
from tempfile import TemporaryFile

import polars as pl

from ope.tasks.sources.threads import in_order

ROWS_IN_MEMORY = 1_000_000
_USUAL_ROW_BYTES = 100
_FAN_OUT = 32
_DEEPEST = 3  # past this, the rows share so few ids that another split cannot help


def stack(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal_relaxed")


def shuffle(batches: Iterable[pl.DataFrame], keys: list[str], depth: int = 0) -> Iterator[pl.DataFrame]:
    """Frames in which every value of the keys is complete. What does not fit in memory spills to a temporary file."""
    loads = _loads(batches, ROWS_IN_MEMORY // 2)
    first = list(islice(loads, 3))
    if len(first) < 3 or depth == _DEEPEST:
        yield from [stack([*first, *loads])] if first else ()
        return
    every = chain((first.pop(0) for _ in range(3)), loads)
    with TemporaryFile(prefix="ope-") as file:
        spilled: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # the size and place of a shard's pieces
        for pieces in in_order(lambda rows: _sharded(rows, keys, depth), every, threads=1):
            for shard, content in pieces.items():
                spilled[shard].append((len(content), file.tell()))
                file.write(content)

        def piece(size: int, place: int) -> pl.DataFrame:
            file.seek(place)
            return pl.read_ipc(file.read(size))

        shards = (rows for places in spilled.values() for rows in shuffle(starmap(piece, places), keys, depth + 1))
        yield from _loads(shards, ROWS_IN_MEMORY // 8)  # each frame has a fixed cost downstream


def _loads(batches: Iterable[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """Frames of about so many rows, or of fewer if they are wide."""
    held: list[pl.DataFrame] = []
    size = 0.0
    for batch in batches:
        held.append(batch)
        size += max(batch.height, batch.estimated_size() / _USUAL_ROW_BYTES)
        if size >= rows:
            yield stack(held)
            held, size = [], 0
    if held:
        yield stack(held)


def _sharded(rows: pl.DataFrame, keys: list[str], seed: int) -> dict[int, bytes]:
    hashes = [_scattered(key, rows[key].dtype, seed) for key in keys]
    shard = (pl.struct(hashes).hash(seed) if len(keys) > 1 else hashes[0]) % _FAN_OUT
    shards = rows.with_columns(shard.alias("@shard")).partition_by("@shard", as_dict=True, include_key=False)
    return {index: piece.write_ipc(None).getvalue() for (index,), piece in shards.items()}


def _scattered(key: str, dtype: pl.DataType, seed: int) -> pl.Expr:
    """The same for 7 and "7", so that an id typed differently in two files still meets itself."""
    ids, number = pl.col(key), pl.col(key).cast(pl.Int64, strict=False)
    if dtype != pl.String:
        return number.hash(seed)
    return pl.when(number.is_null() & ids.is_not_null()).then(ids.hash(seed)).otherwise(number.hash(seed))
