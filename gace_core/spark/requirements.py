"""Refuses a Spark on which a job would fail later and obscurely, or lose what it writes."""

import uuid
from functools import cache

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.errors import InputError
from gace_core.spark import setup
from gace_core.spark.engines import cores_of, is_embedded, runs_in_driver
from gace_core.spark.tasks import results_of

OLDEST_SPARK = 4


def require_version(version: str = pyspark.__version__) -> None:
    if int(version.partition(".")[0]) < OLDEST_SPARK:
        raise InputError(
            f"gace needs Spark {OLDEST_SPARK}.0 or later, and this is {version}. Without "
            "spark-submit and SPARK_HOME, the `gace` command runs on a Spark of its own."
        )


def require_delta(spark: SparkSession) -> None:
    """Require a Spark of a suitable version, with Delta Lake."""
    require_version(spark.version)
    try:
        spark.catalog.currentDatabase()
    except (Py4JJavaError, PySparkException) as error:
        if "delta" not in str(error).lower():
            raise
        raise InputError(
            "this Spark has no Delta Lake: run the job as "
            f"`spark-submit --packages {setup.delta_package()} jobs/COMMAND.py CONFIG`"
        ) from None


@cache
def require_shared(spark: SparkSession, warehouse: str) -> None:
    """Refuse a warehouse of which each executor would write its part to a disk of its own."""
    if storage.is_remote(warehouse) or is_embedded(spark) or runs_in_driver(spark):
        return
    # The name is new, so no machine remembers that it was missing.
    probe = f"{warehouse}/.probe-{uuid.uuid4().hex}"
    storage.write_bytes(probe, b"")
    try:
        are_seen = results_of(spark, [probe] * cores_of(spark), storage.exists)
    finally:
        storage.remove_folder(probe)
    if not all(are_seen):
        raise InputError(
            f"warehouse: Spark's executors cannot see {warehouse}. Give a folder that all machines "
            "mount at that path, or an s3://, gs:// or abfss:// URI."
        )
