"""Keeping freed memory for the next batch.

glibc hands each large block back to the kernel, and a CNN on a CPU then spends a sixth of its time on getting it again.
"""

import ctypes
import os
import platform

# By variable, the parameter's number for `mallopt`, and its value.
OPTIONS = {
    "MALLOC_MMAP_MAX_": (-4, 0),  # large blocks come from the heap too
    "MALLOC_ARENA_MAX": (-8, 1),  # in every thread: a thread's own arena can't hold them
    "MALLOC_TRIM_THRESHOLD_": (-1, 2_000_000_000),  # the free bytes at the heap's top from which it shrinks
}


def keep_freed_memory() -> None:
    """Here and in child processes, unless the user set these variables. Call it before any thread starts."""
    if platform.libc_ver()[0] != "glibc" or OPTIONS.keys() & os.environ.keys():
        return
    for variable, (parameter, value) in OPTIONS.items():
        os.environ[variable] = str(value)
        ctypes.CDLL(None).mallopt(parameter, value)
