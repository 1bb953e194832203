"""How well the text of real ads orders their conversion rates, before their first click.

    python -m benchmarks ad_copy DATA_FOLDER EMPTY_FOLDER [KEY.PATH=VALUE ...]

DATA_FOLDER has `reward-ads/`. That table has no impressions or dates, so a click counts as an
impression and a conversion as a click, and ten ads are launched a day in the order of their ids.
The first 60% of the ads train a frozen model, and the last 30% are the test.
"""

import sys
from pathlib import Path

import pandas as pd

import gace_core
from benchmarks.grid import show
from gace_core.evaluate.stage import evaluate
from gace_core.spark.embedded import start_embedded
from gace_core.warehouse.tables import Warehouse

CONFIGURATION = """\
warehouse: warehouse
impressions:
  path: totals.parquet
  columns: {{user_id: null, page_id: null, count: clicks, click: conversions}}
ads: {{text: [text]}}
refresh: {{every: never}}
evaluation:
  validation_from: {}
  test_from: {}
  embeddings: [id, gace]
  intervals: false
  cross_page: false
"""
ADS_A_DAY = 10


def main() -> None:
    data, folder = Path(sys.argv[1], "reward-ads"), Path(sys.argv[2])
    totals = pd.read_parquet(data / "totals.parquet").groupby("ad_id", as_index=False).sum()
    ads = totals.query("clicks > 0").merge(pd.read_parquet(data / "ads.parquet"))
    ads = ads.sort_values("ad_id", key=lambda ids: ids.astype(int), ignore_index=True)
    ads["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(ads.index // ADS_A_DAY, "D")
    ads["conversions"] = ads["conversions"].clip(upper=ads["clicks"])
    folder.mkdir(parents=True, exist_ok=True)
    ads.to_parquet(folder / "totals.parquet")
    cuts = ads["time"].quantile([0.6, 0.7]).dt.floor("D")
    (folder / "gace.yaml").write_text(CONFIGURATION.format(*cuts))
    spark, config = start_embedded(), gace_core.load_config(folder / "gace.yaml", sys.argv[3:])
    print(evaluate(spark, config))
    scores = Warehouse(config.warehouse).predictions.read(spark).where("embedding = 'gace'")
    scored = scores.select("seed", "ad_id", "score").toArrow().to_pandas().merge(ads)
    lines = [
        [seed, len(own), own["score"].corr(own["conversions"] / own["clicks"], "spearman")]
        for seed, own in scored.groupby("seed")
    ]
    show(["Seed", "Ads", "Spearman's correlation"], lines)


if __name__ == "__main__":
    main()
