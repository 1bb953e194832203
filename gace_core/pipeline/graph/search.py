"""Spreads the exact neighbour search over Spark tasks, one pair of blocks to a task."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core.config import GraphConfig
from gace_core.model.arrays import from_bytes, record_batch, to_bytes, to_numpy
from gace_core.model.graph.similarity import Block, indices_of, top_edges, weights_of

# Spark places pairs by hash. With spare partitions, few of them have to share a task.
PARTITIONS_PER_PAIR = 8
FOUND = "ad_index int, keys array<bigint>"


@dataclass(frozen=True)
class GraphSize:
    """Indices below `pool` are the ads with history, which alone can be neighbours."""

    ads: int
    pool: int

    @classmethod
    def of(cls, nodes: DataFrame) -> "GraphSize":
        return cls(*nodes.agg(F.count("*"), F.count_if("has_history")).collect()[0])

    @property
    def pairs(self) -> int:
        return self.pool * (self.pool - 1) // 2 + (self.ads - self.pool) * self.pool


def nearest(
    nodes: DataFrame, graph_size: GraphSize, config: GraphConfig, graph_id: Column | None = None
) -> DataFrame:
    """One row per ad: ad_index, and its k packed edges as `keys`.

    With `graph_id`, only ads that agree in it are compared.
    """
    k = config.neighbours
    pool_blocks = math.ceil(graph_size.pool / config.block_size)
    other_blocks = math.ceil((graph_size.ads - graph_size.pool) / config.block_size)
    index = F.col("ad_index")
    block = F.when(index < graph_size.pool, index % pool_blocks).otherwise(
        pool_blocks + index % max(other_blocks, 1)
    )
    # A block with history meets every block; one without meets only those with history.
    partners = F.when(index < graph_size.pool, pool_blocks + other_blocks).otherwise(pool_blocks)
    labelled = nodes.withColumn("graph", F.lit("") if graph_id is None else graph_id)
    packed = labelled.select("ad_index", "graph", "semantic", "page").mapInArrow(
        _with_packed_semantic, "ad_index int, graph string, semantic binary, page array<float>"
    )
    partner = F.explode(F.sequence(F.lit(0), partners - 1))
    copies = packed.withColumns({"block": block, "partner": partner}).withColumns(
        {"low": F.least("block", "partner"), "high": F.greatest("block", "partner")}
    )

    def search_pair(rows: pa.Table) -> pa.Table:
        low, high = rows["low"][0].as_py(), rows["high"][0].as_py()
        indices, page = to_numpy(rows["ad_index"]), to_numpy(rows["page"])
        semantic = from_bytes(rows["semantic"])
        in_low = to_numpy(rows["block"]) == low
        left = right = Block.of(indices[in_low], semantic[in_low], page[in_low], k)
        if low != high:
            left = Block.of(indices[~in_low], semantic[~in_low], page[~in_low], k)
        edges = top_edges(left, right, both_ways=high < pool_blocks)
        return pa.Table.from_batches(
            record_batch({"ad_index": side.index, "keys": keys})
            for side, keys in zip((left, right), edges, strict=False)
        )

    tasks = pool_blocks * (pool_blocks + 1) // 2 + pool_blocks * other_blocks
    found = (
        copies.repartition(PARTITIONS_PER_PAIR * tasks, "graph", "low", "high")
        .groupBy("graph", "low", "high")
        .applyInArrow(search_pair, FOUND)
    )
    return found.groupBy("ad_index").agg(heaviest("keys", k))


def _with_packed_semantic(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        yield pa.RecordBatch.from_pydict(
            columns | {"semantic": to_bytes(to_numpy(batch["semantic"]))}
        )


def heaviest(column: str, k: int) -> Column:
    """Merges lists of packed edges into one of the k heaviest."""
    return F.slice(F.sort_array(F.flatten(F.collect_list(column)), asc=False), 1, k).alias(column)


def _unpacked(batch: pa.RecordBatch) -> pa.RecordBatch:
    keys = to_numpy(batch["keys"])
    return record_batch(
        {
            "ad_index": to_numpy(batch["ad_index"]),
            "neighbours": indices_of(keys).astype(np.int32),
            "weights": weights_of(keys),
        }
    )


def edge_rows(nodes: DataFrame, found: DataFrame) -> DataFrame:
    """The rows of `edges`, from the result of `nearest`."""
    lists = "ad_index int, neighbours array<int>, weights array<float>"
    found = found.mapInArrow(lambda batches: map(_unpacked, batches), lists)
    sources = nodes.select("ad_index", F.col("ad_id").alias("src"))
    # Spark judges an index's results by its few tasks, and would broadcast every edge.
    found = found.join(sources.hint("merge"), "ad_index")
    pairs = found.select("src", F.inline(F.arrays_zip("neighbours", "weights")))
    targets = nodes.select(F.col("ad_index").alias("neighbours"), F.col("ad_id").alias("dst"))
    return pairs.join(targets, "neighbours").select("src", "dst", F.col("weights").alias("weight"))
