"""A daily report with groups of headlines, through the backtest."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from gace_core import Ranker
from gace_core.commands.training import train_vgae
from gace_core.evaluate.results import Results, matching
from gace_core.evaluate.stage import evaluate
from gace_core.model.features.text_model import TextModel
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import TEXT_MODEL, configure, matrix, table
from tests.support.recounts import in_order

TESTS, PROMPT = 150, "query: "
THINGS = ["Rain jacket", "Trail shoes", "Espresso cups", "Dog food", "Desk lamp"]
ENDINGS = {", half price today": 0.4, ", request a brochure": -0.4, " in stock": 0}


def test_the_better_wording_is_picked_although_the_click_rate_drifts(spark, tmp_path):
    random = np.random.default_rng(0)
    tests = pd.DataFrame({"test_id": range(TESTS), "topic": random.normal(0, 0.6, TESTS)})
    rows = tests.merge(pd.DataFrame(ENDINGS.items(), columns=["ending", "worth"]), how="cross")
    rate = expit(-3 - rows["test_id"] / TESTS + rows["topic"] + rows["worth"])
    rows = rows.assign(
        Ad=rows.index.astype(str),
        headline=np.resize(THINGS, TESTS).repeat(3) + rows["ending"],
        time=pd.Timestamp("2025-01-01") + pd.to_timedelta(rows["test_id"], "D"),
        impressions=3000,
        clicks=random.binomial(3000, rate),
        image_id="",
    )
    rows.to_csv(tmp_path / "report.csv")
    columns = {
        "ad_id": "Ad",
        "user_id": None,
        "page_id": None,
        "count": "impressions",
        "click": "clicks",
    }
    config = configure(
        tmp_path,
        impressions={"path": "report.csv", "columns": columns},
        ads={"columns": {"group": "Test ID"}, "text": ["headline"]},
        text={"model": TEXT_MODEL, "prompt": PROMPT},
        vgae={"epochs": 1},
        refresh={"every": "never"},
        evaluation={
            "seeds": 1,
            "embeddings": ["id", "gace"],
            "intervals": False,
            "cross_page": False,
        },
    )
    assert "Of two new variants, it picks the better in" in str(evaluate(spark, config))
    warehouse = Warehouse(config.warehouse)
    found = {
        name: matching(Results.load(warehouse).variants, embedding=name)[0]
        for name in ("id", "gace")
    }
    scored = warehouse.predictions.read(spark).where("embedding = 'gace'").toPandas()
    own = in_order(scored[["seed", "ad_id", "score"]].merge(rows, left_on="ad_id", right_on="Ad"))
    assert [found["gace"]["pairs"], found["gace"]["share"]] == pytest.approx(own)
    assert found["gace"]["share"] > 0.95
    assert found["id"]["share"] == 0.5

    nodes = warehouse.backtest("seed-0").table("nodes").read(spark).toPandas().set_index("ad_id")
    old = nodes.loc[rows["Ad"]].assign(test=rows["test_id"].to_numpy()).query("has_history")
    assert (old["cohort"] == old.groupby("test")["ad_index"].transform("min")).all()
    assert old["arrival"].is_monotonic_increasing
    prompted = TextModel.of(config).encode([PROMPT + rows["headline"][0]])
    np.testing.assert_allclose(matrix(old["semantic"][:1]), prompted, atol=1e-5)
    assert PROMPT in table(spark, config, "text_vectors")["revision"][0]


def test_wording_is_learnt_in_an_account_with_two_campaigns(spark, tmp_path):
    ads = pd.DataFrame({"thing": THINGS}).merge(pd.Series(ENDINGS).reset_index(), how="cross")
    ads = ads.set_axis(["thing", "ending", "worth"], axis=1)
    rows = ads.assign(
        ad_id=ads.index,
        campaign=ads.index // 3 % 2,
        headline=ads["thing"] + ads["ending"],
        time=pd.Timestamp("2025-01-01") + pd.to_timedelta(ads.index % 5, "D"),
        impressions=30_000,
        clicks=np.random.default_rng(0).binomial(30_000, expit(-3 + ads["worth"])),
    )
    rows.to_csv(tmp_path / "report.csv")
    columns = {"user_id": None, "page_id": None, "count": "impressions", "click": "clicks"}
    config = configure(
        tmp_path,
        impressions={"path": "report.csv", "columns": columns},
        ads={"columns": {"group": "campaign"}, "text": ["headline"]},
        text={"model": TEXT_MODEL},
        vgae={"epochs": 1},
    )
    train_vgae(spark, config)
    drafts = [{"headline": f"A tent{ending}", "campaign": 0} for ending in ENDINGS]
    effects = Ranker.load(f"{config.warehouse}/exports").embed(drafts)[:, 0]
    worths = np.array(list(ENDINGS.values()))
    assert effects - effects.mean() == pytest.approx(worths - worths.mean(), abs=0.2)
