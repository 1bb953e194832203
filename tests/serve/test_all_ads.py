"""`rank` without `ads`, on a marketplace with more ads than are scored."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from gace_core import InputError, Ranker, load_config
from gace_core.commands.refresh import refresh
from gace_core.commands.training import train_ctr
from gace_core.model.labels import CLICK
from gace_core.model.live.statistics import hashed
from gace_core.serve import page_orders, shortlist
from gace_core.serve.leanings import Leanings
from gace_core.serve.shortlist import Wish
from gace_core.serve.visits import Visit
from tests.support.helpers import table
from tests.support.marketplace import write_marketplace

VISIT = {"user_id": "user-00007", "page_id": "home"}
USERS = [f"user-{number:05d}" for number in range(12)]
SETTINGS = ["vgae.epochs=2", "ads.tags=[labels]", "impressions.path=impressions*.parquet"]
BY_BIDS = {"bids": "catalogue"}


@pytest.fixture(scope="module")
def market(spark, tmp_path_factory):
    """The first ad has no bid, and the second no booking."""
    folder = tmp_path_factory.mktemp("market")
    write_marketplace(folder, ads=3000, shown_ads=400, rows=30_000, users=300)
    ads, bookings = (pd.read_parquet(folder / f"{name}.parquet") for name in ("ads", "placements"))
    ads["labels"] = np.resize(["sale, new", "sale", "eco", None], len(ads))
    ads.loc[0, ["cpc", "cpa", "cpm"]] = None
    ads.to_parquet(folder / "ads.parquet")
    bookings = bookings[bookings["ad_id"] != "ad-00001"]
    bookings.to_parquet(folder / "placements.parquet", index=False)
    train_ctr(spark, load_config(folder / "gace.yaml", SETTINGS))
    ranker = Ranker.load(folder / "warehouse/exports", check_every=None)
    return SimpleNamespace(folder=folder, ranker=ranker, ads=ads.set_index("ad_id"), on=bookings)


def booked(market, page="home"):
    return set(market.on.loc[market.on["page_id"] == page, "ad_id"])


def ids_of(ranked):
    return [ad.ad_id for ad in ranked]


@pytest.mark.parametrize("how", [{}, BY_BIDS, BY_BIDS | {"explore": True}], ids=str)
def test_the_best_of_all_are_nearly_those_that_scoring_every_ad_finds(market, how):
    every, shares = sorted(booked(market) - {"ad-00000"}), []
    for user in USERS:
        visit = {"user_id": user, "page_id": "home", **how}
        exact = {ad.ad_id: ad for ad in market.ranker.rank(**visit, ads=every)}
        found = market.ranker.rank(**visit, top=10, exclude=["ad-00000"])
        assert [ad.merit for ad in found] == pytest.approx(
            [exact[ad].merit for ad in ids_of(found)], rel=1e-4
        )
        assert {ad.position for ad in found} == {None}
        shares.append(len(set(ids_of(found)) & set(list(exact)[:10])) / 10)
    assert np.mean(shares) >= 0.98


def test_a_short_shortlist_follows_the_user(market, monkeypatch):
    monkeypatch.setattr(shortlist, "SCORED_PER_WANTED", 1)
    shortlists, every, found, plain = market.ranker._shortlists, sorted(booked(market)), 0, 0
    for_strangers = set(ids_of(market.ranker.rank(page_id="home", ads=every, top=150)))
    for user in USERS:
        best = set(ids_of(market.ranker.rank(user_id=user, page_id="home", ads=every, top=100)))
        visit = Visit.of(shortlists.served, user, "home")
        found += len(best & set(shortlists.best_ids(visit, Wish(100, most_scored=150))))
        plain += len(best & for_strangers)
    assert found > plain


def test_the_ads_that_a_user_has_met_are_found_among_all(market):
    shortlists, log = (
        market.ranker._shortlists,
        pd.read_parquet(market.folder / "impressions.parquet"),
    )
    user = hashed(np.array([VISIT["user_id"]]))
    met = Leanings.of(shortlists.catalogue, shortlists._traits, user).met_ads
    expected = log[log["user_id"] == VISIT["user_id"]]["ad_id"]
    assert set(shortlists.catalogue.ids(met.places)) == set(expected)


def test_only_booked_ads_come_back_and_by_bids_only_those_that_have_one(market):
    for page in ("home", "search"):
        assert set(ids_of(market.ranker.rank(page_id=page, top=5000))) == booked(market, page)
    by_bids = market.ranker.rank(page_id="home", top=5000, **BY_BIDS)
    assert set(ids_of(by_bids)) == booked(market) - {"ad-00000"}
    assert market.ranker.rank(page_id="nowhere", top=5, unknown="new") == []
    assert market.ranker.rank(**VISIT, top=0) == []


def test_where_and_exclude_narrow_the_ads_down(market):
    ads, rank = market.ads.loc[sorted(booked(market))], market.ranker.rank
    wanted = ads[ads["category"].isin(["pets", "travel"]) & ads["labels"].str.contains("sale")]
    where = {"Category": ["PETS", "travel", "unheard of"], "labels": "sale"}
    assert set(ids_of(rank(**VISIT, top=5000, where=where))) == set(wanted.index)
    assert rank(**VISIT, top=5, where={"category": []}) == []
    assert set(ids_of(rank(**VISIT, top=10, where={"labels": ["sale"]}))) <= set(
        ads.index[ads["labels"].str.contains("sale", na=False)]
    )
    # These include the ads that the user has met, which reach the shortlist by another way.
    excluded = [*ids_of(rank(**VISIT, top=20)), *market.ads.index[:400]]
    others = rank(**VISIT, top=10, exclude=[f" {ad}" for ad in excluded] + ["gone", 7])
    assert len(others) == 10
    assert not set(ids_of(others)) & set(excluded)


def test_exploring_gives_more_unshown_ads_their_turn(market):
    def unshown_winners(explore):
        lists = (market.ranker.rank(page_id="home", top=10, explore=explore) for _ in range(100))
        return {ad.ad_id for ranked in lists for ad in ranked} & set(market.ads.index[400:])

    assert len(unshown_winners(True)) > len(unshown_winners(False))


def test_the_manuals_price_never_passes_the_bid(market):
    ads, passed_by_value = list(market.ads.index[2:202]), 0
    for number in range(300):
        visit = {"user_id": f"user-{number:05d}", "page_id": "home", "explore": True, **BY_BIDS}
        winner, runner_up = market.ranker.rank(**visit, ads=ads if number % 2 else None, top=2)
        bid = market.ads.loc[winner.ad_id, ["cpc", "cpa", "cpm"]].max()
        assert 0 < bid * runner_up.merit / winner.merit <= bid
        passed_by_value += runner_up.value > winner.value
    assert passed_by_value > 10


def test_the_catalogues_bids_are_those_of_its_file(market):
    some = market.ads[2:40][["cpc", "cpa", "cpm"]]
    given = [bid.dropna().to_dict() for _, bid in some.iterrows()]
    visit = VISIT | {"ads": some.index}
    assert market.ranker.rank(**visit, **BY_BIDS) == market.ranker.rank(**visit, bids=given)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"top": None}, "top: say how many"),
        ({"ads": ["ad-00002"], "exclude": []}, "leave out them or `ads`"),
        ({"where": ["pets"]}, "where: give a dict"),
        ({"where": {"price": [3]}}, "'price' is none of the ads' categories or tags"),
        ({"where": {"category": [None]}}, "a list of texts or numbers"),
        ({"exclude": "ad-00002"}, "exclude: give a list"),
        ({"exclude": [{"ad_id": "ad-00002"}]}, "exclude: give a list"),
        ({"bids": [{"cpc": 1}]}, "can only be 'catalogue'"),
        ({"baseline_scores": [0.1]}, "ads: give them"),
        ({"ads": ["ad-00002", "ad-00000"], **BY_BIDS}, r"none for ads\[1\], 'ad-00000'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named(market, changes, message):
    with pytest.raises(InputError, match=message):
        market.ranker.rank(**VISIT | {"top": 3} | changes)


def test_a_refresh_patches_the_order_and_a_new_bid_embeds_nothing(
    spark, market, tmp_path, monkeypatch
):
    folder = shutil.copytree(market.folder, tmp_path / "copy")
    config = load_config(folder / "gace.yaml", SETTINGS)
    # A catalogue's second delivery adds a column to its table, and so makes a whole run.
    market.ads[::-1].to_parquet(folder / "ads.parquet")
    market.on[::-1].to_parquet(folder / "placements.parquet", index=False)
    refresh(spark, config)
    ranker = Ranker.load(folder / "warehouse/exports", check_every=None)
    first, second, *_, last = ids_of(ranker.rank(**VISIT, top=5000, **BY_BIDS))
    history = table(spark, config, "embedding_history")["ad_id"].value_counts()

    ads = market.ads.copy()
    ads.loc[last, ["cpc", "cpa", "cpm"]] = [None, None, 9000]
    ads.loc["arrival"] = ads.loc[last].replace(9000, 8000)
    ads.drop(first).to_parquet(folder / "ads.parquet")
    arrival = pd.DataFrame({"ad_id": ["arrival"], "page_id": "home"})
    bookings = pd.concat([market.on[market.on["ad_id"] != second], arrival])
    bookings.to_parquet(folder / "placements.parquet", index=False)
    refresh(spark, config)
    monkeypatch.setattr(page_orders, "MOST_RESCORED", 100)
    assert ranker.reload()

    monkeypatch.setattr(shortlist.PageOrder, "of", None)
    now = ids_of(ranker.rank(**VISIT, top=5000, **BY_BIDS))
    assert now[:2] == ids_of(ranker.rank(**VISIT, top=2, **BY_BIDS)) == [last, "arrival"]
    assert not {first, second} & set(now)
    with pytest.raises(InputError, match="the catalogue has none"):
        ranker.rank(**VISIT, ads=[first], **BY_BIDS)
    patched = ranker._shortlists._orders["home", True]
    assert 100 < np.count_nonzero(patched.refreshes_since == 0) < 110
    monkeypatch.undo()
    fresh = shortlist.Shortlists(ranker._served)._order("home", True)
    by_ad = (order.logits[CLICK][order.ads.argsort()] for order in (patched, fresh))
    np.testing.assert_allclose(*by_ad, atol=0.05)
    rows = table(spark, config, "embedding_history")["ad_id"].value_counts()
    assert set(rows.index[rows > history.reindex(rows.index, fill_value=0)]) == {"arrival", second}

    ads.loc["arrival", "cpm"] = 10_000
    ads.drop(first).to_parquet(folder / "ads.parquet")
    refresh(spark, config)
    assert ranker.reload()
    assert ids_of(ranker.rank(**VISIT, top=2, **BY_BIDS)) == ["arrival", last]
