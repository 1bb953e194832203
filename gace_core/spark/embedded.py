"""Starts Sail, an engine that speaks Spark Connect from inside this process and needs no Java."""

import atexit
import os
import warnings
from functools import cache

import grpc
from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession
from pyspark.sql.connect.client import DefaultChannelBuilder
from pyspark.sql.connect.session import SparkSession as ConnectSession

from gace_core.spark.engines import EMBEDDED_APP, scratch_folder
from gace_core.spark.private_port import LOOPBACK, offer_at, sole_connection

# Beyond so many bytes, the engine's sorts and aggregations go to the disk.
MOST_QUERY_BYTES = 2 * 2**30
FOR_EVER = 2**31 - 1
SETTINGS = {
    "RUST_LOG": "error",
    "SAIL_RUNTIME__MEMORY_POOL__TYPE": "greedy",
    "SAIL_RUNTIME__MEMORY_POOL__GREEDY__MAX_SIZE": str(MOST_QUERY_BYTES),
    "SAIL_SPARK__SESSION_TIMEOUT_SECS": str(10**8),
    # Small queries gain nothing from being cut up, and sums then keep one order.
    "SAIL_EXECUTION__DEFAULT_PARALLELISM": "1",
    # A job writes to a folder again after it has read it.
    "SAIL_EXECUTION__FILE_LISTING_CACHE__TYPE": "none",
    "SAIL_PARQUET__FILE_METADATA_CACHE__TYPE": "none",
    "SAIL_PARQUET__FILE_STATISTICS_CACHE__TYPE": "none",
    # Files must read as Spark's do, in which Arrow finds no types of its own noted.
    "SAIL_PARQUET__SKIP_ARROW_METADATA": "true",
    "SAIL_PARQUET__SCHEMA_FORCE_VIEW_TYPES": "false",
    "SAIL_PARQUET__COMPRESSION": "snappy",
    "SAIL_TELEMETRY__EXPORTER__SYSTEM__ENABLED": "false",
}


class _UnixChannel(DefaultChannelBuilder):
    def __init__(self, path: str) -> None:
        # There is only one connection, so an idle channel must not give it up.
        options = [("grpc.client_idle_timeout_ms", FOR_EVER), ("grpc.default_authority", "gace")]
        super().__init__("sc://localhost", options)
        self.path = path

    def toChannel(self) -> grpc.Channel:
        return self._insecure_channel(f"unix:{self.path}")


@cache
def start_embedded() -> SparkSession:
    """Call it before starting any thread. The engine lasts as long as the process."""
    os.environ.update(SETTINGS)
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    # gace orders all rows in a window only where they are few.
    warnings.filterwarnings("ignore", "WARN WindowExpression")
    server = SparkConnectServer(LOOPBACK)
    connection = sole_connection(server.start)
    atexit.register(server.stop)
    door = f"{scratch_folder()}/engine"
    offer_at(door, connection)
    spark = ConnectSession.builder.channelBuilder(_UnixChannel(door)).create()
    spark.client.disable_reattachable_execute().set_retry_policies([])
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    spark.conf.set("spark.python.sql.dataFrameDebugging.enabled", "false")
    setattr(spark, EMBEDDED_APP, True)
    return spark  # type: ignore[return-value]
