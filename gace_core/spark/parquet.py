"""Plain Parquet in Spark. It would look for a path without a scheme on `fs.defaultFS`."""

import pyarrow.dataset
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from gace_core import storage
from gace_core.spark.engines import is_embedded
from gace_core.spark.local_rows import as_struct, local_rows, shielded


def read_parquet(
    spark: SparkSession,
    *paths: str,
    schema: StructType | str | None = None,
    base: str | None = None,
) -> DataFrame:
    """Read Parquet files. With a `base`, the folders below it name partitions."""
    if schema and is_embedded(spark) and (base or not paths):
        # That engine finds partitions only in a whole folder, and needs at least one path.
        struct = as_struct(spark, schema)
        files = pyarrow.dataset.dataset(
            list(paths), to_arrow_schema(struct), partitioning="hive", partition_base_dir=base
        )
        return local_rows(spark, files.to_table().combine_chunks().to_batches(), struct)
    reader = spark.read.schema(schema) if schema else spark.read
    reader = reader.option("basePath", storage.url(base)) if base else reader
    rows = reader.parquet(*map(storage.url, paths))
    return shielded(rows) if is_embedded(spark) else rows
