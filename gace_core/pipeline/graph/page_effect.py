"""Measures, on a sample of ads, how much the page term β shapes the graph."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pydantic import BaseModel
from pyspark.sql import DataFrame

from gace_core.model.arrays import record_batch, to_numpy
from gace_core.model.graph.similarity import Block, indices_of, top_edges
from gace_core.pipeline.graph.search import heaviest
from gace_core.spark.scope import draw

SAMPLE_SIZE = 256


class PageEffect(BaseModel):
    beta_percentiles: list[float]
    """The 5th, 50th and 95th, over pairs of sampled ads."""
    changed_edges: float
    """The share of their edges that β = 1 would replace."""

    def __str__(self) -> str:
        low, middle, high = self.beta_percentiles
        return (
            f"β is {middle:.3f} (5% to 95%: {low:.3f} to {high:.3f}); "
            f"{self.changed_edges:.1%} of sampled edges would change with β = 1"
        )


def page_effect(nodes: DataFrame, k: int) -> PageEffect:
    columns = ["ad_index", "semantic", "page"]
    sample = nodes.orderBy(draw(0, "ad_id"), "ad_id").select(*columns).limit(SAMPLE_SIZE).toArrow()
    index, semantic, page = (to_numpy(sample[name]) for name in columns)

    def search(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            pool_index, pool_semantic, pool_page = (to_numpy(batch[name]) for name in columns)
            found = {"ad_index": index}
            for name, own, theirs in [
                ("paged", page, pool_page),
                ("flat", np.ones_like(page[:, :1]), np.ones_like(pool_page[:, :1])),
            ]:
                pool = Block.of(pool_index, pool_semantic, theirs, k)
                found[name] = top_edges(Block.of(index, semantic, own, k), pool)[0]
            yield record_batch(found)

    schema = "ad_index int, paged array<bigint>, flat array<bigint>"
    candidates = nodes.where("has_history").select(*columns).mapInArrow(search, schema)
    found = candidates.groupBy("ad_index").agg(heaviest("paged", k), heaviest("flat", k)).toArrow()
    paged, flat = (indices_of(to_numpy(found[name])) for name in ("paged", "flat"))
    changed = (paged >= 0) & ~(paged[:, :, None] == flat[:, None, :]).any(axis=2)
    return PageEffect(
        beta_percentiles=np.percentile(page @ page.T, [5, 50, 95]).tolist(),
        changed_edges=changed.sum() / max((paged >= 0).sum(), 1),
    )
