"""Writes the Parquet shards that training reads."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

# Workers share out and shuffle whole row groups, so this bounds their memory.
ROW_GROUP_BYTES = 8 * 2**20


def write_shards(rows: DataFrame, folder: str, by: Sequence[str] = ()) -> None:
    """`by` names the columns whose values get a folder each."""
    writer = rows.write.mode("overwrite").option("parquet.block.size", ROW_GROUP_BYTES)
    writer.partitionBy(*by).parquet(folder)


def padded(values: Column, filler: Column, length: int) -> Column:
    """A list, or null, brought to one length, as both readers need."""
    padding = F.array_repeat(filler, length)
    return F.coalesce(F.slice(F.concat(values, padding), 1, length), padding)
