"""Writes the Parquet shards that training reads."""

from collections.abc import Sequence

from pyspark.sql import DataFrame

from gace_core import storage

# Workers share out and shuffle whole row groups, so this bounds their memory.
ROW_GROUP_BYTES = 8 * 2**20


def write_shards(rows: DataFrame, folder: str, by: Sequence[str] = ()) -> None:
    """`by` names the columns whose values get a folder each."""
    writer = rows.write.mode("overwrite").option("parquet.block.size", ROW_GROUP_BYTES)
    # Vectors seldom repeat, so a dictionary would only cost time.
    writer = writer.option("parquet.enable.dictionary", False)
    writer.partitionBy(*by).parquet(storage.url(folder))
