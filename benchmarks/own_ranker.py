"""examples/own_ranker.py on the backtest's rows of EB-NeRD, with hourly refreshes.

    python -m benchmarks own_ranker IMPRESSIONS.parquet EMPTY_FOLDER

gace is trained on the first 60% of the rows, and so are the trees. The last 30% are the test.
"""

import sys
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

import gace_core
from examples import own_ranker
from gace_core.commands.nightly import backfill
from gace_core.commands.refresh import refresh
from gace_core.commands.training import train_ctr
from gace_core.warehouse.tables import Warehouse

CONFIGURATION = "{warehouse: warehouse, impressions: {path: log}, refresh: {every: 1h}}"


def main() -> None:
    log, folder = pd.read_parquet(sys.argv[1]), Path(sys.argv[2]).resolve()
    (folder / "log").mkdir(parents=True)
    (folder / "gace.yaml").write_text(CONFIGURATION)
    spark, config = gace_core.start_spark(small=True), gace_core.load_config(folder / "gace.yaml")
    cuts = log["time"].quantile([0.6, 0.7]).tolist()
    log[log["time"] <= cuts[0]].to_parquet(folder / "log/first.parquet")
    train_ctr(spark, config)
    backfill(spark, config, log["time"].min().date())
    log[log["time"] > cuts[0]].to_parquet(folder / "log/rest.parquet")
    refresh(spark, config, accept=True)

    stored = Warehouse(config.warehouse).table("impressions").read(spark)
    rows = own_ranker.with_statistics(stored, config.warehouse)
    part = pd.Series(pd.to_datetime(cuts, utc=True)).searchsorted(rows["time"])
    trees = own_ranker.train(rows[part == 0], rows[part == 1])
    new = rows[(part == 2) & ~rows["ad_id"].isin(rows.loc[part == 0, "ad_id"])]
    auc = roc_auc_score(new["click"], trees.predict(own_ranker.features(new)))
    print(f"AUC on {len(new):,} test rows of new ads: {auc:.4f}")
    ranker, last = gace_core.Ranker.load(f"{config.warehouse}/exports"), new.iloc[-1]
    served = own_ranker.score(trees, ranker, last["user_id"], last["page_id"], [last["ad_id"]])
    print("Served:", served)


if __name__ == "__main__":
    main()
