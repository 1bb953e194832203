"""The whole `gace build-graph` on titles whose vectors are stored, beside faiss's flat index.

    python -m benchmarks whole_graph TITLES.parquet VECTORS.npy EMPTY_FOLDER

The vectors are those that benchmarks/text_encoding.py saved. The log is simulated.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import functions as F

import gace_core
from benchmarks.similarity import Truth, timed
from benchmarks.text_encoding import MODEL
from gace_core.ingest.stage import ingest
from gace_core.model.arrays import to_arrow
from gace_core.model.features.text_model import TextModel
from gace_core.warehouse.tables import Warehouse

ADS, ROWS = 100_000, 1_000_000


def main() -> None:
    titles, vectors, folder = sys.argv[1], np.load(sys.argv[2])[:ADS], Path(sys.argv[3]).resolve()
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    log = {
        "user_id": random.integers(ROWS // 20, size=ROWS),
        "ad_id": np.arange(ROWS) % ADS,
        "page_id": random.integers(4, size=ROWS),
        "time": 1_700_000_000 + np.arange(ROWS),
        "click": random.random(ROWS) < 0.05,
    }
    pd.DataFrame(log).to_parquet(folder / "log.parquet")
    (folder / "gace.yaml").write_text(
        "{warehouse: warehouse, impressions: {path: log.parquet}, "
        f"ads: {{path: ads.parquet, text: [title]}}, text: {{model: {MODEL}}}}}"
    )
    with gace_core.start_spark() as spark:
        texts = spark.read.parquet(titles).select(F.col("name").alias("title")).dropna().distinct()
        ads = texts.orderBy(F.xxhash64("title")).limit(ADS).toPandas()
        ads.rename_axis("ad_id").reset_index().to_parquet(folder / "ads.parquet")
        ingest(spark, config := gace_core.load_config(folder / "gace.yaml"))
        warehouse, model = Warehouse(config.warehouse), TextModel.of(config)
        assert model
        own = pa.table({"ad_id": np.arange(ADS).astype(str), "vector": to_arrow(vectors)})
        rows = warehouse.table("ads").read(spark).join(spark.createDataFrame(own), "ad_id")
        labels = {"model": F.lit(model.name), "revision": F.lit(model.stored_revision)}
        rows = rows.withColumns(labels | {"text_hash": F.sha2("title", 256)})
        warehouse.table("text_vectors").append(rows.dropDuplicates(["text_hash"]))
    flat = Truth(vectors).seconds
    print(f"faiss flat: {flat:.0f} s")
    for search in ("exact", "approximate"):
        command = ["gace", "build-graph", f"{folder}/gace.yaml", "--set", f"graph.search={search}"]
        seconds, _ = timed(partial(subprocess.run, command, check=True))
        print(f"build-graph, {search}: {seconds:.0f} s, {seconds / flat:.2f} times as long")


if __name__ == "__main__":
    main()
