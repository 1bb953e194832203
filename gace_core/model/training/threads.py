"""Runs several fits at once. A small model gains little from a second core, and two share well."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

import torch

from gace_core.model.training.process_group import ProcessGroup

Result = TypeVar("Result")


def sharing_cores(
    fits: Sequence[Callable[[], Result]], process_group: ProcessGroup
) -> list[Result]:
    """Return the fits' results. Several workers or a GPU run them in turn, to keep one order."""
    threads = torch.get_num_threads()
    if process_group.size > 1 or process_group.device.type != "cpu" or threads < len(fits):
        return [fit() for fit in fits]

    def started(fit: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()

        def run() -> None:
            torch.set_num_threads(threads // len(fits))
            try:
                future.set_result(fit())
            except BaseException as error:
                future.set_exception(error)

        # An executor's threads would outlast Ctrl-C by the whole fit.
        threading.Thread(target=run, daemon=True).start()
        return future

    try:
        return [future.result() for future in list(map(started, fits))]
    finally:
        torch.set_num_threads(threads)
