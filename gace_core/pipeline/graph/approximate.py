"""The approximate search in Spark: build the index, find how far to probe, and search it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import GraphConfig
from gace_core.model.arrays import from_bytes, record_batch, to_bytes, to_numpy
from gace_core.model.graph.clusters import clustered, nearness, points_of
from gace_core.model.graph.index import (
    CELLS_FILE,
    PROBING_FILE,
    CellIndex,
    Probing,
    block_path,
    load_block,
    save_arrays,
    save_block,
    sorted_into_cells,
)
from gace_core.model.graph.similarity import NO_EDGE, Block, indices_of, top_edges
from gace_core.pipeline.graph.search import FOUND, GraphSize, nearest
from gace_core.spark.scope import draw

# Blocks of the ads without history, which search the index and are no part of it.
QUERIES = "queries"
SAMPLE_PER_BLOCK, FEWEST_SAMPLED, RECALL_SAMPLE = 50, 4000, 1000
TASKS_PER_BLOCK = 4
VECTORS = ("ad_index", "semantic", "page")


@dataclass(frozen=True)
class Layout:
    """Which block an ad belongs to. Too many at one centre, as copies are, share several."""

    centres: np.ndarray
    parts: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, share: float, block_size: int) -> "Layout":
        """`points` are that share of all ads."""
        centres, _ = clustered(points, share * block_size)
        sizes = np.bincount(nearness(points, centres).argmax(axis=1), minlength=len(centres))
        return cls(centres, np.ceil(sizes / share / (2 * block_size)).astype(int).clip(min=1))

    def blocks(self, index: np.ndarray, points: np.ndarray) -> np.ndarray:
        centre = nearness(points, self.centres).argmax(axis=1)
        return (np.cumsum(self.parts) - self.parts)[centre] + index % self.parts[centre]


def nearest_by_index(
    nodes: DataFrame, graph_size: GraphSize, config: GraphConfig, folder: str
) -> tuple[DataFrame, Probing | None]:
    """As `nearest`. The rows read the index in `folder`, which is written now."""
    spark, k = nodes.sparkSession, config.neighbours
    if not graph_size.pool:
        return nearest(nodes, graph_size, config), None
    wanted = max(FEWEST_SAMPLED, SAMPLE_PER_BLOCK * graph_size.ads // config.block_size)
    drawn = nodes.withColumn("draw", draw(0, "ad_id")).where(
        F.col("draw") < wanted / graph_size.ads
    )
    sample = drawn.select("draw", *VECTORS).toArrow().sort_by("ad_index").sort_by("draw")
    index, semantic, page = (to_numpy(sample[name]) for name in VECTORS)
    layout = Layout.of(points_of(semantic, page), len(index) / graph_size.ads, config.block_size)
    # Ranking the cells and comparing within them then cost about alike.
    _write_blocks(nodes, layout, max(k, math.sqrt(graph_size.pool) / 2), k, folder)

    checked = Block.of(index[:RECALL_SAMPLE], semantic[:RECALL_SAMPLE], page[:RECALL_SAMPLE], k)
    probing = _probing(spark, folder, checked, config.recall)
    storage.write_json(f"{folder}/{PROBING_FILE}", probing.model_dump())

    def search(path: str) -> pa.RecordBatch:
        ads = load_block(path, k)
        keys = CellIndex(folder, probing.probes).search(ads)
        return record_batch({"ad_index": ads.index, "keys": keys})

    paths = [path for path in storage.files_under(folder) if "/block-" in path.removeprefix(folder)]
    return _each(spark, paths, search, FOUND), probing


def _write_blocks(nodes: DataFrame, layout: Layout, cell_size: float, k: int, folder: str) -> None:
    def place(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            index, semantic, page = (to_numpy(batch[name]) for name in VECTORS)
            packed = {"semantic": to_bytes(semantic), "page": to_bytes(page)}
            block = layout.blocks(index, points_of(semantic, page)).astype(np.int32)
            labels = {"ad_index": index, "has_history": batch["has_history"], "block": block}
            yield pa.RecordBatch.from_pydict(labels | packed)

    def write(rows: pa.Table) -> pa.Table:
        rows, number = rows.sort_by("ad_index"), rows["block"][0].as_py()
        vectors = from_bytes(rows["semantic"]), from_bytes(rows["page"])
        block = Block.of(to_numpy(rows["ad_index"]), *vectors, k)
        is_pool = rows["has_history"][0].as_py()
        block, cells = sorted_into_cells(block, cell_size if is_pool else len(rows))
        save_block(block_path(folder if is_pool else f"{folder}/{QUERIES}", number), block)
        cells["block"] = np.full(len(cells["end"]), number)
        return pa.Table.from_batches([record_batch(cells)])[: None if is_pool else 0]

    schema = "ad_index int, has_history boolean, block int, semantic binary, page binary"
    placed = nodes.select("has_history", *VECTORS).mapInArrow(place, schema)
    groups = placed.repartition(TASKS_PER_BLOCK * int(layout.parts.sum()), "block", "has_history")
    cells = groups.groupBy("block", "has_history").applyInArrow(
        write, "centre array<float>, start bigint, end bigint, block bigint"
    )
    found = cells.toArrow().sort_by([("block", "ascending"), ("start", "ascending")])
    save_arrays(
        f"{folder}/{CELLS_FILE}", {name: to_numpy(found[name]) for name in found.schema.names}
    )


def _probing(spark: SparkSession, folder: str, sample: Block, recall: float) -> Probing:
    """An edge is found if its cell is probed, so one exact search gives every depth's recall."""

    def exact(number: int) -> pa.RecordBatch:
        block = load_block(block_path(folder, number), sample.k)
        keys = top_edges(sample, block)[0]
        # A stored block's indices ascend.
        rows = block.group[np.searchsorted(block.index, indices_of(keys))]
        cells = CellIndex(folder).cell_of(number, rows)
        return record_batch({"ad": np.arange(len(keys)), "keys": keys, "cells": cells})

    index = CellIndex(folder)
    numbers = np.unique(index.cells["block"]).tolist()
    found = _each(spark, numbers, exact, "ad bigint, keys array<bigint>, cells array<bigint>")
    edges = F.sort_array(F.flatten(F.collect_list(F.arrays_zip("keys", "cells"))), asc=False)
    best = found.groupBy("ad").agg(F.slice(edges, 1, sample.k).alias("edges"))
    merged = best.select("ad", "edges.keys", "edges.cells").toArrow().sort_by("ad")
    near = index.nearness(sample.semantic, sample.page)[sample.group]
    theirs = np.take_along_axis(near, to_numpy(merged["cells"]), axis=1)
    # A cell that ties with the edge's may be the one that is probed.
    ranks = np.column_stack([(near >= column[:, None]).sum(axis=1) - 1 for column in theirs.T])
    ranks[to_numpy(merged["keys"]) == NO_EDGE] = -1
    return Probing.reaching(recall, ranks, near.shape[1])


def _each(
    spark: SparkSession, items: Sequence, work: Callable[..., pa.RecordBatch], schema: str
) -> DataFrame:
    """One task per item."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (work(items[number]) for batch in batches for number in batch["id"].to_pylist())

    return spark.range(len(items), numPartitions=len(items)).mapInArrow(run, schema)
