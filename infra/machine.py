"""Using this machine's cores and memory, beside other commands and workers that use them too."""

import multiprocessing
import os
import threading
from functools import cache

LOCAL_WORKERS = "GLVE_LOCAL_WORKERS"  # set in each local Dask worker to their number
# By default, a thread that waits for the others spins for milliseconds. On a shared machine it thereby keeps the
# thread that it waits for off the core. A short spin still bridges the gap between two operations.
SHORT_SPINS = {
    "GOMP_SPINCOUNT": "2000",  # GNU's OpenMP, in PyTorch on Linux
    "KMP_BLOCKTIME": "0",  # LLVM's and Intel's OpenMP
    "OPENBLAS_THREAD_TIMEOUT": "12",  # NumPy and SciPy: 2 to this power, in cycles
}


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
