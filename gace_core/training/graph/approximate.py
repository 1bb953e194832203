"""The approximate search in Spark: build the index, find how far to probe, and search it."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import GraphConfig
from gace_core.model.arrays import record_batch, to_numpy
from gace_core.model.graph.clusters import clustered, nearness, points_of
from gace_core.model.graph.index import (
    CELLS_FILE,
    EVERY_CELL,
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
from gace_core.training.graph.blocks import (
    Blocks,
    GraphSize,
    Place,
    each,
    in_blocks,
    sample_of,
)
from gace_core.training.graph.edges import FOUND, found_rows
from gace_core.training.graph.exact import nearest

SAMPLE_PER_BLOCK = 50
FEWEST_SAMPLED = 4000
RECALL_SAMPLE = 1000
# With a larger share of the cells to probe, the exact search is the faster one.
MOST_PROBED = 0.2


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
    nodes: DataFrame, graph_size: GraphSize, config: GraphConfig, folder: str, scratch: str
) -> tuple[DataFrame, Probing, Blocks]:
    """Do as `nearest`. The rows read the index in `folder` and files in `scratch`, written now."""
    spark, k = nodes.sparkSession, config.neighbours
    wanted = max(FEWEST_SAMPLED, SAMPLE_PER_BLOCK * graph_size.ads // config.block_size)
    index, semantic, page = sample_of(nodes, wanted / graph_size.ads)
    layout = Layout.of(points_of(semantic, page), len(index) / graph_size.ads, config.block_size)
    # Ranking the cells and comparing within them then cost about alike.
    blocks = _write_index(nodes, layout, max(k, math.sqrt(graph_size.pool) / 2), k, folder, scratch)

    checked = Block.of(index[:RECALL_SAMPLE], semantic[:RECALL_SAMPLE], page[:RECALL_SAMPLE], k)
    probing = _probing(spark, folder, checked, config.recall)
    if config.search == "auto" and probing.probes > MOST_PROBED * probing.cells:
        probing = Probing(probes=EVERY_CELL, cells=probing.cells, recall=1)
    storage.write_json(f"{folder}/{PROBING_FILE}", probing.model_dump())
    if probing.probes == EVERY_CELL:
        return nearest(spark, [blocks], k, scratch), probing, blocks

    def search(path: str) -> pa.RecordBatch:
        ads = load_block(path, k)
        return found_rows(ads.index, CellIndex(folder, probing.probes).search(ads))

    largest_first = sorted(blocks.pool + blocks.queries, key=storage.size, reverse=True)
    return each(spark, largest_first, search, FOUND), probing, blocks


def _write_index(
    nodes: DataFrame, layout: Layout, cell_size: float, k: int, folder: str, scratch: str
) -> Blocks:
    """The ads without history search the index and are no part of it."""

    def number_of(index: np.ndarray, semantic: np.ndarray, page: np.ndarray) -> np.ndarray:
        return layout.blocks(index, points_of(semantic, page))

    def store(block: Block, place: Place) -> pa.Table:
        block, cells = sorted_into_cells(
            block, cell_size if place.has_history else len(block.index)
        )
        save_block(block_path(folder if place.has_history else scratch, place.number), block)
        cells["block"] = np.full(len(cells["end"]), place.number)
        return pa.Table.from_batches([record_batch(cells)])[: None if place.has_history else 0]

    schema = "centre array<float>, start bigint, end bigint, block bigint"
    cell_table = in_blocks(nodes, int(layout.parts.sum()), k, number_of, store, schema)
    cell_table = cell_table.sort_by([("block", "ascending"), ("start", "ascending")])
    save_arrays(
        f"{folder}/{CELLS_FILE}",
        {name: to_numpy(cell_table[name]) for name in cell_table.schema.names},
    )
    block_paths = [block_path(folder, number) for number in CellIndex(folder).blocks]
    return Blocks(block_paths, storage.files_under(scratch))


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
    nearest_edges = each(
        spark, index.blocks, exact, "ad bigint, keys array<bigint>, cells array<bigint>"
    )
    edges = F.sort_array(F.flatten(F.collect_list(F.arrays_zip("keys", "cells"))), asc=False)
    best = nearest_edges.groupBy("ad").agg(F.slice(edges, 1, sample.k).alias("edges"))
    merged = best.select("ad", "edges.keys", "edges.cells").toArrow().sort_by("ad")
    near = index.nearness(sample.semantic, sample.page)[sample.group]
    theirs = np.take_along_axis(near, to_numpy(merged["cells"]), axis=1)
    # A cell that ties with the edge's may be the one that is probed.
    ranks = np.column_stack([(near >= column[:, None]).sum(axis=1) - 1 for column in theirs.T])
    ranks[to_numpy(merged["keys"]) == NO_EDGE] = -1
    return Probing.reaching(recall, ranks, near.shape[1])
