"""A context with a value for each ad."""

import numpy as np
import pandas as pd
import pytest

from gace_core import InputError, Ranker
from gace_core.commands.training import train_ctr
from tests.support.helpers import QUICK, configure

ADS = ["ad-1", "ad-2", "ad-3"]
VISIT = {"user_id": "7", "page_id": "home"}


@pytest.fixture(scope="module")
def ranker(spark, tmp_path_factory):
    folder, random, rows = tmp_path_factory.mktemp("context"), np.random.default_rng(0), 12_000
    log = pd.DataFrame(
        {
            "user_id": random.integers(300, size=rows),
            "ad_id": [f"ad-{number}" for number in random.integers(30, size=rows)],
            "page_id": "home",
            "time": 1_700_000_000 + 60 * np.arange(rows),
            "relevance": random.random(rows),
            "badge": random.choice(["sale", "7"], rows),
        }
    )
    log["click"] = random.random(rows) < 0.4 * log["relevance"]
    log.to_csv(folder / "impressions.csv", index=False)
    log[["ad_id"]].drop_duplicates().to_csv(folder / "ads.csv", index=False)
    source = {"path": "impressions.csv", "numeric": ["relevance"], "categorical": ["badge"]}
    train_ctr(spark, configure(folder, impressions=source, **QUICK))
    return Ranker.load(folder / "warehouse/exports", check_every=None)


@pytest.mark.parametrize(
    "context",
    [
        {"relevance": [0.9, 0.1, None], "badge": "sale"},
        {"relevance": np.array([0.9, 0.1, np.nan]), "badge": ("sale", None, "unheard of")},
        {"relevance": ["0.9", 1, np.float32(0.5)], "badge": pd.Series([7, 7.0, " Sale"])},
    ],
)
def test_each_ad_gets_the_score_that_it_would_get_alone(ranker, context):
    visit = VISIT | {"ads": ADS, "context": context}
    ranked = sorted(ranker.rank(**visit), key=lambda ad: ad.position)
    for place, (ad, explained) in enumerate(zip(ranked, ranker.score_parts(**visit), strict=True)):
        own = {name: c if isinstance(c, str) else list(c)[place] for name, c in context.items()}
        (alone,) = ranker.rank(**VISIT, ads=[ad.ad_id], context=own)
        assert (ad.score, explained.score) == pytest.approx((alone.score,) * 2, abs=1e-6)
        assert ad.missing == alone.missing


def test_the_values_decide_the_order_and_a_blank_one_is_named(ranker):
    ranked = ranker.rank(**VISIT, ads=["ad-1"] * 3, context={"relevance": [0.1, 0.9, None]})
    by_place = {ad.position: ad for ad in ranked}
    assert by_place[1].score > 1.5 * by_place[0].score
    assert (by_place[0].missing, by_place[2].missing) == (("badge",), ("badge", "relevance"))
    assert ranker.rank(**VISIT, ads=[], context={"relevance": [], "badge": []}) == []


def test_without_placements_all_ads_run_on_every_page(ranker):
    ranked = ranker.rank(page_id="new", unknown="new", top=99, context={"relevance": 0.5})
    assert len(ranked) == 30
    with pytest.raises(InputError, match="the catalogue has none; name the bids"):
        ranker.rank(**VISIT, top=3, bids="catalogue")


@pytest.mark.parametrize(
    ("ads", "relevance", "message"),
    [
        (ADS, [0.1], "has 1 values: give one, or one for each of the 3 ads"),
        (ADS, [0.1, "high", 0.3], "relevance: 'high': not a finite number"),
        (ADS, [0.1, 0.2, float("inf")], "'inf': not a finite number"),
        (ADS, {0.1, 0.2, 0.3}, "has no order"),
        (None, [0.1, 0.2], "needs `ads`"),
    ],
)
def test_a_bad_list_is_named(ranker, ads, relevance, message):
    with pytest.raises(InputError, match=message):
        ranker.rank(**VISIT, ads=ads, top=2, context={"relevance": relevance})
