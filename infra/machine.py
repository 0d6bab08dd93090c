"""Using this machine's cores and memory, beside other commands and workers that use them too.

By default glibc returns each large block to the kernel, so every batch of a CNN on a CPU pays for its page faults
again. Keeping the blocks cuts a float32 training step of the `cpu` reader by a sixth, from 2.34 s to 1.96 s.
"""

import ctypes
import gc
import multiprocessing
import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

LOCAL_WORKERS = "GLVE_LOCAL_WORKERS"  # set in each local Dask worker to their number
# By default, a thread that waits for the others spins for milliseconds. On a shared machine it thereby keeps the
# thread that it waits for off the core. A short spin still bridges the gap between two operations.
SHORT_SPINS = {
    "GOMP_SPINCOUNT": "2000",  # GNU's OpenMP, in PyTorch on Linux
    "KMP_BLOCKTIME": "0",  # LLVM's and Intel's OpenMP
    "OPENBLAS_THREAD_TIMEOUT": "12",  # NumPy and SciPy: 2 to this power, in cycles
}

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -3, -4, -8  # as in malloc.h
# Each environment variable, with the same parameter of `mallopt` and the value to set.
MALLOC_OPTIONS = {
    "MALLOC_MMAP_MAX_": (M_MMAP_MAX, 0),  # large blocks come from the heap, and not from mmap
    "MALLOC_ARENA_MAX": (M_ARENA_MAX, 1),  # all threads share the heap: their own arenas can't hold large blocks
    "MALLOC_TRIM_THRESHOLD_": (M_TRIM_THRESHOLD, 2_000_000_000),  # free bytes at the heap's top before it shrinks
}
# glibc's default for the first, and the highest values to which it raises the two thresholds by itself.
USUAL_MALLOC = {M_MMAP_MAX: 65536, M_TRIM_THRESHOLD: 64 * 2**20, M_MMAP_THRESHOLD: 32 * 2**20}


def let_idle_threads_sleep() -> None:
    """Applies here and in child processes, unless the user has chosen. The libraries read it when they are imported."""
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in SHORT_SPINS.items():
            os.environ.setdefault(name, value)


def local_workers() -> int:
    """The number of Dask workers between which this process's machine is divided."""
    return int(os.environ.get(LOCAL_WORKERS, 1))


@cache
def cores() -> int:
    """The cores that this process may use, which in a container or a cluster's job are fewer than the machine has."""
    from joblib import cpu_count

    return max(1, cpu_count() // local_workers())


def end_with_parent() -> None:
    """Call this in a child process, so that it doesn't outlive a parent that is killed."""
    parent = multiprocessing.parent_process()
    assert parent

    def wait() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def keep_freed_memory() -> None:
    """Set the options here and in child processes, unless the user set any. Call it before any thread starts."""
    if not _may_be_set():
        return
    for variable, (parameter, value) in MALLOC_OPTIONS.items():
        os.environ[variable] = str(value)
        ctypes.CDLL(None).mallopt(parameter, value)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """For a long call in a user's own process, which gets its memory and the usual behaviour back afterwards."""
    if not _may_be_set():
        yield
        return
    libc = ctypes.CDLL(None)
    for parameter, value in MALLOC_OPTIONS.values():
        if parameter in USUAL_MALLOC:
            libc.mallopt(parameter, value)
    try:
        yield
    finally:
        for parameter, value in USUAL_MALLOC.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)


def _may_be_set() -> bool:
    return platform.libc_ver()[0] == "glibc" and not any(variable in os.environ for variable in MALLOC_OPTIONS)


def release_freed_memory() -> None:
    """Return the kept blocks to the kernel, and a GPU's to its driver, before other processes need the memory."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
