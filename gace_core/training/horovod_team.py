"""Runs a function on several workers with Horovod on Spark. No other module imports Horovod."""

import logging
import sys
from collections.abc import Callable
from typing import TypeVar

import horovod.spark
import horovod.torch as hvd
import torch
from pyspark.sql import SparkSession
from torch import Tensor

from gace_core.config import TrainingConfig
from gace_core.progress import log
from gace_core.training.team import Team

Result = TypeVar("Result")


class HorovodTeam(Team):
    def __init__(self) -> None:
        hvd.init()
        self.rank, self.size = hvd.rank(), hvd.size()

    def sum(self, tensor: Tensor) -> Tensor:
        return hvd.allreduce(tensor, op=hvd.Sum)

    def concatenate(self, tensor: Tensor) -> Tensor:
        return hvd.allgather(tensor)

    def from_first(self, tensor: Tensor) -> Tensor:
        return hvd.broadcast(tensor, root_rank=0)

    def wait_for_all(self) -> None:
        self.sum(torch.zeros(1))


def run(spark: SparkSession, config: TrainingConfig, job: Callable[[Team], Result]) -> list[Result]:
    threads = int(spark.sparkContext.getConf().get("spark.task.cpus") or 1)
    level = log.getEffectiveLevel()

    def work() -> Result:
        torch.set_num_threads(threads)
        team = HorovodTeam()
        if team.rank == 0:
            log.addHandler(logging.StreamHandler(sys.stderr))
            log.setLevel(level)
        return job(team)

    # By default Horovod waits for a stalled worker for ever.
    variables = {
        "HOROVOD_STALL_CHECK_TIME_SECONDS": str(max(1, config.timeout // 2)),
        "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS": str(config.timeout),
        "HOROVOD_GLOO_TIMEOUT_SECONDS": str(config.timeout),
    }
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return horovod.spark.run(
        work,
        num_proc=config.workers,
        use_gloo=True,
        nics={loopback} if str(spark.sparkContext.master).startswith("local") else None,
        start_timeout=config.timeout,
        env=variables,
        verbose=0,
    )
