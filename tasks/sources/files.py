"""The bytes of a file, here or in a bucket."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ope.tasks.sources import remote
from ope.tasks.sources.faults import changed
from ope.tasks.sources.listing import Part, file_version


@contextmanager
def open_bytes(part: Part) -> Iterator[BinaryIO]:
    with remote.open_object(part) if part.remote else open(part.name, "rb") as file:  # noqa: PTH123
        yield file


def check_unchanged(part: Part) -> None:
    """For after a read. Objects are checked as they are fetched, and Delta never rewrites a file."""
    if part.origin == "file" and not part.remote:
        try:
            version = file_version(os.stat(part.name))  # noqa: PTH116
        except FileNotFoundError:
            raise changed() from None
        if version != part.version:
            raise changed()
