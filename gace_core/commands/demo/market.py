"""A market whose true rates are known, for the demo, the tests and the benchmarks.

It comes in numbered deliveries: first DAYS days at once, and then one day at a time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from gace_core.commands.demo.simulation import (
    DAYS,
    EXPOSURES,
    PAGES,
    START,
    in_slots,
    simulate_ads,
    simulate_orders,
    simulate_placements,
    simulate_users,
    simulate_visits,
)

# How far ads differ in what neither text nor attributes show, so that only clicks can tell.
HIDDEN_APPEAL = 0.5
# Where new ads keep coming, an ad is mostly shown for so many days.
LIFE_DAYS = 1.5
LOG_COLUMNS = ["impression_id", "user_id", "ad_id", "page_id", "time", "click", "position"]


@dataclass(frozen=True)
class Market:
    first_ads: int
    ads_a_day: int
    """Without new ads, the first ones run on every page all the time, and never fade."""
    users: int
    impressions_a_day: int
    seed: int = 0
    exposures: Mapping[str, Sequence[float]] = field(
        default_factory=lambda: dict.fromkeys(PAGES, EXPOSURES)
    )
    """The pages, each with the clicks of its slots over those of the top one."""

    @cached_property
    def audience(self) -> pd.DataFrame:
        return simulate_users(self.users, np.random.default_rng([self.seed, self.users]))

    def new_ads(self, delivery: int) -> pd.DataFrame:
        count = self.ads_a_day if delivery else self.first_ads
        first = self.first_ads + (delivery - 1) * self.ads_a_day if delivery else 0
        ads, random = simulate_ads(count, self.seed, first), self._random(delivery)
        start, end = days_of(delivery)
        launches = random.uniform(start if delivery else -LIFE_DAYS, end, count)
        return ads.assign(
            launch_day=launches if self.ads_a_day else 0.0,
            appeal=ads["appeal"] + random.normal(0, HIDDEN_APPEAL, count),
        )

    def new_placements(self, delivery: int) -> pd.DataFrame:
        ads = self.new_ads(delivery)
        if self.ads_a_day:
            return simulate_placements(ads, self.seed)
        return ads[["ad_id"]].merge(pd.DataFrame({"page_id": list(self.exposures)}), "cross")

    def visits(self, delivery: int) -> pd.DataFrame:
        """Return a delivery's impressions with what decides their clicks, for `as_logged`."""
        start, end = days_of(delivery)
        # The number of rows seeds their draws, so no two deliveries may have the same.
        count = self.impressions_a_day * (end - start) + delivery
        placements = pd.concat(map(self.new_placements, self._with_ads(delivery)))
        life = LIFE_DAYS if self.ads_a_day else None
        visits = simulate_visits(
            self._ads(delivery), placements, count, self.audience, self.seed, (start, end), life
        )
        visits["impression_id"] = f"{delivery}-" + visits.index.astype(str)
        return in_slots(visits, self.exposures, self.seed)

    def log(self, delivery: int) -> pd.DataFrame:
        return as_logged(self.visits(delivery))

    def orders(self, delivery: int) -> pd.DataFrame:
        """Return those that a delivery's clicks bring, then or later."""
        return simulate_orders(self.log(delivery), self._ads(delivery), self.seed)

    def _ads(self, delivery: int) -> pd.DataFrame:
        return pd.concat(map(self.new_ads, self._with_ads(delivery)))

    def _with_ads(self, delivery: int) -> range:
        """Return the deliveries so far that have brought ads."""
        return range(delivery + 1 if self.ads_a_day else 1)

    def _random(self, delivery: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, delivery])


def as_logged(visits: pd.DataFrame) -> pd.DataFrame:
    is_clicked = visits["is_seen"] & (visits["draw"] < visits["chance"])
    return visits.assign(click=is_clicked.astype(int))[LOG_COLUMNS]


def days_of(delivery: int) -> tuple[int, int]:
    """Return its first day, and the one after its last."""
    return (DAYS + delivery - 1 if delivery else 0), DAYS + delivery


def day_of(rows: pd.DataFrame) -> pd.Series:
    return (pd.to_datetime(rows["time"]) - START).dt.days
