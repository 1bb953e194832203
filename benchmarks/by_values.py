"""How the time of `build-graph` grows for ads without text, half of which share one value.

    python -m benchmarks by_values EMPTY_FOLDER ADS [ADS ...]

The first count should be small. It is run twice, and its second time is the fixed cost.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import gace_core
from gace_core import storage
from gace_core.ingest.stage import ingest
from gace_core.training.graph.stage import build_graph

CONFIGURATION = """\
warehouse: warehouse
impressions: {path: log.parquet, columns: {user_id: null}}
ads: {path: ads.parquet, categorical: [category, brand, campaign], numeric: [price]}
"""


def write_inputs(folder: Path, ads: int) -> None:
    random, ids = np.random.default_rng(0), np.arange(ads)
    catalogue = {
        "ad_id": ids,
        "category": random.integers(1, 5000, ads) * (ids % 2),
        "brand": (ads / 8 * random.random(ads) ** 3).astype(int),
        "campaign": random.integers(ads // 2, size=ads),
        "price": random.lognormal(5, 1.3, ads).round(),
    }
    log = {"ad_id": ids, "page_id": ids % 3, "time": 1_700_000_000 + ids % 500_000}
    folder.mkdir(parents=True)
    pd.DataFrame(catalogue).to_parquet(folder / "ads.parquet")
    pd.DataFrame(log | {"click": random.random(ads) < 0.05}).to_parquet(folder / "log.parquet")
    (folder / "gace.yaml").write_text(CONFIGURATION)


def main() -> None:
    spark = gace_core.start_spark()
    for ads in map(int, [sys.argv[2], *sys.argv[2:]]):
        folder = Path(sys.argv[1]).resolve() / str(ads)
        write_inputs(folder, ads)
        config = gace_core.load_config(folder / "gace.yaml")
        ingest(spark, config)
        began = time.monotonic()
        build_graph(spark, config)
        print(f"{ads:,} ads: {time.monotonic() - began:.0f} s", flush=True)
        storage.remove_folder(str(folder))


if __name__ == "__main__":
    main()
