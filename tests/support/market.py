"""The demo's market with steady advertisers, the mishaps that may befall it, and its operator."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

import gace_core
from gace_core.commands.demo import simulation
from gace_core.commands.demo.market import Market, as_logged, day_of
from gace_core.commands.nightly import nightly
from gace_core.commands.refresh import refresh
from gace_core.commands.training import train_ctr
from gace_core.config import Config
from tests.support.recounts import alerts

TRAINING_DAYS = simulation.DAYS
ADVERTISERS, ADS_EACH, SHOWN_A_DAY, USERS = 12, 10, 200, 6000
USUAL_ADS = ADVERTISERS * ADS_EACH
# Slots matter on one page, and hardly on the other.
EXPOSURES = {"home": (1, 0.55, 0.35), "checkout": (1, 0.97, 0.95)}
# A new page gets this share of the home page's clicks, and half as many impressions.
NEW_PAGE_SHARE = 0.3
# These run only in a mishap. Each has the appeal of a plain ad, and belongs to this advertiser.
LATE_ADS = {"late-0": 7, "late-1": 11, "late-2": 10, "late-3": 10}
STAR_FACTOR, BALLAST_RATE = 5, 0.001
# One in so many visits comes from somebody who is never seen again.
ONE_TIME_VISITS = 10
# Each kind of false rows, with their number a day and their click rate.
FALSE_ROWS = {
    "farm": (200, 1),
    "daily_farm": (50, 1),
    "nameless_farm": (50, 1),
    "view_farm": (500, 0),
    "no_views": (35, 1),
    "ballast": (70_000, BALLAST_RATE),
}
# Nights take longer than refreshes and serve the same scores, so only this day gets one.
NIGHT = 15
# Scores and true rates are means over so many users. A log without users speaks of all of them.
ASKED_USERS = 60
CONFIGURATION = """\
warehouse: warehouse
impressions:
  path: log
  columns: {{user_id: {user_id}, position: position, impression_id: impression_id}}
conversions: {{path: orders, columns: {{impression_id: impression_id}}}}
ads: {{path: ads.csv, categorical: [advertiser, category]}}
scoring: {{top: 0}}
ctr: {{epochs: 3}}
"""


@dataclass(frozen=True)
class Mishap:
    kind: str
    subject: str
    """An advertiser, an ad or a page."""
    days: range


@cache
def _market(seed: int, size: float) -> Market:
    shown = round(USUAL_ADS * SHOWN_A_DAY * size)
    return Market(USUAL_ADS, 0, round(USERS * size), shown, seed, EXPOSURES)


@lru_cache(maxsize=2)
def _visits(seed: int, size: float, delivery: int) -> pd.DataFrame:
    return _market(seed, size).visits(delivery)


@dataclass(frozen=True)
class Scenario:
    """With a `size` of 1, an advertiser has about 25 conversions a day.

    A mishap only adds rows, clicks or orders, or takes orders away. All else stays as it is in the
    sound market, so that two scenarios with one seed differ by their mishaps alone.
    """

    folder: Path
    seed: int = 0
    mishaps: tuple[Mishap, ...] = ()
    size: float = 1
    has_users: bool = True

    @property
    def market(self) -> Market:
        return _market(self.seed, self.size)

    @cached_property
    def config(self) -> Config:
        return gace_core.load_config(self.folder / "gace.yaml")

    @cached_property
    def ads(self) -> pd.DataFrame:
        """Ads are named by their number, so `ad-30` to `ad-39` are those of `firm-3`."""
        late = simulation.simulate_ads(len(LATE_ADS), self.seed, USUAL_ADS).assign(appeal=0.0)
        ads = pd.concat([self.market.new_ads(0), late]).rename(columns={"ad_id": "market_id"})
        owners = [*np.arange(USUAL_ADS) // ADS_EACH, *LATE_ADS.values()]
        names = [*(f"ad-{number}" for number in range(USUAL_ADS)), *LATE_ADS]
        ads = ads.assign(advertiser=[f"firm-{owner}" for owner in owners], ad_id=names)
        return ads.set_index("ad_id")

    def subjects(self, kind: str, day: int) -> list[str]:
        return [one.subject for one in self.mishaps if one.kind == kind and day in one.days]

    def true_rates(self, day: int, page: str = "home") -> pd.DataFrame:
        """Return each ad's `click` rate in a page's top slot, and its `conversion` rate."""
        users = self.market.audience[: ASKED_USERS if self.has_users else None]
        visits = self.ads.reset_index().merge(users, "cross")
        chances = simulation.click_chances(visits.assign(page_id=page))
        chances = (chances * self._click_factors(visits, day)).clip(upper=1)
        sells = 1 + self.ads["advertiser"].isin(self.subjects("sale", day))
        conversion = simulation.conversion_chances(self.ads) * sells
        click = chances.groupby(visits["ad_id"]).mean()[self.ads.index]
        return pd.DataFrame({"click": click, "conversion": conversion})

    def _click_factors(self, rows: pd.DataFrame, day: int) -> pd.Series:
        has_sale = rows["ad_id"].map(self.ads["advertiser"]).isin(self.subjects("click_sale", day))
        return (1 + has_sale).mask(rows["ad_id"].isin(self.subjects("star", day)), STAR_FACTOR)

    def _sound_visits(self, day: int) -> pd.DataFrame:
        visits = _visits(self.seed, self.size, max(0, day - TRAINING_DAYS + 1))
        visits, names = (
            visits[day_of(visits) == day],
            pd.Series(self.ads.index, self.ads["market_id"]),
        )
        return visits.assign(ad_id=visits["ad_id"].map(names))

    def _further_visits(self, day: int) -> list[pd.DataFrame]:
        """Return those of stars and of new pages."""

        def visits_to(ads: list[str], page: str, count: float, name: str) -> pd.DataFrame:
            # Another seed gives draws that have nothing to do with the market's own.
            seed, placements = 1000 * (1 + self.seed) + day, pd.DataFrame({"ad_id": ads})
            visits = simulation.simulate_visits(
                self.ads.reset_index(),
                placements.assign(page_id=page),
                round(count * self.size),
                self.market.audience,
                seed,
                (day, day + 1),
            )
            ids = f"{name}-{day}-" + visits.index.astype(str)
            return simulation.in_slots(visits, EXPOSURES, seed).assign(impression_id=ids)

        parts = [visits_to([ad], "home", SHOWN_A_DAY, ad) for ad in self.subjects("star", day)]
        for page in self.subjects("new_page", day):
            ads = list(self.ads.index[:USUAL_ADS])
            visits = visits_to(ads, "home", USUAL_ADS * SHOWN_A_DAY / 4, page)
            parts.append(visits.assign(page_id=page, chance=NEW_PAGE_SHARE * visits["chance"]))
        return parts

    def _real_log(self, day: int) -> pd.DataFrame:
        visits = pd.concat([self._sound_visits(day), *self._further_visits(day)], ignore_index=True)
        log = as_logged(visits.assign(chance=visits["chance"] * self._click_factors(visits, day)))
        is_one_time = log.index % ONE_TIME_VISITS == 0
        return log.assign(user_id=log["user_id"].mask(is_one_time, "fresh-" + log["impression_id"]))

    def log_of(self, day: int) -> pd.DataFrame:
        false_rows = (
            self._false_rows(kind, ad, day)
            for kind in FALSE_ROWS
            for ad in self.subjects(kind, day)
        )
        return pd.concat([self._real_log(day), *false_rows], ignore_index=True)

    def _false_rows(self, kind: str, ad: str, day: int) -> pd.DataFrame:
        """Return those of a farm, of an ad whose views are not logged, or of a huge, poor ad."""
        count, rate = round(FALSE_ROWS[kind][0] * self.size), FALSE_ROWS[kind][1]
        ids = f"{kind}-{ad}-{day}-" + pd.RangeIndex(count).astype(str)
        days = np.random.default_rng([self.seed, day, *ad.encode()]).uniform(day, day + 1, count)
        rows = {
            "impression_id": ids,
            "user_id": None if kind == "nameless_farm" else "fresh-" + ids,
            "time": (simulation.START + pd.to_timedelta(days, "D")).floor("ms"),
            "click": (np.arange(count) < round(count * rate)).astype(int),
        }
        return pd.DataFrame(rows).assign(ad_id=ad, page_id="home", position=1)

    def _orders_from(self, day: int) -> pd.DataFrame:
        """Return the conversions that a day's clicks bring, as their pixels report them."""
        log, sound = self._real_log(day), as_logged(self._sound_visits(day)).query("click == 1")
        is_further = (log["click"] == 1) & ~log["impression_id"].isin(sound["impression_id"])
        has_sale = log["ad_id"].map(self.ads["advertiser"]).isin(self.subjects("sale", day))
        # A sale gives each click a second draw, which doubles its conversions.
        ads, seed = self.ads.reset_index(), 1000 * self.seed + 3 * day
        orders = pd.concat(
            simulation.simulate_orders(clicks, ads, seed + at)
            for at, clicks in enumerate([sound, log[is_further], log[has_sale]])
            if clicks["click"].any()
        )
        orders = orders.assign(time=pd.to_datetime(orders["time"]), day=day_of(orders))
        advertiser = orders["ad_id"].map(self.ads["advertiser"])

        def met_by(kind: str) -> np.ndarray:
            pairs = zip(advertiser, orders["day"], strict=True)
            return np.array([firm in self.subjects(kind, when) for firm, when in pairs], bool)

        twins = orders[met_by("twin_pixel")]
        twins = twins.assign(time=twins["time"] + pd.Timedelta(seconds=2))
        return pd.concat([orders[~met_by("dead_pixel")], twins])[["impression_id", "time", "day"]]

    @cached_property
    def _orders(self) -> dict[int, pd.DataFrame]:
        return {}

    def _orders_of(self, day: int) -> pd.DataFrame:
        if day not in self._orders:
            self._orders[day] = self._orders_from(day)
        return self._orders[day]

    def deliver(self, day: int) -> None:
        orders = pd.concat(map(self._orders_of, range(max(0, day - 7), day + 1)))
        orders = orders[orders["day"] == day].drop(columns="day")
        for name, rows in (("log", self.log_of(day)), ("orders", orders)):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            rows.to_parquet(self.folder / f"{name}/{day}.parquet", index=False)

    def deliver_first_days(self) -> None:
        for day in range(TRAINING_DAYS):
            self.deliver(day)
        self.ads[["advertiser", "category"]].to_csv(self.folder / "ads.csv")
        user_id = "user_id" if self.has_users else "null"
        (self.folder / "gace.yaml").write_text(CONFIGURATION.format(user_id=user_id))

    def open(self, spark: SparkSession) -> None:
        self.deliver_first_days()
        train_ctr(spark, self.config)

    def night(self, spark: SparkSession, day: int) -> list[str]:
        """Deliver a day, and refresh or run the night. Return the alerts that then stand."""
        self.deliver(day)
        if day != NIGHT:
            refresh(spark, self.config, until=datetime.combine(date_of(day + 1), time(tzinfo=UTC)))
        else:
            nightly(spark, self.config, date_of(day))
        return [alert["text"] for alert in alerts(self.config)]

    def scores(self, day: int, page: str = "home", position: int = 1) -> pd.DataFrame:
        """Return what is served at noon after that day: each ad's `click` and `conversion`."""
        ranker = gace_core.Ranker.load(self.folder / "warehouse/exports", check_every=None)
        noon = pd.Timestamp(date_of(day + 1), tz="UTC") + pd.Timedelta(hours=12)
        visit = {"page_id": page, "ads": self.ads.index, "time": noon, "position": position}
        users = self.market.audience["user_id"][:ASKED_USERS] if self.has_users else [None]
        scores = {
            target: np.mean(
                [ranker.score(user_id=user, target=target, **visit) for user in users], 0
            )
            for target in ("click", "conversion")
        }
        return pd.DataFrame(scores, index=self.ads.index)


def date_of(day: int) -> date:
    return simulation.START.date() + timedelta(day)
