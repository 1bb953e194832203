"""Tells which engine a session runs on: Spark, a Spark Connect server, or the embedded engine."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from deltalake.exceptions import DeltaError
from pyarrow import ArrowException
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

EMBEDDED_APP = "is_gace_embedded"


def is_embedded(spark: SparkSession) -> bool:
    """Whether the engine shares this process, so that Python's work needs no tasks."""
    return EMBEDDED_APP in vars(spark)


def is_connect(spark: SparkSession) -> bool:
    """Whether it is a client of Spark Connect, which has no `sparkContext`. The embedded one is."""
    return type(spark).__module__.startswith("pyspark.sql.connect")


def runs_in_driver(spark: SparkSession) -> bool:
    """Whether the master is `local[…]`, which has no executors of its own."""
    return not is_connect(spark) and str(spark.sparkContext.master).partition("[")[0] == "local"


def cores_of(spark: SparkSession) -> int:
    """Return how many tasks run at once. Spark Connect does not tell, so this machine stands in."""
    return (os.cpu_count() or 1) if is_connect(spark) else spark.sparkContext.defaultParallelism


@contextmanager
def naming_engine_faults(spark: SparkSession) -> Iterator[None]:
    """The embedded engine is young, and a query that it cannot plan may well run on Spark."""
    try:
        yield
    except (PySparkException, ArrowException, DeltaError) as error:
        if is_embedded(spark):
            error.add_note(
                "The embedded engine has failed. Run this again with --set engine=spark."
            )
        raise


@cache
def scratch_folder() -> str:
    """Return a folder that only this user can enter, and that goes when the process ends."""
    folder = tempfile.mkdtemp(prefix="gace-engine-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
