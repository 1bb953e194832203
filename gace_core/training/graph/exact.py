"""The exact search in Spark: each pair of blocks is multiplied once, for both directions.

Pairs come in rounds of growing size. The edges of earlier rounds rule out most of a later one's.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations_with_replacement, count, product

import numpy as np
import pyarrow as pa
import safetensors.numpy
from pyspark.sql import DataFrame, SparkSession

from gace_core import storage
from gace_core.config import GraphConfig
from gace_core.model.graph.index import block_path, load_block, save_arrays, save_block
from gace_core.model.graph.screening import heavier_edges
from gace_core.model.graph.similarity import NO_EDGE, Block, heaviest_of, top_edges
from gace_core.training.graph.blocks import Blocks, GraphSize, Place, each, in_blocks
from gace_core.training.graph.edges import FOUND, found_rows

ROUND_GROWTH = 3


def write_blocks(
    nodes: DataFrame, graph_size: GraphSize, config: GraphConfig, folder: str
) -> list[Blocks]:
    """Write and return the blocks of each `graph` among the nodes."""
    history_blocks, queries = (
        math.ceil(ads / config.block_size)
        for ads in (graph_size.pool, graph_size.ads - graph_size.pool)
    )

    def number_of(index: np.ndarray, *_: np.ndarray) -> np.ndarray:
        return np.where(
            index < graph_size.pool,
            index % max(history_blocks, 1),
            history_blocks + index % max(queries, 1),
        )

    def store(block: Block, place: Place) -> pa.Table:
        save_block(path := block_path(f"{folder}/{place.graph}", place.number), block)
        return pa.table({"graph": [place.graph], "is_pool": [place.has_history], "path": [path]})

    schema = "graph bigint, is_pool boolean, path string"
    stored = in_blocks(
        nodes, max(history_blocks, queries), config.neighbours, number_of, store, schema
    )
    graphs: dict[int, Blocks] = defaultdict(lambda: Blocks([], []))
    for row in stored.sort_by("path").to_pylist():
        graph_blocks = graphs[row["graph"]]
        (graph_blocks.pool if row["is_pool"] else graph_blocks.queries).append(row["path"])
    return list(graphs.values())


@dataclass(frozen=True)
class Found:
    """A block, and the files that together hold its edges so far."""

    block: str
    files: list[str]

    def edges(self, ads: int, k: int) -> np.ndarray:
        def read(path: str) -> np.ndarray:
            stored = safetensors.numpy.load(storage.read_bytes(path))
            keys = np.full(ads * k, NO_EDGE)
            keys[stored["places"]] = stored["keys"]
            return keys.reshape(ads, k)

        none = np.full((ads, k), NO_EDGE)
        return heaviest_of(chain([none], map(read, self.files)))


def _save_edges(path: str, keys: np.ndarray) -> None:
    places = np.flatnonzero(keys).astype(np.int32)
    save_arrays(path, {"places": places, "keys": keys.ravel()[places]})


def _pairs(graph: Blocks) -> Iterator[tuple[int, tuple[str, str], int]]:
    """Each pair's round, its blocks, and how many of the two gain edges by it."""
    size = len(graph.pool)

    def round_of(distance: int) -> int:
        return next(number for number in count() if distance < ROUND_GROWTH**number)

    for low, high in combinations_with_replacement(range(size), 2):
        distance = min(high - low, size + low - high)
        yield round_of(distance), (graph.pool[low], graph.pool[high]), 2 if distance else 1
    for query, partner in product(graph.queries, range(size)):
        yield round_of(partner), (query, graph.pool[partner]), 1


def nearest(spark: SparkSession, graphs: Sequence[Blocks], k: int, folder: str) -> DataFrame:
    """FOUND for every ad. The rows read the blocks, and files that are now written to `folder`."""

    def search(job: tuple[tuple[str, str], list[Found], list[str]]) -> None:
        paths, gaining, outputs = job
        left = load_block(paths[0], k)
        right = left if paths[0] == paths[1] else load_block(paths[1], k)
        sides = zip(gaining, (left, right), strict=False)
        known = [
            edge_files.edges(len(block.index), k) for edge_files, block in sides if edge_files.files
        ]
        edges = heavier_edges(left, right, known) if known else top_edges(left, right)
        for path, keys in zip(outputs, edges, strict=True):
            _save_edges(path, keys)

    def merge(job: tuple[Found, str]) -> None:
        edge_files, path = job
        _save_edges(path, edge_files.edges(len(load_block(edge_files.block, k).index), k))

    def rows(edge_files: Found) -> pa.RecordBatch:
        index = load_block(edge_files.block, k).index
        return found_rows(index, edge_files.edges(len(index), k))

    rounds = defaultdict(list)
    for number, paths, sides in (pair for graph in graphs for pair in _pairs(graph)):
        rounds[number].append((paths, sides))
    files: dict[str, list[str]] = {
        path: [] for graph in graphs for path in graph.pool + graph.queries
    }
    names = (f"{folder}/edges-{number}.safetensors" for number in count())
    for _, pairs in sorted(rounds.items()):
        merges = [(Found(block, paths), next(names)) for block, paths in files.items() if paths[1:]]
        if merges:
            each(spark, merges, merge, FOUND).collect()
        files |= {edge_files.block: [path] for edge_files, path in merges}
        searches = []
        for paths, sides in pairs:
            gaining = [Found(block, files[block].copy()) for block in paths[:sides]]
            searches.append((paths, gaining, [next(names) for _ in gaining]))
        each(spark, searches, search, FOUND).collect()
        for _, gaining, outputs in searches:
            for edge_files, path in zip(gaining, outputs, strict=True):
                files[edge_files.block].append(path)
    return each(spark, [Found(*entry) for entry in files.items()], rows, FOUND)
