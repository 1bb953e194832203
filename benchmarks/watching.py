"""Night by night on a real log: `quality`, its alarms, and a page whose click rate halves.

python -m benchmarks watching CONFIG EMPTY_FOLDER [KEY.PATH=VALUE ...]
"""

import sys
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from benchmarks.days import Days
from benchmarks.grid import show
from gace_core.commands.nightly import nightly
from gace_core.commands.training import train_ctr
from tests.support.recounts import alerts, largest_difference, own_quality, served

TRAINING_DAYS, HALVED_DAYS, CHECKED_EVERY = 5, 4, 3


def ratios(rows: pd.DataFrame) -> list[float]:
    """Predicted over real clicks: as served, and without the calibration."""
    raw = expit(logit(rows["score"]) - rows["shift"])
    return [own.sum() / rows["click"].sum() for own in (rows["score"], raw)]


def untouched_night(days: Days, day: date, is_checked: bool) -> list[object]:
    rows, own = days.rows[day], None
    if is_checked:
        scored = served(days.config, rows).assign(click=rows["click"])
        own = own_quality(scored, days.table("embeddings").query("is_warm")["ad_id"])
    days.night(day)
    difference = (
        None if own is None else f"{largest_difference(own, days.table('quality'), day):.0e}"
    )
    for alert in (found := alerts(days.config)):
        print(day, alert["text"], flush=True)
    scores = days.served(day)
    by_age = (ratio for _, part in scores.groupby("is_warm") for ratio in ratios(part))
    return [day, rows["page_id"].nunique(), len(found), difference, *by_age]


def halve(days: Days, later: list[date]) -> None:
    page = pd.concat(days.rows.values())["page_id"].mode()[0]
    random, rows, lines = np.random.default_rng(0), dict(days.rows), []
    days = replace(days, rows=rows)
    for day in later:
        is_lost = (rows[day]["page_id"] == page) & (random.random(len(rows[day])) < 0.5)
        rows[day] = rows[day].assign(click=rows[day]["click"] * ~is_lost)
        days.night(day)
        own = days.served(day).query("page_id == @page")
        named = [alert["kind"] for alert in alerts(days.config) if alert["page_id"] == page]
        by_age = (ratios(part)[0] for _, part in own.groupby("is_warm"))
        lines.append([day, ", ".join(named), *ratios(own), *by_age])
    show([f"Page {page} halved", "Alerts", "Served", "Uncorrected", "New", "Old"], lines)


def main() -> None:
    days = Days.of(sys.argv[1], sys.argv[2], sys.argv[3:])
    dates, lines = list(days.rows), []
    days.deliver(*dates[:TRAINING_DAYS])
    train_ctr(days.spark, days.config, accept=True)
    nightly(days.spark, days.config, dates[TRAINING_DAYS - 1], accept=True)
    for number, day in enumerate(dates[TRAINING_DAYS:]):
        if day == dates[-HALVED_DAYS]:
            halved = days.branch("halved")
        lines.append(untouched_night(days, day, number % CHECKED_EVERY == 1))
    show(
        ["Day", "Pages", "Alerts", "Difference", "New", "Uncorrected", "Old", "Uncorrected"], lines
    )
    halve(halved, dates[-HALVED_DAYS:])


if __name__ == "__main__":
    main()
