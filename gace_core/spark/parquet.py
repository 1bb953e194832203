"""Plain Parquet in Spark. It would look for a path without a scheme on `fs.defaultFS`."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from gace_core import storage


def read_parquet(
    spark: SparkSession,
    *paths: str,
    schema: StructType | str | None = None,
    base: str | None = None,
) -> DataFrame:
    """Read Parquet files. With a `base`, the folders below it name partitions."""
    reader = spark.read.schema(schema) if schema else spark.read
    reader = reader.option("basePath", storage.url(base)) if base else reader
    return reader.parquet(*map(storage.url, paths))
