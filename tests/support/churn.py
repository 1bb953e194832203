"""A market in which poor ads are ended early, and nothing but their clicks tells them apart."""

import numpy as np
import pandas as pd

from gace_core.evaluate.results import Results
from gace_core.evaluate.stage import evaluate
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import configure

START, DAYS = pd.Timestamp("2025-03-01", tz="UTC"), 10


def market(seed, ads=600, rows_per_ad=50):
    """Return the catalogue and the log. Each ad's rows lie within the day of its launch."""
    random = np.random.default_rng(seed)
    catalogue = pd.DataFrame({"ad_id": range(ads), "brand": random.choice(list("abcde"), ads)})
    catalogue["rate"] = 0.1 * np.exp(random.normal(0, 0.6, ads)).clip(max=8)
    log = catalogue.loc[catalogue.index.repeat(rows_per_ad)]
    days = log["ad_id"] * DAYS // ads + random.random(len(log))
    log = log.assign(
        time=START + pd.to_timedelta(days, "D"), click=random.random(len(log)) < log["rate"]
    )
    return catalogue, log[["ad_id", "time", "click"]]


def backtest(spark, folder, seed, lists_ended_ads, *overrides):
    """New ads are scored before their first click, so an honest AUC on them is a half."""
    catalogue, log = market(seed)
    is_listed = lists_ended_ads | (catalogue["rate"] > 0.1)
    folder.mkdir(exist_ok=True, parents=True)
    catalogue.loc[is_listed, ["ad_id", "brand"]].to_csv(folder / "ads.csv", index=False)
    log.to_csv(folder / "impressions.csv", index=False)
    config = configure(
        folder,
        overrides,
        impressions={"path": "impressions.csv", "columns": {"user_id": None, "page_id": None}},
        ads={"path": "ads.csv", "categorical": ["brand"]},
        evaluation={"seeds": 1, "embeddings": ["id"], "cross_page": False, "intervals": False},
        ctr={"epochs": 4},
    )
    said = str(evaluate(spark, config))
    return Results.load(Warehouse(config.warehouse)), said
