"""The similarity stage beside faiss's exact search, on the same vectors and cores.

    python benchmarks/similarity.py [--ads 100000] [--width 384]

gace is timed from the `nodes` table on disk to the committed `edges` table; faiss from an array in
memory to an array in memory. All ads share one page vector, so both compute the same graph.
"""

import argparse
import tempfile
import time

import faiss
import numpy as np
import pyarrow as pa

from gace_core.arrays import record_batch, to_numpy, unit_length
from gace_core.config import GraphConfig
from gace_core.graph.search import Census, edge_rows, nearest
from gace_core.session import start_spark
from gace_core.warehouse import Warehouse

TOPICS = 200


def clustered_vectors(ads: int, width: int) -> np.ndarray:
    random = np.random.default_rng(0)
    topics = random.standard_normal((TOPICS, width), np.float32)
    noise = random.standard_normal((ads, width), np.float32)
    return unit_length(topics[random.integers(TOPICS, size=ads)] + noise)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ads", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=384)
    options = parser.parse_args()
    vectors, config = clustered_vectors(options.ads, options.width), GraphConfig()
    index = np.arange(options.ads, dtype=np.int32)

    started = time.perf_counter()
    spark = start_spark()
    start_up = time.perf_counter() - started
    cores = spark.sparkContext.defaultParallelism
    with tempfile.TemporaryDirectory() as folder:
        nodes, edges = (Warehouse(folder).table(name) for name in ("nodes", "edges"))
        page = unit_length(np.ones((options.ads, 5), np.float32))
        given = record_batch({"ad_index": index, "semantic": vectors, "page": page})
        rows = spark.createDataFrame(pa.Table.from_batches([given]))
        rows = rows.selectExpr("*", "string(ad_index) AS ad_id", "true AS has_history")
        rows.write.format("delta").save(nodes.path)

        started = time.perf_counter()
        rows = nodes.read(spark)
        edges.replace(edge_rows(rows, nearest(rows, Census.of(rows), config)))
        ours = time.perf_counter() - started
        found = edges.read(spark).selectExpr("int(src)", "int(dst)").toArrow()
    spark.stop()

    faiss.omp_set_num_threads(cores)
    started = time.perf_counter()
    flat = faiss.IndexFlatIP(options.width)
    flat.add(vectors)
    _, neighbours = flat.search(vectors, config.neighbours + 1)
    theirs = time.perf_counter() - started

    agreement = (neighbours[to_numpy(found["src"])] == to_numpy(found["dst"])[:, None]).any(axis=1)
    print(f"{options.ads:,} × {options.width}, top {config.neighbours}, {cores} cores")
    print(f"gace   {ours:6.1f} s, after {start_up:.1f} s of Spark start-up")
    print(f"faiss  {theirs:6.1f} s (IndexFlatIP {faiss.__version__})")
    print(f"ratio  {theirs / ours:6.2f}, or {theirs / (ours + start_up):.2f} with start-up")
    print(f"{len(found):,} edges, of which faiss has {agreement.mean():.4%}")


if __name__ == "__main__":
    main()
