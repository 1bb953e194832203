"""Shares work out over Spark's tasks, in ways that Spark Connect also has."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.spark.caching import can_broadcast
from gace_core.spark.visitors import VISITOR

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


@dataclass(frozen=True)
class Spread:
    """Gives each task all rows of some keys. No grouping within those keys then needs a shuffle."""

    tasks: int
    keys: tuple[str, ...]
    """As SQL."""

    @classmethod
    def by_user(cls, rows: int, has_users: bool, workers: int = 1) -> Self:
        """Each of the workers can be given as many of the tasks."""
        keys = (VISITOR,) if has_users else ("ad_id", "page_id", "time")
        return cls(workers * max(1, math.ceil(rows / (workers * ROWS_PER_TASK))), keys)

    @classmethod
    def by_ad(cls, rows: int) -> Self:
        return cls(max(1, math.ceil(rows / ROWS_PER_TASK)), ("ad_id",))

    def before_joining(self, ads: int) -> Self:
        """Return the spread for a log that is first joined with so many narrow rows of ads.

        If they cannot be broadcast, the join needs the log by ad. That shuffle serves `repeat` too.
        """
        return self if can_broadcast(ads) else replace(self, keys=("ad_id",))

    def __call__(self, rows: DataFrame) -> DataFrame:
        return rows.repartition(self.tasks, *map(F.expr, self.keys))


def map_tables(
    rows: DataFrame,
    work: Callable[[pa.Table], Iterator[pa.RecordBatch]],
    schema: str,
    at_once: float = math.inf,
) -> DataFrame:
    """`work` gets about so many of a task's rows at a time, by default all, and never none."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        held: list[pa.RecordBatch] = []
        for batch in chain(batches, [None]):
            held += [batch] if batch else []
            if held and (batch is None or sum(map(len, held)) >= at_once):
                table, held = pa.Table.from_batches(held).combine_chunks(), []
                yield from work(table)

    return rows.mapInArrow(run, schema)
