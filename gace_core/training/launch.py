"""Runs a training job in this process, or on Horovod's workers."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TypeVar

from pyspark.sql import SparkSession

from gace_core.config import TrainingConfig
from gace_core.errors import InputError
from gace_core.training.team import Team

Result = TypeVar("Result")


def check_launch(spark: SparkSession, config: TrainingConfig) -> None:
    """Refuse now what would fail, or wait in vain, after the long stages."""
    if config.reader == "petastorm" and not find_spec("petastorm"):
        raise InputError("training.reader: petastorm is not installed; `infra/install` adds it")
    if config.workers == 1:
        return
    if not find_spec("horovod"):
        raise InputError("training.workers above 1 needs Horovod: run `infra/install --horovod`")
    context = spark.sparkContext
    if str(context.master).split("[")[0] == "local" and config.workers > context.defaultParallelism:
        raise InputError(
            f"training.workers is {config.workers}, but the master {context.master} runs only "
            f"{context.defaultParallelism} task(s) at once"
        )


def launch(
    spark: SparkSession, config: TrainingConfig, job: Callable[[Team], Result]
) -> list[Result]:
    """Each worker's result, in rank order."""
    if config.workers == 1:
        return [job(Team())]
    from gace_core.training import horovod_team

    return horovod_team.run(spark, config, job)
