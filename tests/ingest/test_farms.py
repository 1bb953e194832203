"""A farm that loads real pages sees several ads, and only the one that it clicks is marked."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from gace_core.commands.accept import accept
from gace_core.commands.nightly import nightly
from gace_core.commands.training import train_vgae
from gace_core.ingest.stage import ingest
from gace_core.model.live.clock import DAY
from gace_core.warehouse.outages import name_of, standing, stored_outages
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import configure
from tests.support.recounts import alerts

FIRST_DAY = date(2025, 3, 1)
ADS, SHOWN_A_DAY, REGULARS = 30, 200, 800
RATES = {f"ad-{number}": rate for number, rate in enumerate(np.linspace(0.05, 0.125, ADS))}
TARGET = "ad-15"


def visits(users, ad, click):
    return pd.DataFrame({"user_id": users, "ad_id": ad, "click": click}).astype({"click": int})


def sound_rows(day, random, rates=RATES):
    """A fifth of the rows are those of visitors who come on one day and see about three ads."""
    ads = pd.Series(rates).repeat(SHOWN_A_DAY)
    regulars = [f"regular-{number}" for number in random.integers(REGULARS, size=len(ads))]
    guests = [f"guest-{day}-{number}" for number in random.integers(len(ads) // 15, size=len(ads))]
    users = np.where(random.random(len(ads)) < 0.2, guests, regulars)
    return visits(users, ads.index, random.random(len(ads)) < ads.to_numpy())


def farm_rows(name, size, bystanders=("ad-3", "ad-27")):
    ids = [f"farm-{name}-{number}" for number in range(size)]
    return pd.concat([visits(ids, TARGET, 1), *(visits(ids, ad, 0) for ad in bystanders)])


def newcomers(day, random, ad, size, rate):
    """They come on this day only, and see one other ad too."""
    ids = [f"new-{day}-{number}" for number in range(size)]
    others = pd.Series(RATES).sample(size, replace=True, random_state=random)
    return pd.concat(
        [
            visits(ids, ad, random.random(size) < rate),
            visits(ids, others.index, random.random(size) < others.to_numpy()),
        ]
    )


def one_farm(day, random):
    return [sound_rows(day, random), farm_rows(day, 200 * (day == 9))]


def fresh_ids_daily(day, random):
    return [sound_rows(day, random), farm_rows(day, 50 * (day >= 7))]


def same_ids_daily(day, random):
    bystanders = random.choice([ad for ad in RATES if ad != TARGET], 2, replace=False)
    return [sound_rows(day, random), farm_rows("same", 50 * (day >= 7), bystanders)]


def sound(day, random):
    return [sound_rows(day, random)]


def aimed_at_new_visitors(day, random):
    return [sound_rows(day, random), newcomers(day, random, "welcome", 200, 0.1)]


def very_good_new_ad(day, random):
    return [sound_rows(day, random, RATES | ({"star": 0.45} if day >= 8 else {}))]


def sale_that_draws_new_visitors(day, random):
    if day < 8:
        return sound(day, random)
    rows = sound_rows(day, random, RATES | {TARGET: 0.27})
    return [rows, newcomers(day, random, TARGET, 400, 0.27)]


def deliver(folder, case, days, seed=0):
    (folder / "log").mkdir(exist_ok=True)
    for day in days:
        random = np.random.default_rng([seed, day])
        rows = pd.concat(case(day, random), ignore_index=True)
        seconds = pd.to_timedelta(random.uniform(0, 86_400, len(rows)).round(3), "s")
        times = pd.Timestamp(FIRST_DAY + timedelta(day), tz="UTC") + seconds
        rows.assign(page_id="home", time=times).to_parquet(folder / f"log/{day}.parquet")


def marks_of(config):
    """Return each mark's ad, its cause, its first day and the day after its last."""
    first = pd.Timestamp(FIRST_DAY).value // 1000
    return [
        (*outage.ad_ids, outage.cause, (outage.start - first) // DAY, (outage.end - first) // DAY)
        for outage in standing(stored_outages(Warehouse(config.warehouse)))
    ]


@pytest.mark.parametrize(
    ("case", "marks"),
    [
        (one_farm, [(TARGET, "strangers", 9, 10)]),
        (fresh_ids_daily, [(TARGET, "strangers", 7, 11)]),
        (same_ids_daily, [(TARGET, "strangers", 7, 11)]),
        (sound, []),
        (aimed_at_new_visitors, []),
        (very_good_new_ad, []),
        (sale_that_draws_new_visitors, []),
    ],
)
def test_only_the_ad_that_a_farm_clicks_is_marked(spark, tmp_path, case, marks):
    config = configure(tmp_path, ads=None, impressions={"path": "log"})
    for days in (range(10), [10]):
        deliver(tmp_path, case, days)
        ingest(spark, config)
    assert marks_of(config) == marks


def test_without_user_ids_the_alert_outlasts_the_mark_until_the_farm_ends(spark, tmp_path):
    def farm(day, random):
        return [sound_rows(day, random), farm_rows(day, 150 * (8 <= day < 25), bystanders=())]

    def alerts_after(*days):
        deliver(tmp_path, farm, days)
        nightly(spark, config, FIRST_DAY + timedelta(days[-1]))
        return [alert for alert in alerts(config) if alert["kind"] == "outage"]

    log = {"path": "log", "columns": {"user_id": None}}
    config = configure(tmp_path, ads=None, impressions=log, vgae={"epochs": 2})
    deliver(tmp_path, farm, range(8))
    train_vgae(spark, config)
    for day in range(8, 16):
        deliver(tmp_path, farm, [day])
        ingest(spark, config)
    for days in ([16], range(17, 24), [24]):
        (alert,) = alerts_after(*days)
        assert f"from 2025-03-09 00:00 on, ad '{TARGET}'" in alert["text"]
        assert "now raises its score" in alert["advice"]
        assert marks_of(config) == [(TARGET, "jump", 8, 15)]

    (outage,) = stored_outages(Warehouse(config.warehouse))
    week = pd.concat(pd.read_parquet(tmp_path / f"log/{day}.parquet") for day in range(1, 8))
    assert outage.usual_rate == pytest.approx(week["click"][week["ad_id"] == TARGET].mean())
    accept(spark, config, name_of(outage))
    assert not [alert for alert in alerts(config) if alert["kind"] == "outage"]
    accept(spark, config, name_of(outage), undo=True)
    assert not alerts_after(25, 26)
