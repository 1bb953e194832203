"""What a night leaves for a service, and the commands that read it."""

import json

import numpy as np
import pandas as pd
import pytest

from gace_core import InputError, Ranker
from gace_core.commands.score import score
from gace_core.commands.similar import similar
from tests.support.helpers import full_config, table
from tests.support.nights import SETTINGS


@pytest.fixture(scope="module")
def scores(spark, nights):
    """Every new ad for three users on every page, through `score --pairs`."""
    ads = [*nights.fourteenth.query("is_active and not is_warm").index, "ad-00020", "unknown"]
    users = ["user-00000", "user-00007", "user-00042"]
    pairs = pd.MultiIndex.from_product([users, ads, ["home", "search", "checkout"]])
    pairs = pairs.insert(0, ("user-00000", "ad-00020", "hoem"))
    pairs.to_frame(name=["User ID", "Ad ID", "Page ID"]).to_csv(
        nights.folder / "pairs.csv", sep=";", index=False
    )
    assert "10 rows have no score" in str(
        score(spark, nights.config, str(nights.folder / "pairs.csv"))
    )
    return table(spark, nights.config, "scores")


def test_recommendations_are_the_best_new_ads_for_the_page_unless_they_are_marked(
    spark, nights, scores
):
    found = table(spark, nights.config, "recommendations")
    visits = nights.log[nights.log["time"] >= "2025-03-12"][["user_id", "page_id"]]
    assert set(zip(found["user_id"], found["page_id"], strict=True)) == set(
        map(tuple, visits.values)
    )
    booked = pd.read_csv(nights.folder / "placements.csv").groupby("ad_id")["page_id"].agg(set)
    compared = 0
    for (user, page), own in found[found["user_id"].isin(scores["user_id"])].groupby(
        ["user_id", "page_id"]
    ):
        offered = scores[(scores["user_id"] == user) & (scores["page_id"] == page)].set_index(
            "ad_id"
        )["score"]
        allowed = [
            ad
            for ad in offered.drop(["ad-00020", "unknown"]).index
            if page in booked.get(ad, {page})
        ]
        own = own.sort_values("rank")
        assert len(own) == 3
        for place, (ad, is_explored) in enumerate(own[["ad_id", "is_explored"]].to_numpy()):
            left = offered[allowed].drop(own["ad_id"][:place])
            assert is_explored == (left[ad] < left.max())
        np.testing.assert_allclose(own["score"], offered[own["ad_id"]], atol=1e-6)
        compared += 1
    assert compared > 5


def test_a_live_version_has_no_second_model(nights):
    pointer = json.loads((nights.folder / "warehouse/exports/live.json").read_text())
    assert not pointer.keys() & {"model", "vocabularies"}
    weights = (nights.folder / "warehouse/models" / pointer["model_version"]).glob("*.safetensors")
    assert {file.stem for file in weights} == {"encoder", "live"}


def test_pairs_are_scored_for_their_time_unless_its_clicks_already_count(spark, later):
    config, ranker = full_config(later, SETTINGS), Ranker.load(later / "warehouse/exports")
    times = pd.to_datetime(ranker.cutoff, unit="us", utc=True) + pd.to_timedelta(
        [-1, 900, -60], "m"
    )
    pairs = pd.DataFrame({"user_id": "ann", "ad_id": "ad-00020", "page_id": "home", "time": times})
    pairs.to_csv(later / "pairs.csv", index=False)
    with pytest.raises(InputError, match=r"pairs.csv row 4, column 'time': .*`join_as_of"):
        score(spark, config, str(later / "pairs.csv"))
    pairs[:2].to_csv(later / "pairs.csv", index=False)
    score(spark, config, str(later / "pairs.csv"))
    scores = table(spark, config, "scores").sort_values("source_row")["score"]
    served = [
        ranker.score(user_id="ann", page_id="home", ads=["ad-00020"], time=at)[0]
        for at in times[:2]
    ]
    np.testing.assert_allclose(scores, served, atol=1e-6)
    assert abs(served[0] - served[1]) > 1e-5


def test_a_pair_without_an_ad_is_refused(spark, nights, tmp_path):
    (tmp_path / "pairs.csv").write_text("user_id,ad_id,page_id\nann,fresh,home\nann,,home\n")
    with pytest.raises(InputError, match=r"'ad_id': missing.*pairs.csv row 3"):
        score(spark, nights.config, str(tmp_path / "pairs.csv"))


def test_similar_shows_the_graphs_edges(spark, nights):
    edges = table(spark, nights.config, "edges").query("src == 'unshown-text'")
    lines = [line.split() for line in similar(nights.config, ad="unshown-text").splitlines()[2:-2]]
    assert {line[0] for line in lines} == set(edges["dst"])
    alpha, beta, weight, attention = np.array([line[1:5] for line in lines], float).T
    np.testing.assert_allclose(
        [weight, alpha * beta], [edges["weight"].nlargest(16)] * 2, atol=2e-3
    )
    assert 0 < attention.sum() < 1
    assert "Cheap dog food" in similar(nights.config, text="kibble for dogs").splitlines()[2]
    with pytest.raises(InputError, match="no such ad"):
        similar(nights.config, ad="' OR 1=1")


@pytest.mark.parametrize("ad", ["fresh", "unshown-text", "ad-00020"])
def test_an_effect_is_explained_by_what_adds_up_to_it(nights, ad):
    why = Ranker.load(nights.folder / "warehouse/exports").explain(ad)
    embedding, prior = nights.fourteenth.loc[ad, ["embedding", "prior"]]
    neighbours = sum(one.contribution for one in why.neighbours)
    assert (why.effect, why.content + neighbours) == pytest.approx(
        (embedding[0], prior[0]), abs=1e-5
    )
    assert why.own_clicks == pytest.approx(embedding[0] - prior[0], abs=1e-5)
    assert len(why.neighbours) == 16
    assert f"{why.own_clicks:+.3f} from its own clicks" in similar(nights.config, ad=ad)
