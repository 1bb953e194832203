"""Starts Spark with Delta, leaving alone whatever the user has set."""

import os
import shutil
import sys
from collections.abc import Mapping

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from gace_core import spark_setup
from gace_core.errors import InputError

DELTA = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}


def start_spark(master: str | None = None, conf: Mapping[str, str] | None = None) -> SparkSession:
    """A session on `master`, or on the one that `spark-submit` or Spark's defaults name."""
    builder = SparkSession.builder.appName("gace").config(map=dict(DELTA))
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        builder = _prepare_launch(builder, master)
    elif master:
        raise InputError("give --master to spark-submit itself, before the job file")
    spark = builder.config(map=dict(conf or {})).getOrCreate()
    _require_delta(spark)
    context = spark.sparkContext
    defaults = {"spark.sql.session.timeZone": "UTC"}
    if str(context.master).startswith("local"):
        # Spark's 200 and Delta's 50 suit a cluster; on one machine they are mostly overhead.
        cores = str(max(2, context.defaultParallelism))
        defaults["spark.sql.shuffle.partitions"] = cores
        defaults["spark.databricks.delta.snapshotPartitions"] = "1"
        defaults["spark.sql.adaptive.coalescePartitions.initialPartitionNum"] = cores
    for key, value in defaults.items():
        if not context.getConf().contains(key):
            spark.conf.set(key, value)
    return spark


def _prepare_launch(builder: SparkSession.Builder, master: str | None) -> SparkSession.Builder:
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise InputError("Spark needs Java 17 or 21, e.g. `apt-get install default-jre-headless`")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if spark_setup.uses_own_spark():
        spark_setup.configure_own_spark()
    if master:
        builder = builder.master(master)
    return builder


def _require_delta(spark: SparkSession) -> None:
    try:
        spark.catalog.currentDatabase()
    except (Py4JJavaError, PySparkException) as error:
        if "delta" not in str(error).lower():
            raise
        raise InputError(
            "this Spark has no Delta Lake: run the job as "
            f"`spark-submit --packages {spark_setup.delta_package()} jobs/COMMAND.py CONFIG`"
        ) from None
