"""The one way in which a loop is compiled to machine code."""

import atexit
import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.typing import NDArray

Loop = TypeVar("Loop", bound=Callable[..., Any])


def compiled(loop: Loop, reorder: bool = False) -> Loop:
    """Compile a function of arrays and numbers at its first call, and keep the machine code for later processes.

    It lets other threads run, divides by zero as NumPy does, and checks no index. Each new combination of argument
    types is compiled afresh, and a read-only array, as Polars gives, is a type of its own.
    With `reorder`, sums may be taken in any order, which lets the processor add several numbers at once.
    """
    loop.__qualname__ += f"_{_borrowed(loop):08x}"  # Numba names the kept code after this.
    freedoms = {"reassoc", "contract"} if reorder else False
    jit: Any = numba.njit(nogil=True, cache=True, error_model="numpy", fastmath=freedoms)
    try:
        return cast(Loop, jit(loop))
    except RuntimeError:  # Numba can write neither beside the source nor in the home folder.
        vars(numba.config)["CACHE_DIR"] = _private_folder()
        return cast(Loop, jit(loop))


def _borrowed(loop: Callable[..., Any]) -> int:
    """A checksum of what the loop's file takes from others: loops and numbers, which are compiled into its code.

    Numba renews kept code only when the loop's own file changes, so it would go on running old copies of those.
    """
    checksum = 0
    for name, value in loop.__globals__.items():
        if isinstance(value, int | float | np.number):
            checksum = crc32(f"{name}={value}".encode(), checksum)
        elif is_jitted(value) and value.__module__ != loop.__module__:
            source = Path(value.py_func.__code__.co_filename).read_bytes()
            checksum = crc32(source + value.py_func.__qualname__.encode(), checksum)
    return checksum


def read_only(array: NDArray[Any] | None) -> NDArray[Any]:
    """An input in the one form that a loop need be compiled for. An absent column of numbers is empty."""
    view = np.empty(0) if array is None else np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


@cache
def _private_folder() -> str:
    """A temporary folder that only this user can write to, since the code in it is run."""
    folder = Path(tempfile.gettempdir(), f"opegate-compiled-{os.getuid()}")
    if not os.path.lexists(folder):
        folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022:
        return str(folder)
    fresh = tempfile.mkdtemp(prefix="opegate-compiled-")
    atexit.register(shutil.rmtree, fresh, ignore_errors=True)
    return fresh
