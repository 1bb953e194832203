"""Ads that a catalogue no longer lists."""

import json

import numpy as np
import pandas as pd
import pytest

from gace_core import InputError, Ranker
from gace_core.commands.refresh import embed_new_ads, refresh
from gace_core.commands.status import status
from gace_core.commands.training import train_ctr
from gace_core.ingest.stage import ingest
from tests.support.churn import backtest
from tests.support.helpers import configure, embeddings, matrix, table
from tests.support.mishaps import ADS, LIVE_FROM, deliver, true_log

CATALOGUE = pd.DataFrame({"ad_id": ADS, "brand": ["ACME"] * 5 + ["Other"] * 16})


def test_an_ended_ad_keeps_its_description_its_bookings_and_its_brands_clicks(spark, tmp_path):
    config = configure(
        tmp_path,
        impressions={"path": "log"},
        ads={"path": "ads.csv", "categorical": ["brand"]},
        placements={"path": "placements.csv"},
        vgae={"epochs": 1},
        ctr={"epochs": 1},
    )

    def list_only(ads):
        ads.to_csv(tmp_path / "ads.csv", index=False)
        ads[["ad_id"]].assign(page_id="home").to_csv(tmp_path / "placements.csv", index=False)

    def served():
        ranker, visit = Ranker.load(tmp_path / "warehouse/exports"), {"page_id": "home", "ads": ADS}
        return ranker.features(**visit)["ad_brand_clicks"], ranker.score(**visit), ranker.embed(ADS)

    log = true_log(rate=0.2)
    deliver(tmp_path, "first", log[log["time"] < LIVE_FROM])
    list_only(CATALOGUE)
    train_ctr(spark, config)
    refresh(spark, config)
    before, nodes = served(), table(spark, config, "nodes").set_index("ad_id")
    list_only(CATALOGUE[4:])
    embed_new_ads(spark, config)
    for then, now in zip(before, served(), strict=True):
        np.testing.assert_allclose(now, then, atol=1e-5)
    assert sorted(embeddings(spark, config).query("not is_active").index) == ADS[:4]
    coverage = json.loads(status(config, as_json=True))["coverage"]
    assert (coverage["catalogue_ads"], coverage["inactive"]) == (17, 4)

    train_ctr(spark, config)
    again = table(spark, config, "nodes").set_index("ad_id").loc[nodes.index]
    np.testing.assert_array_equal(matrix(again["semantic"]), matrix(nodes["semantic"]))
    assert (again["content_hash"] == nodes["content_hash"]).all()


def test_the_checks_on_its_size_count_listed_ads_and_a_returning_ad_is_stored_once(spark, tmp_path):
    config = configure(tmp_path, ads={"path": "ads", "categorical": ["brand"]})
    (tmp_path / "ads").mkdir()

    def stored_after(name, numbers, brand="old"):
        pd.DataFrame({"ad_id": numbers, "brand": brand}).to_csv(
            tmp_path / f"ads/{name}.csv", index=False
        )
        ingest(spark, config, [config.ads])
        return table(spark, config, "ads").set_index("ad_id")

    for first in range(0, 100, 20):
        stored = stored_after("live", range(first, first + 100))
    assert (len(stored), stored["_is_dropped"].sum()) == (180, 80)
    with pytest.raises(InputError, match="has 70 ads, against 100 before"):
        stored_after("live", range(110, 180))
    stored_after("live", range(80, 180))
    stored = stored_after("returned", [3], "new")
    assert stored.loc["3"].to_dict() == {"brand": "new", "_is_dropped": False}


def test_the_backtest_does_not_tell_which_ads_were_later_dropped(spark, tmp_path):
    results, said = backtest(spark, tmp_path, seed=0, lists_ended_ads=False)
    for arm in ("id", "counters"):
        assert results.test.mean("auc", ads="new", embedding=arm) == pytest.approx(0.5, abs=0.05)
    assert "INCOMPLETE CATALOGUE: The catalogue lacks the ads of " in said
