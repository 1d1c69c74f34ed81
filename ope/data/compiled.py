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

import numba
import numpy as np
from numpy.typing import NDArray

Loop = TypeVar("Loop", bound=Callable[..., Any])


def compiled(loop: Loop, reorder: bool = False) -> Loop:
    """Compile a function of arrays and numbers at its first call, and keep the machine code for later processes.

    It lets other threads run, divides by zero as NumPy does, and checks no index. Each new combination of argument
    types is compiled afresh, and a read-only array, as Polars gives, is a type of its own. The kept code is renewed
    only when the loop's own file changes, so after editing what a loop takes from another file, touch its own too.
    With `reorder`, sums may be taken in any order, which lets the processor add several numbers at once.
    """
    freedoms = {"reassoc", "contract"} if reorder else False
    jit: Any = numba.njit(nogil=True, cache=True, error_model="numpy", fastmath=freedoms)
    try:
        return cast(Loop, jit(loop))
    except RuntimeError:  # Numba can write neither beside the source nor in the home folder.
        vars(numba.config)["CACHE_DIR"] = _private_folder()
        return cast(Loop, jit(loop))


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
