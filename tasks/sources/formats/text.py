"""Text files of any format, read a block of whole records at a time."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader, TextIOWrapper
from typing import Any, Protocol

import numpy as np
import polars as pl

from ope.config.source import Source
from ope.data import columns as c
from ope.tasks.sources.base import Request, of_part
from ope.tasks.sources.faults import Unreadable
from ope.tasks.sources.files import open_bytes
from ope.tasks.sources.formats.csv import Table, find_table
from ope.tasks.sources.formats.dsjson import Dsjson
from ope.tasks.sources.formats.jsonl import JsonLines, line_breaks
from ope.tasks.sources.formats.vowpal_wabbit import VowpalAdf, VowpalCb
from ope.tasks.sources.parts import Part
from ope.tasks.sources.schema import SPARSE
from ope.tasks.sources.threads import in_order

BLOCK = 4 << 20  # characters
LONGEST_RECORD = 32 << 20
_HEAD = 1 << 18
_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_NOT_TEXT = re.compile(r".*\.(xls[xmb]?|ods|zip|xz|7z|tar(\.\w+)?|tgz|avro|orc|arrow|feather|pkl|db|sqlite)", re.I)
_VOWPAL_LABEL = re.compile(r"^ *(\d+(:[-+.\deE]+)? +)*\w+:[-+.\deE]+:[.\deE-]+( [^|\n]*)?\|", re.M)


class TextFormat(Protocol):
    """How a format lays its records out."""

    @property
    def preamble(self) -> str:
        """What comes before the first record."""

    def header(self, block: bytes) -> list[str]: ...

    def split(self, text: str) -> tuple[str, str]:
        """The whole records, and the rest."""

    def parse(self, block: bytes, before: int, request: Request) -> pl.DataFrame:
        """The wanted columns and ROW of a block that follows `before` lines. Only a file's last may lack its end."""


_TEXT_FORMATS: dict[str, TextFormat] = {
    "jsonl": JsonLines(),
    "dsjson": Dsjson(),
    "vw_cb": VowpalCb(),
    "vw_cb_adf": VowpalAdf(),
}


def claims(source: Source, part: Part) -> bool:
    """Any file may be text. One that is not is refused when it is opened."""
    return True


def _format(head: str, name: str) -> str:
    if '"_label_' in head and re.search(r'^\s*\{.*"_label_(cost|probability)"', head, re.M):
        return "dsjson"
    if re.match(r"\s*\[\s*\{", head):
        raise Unreadable("is one JSON array, which cannot be streamed.", "Write one object a line: jq -c '.[]'")
    if re.match(r"\s*\{", head) or re.search(r"\.(nd)?jsonl?(\.\w+)?$", name):
        return "jsonl"
    if "|" in head and (labels := len(_VOWPAL_LABEL.findall(head))):
        unlabelled = len(re.findall(r"^[^|\n]*\|", head, re.M)) - labels
        in_groups = unlabelled >= labels and re.search(r"\n[ \t]*\n", head)
        return "vw_cb_adf" if in_groups or re.search(r"^shared\b", head, re.M) else "vw_cb"
    return "csv"


def _text_format(head: str, part: Part, source: Source) -> TextFormat:
    if not head.strip():
        raise Unreadable("is empty.", "Wait for its writer to finish, or remove it.")
    return _TEXT_FORMATS.get(source.format or _format(head, part.name)) or find_table(head, source)


@contextmanager
def _open(part: Part, source: Source) -> Iterator[TextIOWrapper]:
    if _NOT_TEXT.fullmatch(part.name):
        raise Unreadable("is in a format that is not supported.", "Save it as Parquet, CSV or JSON Lines.")
    with open_bytes(part) as file:
        stream: Any = file
        start = file.peek(4)[:4]
        if codec := next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None):
            from pyarrow import CompressedInputStream

            stream = BufferedReader(CompressedInputStream(file, codec))
            if stream.peek(4).startswith(b"PAR1"):
                raise Unreadable(f"is a Parquet file inside {codec}.", "Unpack it: Parquet has its own compression.")
        try:
            with TextIOWrapper(stream, source.encoding or json.detect_encoding(stream.peek(4)[:4])) as text:
                yield text
        except UnicodeError as error:
            seen = error.object[max(error.start - 12, 0) : error.end + 12] if hasattr(error, "object") else b""  # type: ignore[attr-defined]
            raise Unreadable(
                f"is not text in the encoding {source.encoding or 'UTF-8'}, near {seen!r}.",
                'Set encoding; Excel on Western Windows saves as "cp1252".',
            ) from None


def _blocks(file: TextIOWrapper, part: Part, source: Source) -> Iterator[tuple[TextFormat, bytes, int]]:
    """Each block with its format and the number of lines before it."""
    text = file.read(min(_HEAD, BLOCK)).removeprefix("\ufeff") + file.readline(4 * _HEAD)
    text_format = _text_format(text, part, source)
    text, before = text[len(text_format.preamble) :], text_format.preamble.count("\n")
    while more := file.read(BLOCK) + file.readline(BLOCK):
        whole, text = text_format.split(text)
        if whole:
            block = whole.encode()
            yield text_format, block, before
            before += line_breaks(block)
        elif len(text) > LONGEST_RECORD:
            raise Unreadable(
                f"has a record from line {before + 1:,} that runs past the limit of {LONGEST_RECORD >> 20} MB.",
                'Shorten it. In CSV, look for a quote that never closes, or set quote = "" if no field is quoted.',
            )
        text += more
    yield text_format, "".join(text_format.split(text)).encode(), before


def header(request: Request, index: int) -> list[str]:
    with _open(request.parts[index], request.source) as file:
        text_format, block, _ = next(_blocks(file, request.parts[index], request.source))
        return text_format.header(block)


def _batch(rows: pl.DataFrame, text_format: TextFormat, request: Request) -> pl.DataFrame:
    if isinstance(text_format, Table):
        return request.batch(rows, untyped=True, usual_mark=text_format.usual_mark)
    if isinstance(text_format, JsonLines | Dsjson):
        rows = rows.hstack([pl.Series(SPARSE, dtype=pl.Null).clear(rows.height)])
    return request.batch(rows)


def stream(request: Request, index: int) -> Iterator[pl.DataFrame]:
    def parse(piece: tuple[TextFormat, bytes, int]) -> pl.DataFrame:
        text_format, block, before = piece
        return _batch(of_part(text_format.parse(block, before, request), index), text_format, request)

    with _open(request.parts[index], request.source) as file:
        blocks = _blocks(file, request.parts[index], request.source)
        yield from in_order(parse, (piece for piece in blocks if piece[1] and not piece[1].isspace()))


def together(request: Request, indexes: Sequence[int]) -> pl.DataFrame | None:
    """Small files parsed as one block. None unless they are laid out alike and each ends on a whole record."""
    text_format, bodies, room = None, [], 8 * BLOCK
    for index in indexes:
        with _open(request.parts[index], request.source) as file:
            text = file.read(1 << 16)
            text += file.read(room) if len(text) == 1 << 16 else ""
        room -= len(text)
        if not (text_format and text_format.preamble and text.startswith(text_format.preamble)):
            text_format, before = _text_format(text[:_HEAD], request.parts[index], request.source), text_format
            if before not in (None, text_format) or isinstance(text_format, VowpalAdf | VowpalCb):
                return None  # Which columns a Vowpal Wabbit file has depends on its own lines.
        body, rest = text_format.split(text[len(text_format.preamble) :])
        if room <= 0 or rest:
            return None
        bodies.append(body)
    assert text_format
    block = "".join(bodies).encode()
    if isinstance(text_format, JsonLines) and request.watch:  # A later file may have keys that the first lacks.
        request = request.watching(text_format.header(block), indexes[0])
    rows = text_format.parse(block, 0, request)
    starts = np.cumsum([0, *(body.count("\n") for body in bodies)])
    which = np.searchsorted(starts, rows[c.ROW].to_numpy()) - 1
    rows = rows.with_columns(
        pl.Series(c.PART, np.array(indexes, np.uint32)[which]),
        pl.col(c.ROW) - pl.Series(starts[which] - text_format.preamble.count("\n")),
    )
    # A key that one JSON file lacks must be absent from its batch, not null.
    if isinstance(text_format, JsonLines) and any(s.has_nulls() for s in rows):
        lacking = rows.group_by(c.PART).agg(pl.all().is_null().all()).drop(c.PART)
        if any(column.any() for column in lacking):
            return None
    return _batch(rows, text_format, request)
