"""Text encoding inside Spark beside sentence-transformers' defaults, on the same cores.

    python -m benchmarks text_encoding TITLES.parquet VECTORS.npy [--column name] [--most N]

gace is timed from the file to the committed `text_vectors`; the peer, with its model loaded, on a
random part of the texts. The vectors are saved for benchmarks/similarity.py.
"""

import argparse
import tempfile
import time

import numpy as np
from pyspark.sql import functions as F

from gace_core.config import TextConfig
from gace_core.model.arrays import to_numpy
from gace_core.model.features.text_model import TextModel
from gace_core.spark.session import start_spark
from gace_core.training.features.text_vectors import with_text_vectors
from gace_core.warehouse.tables import Warehouse

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PEER_TEXTS = 4000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("titles")
    parser.add_argument("vectors")
    parser.add_argument("--column", default="name")
    parser.add_argument("--most", type=int)
    options = parser.parse_args()
    model = TextModel.resolve(TextConfig(model=MODEL))
    model.folder()

    started = time.perf_counter()
    with start_spark() as spark, tempfile.TemporaryDirectory() as folder:
        start_up = time.perf_counter() - started
        texts = spark.read.parquet(options.titles).select(F.col(options.column).alias("text"))
        texts = texts.dropna().distinct()
        if options.most:
            texts = texts.orderBy(F.xxhash64("text")).limit(options.most)
        started = time.perf_counter()
        rows = with_text_vectors(texts, ["text"], model, Warehouse(folder))
        seconds = time.perf_counter() - started
        found = rows.withColumn("order", F.xxhash64("text")).toArrow().sort_by("order")
    vectors = to_numpy(found["_text_vector"])
    np.save(options.vectors, vectors)

    from sentence_transformers import SentenceTransformer

    peer, some = SentenceTransformer(MODEL), found["text"][:PEER_TEXTS].to_pylist()
    started = time.perf_counter()
    expected = peer.encode(some)
    ours, theirs = len(found) / seconds, len(some) / (time.perf_counter() - started)
    print(f"gace  {ours:.0f} texts/s on {len(found):,}, after {start_up:.1f} s of Spark start-up")
    print(f"peer  {theirs:.0f} texts/s on {len(some):,}; ratio {ours / theirs:.2f}")
    print(f"lowest cosine {(vectors[: len(some)] * expected).sum(axis=1).min():.7f}")


if __name__ == "__main__":
    main()
