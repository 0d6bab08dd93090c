"""Training on several devices of one machine, with a process for each. Only the first process logs and reports.

They are started and watched as by `torchrun`, but meet through a file and on loopback, because torchrun's store would
listen on every interface.
"""

import logging
import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from logging.handlers import QueueHandler
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any

import torch
from torch import distributed
from torch.multiprocessing.spawn import ProcessException, start_processes

from glve_cedt.infra.devices import check_device_count, choose_device
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.machine import end_with_parent
from glve_cedt.infra.sigterm import saving_on_sigterm
from glve_cedt.infra.steps.context import StepContext
from glve_cedt.infra.storage.files import PARTIAL

TIMEOUT = timedelta(hours=6)  # the other processes wait while the first validates
HOW_TO_RESUME = "The same command goes on from the last checkpoint."
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"

log = logging.getLogger(__name__)


def on_each_device(work: Callable[[StepContext], object], context: StepContext) -> None:
    """Each process calls its own copy of `work`, whose tensors are on its device. If one ends early, all do."""
    check_device_count(context.device, context.devices)
    if multiprocessing.current_process().daemon:
        raise InputError("For train.devices, start the Dask workers with DASK_DISTRIBUTED__WORKER__DAEMON=False.")
    messages = multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(1, torch.get_num_threads() // context.devices)
    context.checkpoints.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL, ".", context.checkpoints) as folder:  # the next run clears it, if need be
        torch.save(work, Path(folder, "work"))
        child_context = replace(context, on_epoch=messages.put)
        team = start_processes(_serve, (Path(folder), child_context, messages, threads), context.devices, join=False)
        log.info("Training on %d devices, in the processes %s.", context.devices, ", ".join(map(str, team.pids())))
        logging.getLogger(start_processes.__module__).setLevel(logging.ERROR)
        try:
            with saving_on_sigterm(partial(_stop, team.processes[0])):
                while not team.join(timeout=0.05, grace_period=1):
                    _pass_on(messages, context)
        except ProcessException as error:
            _pass_on(messages, context)
            cause = str(error).strip().splitlines()[-1]
            raise GlveError(f"A training process ended early ({cause}). {HOW_TO_RESUME}") from error
        finally:
            for process in team.processes:
                process.kill()
                process.join()
        _pass_on(messages, context)


def _stop(first: BaseProcess) -> None:
    """The first process writes a checkpoint before it ends."""
    first.terminate()
    wait([first.sentinel])


def _pass_on(messages: "SimpleQueue[Any]", context: StepContext) -> None:
    while not messages.empty():
        message = messages.get()
        if isinstance(message, Exception):
            raise message
        if not isinstance(message, logging.LogRecord):
            context.on_epoch(message)
        elif logging.getLogger(message.name).isEnabledFor(message.levelno):
            logging.getLogger(message.name).handle(message)


class _ToParent(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        self.queue.put(record)  # type: ignore[attr-defined]


def _serve(rank: int, folder: Path, context: StepContext, messages: Any, threads: int) -> None:
    end_with_parent()
    if rank:  # the first process needs the others to finish its step
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.environ |= {"GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK, "TTY_COMPATIBLE": "0"}
    logger = logging.getLogger("glve_cedt")
    logger.setLevel(logging.INFO)
    logger.handlers = [_ToParent(messages) if rank == 0 else logging.NullHandler()]
    logger.propagate = False
    torch.set_num_threads(threads)
    if context.device != "cpu" and torch.cuda.is_available():
        torch.cuda.set_device(rank)  # first, so that no process takes memory on another's GPU
    on_cuda = choose_device(context.device).type == "cuda"
    work = torch.load(folder / "work", {"cuda:0": f"cuda:{rank}"}, weights_only=False)  # safe: the parent wrote it
    store = distributed.FileStore(str(folder / "store"), context.devices)
    backend = "nccl" if on_cuda else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=context.devices, timeout=TIMEOUT)
    try:
        work(context)
    except (GlveError, OSError) as error:
        messages.put(error)
        raise
    distributed.destroy_process_group()
