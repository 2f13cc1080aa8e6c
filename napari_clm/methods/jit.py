"""Just-in-time compilation of hot loops with numba."""

import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import cast

import numba
import numpy as np

# Reassociation lets loops vectorize. "nnan" is omitted because NaN marks missing points.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def compile_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` on first use, to run without the GIL.

    The machine code is cached on disk if numba finds a writable directory that other users cannot
    modify. Otherwise every process compiles it again.
    """
    jit = partial(numba.njit, nogil=True, fastmath=_FAST_MATH, error_model="numpy")
    with suppress(RuntimeError):  # numba raises this if no cache directory is writable.
        dispatcher = jit(cache=True)(function)
        if not _is_world_writable(Path(str(dispatcher.stats.cache_path))):
            return cast(Function, dispatcher)
    return cast(Function, jit()(function))


@cache
def _is_world_writable(directory: Path) -> bool:
    """Return whether any user can replace the files in `directory`. Loading a cache runs code."""
    if sys.platform == "win32":  # Its mode bits do not reflect the access control lists.
        return False
    directory = directory.resolve()
    is_child_trusted = False
    for path in (directory, *directory.parents):
        status = path.stat()
        # In a sticky directory, such as /tmp, only an entry's owner can replace it.
        is_protected = is_child_trusted and status.st_mode & stat.S_ISVTX
        if status.st_mode & stat.S_IWOTH and not is_protected:
            return True
        is_child_trusted = status.st_uid in (0, os.geteuid())
    return False


@compile_kernel
def approximate_exp(t: np.float32) -> np.float32:
    """Approximate exp(t) for t <= 0 as (1 + t / 256) ** 256, which unlike np.exp vectorizes."""
    value = np.float32(1) + max(t, np.float32(-40)) * np.float32(1 / 256)
    for _ in range(8):
        value *= value
    return value
