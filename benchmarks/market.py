"""Thirty days of the demo's market with known rates, through training and daily refreshes.

    python -m benchmarks market EMPTY_FOLDER [SIZE FIRST_SEED SEEDS]

Twelve advertisers have ten ads each. At SIZE 1, an ad has 200 impressions a day, and an advertiser
about 25 conversions. After ten days of training, one copy of the market stays sound, and the other
meets every mishap. A score is given as a multiple of the same score in the sound copy, or of the
truth where that has no such rows. With the first seed, a market without user ids follows.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession

from benchmarks.grid import show
from gace_core.spark.embedded import start_embedded
from tests.support.market import (
    BALLAST_RATE,
    EXPOSURES,
    NEW_PAGE_SHARE,
    TRAINING_DAYS,
    Mishap,
    Scenario,
)

DAYS, START, SALE_ENDS, PAGE_OPENS = 30, 12, 19, 24
FROM_THEN_ON, ONCE = range(START, DAYS), range(START, START + 1)
MISHAPS = (
    Mishap("dead_pixel", "firm-0", FROM_THEN_ON),
    Mishap("twin_pixel", "firm-1", FROM_THEN_ON),
    Mishap("sale", "firm-2", range(START, SALE_ENDS)),
    Mishap("click_sale", "firm-3", range(START, SALE_ENDS)),
    Mishap("farm", "ad-40", ONCE),
    Mishap("daily_farm", "ad-50", FROM_THEN_ON),
    Mishap("view_farm", "ad-60", ONCE),
    Mishap("nameless_farm", "ad-70", FROM_THEN_ON),
    Mishap("no_views", "late-0", ONCE),
    Mishap("star", "late-1", FROM_THEN_ON),
    Mishap("new_page", "app", range(PAGE_OPENS, DAYS)),
)
WITHOUT_USERS = (
    *(Mishap("ballast", ad, range(START + 3)) for ad in ("late-2", "late-3")),
    *(mishap for mishap in MISHAPS if mishap.kind in ("farm", "daily_farm", "no_views")),
)


class Run:
    """A market's scores and alerts after each day."""

    def __init__(self, spark: SparkSession, market: Scenario) -> None:
        self.market, self.alerts, self.scores, self.on_app = market, {}, {}, {}
        for day in range(TRAINING_DAYS, DAYS):
            self.alerts[day] = market.night(spark, day)
            self.scores[day] = market.scores(day)
            if market.subjects("new_page", day):
                self.on_app[day] = market.scores(day, "app")

    def total(self, day: int, subject: str, label: str) -> float:
        ads = self.market.ads
        return self.scores[day][label][
            (ads["advertiser"] == subject) | (ads.index == subject)
        ].sum()

    def days_to_alert(self, subject: str) -> float:
        named = (day for day, texts in self.alerts.items() if f"'{subject}'" in "".join(texts))
        return next((day - START + 1.0 for day in named if day >= START), float("nan"))


def figures(sound: Run, struck: Run) -> Iterator[tuple[str, float]]:
    def moved(subject: str, label: str, days: range) -> pd.Series:
        return pd.Series(
            [struck.total(d, subject, label) / sound.total(d, subject, label) for d in days]
        )

    def worst(ratios: pd.Series) -> float:
        return ratios[(ratios - 1).abs().idxmax()]

    week, market = range(START, START + 6), struck.market
    yield "Dead pixel, worst of six days", worst(moved("firm-0", "conversion", week))
    yield "Dead pixel, last day", moved("firm-0", "conversion", FROM_THEN_ON).iloc[-1]
    yield "Twin pixel, worst", worst(moved("firm-1", "conversion", FROM_THEN_ON))
    for firm, label in (("firm-2", "conversion"), ("firm-3", "click")):
        ratios = moved(firm, label, FROM_THEN_ON)
        yield f"Twice the {label}s, after three days", ratios[2]
        yield f"Twice the {label}s, three days after", ratios[SALE_ENDS - START + 2]
        yield f"Twice the {label}s, worst from then on", worst(ratios[SALE_ENDS - START + 2 :])
    yield "Farm, highest of six days", moved("ad-40", "click", week).max()
    for name, ad in (("Daily farm", "ad-50"), ("Daily farm without ids", "ad-70")):
        ratios = moved(ad, "click", FROM_THEN_ON)
        yield f"{name}, highest", ratios.max()
        yield f"{name}, highest from the fourth day", ratios[3:].max()
    yield "View farm, lowest of six days", moved("ad-60", "click", week).min()
    yield "No views, highest of six days", moved("late-0", "click", week).max()
    for subject in ("firm-0", "firm-2", "firm-3", "ad-40", "ad-50", "ad-60", "ad-70", "late-0"):
        yield f"Days until an alert names {subject}", struck.days_to_alert(subject)
    star = market.true_rates(START)["click"]["late-1"]
    days = (day for day in FROM_THEN_ON if struck.total(day, "late-1", "click") >= 0.8 * star)
    yield "Days until a star has 80%", next(days, float("nan")) - START + 1
    usual = market.ads.index[80:110]
    true = {page: market.true_rates(DAYS, page)["click"][usual].sum() for page in EXPOSURES}
    for day in (PAGE_OPENS, PAGE_OPENS + 1, DAYS - 1):
        name = f"New page over truth, day {day - PAGE_OPENS + 1}"
        yield name, struck.on_app[day]["click"][usual].sum() / true["home"] / NEW_PAGE_SHARE
    slots = [
        sound.market.scores(DAYS - 1, page, slot)["click"][usual].sum() / true[page] / exposure
        for page, exposures in EXPOSURES.items()
        for slot, exposure in enumerate(exposures, start=1)
    ]
    yield "Worst slot over truth", worst(pd.Series(slots))
    yield "Alerts in the sound market", sum(map(len, sound.alerts.values()))


def without_users(folder: Path, size: float, seed: int) -> None:
    market, spark = Scenario(folder, seed, WITHOUT_USERS, size, has_users=False), start_embedded()
    market.open(spark)
    run = Run(spark, market)
    ads = [["ad-40"], ["ad-50"], ["late-0"], ["late-2", "late-3"], market.ads.index[70:120]]
    true = market.true_rates(START)["click"]
    true[["late-2", "late-3"]] = BALLAST_RATE
    lines = [
        [day, *(scores["click"][own].sum() / true[own].sum() for own in ads)]
        for day, scores in run.scores.items()
    ]
    names = ["Farm", "Daily farm", "No views", "Huge, poor ads", "Untouched"]
    show(["Without users, over the truth", *names], lines)
    print(*(f"{day}: {text}" for day, texts in run.alerts.items() for text in texts), sep="\n")


def with_users(folder: Path, size: float, seed: int) -> dict[str, float]:
    sound, spark = Scenario(folder / "sound", seed, size=size), start_embedded()
    sound.open(spark)
    copy = shutil.copytree(sound.folder, folder / "struck")
    runs = Run(spark, sound), Run(spark, replace(sound, folder=copy, mishaps=MISHAPS))
    print(seed, *(text for texts in runs[0].alerts.values() for text in texts), sep="\n")
    return dict(figures(*runs))


def main() -> None:
    root, (size, first, count) = Path(sys.argv[1]).resolve(), sys.argv[2:] or ["1", "0", "5"]
    seeds, by_seed = range(int(first), int(first) + int(count)), {}
    # Each seed gets a new process, since the embedded engine's memory grows with its queries.
    with ProcessPoolExecutor(os.cpu_count(), max_tasks_per_child=1) as processes:
        runs = [processes.submit(with_users, root / str(n), float(size), n) for n in seeds]
        last = processes.submit(without_users, root / "without-users", float(size) / 2, seeds[0])
        for seed, run in zip(seeds, runs, strict=True):
            by_seed[seed] = run.result()
            print(pd.DataFrame(by_seed).round(2).to_string(), flush=True)
        last.result()


if __name__ == "__main__":
    main()
