"""The settings that gace needs in a session that someone else may have set up."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

# gace's queries and the files that it reads without Spark count on Spark's defaults for these.
KEPT_AT_DEFAULT = (
    # Replacing a table would keep the days that the new rows lack, or be refused.
    "spark.sql.sources.partitionOverwriteMode",
    # Rows would go missing without a word.
    "spark.sql.files.ignoreCorruptFiles",
    "spark.sql.files.ignoreMissingFiles",
    # These change what a query means, or an ad's content hash.
    "spark.sql.ansi.enabled",
    "spark.sql.caseSensitive",
    "spark.sql.jsonGenerator.ignoreNullFields",
    "spark.sql.parser.escapedStringLiterals",
    "spark.sql.parser.quotedRegexColumnNames",
    "spark.sql.timestampType",
    # These change the types that Python gets, from a task or from a file.
    "spark.sql.execution.arrow.useLargeVarTypes",
    "spark.sql.parquet.writeLegacyFormat",
    "spark.databricks.delta.properties.defaults.appendOnly",
    "spark.databricks.delta.properties.defaults.columnMapping.mode",
    "spark.databricks.delta.properties.defaults.enableDeletionVectors",
    "spark.databricks.delta.properties.defaults.randomizeFilePrefixes",
)


@contextmanager
def own_settings(spark: SparkSession) -> Iterator[None]:
    """Apply gace's settings for the length of a job, and then restore the session's."""
    given = {key: value for key in KEPT_AT_DEFAULT if (value := spark.conf.get(key, None))}
    for key in given:
        spark.conf.unset(key)
    try:
        yield
    finally:
        for key, value in given.items():
            spark.conf.set(key, value)
