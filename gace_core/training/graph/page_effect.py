"""Measures, on a sample of ads, how much the page term β shapes the graph."""

import numpy as np
import pyarrow as pa
from pydantic import BaseModel
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core.model.arrays import record_batch, to_numpy
from gace_core.model.graph.index import load_block
from gace_core.model.graph.similarity import Block, indices_of, top_edges
from gace_core.training.graph.blocks import GraphSize, each, sample_of

SAMPLE_SIZE = 256


class PageEffect(BaseModel):
    beta_percentiles: list[float]
    """The 5th, 50th and 95th, over pairs of sampled ads."""
    changed_edges: float
    """The share of their edges that β = 1 would replace."""

    def __str__(self) -> str:
        low, middle, high = self.beta_percentiles
        return (
            f"the ads' pages decide {self.changed_edges:.1%} of sampled edges "
            f"(β is {middle:.3f}; 5% to 95%: {low:.3f} to {high:.3f})"
        )


def page_effect(
    nodes: DataFrame, graph_size: GraphSize, block_paths: list[str], k: int
) -> PageEffect:
    """`pool` are the files of the blocks with history."""
    sample = sample_of(nodes, 2 * SAMPLE_SIZE / graph_size.ads)
    index, semantic, page = (column[:SAMPLE_SIZE] for column in sample)

    def without_pages(index: np.ndarray, semantic: np.ndarray) -> Block:
        return Block.of(index, semantic, np.ones((len(index), 1), np.float32), k)

    def search(path: str) -> pa.RecordBatch:
        block = load_block(path, k)
        flat = without_pages(block.index, block.semantic[block.group])
        return record_batch(
            {
                "ad_index": index,
                "paged": top_edges(Block.of(index, semantic, page, k), block)[0],
                "flat": top_edges(without_pages(index, semantic), flat)[0],
            }
        )

    def heaviest(lists: str) -> Column:
        return F.slice(F.sort_array(F.flatten(F.collect_list(lists)), asc=False), 1, k).alias(lists)

    schema = "ad_index int, paged array<bigint>, flat array<bigint>"
    candidates = each(nodes.sparkSession, block_paths, search, schema)
    best_edges = candidates.groupBy("ad_index").agg(heaviest("paged"), heaviest("flat")).toArrow()
    paged, flat = (indices_of(to_numpy(best_edges[name])) for name in ("paged", "flat"))
    changed = (paged >= 0) & ~(paged[:, :, None] == flat[:, None, :]).any(axis=2)
    return PageEffect(
        beta_percentiles=np.percentile(page @ page.T, [5, 50, 95]).tolist(),
        changed_edges=changed.sum() / max((paged >= 0).sum(), 1),
    )
