"""One ad's rows are marked if they cannot be real, and only then."""

from dataclasses import replace

import pandas as pd
import pytest

from gace_core.commands.accept import accept
from gace_core.commands.check.stage import check
from gace_core.commands.forget import forget
from gace_core.commands.training import train_vgae
from gace_core.ingest.stage import ingest
from gace_core.warehouse.log_rows import read_log
from gace_core.warehouse.outages import name_of, of_label, standing, stored_outages
from gace_core.warehouse.tables import Warehouse
from tests.support.market import TRAINING_DAYS, Mishap, Scenario, date_of

# Without ids, these farms show only on ads whose own rates are under 10%.
MISHAPS = (
    Mishap("farm", "ad-5", range(8, 9)),
    Mishap("daily_farm", "ad-20", range(9, 99)),
    Mishap("view_farm", "ad-3", range(8, 9)),
    Mishap("no_views", "late-0", range(3, 5)),
    Mishap("star", "late-1", range(5, 99)),
)


def outages_of(market):
    return stored_outages(Warehouse(market.config.warehouse))


def marks_of(market):
    """Return each marked ad's cause, its first day and the day after its last."""
    first = pd.Timestamp(date_of(0)).value // 1000
    return {
        outage.ad_ids[0]: (
            outage.cause,
            *((at - first) // 86_400_000_000 for at in (outage.start, outage.end)),
        )
        for outage in standing(outages_of(market))
    }


def test_farms_and_clicks_without_views_are_named_left_out_and_can_be_accepted(spark, tmp_path):
    market = Scenario(tmp_path, mishaps=MISHAPS)
    market.deliver_first_days()
    assert "ad 'late-0' has clicks without views" in str(check(spark, market.config))
    assert "ad 'ad-5' has a crowd of visitors" in str(ingest(spark, market.config))
    assert marks_of(market) == {
        "ad-5": ("strangers", 8, 9),
        "ad-20": ("strangers", 9, 10),
        "ad-3": ("strangers", 8, 9),
        "late-0": ("no_views", 3, 5),
    }
    counts = dict(read_log(spark, market.config).groupBy("ad_id").count().collect())
    by_day = pd.concat(market.log_of(day)["ad_id"].value_counts() for day in range(TRAINING_DAYS))
    assert counts["ad-0"] == by_day["ad-0"].sum()
    assert counts["ad-5"] == by_day["ad-5"].sum() - by_day["ad-5"].iloc[8]
    assert "late-0" not in counts

    market.deliver(TRAINING_DAYS)
    ingest(spark, market.config)
    assert marks_of(market)["ad-20"] == ("strangers", 9, 11)
    forget(spark, market.config, source=str(tmp_path / "log/8.parquet"))
    assert marks_of(market).keys() == {"ad-20", "late-0"}

    accept(spark, market.config, name_of(outages_of(market)[-1]))
    market.deliver(TRAINING_DAYS + 1)
    ingest(spark, market.config)
    assert marks_of(market).keys() == {"late-0"}


def test_without_user_ids_a_farm_shows_against_the_ads_own_past(spark, tmp_path):
    market = Scenario(tmp_path, mishaps=MISHAPS, has_users=False)
    market.deliver_first_days()
    ingest(spark, market.config)
    assert marks_of(market) == {
        "ad-5": ("jump", 8, 9),
        "ad-20": ("jump", 9, 10),
        "late-0": ("no_views", 3, 5),
    }


def test_a_small_ad_that_loses_its_views_is_marked_from_that_day_on(spark, tmp_path):
    market = Scenario(tmp_path, size=0.25, has_users=False)
    market.deliver_first_days()
    ingest(spark, market.config)
    for day in range(TRAINING_DAYS, 16):
        market.deliver(day)
        rows = market.log_of(day)
        is_theirs = rows["ad_id"] == "ad-2"
        clicks = rows[is_theirs][:6].assign(click=1)
        pd.concat([rows[~is_theirs], clicks]).to_parquet(tmp_path / f"log/{day}.parquet")
        ingest(spark, market.config)
    assert marks_of(market) == {"ad-2": ("no_views", TRAINING_DAYS, 16)}


def test_farms_do_not_vouch_for_each_other_where_real_strangers_are_few(spark, tmp_path):
    farms = tuple(Mishap("daily_farm", f"ad-{n}", range(8, 99)) for n in range(4, 8))
    market = Scenario(tmp_path, mishaps=farms, size=0.5)
    market.deliver_first_days()
    for path in (tmp_path / "log").iterdir():
        rows = pd.read_parquet(path)
        is_farmed = rows["ad_id"].isin([farm.subject for farm in farms])
        is_dropped = rows["user_id"].str.startswith("fresh") & ~(is_farmed & (rows["click"] == 1))
        rows["click"] |= is_farmed & (rows.index % 8 == 0)
        rows[~is_dropped].to_parquet(path)
    ingest(spark, market.config)
    assert {ad: end for ad, (_, _, end) in marks_of(market).items()} == {
        farm.subject: 10 for farm in farms
    }


def test_an_ad_for_new_visitors_and_one_eager_user_are_no_farm(spark, tmp_path):
    market = Scenario(tmp_path, mishaps=(Mishap("star", "late-1", range(99)),))
    market.deliver_first_days()
    for path in (tmp_path / "log").iterdir():
        rows = pd.read_parquet(path)
        is_aimed = rows["ad_id"].isin(["ad-1", "late-1"])
        rows["user_id"] = rows["user_id"].mask(is_aimed, rows["impression_id"])
        bot = rows[:300].assign(
            user_id="bot", ad_id="ad-2", click=1, impression_id="bot" + rows["impression_id"]
        )
        pd.concat([rows, bot]).to_parquet(path)
    ingest(spark, market.config)
    assert not outages_of(market)


def test_huge_and_poor_ads_end_and_begin_without_an_outage_but_a_flood_is_one(spark, tmp_path):
    ballast = tuple(Mishap("ballast", ad, range(11)) for ad in ("late-2", "late-3"))
    market = Scenario(tmp_path, mishaps=ballast, size=0.1, has_users=False)
    market.deliver_first_days()
    train_vgae(spark, market.config)
    rates = [market.log_of(day)["click"].mean() for day in (10, 11)]
    assert rates[1] > 5 * rates[0]
    for day in (10, 11):
        market.deliver(day)
        ingest(spark, market.config, accept=True)
    assert not outages_of(market)

    rows = market.log_of(12)
    rows.assign(click=rows["click"] | (rows["time"].dt.hour == 9)).to_parquet(
        tmp_path / "log/12.parquet"
    )
    ingest(spark, market.config, accept=True)
    floods = of_label(outages_of(market), "click")
    assert floods
    assert all((one.end - one.start) / 3.6e9 == pytest.approx(1, abs=0.2) for one in floods)

    launch = replace(market, mishaps=(Mishap("ballast", "late-0", range(20, 21)),))
    for day in range(13, 21):
        launch.deliver(day)
        if day >= 19:
            ingest(spark, market.config, accept=True)
    assert of_label(outages_of(market), "click") == floods


def test_a_farm_that_is_too_small_for_one_day_is_marked_from_its_first(spark, tmp_path):
    market = Scenario(tmp_path, mishaps=(Mishap("daily_farm", "ad-2", range(9, 99)),), size=0.1)
    market.deliver_first_days()
    ingest(spark, market.config)
    assert not marks_of(market)
    for day in range(TRAINING_DAYS, 14):
        market.deliver(day)
        ingest(spark, market.config)
    assert marks_of(market) == {"ad-2": ("strangers", 9, 14)}


def test_without_user_ids_a_daily_farm_is_held_for_a_week(spark, tmp_path):
    farm = Mishap("daily_farm", "ad-20", range(9, 99))
    market = Scenario(tmp_path, mishaps=(farm,), size=0.5, has_users=False)
    market.deliver_first_days()
    for day in range(TRAINING_DAYS - 1, 18):
        market.deliver(day)
        ingest(spark, market.config)
    assert marks_of(market) == {"ad-20": ("jump", 9, 16)}
