"""Starts Spark with Delta, leaving alone whatever the user has set."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from threading import Thread

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.errors import InputError
from gace_core.model.features.gpus import has_gpu_driver
from gace_core.spark import processes, setup, small_jobs, worker_daemon
from gace_core.spark.connectors import connect_to_stores
from gace_core.spark.engines import is_connect, is_embedded, runs_in_driver
from gace_core.spark.requirements import require_delta

DELTA = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
# PySpark would ask the JVM a dozen times for each column, to note where the code made it.
NO_CALL_SITES = {"spark.python.sql.dataFrameDebugging.enabled": "false"}
PARTITIONS_PER_CORE = 16
FITS = "gace_core.spark.fit_imports"


def start_spark(
    master: str | None = None,
    conf: Mapping[str, str] | None = None,
    s3: bool = False,
    small: bool = False,
    paths: Sequence[str] = (),
) -> SparkSession:
    """A session on `master`, or on the one that `spark-submit` or Spark's defaults name.

    It can also reach the object stores of these `paths`, and with `s3` any bucket on S3. `small`
    suits a local Spark to a few megabytes of data.
    """
    paths = [*map(storage.canonical, paths), *(["s3a://"] if s3 else [])]
    builder = SparkSession.builder.appName("gace").config(map={**DELTA, **NO_CALL_SITES})
    if "SPARK_REMOTE" in os.environ and not master:
        builder = SparkSession.builder
    elif "PYSPARK_GATEWAY_PORT" not in os.environ:
        builder = _prepare_launch(builder, master, paths)
        if small and setup.uses_own_spark():
            builder = builder.config(map={**small_jobs.LAUNCH_SETTINGS})
    elif master:
        raise InputError("give --master to spark-submit itself, before the job file")
    spark = builder.config(map=dict(conf or {})).getOrCreate()
    require_delta(spark)
    if is_connect(spark):
        return spark
    connect_to_stores(spark, paths)
    for key, value in (
        _defaults(spark) | (small_jobs.SQL_SETTINGS if small and runs_in_driver(spark) else {})
    ).items():
        if not spark.sparkContext.getConf().contains(key):
            spark.conf.set(key, value)
    if runs_in_driver(spark) and setup.uses_own_spark():
        # Only now is the master known. Local tasks read the driver's own settings.
        spark.sparkContext._conf.setIfMissing("spark.python.daemon.module", worker_daemon.__name__)
    return spark


def running_spark() -> SparkSession | None:
    """Return the session that this process already has, as a notebook does."""
    session = SparkSession._instantiatedSession
    return session if session and session._sc._jsc else None


def preload_fits(spark: SparkSession) -> None:
    """Has a local Spark import torch once for all its Python workers, and start on that now.

    Spark keeps workers for each environment, so tasks go to plain ones until these are ready.
    """
    # An import may start CUDA, and a worker forked after that could not use the GPU.
    if has_gpu_driver():
        return
    if is_embedded(spark):
        processes.preload(FITS)
    if not runs_in_driver(spark):
        return
    context = spark.sparkContext
    preloading = {worker_daemon.PRELOAD_VARIABLE: FITS}
    context.environment.update(preloading)
    first_task = context.parallelize([0], 1).map(str)
    # A task's environment is fixed once it has an id.
    first_task.id()
    del context.environment[worker_daemon.PRELOAD_VARIABLE]

    def start_workers() -> None:
        # A job with nothing to do may stop Spark first.
        with suppress(Py4JError):
            first_task.collect()
            # Another thread may be handing the old dict to the JVM.
            context.environment = context.environment | preloading

    Thread(target=start_workers, daemon=True).start()


def _defaults(spark: SparkSession) -> dict[str, str]:
    """Spark's and Delta's own numbers of tasks suit a large cluster, and are overhead elsewhere."""
    cores = max(2, spark.sparkContext.defaultParallelism)
    defaults = {
        "spark.sql.session.timeZone": "UTC",
        # Spark's own INT96 is deprecated in Parquet, and far slower to write.
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        # A task that writes up to so many days of a table need not sort its rows first.
        "spark.sql.maxConcurrentOutputFileWriters": "16",
        # A vacuum would list its table's files in 10,000 tasks.
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": str(2 * cores),
        # Cached rows would keep all partitions however few they are, and become as many files.
        "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
    }
    if str(spark.sparkContext.master).startswith("local"):
        return defaults | {
            "spark.databricks.delta.snapshotPartitions": "1",
            # On one machine, a job that lists files is slower than the driver.
            "spark.sql.sources.parallelPartitionDiscovery.threshold": "1000",
            # Otherwise queries and plain tasks each start Python workers of their own.
            "spark.sql.execution.pyspark.udf.simplifiedTraceback.enabled": "false",
            # Spark merges the partitions of a small shuffle, but never splits a large one's.
            "spark.sql.shuffle.partitions": str(PARTITIONS_PER_CORE * cores),
        }
    return defaults | {"spark.databricks.delta.snapshotPartitions": str(min(cores, 50))}


def _prepare_launch(
    builder: SparkSession.Builder, master: str | None, paths: Sequence[str]
) -> SparkSession.Builder:
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise InputError(
            "this job runs on Spark, which needs Java 17 or 21: run `infra/install --spark`. If it "
            "is only a little too large for the embedded engine, you can set `engine: embedded`."
        )
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if setup.uses_own_spark():
        setup.configure_own_spark(
            {storage.bucket_of(path).extra for path in paths if storage.is_remote(path)}
        )
    if master:
        builder = builder.master(master)
    return builder
