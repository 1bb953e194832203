"""A seeded, made-up ad log in which wording, page and a user's taste all affect clicks."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

PRODUCTS = {
    "fitness": ["running shoes", "yoga mat", "dumbbell set", "cycling helmet", "gym membership"],
    "kitchen": ["espresso machine", "chef's knife", "cast iron pan", "air fryer", "stand mixer"],
    "travel": [
        "weekend in Lisbon",
        "flights to Tokyo",
        "alpine ski lodge",
        "beach hotel",
        "rail pass",
    ],
    "finance": ["savings account", "car insurance", "credit card", "home loan", "pension plan"],
    "gadgets": ["wireless earbuds", "gaming laptop", "smart watch", "4K monitor", "camera drone"],
    "garden": ["lawn mower", "patio furniture", "tomato seedlings", "hedge trimmer", "gas grill"],
    "fashion": ["wool coat", "leather boots", "summer dress", "denim jacket", "silk scarf"],
    "pets": ["dry dog food", "cat tree", "aquarium kit", "puppy harness", "bird feeder"],
}
QUALITIES = ["Award-winning", "Affordable", "Premium", "Best-selling", "New", "Family favourite"]
# Each offer, and what it adds to the logit of a click.
OFFERS = {
    "half price today": 0.7,
    "30% off this week": 0.5,
    "free gift with every order": 0.3,
    "rated five stars": 0.0,
    "compare our range": -0.3,
    "request a brochure": -0.7,
}
PAGES = {"home": -2.3, "search": -1.7, "checkout": -2.7}
START = pd.Timestamp("2025-03-01", tz="UTC")
DAYS = 10
LATE_SHARE = 0.3
# What an ad's logit loses over its life.
FADING = 0.4
TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"

# The clicks of each slot, over those of the top one.
EXPOSURES = (1, 0.7, 0.5)
# An offer that draws clicks sells to fewer of them: its logit falls by this share of the offer's.
BARGAIN_HUNTING = 1.5
CONVERSION_LOGIT, DELAY_SECONDS = -1.8, (900, 100_000)


def simulate_ads(count: int, seed: int, first_number: int = 0) -> pd.DataFrame:
    """ad_id, title, category and price, with the hidden `appeal` and `launch_day`."""
    random = np.random.default_rng([seed, first_number])
    catalogue = [(category, name) for category, names in PRODUCTS.items() for name in names]
    product_appeal = np.random.default_rng(seed).normal(0, 0.4, len(catalogue))
    product = random.integers(len(catalogue), size=count)
    offers, qualities = random.choice(list(OFFERS), count), random.choice(QUALITIES, count)
    is_late = random.random(count) < LATE_SHARE
    return pd.DataFrame(
        {
            "ad_id": [f"ad-{first_number + number:05d}" for number in range(count)],
            "title": [
                f"{quality} {catalogue[item][1]}, {offer}"
                for quality, item, offer in zip(qualities, product, offers, strict=True)
            ],
            "category": [catalogue[item][0] for item in product],
            "price": random.lognormal(4, 1, count).round(2),
            "appeal": product_appeal[product]
            + [OFFERS[offer] for offer in offers]
            + random.normal(0, 0.2, count),
            "launch_day": np.where(is_late, random.uniform(0.55, 0.95, count) * DAYS, 0),
        }
    )


def simulate_placements(ads: pd.DataFrame, seed: int) -> pd.DataFrame:
    """One or two pages for each ad."""
    random = np.random.default_rng([seed, len(ads)])
    pages = [random.choice(list(PAGES), random.integers(1, 3), replace=False) for _ in ads.index]
    return pd.DataFrame({"ad_id": ads["ad_id"], "page_id": pages}).explode("page_id")


def simulate_users(count: int, random: np.random.Generator) -> pd.DataFrame:
    """user_id, with the hidden `favourite` category and `eagerness`."""
    return pd.DataFrame(
        {
            "user_id": [f"user-{number:05d}" for number in range(count)],
            "favourite": random.choice(list(PRODUCTS), count),
            "eagerness": random.normal(0, 0.5, count),
        }
    )


def click_chances(visits: pd.DataFrame, life: float | None = None) -> pd.Series:
    """Return the true chances in the top slot, for rows with a `day`, a page, an ad and a user."""
    logits = visits["page_id"].map(PAGES) + visits["appeal"] + visits["eagerness"]
    logits += np.where(visits["category"] == visits["favourite"], 1.0, 0.0)
    if life:
        logits += FADING * (1 - (visits["day"] - visits["launch_day"]) / life).clip(lower=-1)
    return expit(logits)


def conversion_chances(ads: pd.DataFrame) -> pd.Series:
    offers = ads["title"].str.rpartition(", ")[2].map(OFFERS)
    return expit(CONVERSION_LOGIT - BARGAIN_HUNTING * offers)


def simulate_visits(
    ads: pd.DataFrame,
    placements: pd.DataFrame,
    count: int,
    users: int | pd.DataFrame,
    seed: int,
    days: tuple[float, float] = (0, DAYS),
    life: float | None = None,
) -> pd.DataFrame:
    """Return impressions with their true `chance`, and a `draw` below which that brings a click.

    With a `life` in days, younger ads get most rows, and appeal fades. A number of `users` stands
    for as many new ones.
    """
    random = np.random.default_rng([seed, count])
    slots = placements.merge(ads, on="ad_id").sort_values("launch_day", kind="stable")
    day = np.sort(random.uniform(*days, count))
    running = np.searchsorted(slots["launch_day"], day, side="right")
    oldest = (
        np.searchsorted(slots["launch_day"], day - random.exponential(life, count)) if life else 0
    )
    shown = slots.iloc[random.integers(np.minimum(oldest, running - 1), running)]
    user = random.integers(users if isinstance(users, int) else len(users), size=count)
    users = simulate_users(users, random) if isinstance(users, int) else users
    visits = shown.reset_index(drop=True).join(users.iloc[user].reset_index(drop=True))
    return visits[["user_id", "ad_id", "page_id"]].assign(
        time=(START + pd.to_timedelta(day, "D")).floor("s"),
        chance=click_chances(visits.assign(day=day), life),
        draw=random.random(count),
    )


def simulate_impressions(
    ads: pd.DataFrame,
    placements: pd.DataFrame,
    count: int,
    users: int,
    seed: int,
    days: tuple[float, float] = (0, DAYS),
) -> pd.DataFrame:
    """Return a log without slots, as a file would hold it."""
    visits = simulate_visits(ads, placements, count, users, seed, days)
    clicks = (visits.pop("draw") < visits.pop("chance")).astype(int)
    return visits.assign(time=visits["time"].dt.strftime(TIME_FORMAT), click=clicks)


def in_slots(
    visits: pd.DataFrame, exposures: Mapping[str, Sequence[float]], seed: int
) -> pd.DataFrame:
    """Give each visit a `position`, and tell by its page's exposures whether the ad `is_seen`."""
    random, by_page = np.random.default_rng([seed, len(visits)]), pd.DataFrame(dict(exposures))
    slot = random.choice(len(EXPOSURES), len(visits), p=np.divide(EXPOSURES, sum(EXPOSURES)))
    exposure = by_page.to_numpy()[slot, by_page.columns.get_indexer(visits["page_id"])]
    return visits.assign(position=1 + slot, is_seen=random.random(len(visits)) < exposure)


def simulate_orders(log: pd.DataFrame, ads: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return the log's ids, time and revenue. Half of the orders come in minutes, half in days."""
    random, clicks = np.random.default_rng([seed, len(log)]), log.query("click == 1")
    clicks = clicks.merge(ads.assign(conversion_chance=conversion_chances(ads)), on="ad_id")
    orders = clicks[random.random(len(clicks)) < clicks["conversion_chance"]]
    delays = pd.to_timedelta(random.exponential(random.choice(DELAY_SECONDS, len(orders))), "s")
    times = (pd.to_datetime(orders["time"]) + delays).dt.strftime(TIME_FORMAT)
    revenue = orders["price"] * random.integers(1, 4, len(orders))
    ids = orders.filter(["impression_id", "user_id", "ad_id"])
    return ids.assign(time=times, revenue=revenue.round(2))
