"""An ad that pauses keeps the score that its clicks have earned."""

import numpy as np
import pandas as pd

from gace_core import Ranker
from gace_core.commands.refresh import refresh
from gace_core.commands.training import train_ctr
from tests.support.helpers import configure

START, TRAINING_DAYS, PAUSE = pd.Timestamp("2025-03-01", tz="UTC"), 10, 14
RATES = pd.Series(np.geomspace(0.01, 0.3, 60)).rename("ad-{}".format)
PAUSED = ["ad-0", "ad-1", "ad-58", "ad-59"]


def deliver(folder, ads, first_day, days):
    """The other ads' rates drift, which teaches a model to go by the recent clicks."""
    random, rates = np.random.default_rng(first_day), RATES[ads].repeat(300 * days)
    seconds = random.integers(days * 86_400, size=len(rates))
    drifts = random.normal(0, 0.25, (len(ads), days)).cumsum(axis=1) * ~ads.isin(PAUSED)[:, None]
    rates *= np.exp(drifts[ads.get_indexer(rates.index), seconds // 86_400])
    rows = {
        "ad_id": rates.index,
        "time": START + pd.to_timedelta(first_day * 86_400 + seconds, "s"),
        "click": (random.random(len(rates)) < rates.to_numpy()).astype(int),
    }
    pd.DataFrame(rows).to_parquet(folder / f"log/{first_day}.parquet")


def test_very_poor_and_very_good_ads_return_with_their_rates(spark, tmp_path):
    (tmp_path / "log").mkdir()
    log = {"path": "log", "columns": {"user_id": None, "page_id": None}}
    config = configure(tmp_path, impressions=log, ads=None, vgae={"epochs": 1})
    deliver(tmp_path, RATES.index, 0, TRAINING_DAYS)
    train_ctr(spark, config)

    def scores(day):
        ranker = Ranker.load(tmp_path / "warehouse/exports")
        return ranker.score(ads=PAUSED, time=START + pd.Timedelta(days=day))

    before = scores(TRAINING_DAYS)
    deliver(tmp_path, RATES.index.drop(PAUSED), TRAINING_DAYS, PAUSE)
    refresh(spark, config, until=(START + pd.Timedelta(days=TRAINING_DAYS + PAUSE)).to_pydatetime())
    assert abs(np.log(scores(TRAINING_DAYS + PAUSE) / before)).max() < np.log(1.6)
