"""Ids to groups. Stored summaries rest on these numbers, so they must never change within a format version."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Floats, Ints
from ope.data.compiled import compiled, read_only

GROUPS = 1024
ODD = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it scatters a number, and loses none of its bits.
_LONGEST_ID = 264  # bytes; ids that differ only after these share a group, which is harmless
_BITS_REVERSED = np.array([int(f"{group:010b}"[::-1], 2) for group in range(GROUPS)], np.intp)

Hashes = NDArray[np.uint64]
Bytes = NDArray[np.uint8]


@compiled
def _mix(x: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    x += ODD
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@compiled
def _read_ids(text: Bytes, lengths: NDArray[np.uint32], numbers: Hashes) -> None:
    """The number that each id spells, if it fits 64 bits with a sign, or else a digest of its bytes.

    The ids are joined in the text, which is padded so that a word of eight bytes can always be read.
    """
    multipliers = np.array([_mix(np.uint64(place)) | np.uint64(1) for place in range(_LONGEST_ID // 8)])
    end = 0
    for row in range(len(lengths)):
        start, end = end, end + lengths[row]
        digest = all_bits = np.uint64(0)
        for place in range(min((lengths[row] + 7) >> 3, len(multipliers))):
            first, word = start + 8 * place, np.uint64(0)
            for byte in range(8):
                word |= np.uint64(text[np.uint64(first) + np.uint64(byte)]) << np.uint64(8 * byte)
            word &= ~np.uint64(0) >> np.uint64(8 * max(first + 8 - end, 0))
            digest += (word ^ (word >> np.uint64(29))) * multipliers[place]
            all_bits |= word
        numbers[row] = _mix(digest)
        if all_bits & np.uint64(0x4040404040404040):  # Letters have that bit, and digits and signs do not.
            continue
        negative, number = text[start] == ord("-"), np.uint64(0)
        first = start + 1 if negative or text[start] == ord("+") else start
        for place in range(first, end):
            if not ord("0") <= text[place] <= ord("9") or number > np.uint64(2**63 // 10):
                break
            number = number * np.uint64(10) + np.uint64(text[place] - ord("0"))
        else:
            if first < end and number < np.uint64(2**63) + np.uint64(negative):
                numbers[row] = np.uint64(0) - number if negative else number


@compiled
def _scatter(numbers: Hashes, groups: Ints) -> None:
    for row in range(len(numbers)):
        groups[row] = _BITS_REVERSED[(numbers[row] + _mix(numbers[row] >> np.uint64(10))) & np.uint64(GROUPS - 1)]


@compiled
def count_with_signs(numbers: Hashes, counts: Floats) -> None:
    """Add 1 or -1 for each number to one of a power of two of counts. Its hash picks both."""
    for row in range(len(numbers)):
        mixed = _mix(numbers[row])
        counts[mixed & np.uint64(len(counts) - 1)] += 1.0 - 2.0 * (mixed >> np.uint64(63))


@compiled
def digests(bounds: Ints, columns: NDArray[np.uint32]) -> Hashes:
    """Of each run of rows from one bound up to the next. `columns` is [column, row]."""
    hashes = np.zeros(len(bounds) - 1, np.uint64)
    for run in range(len(hashes)):
        digest = np.uint64(0)
        for column in range(len(columns)):
            for row in range(bounds[run], bounds[run + 1]):
                digest = digest * ODD + np.uint64(columns[column, row])
        hashes[run] = _mix(digest)
    return hashes


def as_numbers(ids: pl.Series) -> Hashes:
    """7 and "7" give the same number; other text gives a digest of its bytes."""
    if ids.dtype.is_integer():
        return (ids.fill_null(0) if ids.has_nulls() else ids).to_numpy().astype(np.uint64)
    text = ids.cast(pl.String).fill_null("")
    joined = pl.concat([text, pl.Series([" " * 8])]).str.join("").cast(pl.Binary).item()
    numbers = np.empty(len(ids), np.uint64)
    _read_ids(np.frombuffer(joined, np.uint8), read_only(text.str.len_bytes().to_numpy()), numbers)
    return numbers


def group_of(ids: pl.Series | Hashes) -> Ints:
    """Each id's group, below `GROUPS`. Ids scatter at random, but consecutive integers fill the groups evenly, and
    still do when neighbouring groups are merged."""
    groups = np.empty(len(ids), np.intp)
    _scatter(as_numbers(ids) if isinstance(ids, pl.Series) else ids, groups)
    return groups


def effective_users(sizes: Floats) -> Floats:
    """(sum n)^2 / sum n^2 over users of n units each, estimated from `sizes[..., group]`: heavy users count as few.

    Users who share a group hide each other, but the groups are the more even, and the fewer of them empty, the more
    users there are.
    """
    groups, units = sizes.shape[-1], sizes.sum(axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        by_evenness = 1 / np.maximum((sizes**2).sum(axis=-1) / units**2 - 1 / groups, 0)
        by_emptiness = groups * np.log(groups / np.count_nonzero(sizes == 0, axis=-1))
    return np.asarray(np.minimum(units, np.minimum(by_evenness, by_emptiness)))
