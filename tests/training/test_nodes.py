import numpy as np
import pandas as pd
import pytest
from sentence_transformers import SentenceTransformer

from gace_core.model.embedders.effects import USUAL_VARIANCE
from gace_core.model.features.attributes import attribute_vectors, booking_vectors
from gace_core.model.features.interaction import by_fold, page_appeal
from gace_core.training.features.statistics import base_rates
from gace_core.training.graph.stage import Graph
from gace_core.warehouse.scope import Scope
from tests.support.helpers import TEXT_MODEL, matrix, table
from tests.support.recounts import is_first


@pytest.fixture(scope="module")
def nodes(spark, config):
    return table(spark, config, "nodes").set_index("ad_id")


def test_statistics_and_page_vectors_equal_those_from_pandas(spark, config, finished, nodes):
    log = pd.read_csv(finished / "impressions.csv", parse_dates=["time"])
    log = log[is_first(log)].copy()
    appeal = Graph.load(Scope.production(config)).knowledge.page_appeal
    weeks = pd.to_datetime(log["time"]).dt.strftime("%G-%V")
    usual = log.groupby("page_id")["click"].transform("mean")
    weight = 1 / (1 + 0.2 * usual * log.groupby(["page_id", weeks, "ad_id"]).transform("size"))
    damped = pd.DataFrame({"clicks": weight * log["click"], "shown": weight})
    page = damped.groupby(log["page_id"]).transform("sum").eval("clicks / shown")
    week = damped.groupby([log["page_id"], weeks]).transform("sum")
    rate = usual / page * (week["clicks"] + 100) / (week["shown"] + 100 / page)
    log["expected"] = np.exp(np.log(rate / log["page_id"].map(appeal)).round(2))
    ads = log.groupby("ad_id").agg(
        shown=("click", "size"),
        clicks=("click", "sum"),
        users=("user_id", "nunique"),
        expected=("expected", "sum"),
    )
    ads.insert(3, "clickers", log[log["click"] == 1].groupby("ad_id")["user_id"].nunique())
    ads = ads.fillna(0)
    counts = by_fold(matrix(nodes.loc[ads.index, "counts"])).sum(axis=1)
    np.testing.assert_allclose(counts, ads, rtol=1e-5)

    def shrunk(hits, trials):
        return (hits + 4) / (trials + 4 * (trials.sum() + 2) / (hits.sum() + 1))

    rates = [shrunk(ads["clicks"], ads["shown"]), shrunk(ads["clickers"], ads["users"])]
    u = pd.concat([np.log1p(ads[["shown", "users"]]), *rates], axis=1)
    np.testing.assert_allclose(matrix(nodes.loc[ads.index, "interaction"])[:, :4], u, rtol=1e-5)

    by_page = log[["page_id", "ad_id"]].drop_duplicates().join(u, on="ad_id").groupby("page_id")
    pages = pd.concat([by_page.size(), by_page.mean(numeric_only=True)], axis=1)
    stored = table(spark, config, "page_stats").set_index("page_id").sort_index()
    np.testing.assert_allclose(stored, pages, rtol=1e-5)

    scaled = pages / pages.max()
    for ad, mean in [("unshown-text", scaled.loc["search"]), ("unshown-copy", scaled.mean())]:
        np.testing.assert_allclose(nodes.loc[ad, "page"], mean / np.linalg.norm(mean), rtol=1e-5)


def test_a_huge_poor_ad_does_not_make_the_others_of_its_week_look_good(spark):
    small = [(f"ad-{week}-{n}", 3 + 7 * week, 50, 1000) for week in (0, 1) for n in range(100)]
    columns = ["ad_id", "date", "click", "impressions"]
    ads = pd.DataFrame([*small, ("huge", 10, 1000, 10**6)], columns=columns)
    log = spark.createDataFrame(ads).selectExpr(
        "*",
        "'home' AS page_id",
        "make_date(2025, 3, int(date)) AS day",
        "1D AS exposure",
    )
    first, second = base_rates(log, {}, USUAL_VARIANCE).orderBy("week").collect()
    assert second.rate / first.rate == pytest.approx(1, abs=0.05)


def test_an_unbooked_ad_takes_the_pages_it_was_shown_on_only_when_warm(config):
    knowledge = Graph.load(Scope.production(config)).knowledge
    nothing = dict.fromkeys(
        ["title", "category", "price", "_text_vector", "_counts", "_booked_on", "_shown_on"]
    )
    ads = [nothing | {"_shown_on": ["home"]}, nothing | {"_booked_on": ["home"]}, nothing]
    described = knowledge.describe(pd.DataFrame(ads).assign(_ad_index=-1, _cohort=-1, _arrival=1))
    assert (described.page[0] == described.page[1]).all()
    assert (described.cold_page[0] == described.page[2]).all()
    assert (described.page[0] != described.page[2]).any()


def test_each_distinct_text_is_encoded_once_by_the_real_model(spark, config, finished, nodes):
    titles = pd.read_csv(finished / "ads.csv")["title"]
    assert len(table(spark, config, "text_vectors")) == titles.nunique()
    text_part = nodes.loc["unshown-text", "semantic"][:384]
    expected = SentenceTransformer(TEXT_MODEL, device="cpu").encode("Handmade espresso cups")
    np.testing.assert_allclose(text_part / np.linalg.norm(text_part), expected, atol=1e-5)


def test_ads_without_text_or_catalogue_row_are_nodes(nodes):
    attributes_only = np.array(nodes.loc["unshown-no-text", "semantic"])
    assert not attributes_only[:384].any()
    assert np.linalg.norm(attributes_only) == pytest.approx(1)
    assert not np.any(nodes.loc["ad-00003", "semantic"])
    assert nodes.loc["ad-00003", "has_history"]
    assert not nodes.loc["unshown-text", "has_history"]


def test_shared_values_and_near_numbers_are_similar_but_near_ids_are_not():
    brands = attribute_vectors(pd.DataFrame({"brand": ["6406", "6406", "6407"]}), ["brand"], {})
    assert brands[0] @ brands[1] == pytest.approx(1)
    assert abs(brands[0] @ brands[2]) < 0.3
    prices = pd.DataFrame({"price": [100, 110, 99_999_999, None]})
    vectors = attribute_vectors(prices, [], {"price": (4, 1)})
    assert vectors[0] @ vectors[1] > 0.95
    assert abs(vectors[0] @ vectors[2]) < 0.3
    assert not vectors[3].any()


def test_shared_bookings_are_similar():
    vectors = booking_vectors([["a", "b"], ["b", "a"], ["b", "c"], ["d"], []])
    assert vectors[1:] @ vectors[0] == pytest.approx([1, 0.5, 0, 0], abs=0.2)


def test_a_page_of_good_ads_is_told_from_a_good_page():
    # Both pages show ads 0 to 49. Page 1 also shows 50 more, which are three times as good.
    ads, pages = np.r_[0:50, 0:100], np.repeat([0, 1], [50, 100])
    appeal = page_appeal(ads, pages, np.full(150, 1000), np.where(ads < 50, 100, 300))
    assert appeal[1] / appeal[0] == pytest.approx(2, rel=0.05)
