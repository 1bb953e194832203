"""Settings for a job on little data, where compiling and planning take longer than the work."""

from pyspark.sql import DataFrame

MOST_ROWS, MOST_BYTES = 400_000, 8 * 2**20
JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:MetaspaceSize=512m"
LAUNCH_SETTINGS = {"spark.driver.defaultJavaOptions": JVM_OPTIONS, "spark.ui.enabled": "false"}
IS_SMALL = "spark.gace.small"
SQL_SETTINGS = {
    IS_SMALL: "true",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.shuffle.partitions": "1",
}


def held_in_memory(rows: DataFrame, size: int) -> DataFrame:
    """Keep a small job's table of so many bytes in Spark, since opening its files costs most."""
    is_small = size <= MOST_BYTES and rows.sparkSession.conf.get(IS_SMALL, None)
    return rows.coalesce(1).localCheckpoint(eager=False) if is_small else rows
