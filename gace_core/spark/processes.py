"""Runs fits in processes of their own beside the embedded engine, since threads share one lock."""

import multiprocessing
import os
import pickle
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import forkserver
from threading import Thread
from typing import Any, TypeVar

from pyspark import cloudpickle

from gace_core.logs import log, log_to_stderr

Result = TypeVar("Result")

CONTEXT = multiprocessing.get_context("forkserver")


def preload(module: str) -> None:
    """Start now on importing a module, once for all the processes."""
    CONTEXT.set_forkserver_preload([module])
    forkserver.ensure_running()


def run_apart(call: Callable[[], Result]) -> Result:
    with ProcessPoolExecutor(1, CONTEXT) as process:
        return process.submit(_run, cloudpickle.dumps(call), bool(log.handlers)).result()


def _run(pickled: bytes, shows_messages: bool) -> Any:
    if shows_messages:
        log_to_stderr()
    Thread(target=_end_with_parent, daemon=True).start()
    return pickle.loads(pickled)()


def _end_with_parent() -> None:
    """A killed job's fit must not go on writing beside the job's rerun."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
