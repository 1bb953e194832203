"""Turns the indices that a search finds into the rows of `edges`."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.model.arrays import record_batch
from gace_core.model.graph.similarity import indices_of, weights_of
from gace_core.spark.caching import for_joining

FOUND = "ad_index int, neighbours array<int>, weights array<float>"


def found_rows(index: np.ndarray, keys: np.ndarray) -> pa.RecordBatch:
    """FOUND, from some ads' packed edges."""
    neighbours = indices_of(keys).astype(np.int32)
    return record_batch({"ad_index": index, "neighbours": neighbours, "weights": weights_of(keys)})


def edge_rows(nodes: DataFrame, edge_lists: DataFrame, ads: int) -> DataFrame:
    ids = for_joining(nodes.select("ad_index", "ad_id"), ads)
    edge_lists = edge_lists.join(ids.toDF("ad_index", "src"), "ad_index")
    pairs = edge_lists.select("src", F.inline(F.arrays_zip("neighbours", "weights")))
    named = pairs.join(ids.toDF("neighbours", "dst"), "neighbours")
    return named.select("src", "dst", F.col("weights").alias("weight"))
