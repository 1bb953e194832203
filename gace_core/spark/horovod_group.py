"""Runs a function on several workers with Horovod on Spark. No other module imports Horovod."""

import faulthandler
import logging
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Event
from typing import Any, TypeVar
from unittest.mock import patch

import horovod.spark
import horovod.torch as hvd
import torch
from horovod.spark import gloo_run
from pyspark.sql import SparkSession
from torch import Tensor

from gace_core.config import TrainingConfig
from gace_core.logs import log
from gace_core.model.training.process_group import Exchange, ProcessGroup

Result = TypeVar("Result")
ONE_MACHINE = re.compile(r"local|spark://(localhost|127\.0\.0\.1):")


class HorovodGroup(ProcessGroup):
    """The workers of a Horovod job. The Gloo build exchanges tensors on the CPU."""

    def __init__(self, timeout: int) -> None:
        hvd.init()
        self.rank = hvd.rank()
        self.size = hvd.size()
        self.local_rank = hvd.local_rank()
        self.timeout = timeout

    def exchange(self, summed: Tensor, listed: list[Tensor]) -> Exchange:
        handles = [hvd.allreduce_async(summed.cpu(), op=hvd.Sum)]
        handles += [hvd.allgather_async(rows.cpu()) for rows in listed]

        def finish() -> list[Tensor]:
            with self._watched():
                return [hvd.synchronize(handle).to(summed.device) for handle in handles]

        return finish

    def from_first(self, tensor: Tensor) -> Tensor:
        with self._watched():
            return hvd.broadcast(tensor.cpu(), root_rank=0).to(tensor.device)

    def wait_for_all(self) -> None:
        self.sum(torch.zeros(1))

    @contextmanager
    def _watched(self) -> Iterator[None]:
        # Horovod's own stall shutdown leaves a call spinning. This ends the process, with no help
        # from the interpreter.
        faulthandler.dump_traceback_later(self.timeout, exit=True)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


def run(
    spark: SparkSession, config: TrainingConfig, job: Callable[[ProcessGroup], Result]
) -> list[Result]:
    threads = int(spark.sparkContext.getConf().get("spark.task.cpus") or 1)
    level = log.getEffectiveLevel()

    def work() -> Result:
        torch.set_num_threads(threads)
        process_group = HorovodGroup(config.timeout)
        if process_group.rank == 0:
            log.addHandler(logging.StreamHandler(sys.stderr))
            log.setLevel(level)
        return job(process_group)

    # The first has Horovod name the worker that the others are waiting for.
    variables = {
        "HOROVOD_STALL_CHECK_TIME_SECONDS": str(max(1, config.timeout // 2)),
        "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS": str(config.timeout),
        "HOROVOD_GLOO_TIMEOUT_SECONDS": str(config.timeout),
        # Sparse gradients change shape with every step, so the cache would only be refilled.
        "HOROVOD_CACHE_CAPACITY": "0",
        # In milliseconds. At the default of 1, asking for work takes a quarter of a worker's core.
        "HOROVOD_CYCLE_TIME": "4",
    }
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with _supervised():
        return horovod.spark.run(
            work,
            num_proc=config.workers,
            use_gloo=True,
            nics={loopback} if ONE_MACHINE.match(str(spark.sparkContext.master)) else None,
            start_timeout=config.timeout,
            env=variables,
            verbose=0,
            executable=spark.sparkContext.pythonExec,
        )


@contextmanager
def _supervised() -> Iterator[None]:
    """Horovod would wait for a stalled worker when all others have failed, and keep SIGTERM."""
    make_starter = gloo_run._exec_command_fn

    def make_strict_starter(*settings: Any) -> Callable[..., tuple[int, float]]:
        def start(command: str, slot: Any, abort_all: list[Event]) -> tuple[int, float]:
            status, ended = make_starter(*settings)(command, slot, abort_all)
            if status:
                abort_all[0].set()
            return status, ended

        return start

    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM):
            restore.callback(signal.signal, number, signal.getsignal(number))
        restore.enter_context(patch.object(gloo_run, "_exec_command_fn", make_strict_starter))
        yield
