"""A market of advertisers whose true rates are known, and the mishaps that may befall it."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from scipy.special import expit

import gace_core
from gace_core.commands.nightly import nightly
from gace_core.commands.refresh import refresh
from gace_core.commands.training import train_ctr
from gace_core.config import Config
from tests.support.recounts import alerts

FIRST_DAY, TRAINING_DAYS = date(2025, 3, 1), 10
ADVERTISERS, ADS_EACH, SHOWN_A_DAY, USERS = 12, 10, 200, 6000
CLICK_LOGIT, CONVERSION_LOGIT, DELAY_SECONDS = -2.65, -0.85, (900, 100_000)
# Each page's share of an ad's clicks, and the exposures of its slots.
PAGES = {
    "home": (1.0, [1, 0.55, 0.35]),
    "search": (1.0, [1, 0.97, 0.95]),
    "app": (0.3, [1, 0.75, 0.6]),
}
LATE_ADS = [f"late-{number}" for number in range(4)]
# The first, whose views go missing, must not share its advertiser with the star.
LATE_ADS_OWNERS = (7, 11, 11, 11)
ONE_TIME_VISITORS = 0.1
# This is the click rate of a huge, poor ad.
BALLAST_RATE = 0.001
CONFIGURATION = """\
warehouse: warehouse
impressions:
  path: log
  columns: {{user_id: {user_id}, position: position, impression_id: id}}
conversions: {{path: orders, columns: {{impression_id: id}}}}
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


@dataclass(frozen=True)
class Market:
    """With a `size` of 1, an advertiser has about 30 conversions a day."""

    folder: Path
    seed: int = 0
    mishaps: tuple[Mishap, ...] = ()
    size: float = 1
    has_users: bool = True

    @cached_property
    def config(self) -> Config:
        return gace_core.load_config(self.folder / "gace.yaml")

    @cached_property
    def ads(self) -> pd.DataFrame:
        """The LATE_ADS run only in a mishap."""
        random, count = np.random.default_rng(self.seed), ADVERTISERS * ADS_EACH
        owner = np.r_[np.arange(count) // ADS_EACH, LATE_ADS_OWNERS]
        ads = {
            "advertiser": [f"firm-{n}" for n in owner],
            "category": [f"kind-{n % 4}" for n in owner],
        }
        for name, usual in (("click_logit", CLICK_LOGIT), ("conversion_logit", CONVERSION_LOGIT)):
            ads[name] = (
                usual
                + random.normal(0, 0.2, ADVERTISERS)[owner]
                + random.normal(0, 0.2, len(owner))
            )
        ids = [f"ad-{number}" for number in range(count)] + LATE_ADS
        return pd.DataFrame(ads, index=pd.Index(ids, name="ad_id"))

    def subjects(self, kind: str, day: int) -> list[str]:
        return [one.subject for one in self.mishaps if one.kind == kind and day in one.days]

    def true_rates(self, ads: pd.Index, day: int) -> pd.DataFrame:
        """Return each ad's `click` rate in the home page's top slot, and its `conversion` rate."""
        own = self.ads.loc[ads]
        click = expit(own["click_logit"]) * (
            1 + own["advertiser"].isin(self.subjects("click_sale", day))
        )
        click = click.mask(own.index.isin(self.subjects("star", day)), 5 * expit(CLICK_LOGIT))
        sells = 1 + own["advertiser"].isin(self.subjects("sale", day))
        return pd.DataFrame(
            {
                "click": click,
                "conversion": (expit(own["conversion_logit"]) * sells).clip(upper=0.95),
            }
        )

    def log_of(self, day: int) -> pd.DataFrame:
        random = np.random.default_rng([self.seed, day])
        running = [*self.ads.index.drop(LATE_ADS), *self.subjects("star", day)]
        ads = pd.Index(running).repeat(round(SHOWN_A_DAY * self.size))
        page = random.choice(["home", "search", *self.subjects("new_page", day)], len(ads))
        slot, rates = random.integers(3, size=len(ads)), self.true_rates(ads, day)
        shares = pd.DataFrame(
            {name: share * np.array(slots) for name, (share, slots) in PAGES.items()}
        )
        chance = (
            rates["click"].to_numpy() * shares.to_numpy()[slot, shares.columns.get_indexer(page)]
        )
        regular = random.integers(round(USERS * self.size), size=len(ads)).astype(str)
        is_regular = random.random(len(ads)) >= ONE_TIME_VISITORS
        rows = pd.DataFrame(
            {
                "user_id": np.where(is_regular, regular, None),
                "ad_id": ads,
                "page_id": page,
                "position": slot + 1,
                "click": (random.random(len(ads)) < chance).astype(int),
                "converts": random.random(len(ads)) < rates["conversion"].to_numpy(),
            }
        )
        rows = pd.concat([rows, *self._false_rows(day)], ignore_index=True)
        ids = f"{day}-" + rows.index.astype(str).to_series()
        seconds = pd.to_timedelta(random.uniform(0, 86_400, len(rows)).round(3), "s")
        return rows.assign(
            id=ids.to_numpy(),
            user_id=rows["user_id"].fillna(pd.Series(("fresh-" + ids).to_numpy())),
            time=pd.Timestamp(date_of(day), tz="UTC") + seconds,
        )

    def _false_rows(self, day: int) -> list[pd.DataFrame]:
        """Return those of farms, of an ad whose views are not logged, and of huge, poor ads."""
        kinds = {
            "farm": (200, 1),
            "daily_farm": (50, 1),
            "view_farm": (500, 0),
            "no_views": (35, 1),
            "ballast": (70_000, BALLAST_RATE),
        }
        visit = {"page_id": "home", "position": 1, "converts": False}

        def clicks(rows: int, rate: float) -> np.ndarray:
            return (np.arange(rows) < round(rows * rate)).astype(int)

        return [
            pd.DataFrame({"ad_id": ad, "click": clicks(round(count * self.size), rate)} | visit)
            for kind, (count, rate) in kinds.items()
            for ad in self.subjects(kind, day)
        ]

    def orders_from(self, log: pd.DataFrame, day: int) -> pd.DataFrame:
        """Return the conversions that a day's clicks bring, as their pixels report them."""
        random, orders = (
            np.random.default_rng([self.seed, day, 1]),
            log.query("click == 1 and converts"),
        )
        seconds = random.exponential(random.choice(DELAY_SECONDS, len(orders))).round(3)
        orders = orders.assign(time=orders["time"] + pd.to_timedelta(seconds, "s"))
        orders = orders.assign(day=(orders["time"] - pd.Timestamp(FIRST_DAY, tz="UTC")).dt.days)
        advertiser = orders["ad_id"].map(self.ads["advertiser"])

        def met_by(kind: str) -> np.ndarray:
            pairs = zip(advertiser, orders["day"], strict=True)
            return np.array([firm in self.subjects(kind, when) for firm, when in pairs], bool)

        twins = orders[met_by("twin_pixel")]
        twins = twins.assign(time=twins["time"] + pd.Timedelta(seconds=2))
        return pd.concat([orders[~met_by("dead_pixel")], twins])[["id", "time", "day"]]

    @cached_property
    def _orders(self) -> dict[int, pd.DataFrame]:
        return {}

    def _orders_of(self, day: int) -> pd.DataFrame:
        if day not in self._orders:
            self._orders[day] = self.orders_from(self.log_of(day), day)
        return self._orders[day]

    def deliver(self, day: int) -> None:
        log = self.log_of(day)
        self._orders[day] = self.orders_from(log, day)
        orders = pd.concat(map(self._orders_of, range(max(0, day - 7), day + 1)))
        orders = orders[orders["day"] == day].drop(columns="day")
        for name, rows in (("log", log.drop(columns="converts")), ("orders", orders)):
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
        """Deliver a day and refresh, or once a week run a night. Return the alerts that stand."""
        self.deliver(day)
        if day % 7:
            refresh(spark, self.config, until=datetime.combine(date_of(day + 1), time(tzinfo=UTC)))
        else:
            nightly(spark, self.config, date_of(day))
        return [alert["text"] for alert in alerts(self.config)]

    def scores(self, day: int, page: str = "home", position: int = 1) -> pd.DataFrame:
        """Return what is served at noon after that day: each ad's `click` and `conversion`."""
        ranker = gace_core.Ranker.load(self.folder / "warehouse/exports", check_every=None)
        noon = pd.Timestamp(date_of(day + 1), tz="UTC") + pd.Timedelta(hours=12)
        visit = {"page_id": page, "ads": self.ads.index, "time": noon, "position": position}
        users = [str(number) for number in range(20)] if self.has_users else [None]
        scores = {
            target: np.mean(
                [ranker.score(user_id=user, target=target, **visit) for user in users], 0
            )
            for target in ("click", "conversion")
        }
        return pd.DataFrame(scores, index=self.ads.index)


def date_of(day: int) -> date:
    return FIRST_DAY + timedelta(day)
