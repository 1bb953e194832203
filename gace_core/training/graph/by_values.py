"""The search among ads without text in Spark: one task writes the index, and all search it."""

import uuid
from collections.abc import Iterable, Iterator
from functools import lru_cache

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.model.arrays import to_numpy
from gace_core.model.graph.values import NO_VALUE, ValueIndex
from gace_core.spark.tasks import map_batches, map_tables
from gace_core.training.graph.edges import FOUND, found_rows


def nearest_by_values(nodes: DataFrame, k: int, folder: str, is_per_page: bool) -> DataFrame:
    """Return FOUND for every ad. The rows read the index in `folder`, which is written now."""
    if is_per_page:  # Ads of different pages then share no value.
        salted = f"transform(`values`, one -> if(one = {NO_VALUE}, one, xxhash64(graph, one)))"
        nodes = nodes.withColumn("values", F.expr(salted))
    columns = ["ad_index", "values", "page"]

    def write(table: pa.Table) -> Iterator[pa.RecordBatch]:
        candidates = table.sort_by("ad_index")
        ValueIndex.of(to_numpy(candidates["values"]), to_numpy(candidates["page"]), k).save(folder)
        return iter(())

    with_history = nodes.where("has_history").select(*columns).repartition(1)
    map_tables(with_history, write, "nothing int").collect()
    written = uuid.uuid4().hex

    def search(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        index = _index_in(folder, written)
        for batch in batches:
            ads, values, page = (to_numpy(batch[name]) for name in columns)
            yield found_rows(ads, index.search(ads, values, page, k))

    return map_batches(nodes.select(*columns), search, FOUND)


@lru_cache(maxsize=1)
def _index_in(folder: str, written: str) -> ValueIndex:
    """A worker keeps it for its next task. `written` tells it from an earlier one there."""
    index = ValueIndex.stored_in(folder)
    assert index
    return index
