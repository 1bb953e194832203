"""Settings for a job on little data, where compiling and planning take longer than the work."""

from collections.abc import Iterable

from pyspark.sql import DataFrame

from gace_core import storage
from gace_core.storage import TABLE_PREFIX

MOST_BYTES = 8 * 2**20
# Parquet and compressed files hold at least so many times the rows of plain text.
PACKING = 5
PLAIN = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".inter", ".item", ".user")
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


def are_small(paths: Iterable[str], most_bytes: int) -> bool:
    """Tell whether the paths are small together. Remote ones are not asked for their size."""
    left = most_bytes
    for path in paths:
        if path.startswith(TABLE_PREFIX) or storage.is_remote(path):
            return False
        try:
            for file in (
                file for match in storage.matches(path) for file in storage.files_under(match)
            ):
                left -= storage.size(file) * (1 if file.endswith(PLAIN) else PACKING)
                if left < 0:
                    return False
        except OSError:  # The job itself will name the cause.
            return False
    return True


def held_in_memory(rows: DataFrame, size: int) -> DataFrame:
    """Keep a small job's table of so many bytes in Spark, since opening its files costs most."""
    is_small = size <= MOST_BYTES and rows.sparkSession.conf.get(IS_SMALL, None)
    return rows.coalesce(1).localCheckpoint(eager=False) if is_small else rows
