"""Trains LightGBM on gace's statistics, and serves it from `Ranker.features`.

    python examples/own_ranker.py WAREHOUSE

It learns from the warehouse's own log, so run `gace backfill` from that log's first day before.
"""

import sys

import lightgbm
import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

import gace_core

LOG = ["user_id", "ad_id", "page_id", "time", "click"]
OF_THE_VECTOR = ["embedding", "valid_from", "model_version"]
SETTINGS = {"objective": "binary", "learning_rate": 0.05, "min_data_in_leaf": 200, "verbosity": -1}


def with_statistics(impressions: DataFrame, warehouse: str) -> pd.DataFrame:
    """Give each row what was known at its time. Take a sample of a large log first."""
    rows = gace_core.join_as_of(impressions.select(*LOG), warehouse, statistics=True)
    return rows.drop(*OF_THE_VECTOR).toArrow().to_pandas().sort_values(LOG, ignore_index=True)


def features(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns=LOG, errors="ignore").assign(page=rows["page_id"].astype("category"))


def train(earlier: pd.DataFrame, later: pd.DataFrame) -> lightgbm.Booster:
    """Learn from the earlier rows until the later ones get no better."""
    learnt = lightgbm.Dataset(features(earlier), earlier["click"])
    held_out = lightgbm.Dataset(features(later), later["click"], reference=learnt)
    stopping = lightgbm.early_stopping(30, verbose=False)
    return lightgbm.train(SETTINGS, learnt, 1000, [held_out], callbacks=[stopping])


def score(
    trees: lightgbm.Booster, ranker: gace_core.Ranker, user_id: str, page_id: str, ads: list[str]
) -> np.ndarray:
    rows = ranker.features(user_id=user_id, page_id=page_id, ads=ads)
    return np.asarray(trees.predict(features(rows.assign(page_id=page_id))))


if __name__ == "__main__":
    log = gace_core.start_spark().read.format("delta").load(f"{sys.argv[1]}/tables/impressions")
    table = with_statistics(log, sys.argv[1])
    is_earlier = table["time"] < table["time"].quantile(0.85)
    model, last = train(table[is_earlier], table[~is_earlier]), table.iloc[-1]
    served = gace_core.Ranker.load(f"{sys.argv[1]}/exports")
    print(score(model, served, last["user_id"], last["page_id"], [last["ad_id"]]))
