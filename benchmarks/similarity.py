"""The similarity stage beside faiss and Spark ML, on the same vectors and cores.

    python -m benchmarks similarity auto|exact|approximate VECTORS.npy|attributes [--ads N] [--lsh]

`attributes` are those of benchmarks/scale.py. gace is timed from the `nodes` table on disk to the
committed `edges` table, and again without Delta: from cached rows to rows that are dropped. faiss
goes from an array in memory to another. All ads share one page vector, so all compute the same
graph. Each peer's search is timed on QUERIES ads and scaled to all, which is how its cost grows.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import Any

import faiss
import numpy as np
import pyarrow as pa
from pyspark.ml.feature import BucketedRandomProjectionLSH
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from benchmarks.scale import simulate_catalogue
from gace_core import storage
from gace_core.config import GraphConfig
from gace_core.config.inputs import ImpressionsInput
from gace_core.model.arrays import record_batch, to_numpy, unit_length
from gace_core.model.features.attributes import attribute_vectors
from gace_core.spark.session import start_spark
from gace_core.training.graph.blocks import GraphSize
from gace_core.training.graph.stage import search, write_edges
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.tables import Warehouse

K, QUERIES, LSH_QUERIES = 16, 8192, 50
EFFORTS = (24, 32, 48, 64, 96, 128, 256, 512, 1024)
PROBES = (4, 6, 8, 11, 14, 18, 24, 32, 48)
# Titles that differ only in what the tokenizer drops tie, and either one is right.
TIE = 1e-6


class Truth:
    """The exact edges of the first QUERIES ads."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors, flat = vectors, faiss.IndexFlatIP(vectors.shape[1])
        flat.add(vectors)
        self.seconds, (weights, _) = self.searched(flat)
        self.lightest = weights[:, -1]

    def searched(self, index: Any) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
        seconds, found = timed(lambda: index.search(self.vectors[:QUERIES], K + 1))
        return seconds * len(self.vectors) / QUERIES, found

    def recall(self, source: np.ndarray, target: np.ndarray, queries: int = QUERIES) -> float:
        counted = (source < queries) & (target >= 0) & (source != target)
        source, target = source[counted], target[counted]
        weights = np.einsum("ij,ij->i", self.vectors[source], self.vectors[target])
        hits = np.bincount(source, weights >= self.lightest[source] - TIE)
        return hits.clip(max=K).sum() / (K * queries)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def stored_nodes(spark: SparkSession, scope: Scope, vectors: np.ndarray) -> DataFrame:
    page, path = unit_length(np.ones((len(vectors), 5), np.float32)), f"{scope.output.root}/given"
    given = {"ad_index": np.arange(len(vectors), dtype=np.int32), "semantic": vectors, "page": page}
    batches = pa.Table.from_batches([record_batch(given)]).to_batches(20_000)
    storage.write_parquet(path, iter(batches))
    rows = spark.read.parquet(path).selectExpr("*", "string(ad_index) ad_id", "true has_history")
    rows.write.format("delta").save(scope.output.table("nodes").path)
    return scope.output.table("nodes").read(spark)


def tuned(truth: Truth, index: Any, dial: str, values: Iterable[int], recall: float) -> str:
    """The index at the first value that reaches the recall; only that value's search is counted."""
    building, _ = timed(lambda: (index.train(truth.vectors), index.add(truth.vectors)))
    for value in values:
        faiss.ParameterSpace().set_index_parameter(index, dial, value)
        searching, (_, found) = truth.searched(index)
        reached = truth.recall(np.arange(QUERIES).repeat(K + 1), found.ravel())
        if reached >= recall:
            break
    return f"{building + searching:6.1f} s ({building:.0f} to build), {dial} {value}: {reached:.3f}"


def lsh(nodes: DataFrame, truth: Truth, length: float, tables: int) -> str:
    points = nodes.select("ad_index", array_to_vector(F.col("semantic")).alias("point"))
    model = BucketedRandomProjectionLSH(
        inputCol="point", outputCol="hash", bucketLength=length, numHashTables=tables, seed=0
    ).fit(points)

    def edges(queries: int) -> pa.Table:
        asking = points.where(F.col("ad_index") < queries)
        pairs = model.approxSimilarityJoin(asking, points, 1.0).selectExpr(
            "datasetA.ad_index AS src", "datasetB.ad_index AS dst", "distCol"
        )
        rank = F.row_number().over(Window.partitionBy("src").orderBy("distCol"))
        return pairs.withColumn("rank", rank).where(F.col("rank") <= K + 1).toArrow()

    (fixed, _), (seconds, found) = timed(lambda: edges(1)), timed(lambda: edges(LSH_QUERIES))
    recall = truth.recall(to_numpy(found["src"]), to_numpy(found["dst"]), LSH_QUERIES)
    whole = fixed + (seconds - fixed) * len(truth.vectors) / LSH_QUERIES
    measured = f"{seconds:.0f} s for {LSH_QUERIES} ads and {fixed:.0f} s for one"
    return f"{whole:,.0f} s, scaled from {measured}: {recall:.3f}"


def simulated_vectors(ads: int) -> np.ndarray:
    catalogue = simulate_catalogue(np.random.default_rng(0), ads).to_pandas()
    prices = np.log1p(catalogue["price"])
    scalers = {"price": (prices.mean(), prices.std())}
    return attribute_vectors(catalogue, list(catalogue)[1:-1], scalers).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("search", choices=["auto", "exact", "approximate"])
    parser.add_argument("vectors")
    parser.add_argument("--ads", type=int)
    parser.add_argument("--lsh", action="store_true")
    options = parser.parse_args()
    is_simulated, config = options.vectors == "attributes", GraphConfig(search=options.search)
    vectors = (
        simulated_vectors(options.ads) if is_simulated else np.load(options.vectors)[: options.ads]
    )
    truth, (ads, width) = Truth(vectors), vectors.shape

    start_up, spark = timed(start_spark)
    with spark, tempfile.TemporaryDirectory() as folder:
        scope = Scope(Warehouse(folder), Warehouse(folder), ImpressionsInput(path=""), 0)
        nodes = stored_nodes(spark, scope, vectors)
        ours, (probing, _) = timed(lambda: write_edges(nodes, GraphSize.of(nodes), config, scope))
        edges = scope.output.table("edges").read(spark).selectExpr("int(src)", "int(dst)").toArrow()
        recall = truth.recall(to_numpy(edges["src"]), to_numpy(edges["dst"]))
        size = GraphSize.of(nodes.persist())
        bare, _ = timed(
            lambda: search(nodes, size, config, scope)[0].write.format("noop").save(mode="append")
        )
        print(f"{ads:,} × {width}, top {K}, {probing or 'exact'}")
        print(f"gace        {ours:6.1f} s, after {start_up:.1f} s of start-up: recall {recall:.4f}")
        print(f"            {bare:6.1f} s without Delta")
        print(f"faiss flat  {truth.seconds:6.1f} s, {truth.seconds / ours:.2f} times as long")
        if options.lsh:
            print("Spark's LSH", lsh(nodes, truth, length=0.05, tables=5))
    if options.search != "exact":
        cells, recall = (
            f"IVF{round(2 * math.sqrt(ads))},Flat",
            config.recall if is_simulated else recall,
        )
        peers = {"HNSW16": ("efSearch", EFFORTS)} | (
            {} if is_simulated else {cells: ("nprobe", PROBES)}
        )
        for name, (dial, values) in peers.items():
            index = faiss.index_factory(width, name, faiss.METRIC_INNER_PRODUCT)
            print(f"faiss {name}", tuned(truth, index, dial, values, recall))


if __name__ == "__main__":
    main()
