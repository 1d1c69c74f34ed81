"""CSV and its kin: finding the header, and parsing blocks whose every row is checked against it."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ope._base import Flags
from ope.config.source import Source
from ope.config.study import plain_name
from ope.data import columns as c
from ope.data.columns import Kind
from ope.tasks.sources.base import Request
from ope.tasks.sources.faults import Unreadable, cut_off

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 60
_WORD = re.compile(r"\s*[^\W\d]")
_TOTAL = re.compile(rb'\W*(grand )?(totals?|sum):?"?[,;\t|]', re.IGNORECASE)
_LONGEST_TOTAL = 1 << 14  # bytes
_ENOUGH_TO_COMPARE = 20  # rows

Places = NDArray[np.intp]


@dataclass(frozen=True)
class Table:
    preamble: str
    names: tuple[str, ...]
    separator: str
    quote: str

    @property
    def usual_mark(self) -> str | None:
        """Where semicolons separate, 1.234 is as likely to mean a thousand and more."""
        return None if self.separator == ";" else "."

    def header(self, block: bytes) -> list[str]:
        return [name for name in self.names if name]

    def split(self, text: str) -> tuple[str, str]:
        end = text.rfind("\n") + 1
        inside = text.count(self.quote, 0, end) % 2 if self.quote and self.quote in text else 0
        while inside and end:
            end, was = text.rfind("\n", 0, end - 1) + 1, end
            inside ^= text.count(self.quote, end, was) % 2
        return text[:end], text[end:]

    def parse(self, block: bytes, before: int, request: Request) -> pl.DataFrame:
        ended = block.endswith(b"\n")
        block = block if ended else block + b"\n"
        lines, filled = self._check_records(block, before, ended)
        picked = request.pick(self.header(block))
        plain = (request.source.decimal or self.usual_mark) == "."
        numeric = {name for name, kinds in picked.items() if plain and kinds == {Kind.NUMBER}}
        try:
            rows = self._read(block, list(picked), numeric)
        except pl.exceptions.ComputeError:  # Some number is not spelled plainly.
            try:
                rows = self._read(block, list(picked), set())
            except pl.exceptions.ComputeError:
                raise self._stray_quote(before + 1) from None
        if rows.height != len(lines):
            raise self._stray_quote(before + 1)
        rows = rows.hstack([pl.Series(c.ROW, lines)])
        if not ended and filled[-1] and self._last_cell_is_cut(block):
            raise cut_off(lines[-1])
        total = _TOTAL.match(block[-_LONGEST_TOTAL:].rstrip().rpartition(b"\n")[2])
        if total and block.count(total[0]) == 1:  # Were it a value, other rows would have it too.
            raise Unreadable(f"has a row of totals on line {lines[filled][-1]:,}.", "Remove that line.")
        return rows if filled.all() else rows.filter(filled)

    def _read(self, block: bytes, names: list[str], numeric: set[str]) -> pl.DataFrame:
        schema = {str(i): pl.Float64 if name in numeric else pl.String for i, name in enumerate(self.names)}
        scan = pl.scan_csv(
            self.separator.join(schema).encode() + b"\n" + block,
            separator=self.separator,
            quote_char=self.quote or None,
            schema=schema,
            truncate_ragged_lines=True,  # `_check_records` has seen to them.
        )
        places = {name: self.names.index(name) for name in names} or {self.names[0]: 0}
        return scan.select(pl.nth(place).alias(name) for name, place in places.items()).collect()

    def _check_records(self, block: bytes, before: int, ended: bool) -> tuple[Places, Flags]:
        """Each record's line, and whether it holds anything.

        Polars pads a short row and, when it reads only some columns, passes a long one whose values have shifted.
        """
        data = np.frombuffer(block, np.uint8)
        ends, marks = np.flatnonzero(data == ord("\n")), data == ord(self.separator)
        last_lines = np.arange(len(ends))
        closed = True
        if self.quote and self.quote.encode() in block:
            stretches = np.diff(np.flatnonzero(data == ord(self.quote)), prepend=0, append=len(data))
            outside = np.repeat(np.arange(len(stretches)) & 1 == 0, stretches)
            marks &= outside
            last_lines, closed = np.flatnonzero(outside[ends]), bool(outside[-1])
            ends = ends[last_lines]
        lines = before + 2 + np.r_[-1, last_lines]
        if not closed:
            raise self._stray_quote(lines[-1]) if ended else cut_off(lines[-1])
        starts = np.r_[0, ends[:-1] + 1]
        fields = 1 + np.diff(_count_before(marks, ends), prepend=0)
        filled = ends - starts >= fields
        if ((fields == len(self.names) + 1) & marks[ends - 1])[filled].all():
            fields -= 1  # A separator closes every row but the header.
        for row in np.flatnonzero(filled & (fields != len(self.names))):
            if block[starts[row] : ends[row]].strip(f" \t\x1a{self.separator}".encode()):
                if not ended and row == len(ends) - 1 and fields[row] < len(self.names):
                    raise cut_off(lines[row])
                if lines[row + 1] > lines[row] + 1:
                    raise self._stray_quote(lines[row])
                raise Unreadable(
                    f"has {fields[row]} fields on line {lines[row]:,}, where its header has {len(self.names)}.",
                    f"Mend or remove that line. A value that holds {self.separator!r} must be in quotes, "
                    f"and the header within the first {_LINES_SEARCHED} lines.",
                )
            filled[row] = False
        return lines[:-1], filled

    def _last_cell_is_cut(self, block: bytes) -> bool:
        """Whether a last cell with no line break after it is unlike the others, and like the start of one."""
        *others, last = (line.rpartition(self.separator.encode())[2] for line in block.splitlines())
        if len(others) < _ENOUGH_TO_COMPARE or last in others:
            return False
        return len(last) < min(map(len, others)) or any(cell.startswith(last) for cell in others)

    def _stray_quote(self, line: int) -> Unreadable:
        return Unreadable(
            f"has a stray quote ({self.quote}) on or after line {line:,}.",
            'Double the quotes inside quoted values, or set quote = "" if the file does not quote its fields.',
        )


def _count_before(marks: Flags, places: Places) -> Places:
    """How many marks precede each place, counted 64 at a time."""
    words = np.append(np.packbits(marks, bitorder="little"), np.zeros(-len(marks) % 64 // 8, np.uint8)).view("<u8")
    from_place_on = words[places >> 6] >> (places & 63).astype(np.uint64)
    return np.bitwise_count(words).cumsum(dtype=np.intp)[places >> 6] - np.bitwise_count(from_place_on)  # type: ignore[no-any-return]


def _cells(line: str, separator: str, quote: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, quotechar=quote), []) if quote else line.split(separator)
    except csv.Error:  # A cell is too long to be a name.
        return []
    return [cell.strip().strip(quote) for cell in cells]


def _named_table(lines: list[str], source: Source) -> Table:
    """The table whose columns the config names. A first line that repeats those names is a header after all."""

    def widths(separator: str) -> list[int]:
        return [len(_cells(line, separator, source.quote)) for line in lines if line.strip()]

    count, separators = len(source.header), source.separator or _SEPARATORS
    # If the commas within lists happen to give as many cells, the rarer character is the separator.
    separator = max(reversed(separators), key=lambda each: (widths(each).count(count), sum(widths(each))))
    is_header = [*map(plain_name, _cells(lines[0], separator, source.quote))] == [*map(plain_name, source.header)]
    return Table(lines[0] + "\n" if is_header else "", source.header, separator, source.quote)


def find_table(head: str, source: Source) -> Table:
    """The header is the line with the most words among those as wide as most lines. What is above it is a title."""
    lines = head.split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED]
    if source.header:
        return _named_table(lines, source)
    options = []
    for separator in source.separator or _SEPARATORS:
        rows = {i: cells for i, line in enumerate(lines) if any(cells := _cells(line, separator, source.quote))}
        usual = Counter(map(len, rows.values())).most_common(1)
        for i, cells in rows.items():
            words = len({cell for cell in cells if _WORD.match(cell)})
            fits = usual[0][0] - len(cells) in (0, 1) and 2 * words > len(cells) > 1
            options.append(((words * fits, -i, len(cells)), i, cells, separator))
    if not options:
        raise Unreadable(
            f"has no header row in its first {_LINES_SEARCHED} lines.", "Name the columns there, or with header."
        )
    _, line, names, separator = max(options, key=lambda option: option[0])
    if line == head.count("\n"):
        raise cut_off(line + 1)
    title = [_cells(text, separator, source.quote) for text in lines[:line]]
    for above, (cells, below) in enumerate(pairwise(title)):
        if len(below) == len(cells) > 1 and any(below) and 2 * len({*filter(None, cells)} & {*names}) > len(cells):
            raise Unreadable(
                f"has a header on line {above + 1} and another on line {line + 1}.",
                "Give each table a file of its own.",
            )
    return Table("\n".join(lines[: line + 1]) + "\n", tuple(names), separator, source.quote)
