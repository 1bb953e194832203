"""Shares work out over Spark's tasks, in ways that Spark Connect also has."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.readers.values import NO_USER

Item = TypeVar("Item")

ROWS_PER_TASK = 250_000


def task_for_each(
    spark: SparkSession,
    items: Sequence[Item],
    work: Callable[[Item], Iterator[pa.RecordBatch]],
    schema: str,
) -> DataFrame:
    """Return the rows that `work` gives for the items. A task's number is its item's place."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for place in batch["id"].to_pylist():
                yield from work(items[place])

    return spark.range(len(items), numPartitions=max(1, len(items))).mapInArrow(run, schema)


def by_owner(rows: DataFrame, count: int, workers: int = 1) -> DataFrame:
    """Give each task all rows of some users, from about so many rows. `owner` names the user.

    Rows without a user spread over the tasks, under names that no user has.
    """
    nobody = F.concat(F.lit("\0"), F.xxhash64("ad_id", "page_id", "time").cast("string"))
    owner = F.when(F.col("user_id") == NO_USER, nobody).otherwise(F.col("user_id"))
    tasks = workers * max(1, math.ceil(count / (workers * ROWS_PER_TASK)))
    return rows.withColumn("owner", owner).repartition(tasks, "owner")


def map_tables(
    rows: DataFrame, work: Callable[[pa.Table], Iterator[pa.RecordBatch]], schema: str
) -> DataFrame:
    """`work` gets all of a task's rows at once, unless it has none."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if held := list(batches):
            table = pa.Table.from_batches(held).combine_chunks()
            held.clear()
            yield from work(table)

    return rows.mapInArrow(run, schema)
