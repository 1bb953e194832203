"""Writes the ads' vectors once, as a file for each block. Search tasks read the ones they need."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.model.arrays import to_bytes, to_numpy
from gace_core.model.graph.similarity import Block
from gace_core.spark.engines import cores_of
from gace_core.spark.tasks import map_batches, map_groups, task_for_each
from gace_core.warehouse.scope import draw

VECTORS = ("ad_index", "semantic", "page")
# Spark places blocks by hash. With spare partitions, few of them have to share a task.
TASKS_PER_BLOCK = 4
MOST_TASKS_PER_CORE = 32


@dataclass(frozen=True)
class GraphSize:
    """Indices below `pool` are the ads with history, which alone can be neighbours."""

    ads: int
    pool: int

    @classmethod
    def of(cls, nodes: DataFrame) -> "GraphSize":
        return cls(*nodes.agg(F.count("*"), F.count_if("has_history")).collect()[0])


@dataclass(frozen=True)
class Blocks:
    """The files of one graph."""

    pool: list[str]
    queries: list[str]
    """Of the ads without history."""


@dataclass(frozen=True)
class Place:
    graph: int
    has_history: bool
    number: int


def sample_of(nodes: DataFrame, share: float) -> list[np.ndarray]:
    """VECTORS of about that share of the ads, in a random order that never changes."""
    drawn = nodes.withColumn("draw", draw(0, "ad_id")).where(F.col("draw") < share)
    sample = drawn.select("draw", *VECTORS).toArrow().sort_by("ad_index").sort_by("draw")
    return [to_numpy(sample[name]) for name in VECTORS]


def in_blocks(
    nodes: DataFrame,
    count: int,
    k: int,
    number_of: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    store: Callable[[Block, Place], pa.Table],
    schema: str,
) -> pa.Table:
    """Return what `store` gives for each of about `count` blocks. `number_of` reads VECTORS.

    Nodes that differ in `graph` or `has_history` never share a block.
    """
    labels = ["graph", "has_history", "number"]

    def place(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            index, semantic, page = (to_numpy(batch[name]) for name in VECTORS)
            number = number_of(index, semantic, page).astype(np.int32)
            cells = [batch["graph"], batch["has_history"], number, index]
            yield pa.record_batch([*cells, to_bytes(semantic), to_bytes(page)], [*labels, *VECTORS])

    def stored(rows: pa.Table) -> pa.Table:
        rows = rows.sort_by("ad_index")
        index, semantic, page = (to_numpy(rows[name]) for name in VECTORS)
        block = Block.of(index, semantic, page, k)
        return store(block, Place(*(rows[name][0].as_py() for name in labels)))

    placed = map_batches(
        nodes.select("graph", "has_history", *VECTORS),
        place,
        "graph bigint, has_history boolean, number int, ad_index int, semantic binary, page binary",
    )
    groups = placed.repartition(TASKS_PER_BLOCK * count if count > 1 else 1, *labels)
    return map_groups(groups, labels, stored, schema).toArrow()


def each(
    spark: SparkSession, items: Sequence, work: Callable[..., pa.RecordBatch | None], schema: str
) -> DataFrame:
    """The rows that `work` makes of each item, in tasks."""

    def rows_of(item: object) -> Iterator[pa.RecordBatch]:
        if (rows := work(item)) is not None:
            yield rows

    return task_for_each(spark, items, rows_of, schema, MOST_TASKS_PER_CORE * cores_of(spark))
