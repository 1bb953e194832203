"""Runs a training job on the driver, in a process or Spark task of its own, or on Horovod."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import TypeVar

import torch
from pyspark.sql import SparkSession

from gace_core.config import TrainingConfig
from gace_core.errors import InputError
from gace_core.model.training.process_group import ProcessGroup
from gace_core.spark.engines import is_connect, is_embedded, runs_in_driver
from gace_core.spark.parallel import side_by_side
from gace_core.spark.processes import run_apart
from gace_core.spark.tasks import results_of

Result = TypeVar("Result")
Job = TypeVar("Job", bound=Callable[[ProcessGroup], None])


def check_launch(spark: SparkSession, config: TrainingConfig) -> None:
    """Refuse now what would fail, or wait in vain, after the long stages."""
    if config.reader == "petastorm" and not find_spec("petastorm"):
        raise InputError("training.reader: petastorm is not installed; `infra/install` adds it")
    if config.workers == 1:
        return
    if not find_spec("horovod"):
        raise InputError("training.workers above 1 needs Horovod: run `infra/install --horovod`")
    if is_connect(spark):
        raise InputError(
            "training.workers above 1 needs Horovod, which runs neither on the embedded engine nor "
            "through Spark Connect. Set `engine: spark`, or use spark-submit."
        )
    context = spark.sparkContext
    if runs_in_driver(spark) and config.workers > context.defaultParallelism:
        raise InputError(
            f"training.workers is {config.workers}, but the master {context.master} runs only "
            f"{context.defaultParallelism} task(s) at once"
        )


def with_torch(spark: SparkSession, call: Callable[[], Result]) -> Result:
    """Run work that keeps Python busy: apart from the embedded engine, or else on the driver."""
    return run_apart(call) if is_embedded(spark) else call()


def launch(
    spark: SparkSession,
    config: TrainingConfig,
    job: Callable[[ProcessGroup], Result],
    is_tiny: bool = False,
) -> list[Result]:
    """Each worker's result, in rank order."""
    if config.workers == 1:
        alone = partial(job, ProcessGroup())
        return [with_torch(spark, partial(_on_one_thread, alone) if is_tiny else alone)]
    from gace_core.spark import horovod_group

    return horovod_group.run(spark, config, job)


def launch_many(
    spark: SparkSession,
    config: TrainingConfig,
    jobs: Sequence[Job],
    at_once: int,
    after_each: Callable[[Job], None],
) -> None:
    """Independent jobs.

    A launch of Horovod is slow, so one serves all. With one worker, each job is a Spark task: a
    small model gains little from a second core, and much from sharing the machine with another.
    """

    def in_turn(process_group: ProcessGroup) -> None:
        for job in jobs:
            job(process_group)
            if process_group.rank == 0:
                after_each(job)

    def as_task(job: Job) -> None:
        if is_embedded(spark):
            run_apart(partial(_on_one_thread, partial(job, ProcessGroup())))
        else:
            results_of(spark, [ProcessGroup()], job)
        after_each(job)

    if not jobs:
        return
    if config.workers > 1 or at_once == 1:
        launch(spark, config, in_turn)
        return
    side_by_side((partial(as_task, job) for job in jobs), at_once)


def _on_one_thread(call: Callable[[], Result]) -> Result:
    """A small model gains little from a second thread, and loses much on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return call()
    finally:
        torch.set_num_threads(threads)
