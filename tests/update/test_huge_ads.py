"""One huge, poor ad is no verdict on its advertiser."""

import numpy as np
import pandas as pd
import pytest

from gace_core import Ranker
from gace_core.commands.export import export
from gace_core.commands.refresh import refresh
from gace_core.commands.training import train_ctr
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import configure

START, DAYS = pd.Timestamp("2025-03-01", tz="UTC"), 10
ADS = pd.DataFrame({"ad_id": [*(f"ad-{n}" for n in range(60)), "huge"]})
ADS = ADS.assign(advertiser=[f"firm-{n % 6}" for n in ADS.index], rate=0.1, shown=60)
ADS.loc[ADS.index % 6 == 1, "rate"] = 0.2
ADS.loc[60, ["rate", "shown"]] = 0.01, 5000


def deliver(folder, day):
    random, rows = np.random.default_rng(day), ADS.loc[ADS.index.repeat(ADS["shown"])]
    rows = rows.assign(
        time=START + pd.to_timedelta(day * 86_400 + random.integers(86_400, size=len(rows)), "s"),
        click=(random.random(len(rows)) < rows["rate"]).astype(int),
    )
    rows[["ad_id", "time", "click"]].to_csv(folder / f"log/{day}.csv", index=False)


def test_its_advertisers_new_ads_keep_their_rate_and_it_keeps_its_own(spark, tmp_path):
    (tmp_path / "log").mkdir()
    ADS[["ad_id", "advertiser"]].to_csv(tmp_path / "ads.csv", index=False)
    config = configure(
        tmp_path,
        impressions={"path": "log", "columns": {"user_id": None, "page_id": None}},
        ads={"path": "ads.csv", "categorical": ["advertiser"]},
        vgae={"epochs": 1},
    )
    for day in range(DAYS):
        deliver(tmp_path, day)
    train_ctr(spark, config)
    deliver(tmp_path, DAYS)
    end = (START + pd.Timedelta(days=DAYS + 1)).to_pydatetime()
    refresh(spark, config, until=end)

    def scores():
        ads = [{"advertiser": "firm-0"}, {"advertiser": "firm-1"}, "ad-0", "huge"]
        return Ranker.load(tmp_path / "warehouse/exports").score(ads=ads, time=end)

    followed = scores()
    assert followed == pytest.approx([0.1, 0.2, 0.1, 0.01], rel=0.3)
    State.load(Warehouse(config.warehouse)).discard_sums()
    export(spark, config)
    assert scores() == pytest.approx(followed, rel=0.02)
