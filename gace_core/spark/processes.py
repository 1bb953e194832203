"""Runs fits in processes of their own beside the embedded engine, since threads share one lock."""

import multiprocessing
import os
import pickle
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import forkserver
from threading import Thread

from pyspark import cloudpickle

CONTEXT = multiprocessing.get_context("forkserver")


def preload(module: str) -> None:
    """Start now on importing a module, once for all the processes."""
    CONTEXT.set_forkserver_preload([module])
    forkserver.ensure_running()


def run_apart(call: Callable[[], None]) -> None:
    with ProcessPoolExecutor(1, CONTEXT) as process:
        process.submit(_run, cloudpickle.dumps(call)).result()


def _run(pickled: bytes) -> None:
    import torch

    # A small model gains little from a second thread, and loses much on a busy machine.
    torch.set_num_threads(1)
    Thread(target=_end_with_parent, daemon=True).start()
    pickle.loads(pickled)()


def _end_with_parent() -> None:
    """A killed job's fit must not go on writing beside the job's rerun."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
