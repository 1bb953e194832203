"""Finds the days whose number of impressions is unlike those of the week before."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, timedelta

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gace_core.ingest.alarms import Alarm, count_is_off, is_far
from gace_core.spark.timeline import on_days

WEEK = 7
# Smaller pages are judged only as part of their day, which also bounds what the driver collects.
SMALLEST_PAGE = 0.05
# Only an ad with this share of some day can explain a change, which bounds the same.
LARGE_AD = 0.05
# The other ads vouch for an export if they are so many times as many as those that have changed.
# Otherwise a file that is sorted by ad and cut short would pass for the end of its last ads.
OTHERS_PER_CHANGED_AD = 2
# They also need so many impressions a day, or chance could hide that they have halved too.
FEWEST_VOUCHING = 300

# For each day, the impressions of each large page, and under None those of the others.
Days = Mapping[date, Counter[str | None]]


def with_week_before(days: Iterable[date]) -> list[date]:
    return sorted({day - timedelta(back) for day in days for back in range(WEEK + 1)})


def daily_traffic(rows: DataFrame, replaced: Iterable[date] = ()) -> tuple[Days, Days]:
    """Count before and after the rows with `is_stored` of the `replaced` days give way."""
    counted = rows.groupBy("is_stored", "day", "page_id").agg(F.sum("impressions").alias("rows"))
    page, whole = (F.sum("rows").over(Window.partitionBy(*key)) for key in (["page_id"], []))
    counted = counted.withColumn("page_id", F.when(page >= SMALLEST_PAGE * whole, F.col("page_id")))
    before: Days = defaultdict(Counter)
    after: Days = defaultdict(Counter)
    replaced = set(replaced)
    for is_stored, day, page_id, shown in (
        counted.groupBy("is_stored", "day", "page_id").sum("rows").collect()
    ):
        if is_stored:
            before[day][page_id] += shown
        if not (is_stored and day in replaced):
            after[day][page_id] += shown
    return before, after


def traffic_alarms(days: Days, day: date, is_over: bool, factor: float) -> Iterator[Alarm]:
    """A day is off if it is unlike the day before, that weekday a week ago and the week's median.

    So neither a weekend nor the day after an accepted change raises an alarm. An empty day is
    never a reference, and a day that is not over may still be short of rows.
    """
    pages = days.get(day, Counter())
    week = [days[past] for past in _week_before(days, day)]
    shown = pages.total()
    if not week:
        if is_over and not shown:
            yield Alarm(
                f"{day} has no impressions, like the week before it",
                f"{day} few",
                is_of_empty_day=True,
            )
        return
    references = [days[past].total() for past in _reference_days(days, day)]
    usual = references[0]
    is_few = shown < usual
    if all(count_is_off(shown, past, factor) for past in references) and (is_over or not is_few):
        yield Alarm(
            f"{day} has {shown:,} impressions (usually {usual:,})",
            f"{day} {'few' if is_few else 'many'}",
            is_of_empty_day=not shown,
            is_of_volume=bool(shown),
        )
    for page in sorted({page for past in week for page in past if page is not None} - set(pages)):
        least = min(past[page] / past.total() for past in week)
        name = f"page {page[:60]!r} on {day}"
        if is_over and count_is_off(0, round(least * shown), factor):
            yield Alarm(f"{name} has no impressions (usually {least:.0%} or more)", f"{name} few")


def few_ads_explain(rows: DataFrame, days: Days, day: date, is_over: bool, factor: float) -> bool:
    """Tell whether a few large ads have changed a day's volume, while the others have kept theirs.

    `rows` are those that `days` counts, with their `ad_id`. A broken export hits the other ads too.
    """
    # An export that is just halved may leave the others a little more than half of their rows.
    tolerance = math.sqrt(factor)
    rows = rows.where(on_days(with_week_before([day])))
    references = _reference_days(days, day)
    large_ads, ads_of_day = _large_ads(rows, day)
    changed = {
        ad: shown
        for ad, shown in large_ads.items()
        if all(_has_changed(shown[day], shown[past], tolerance) for past in references)
    }
    other_ads = ads_of_day - sum(bool(shown[day]) for shown in changed.values())
    if not changed or other_ads < OTHERS_PER_CHANGED_AD * len(changed):
        return False
    rows = rows.where(~F.col("ad_id").isin(*changed))
    _, others = daily_traffic(rows.withColumn("is_stored", F.lit(False)))
    if any(others.get(past, Counter()).total() < FEWEST_VOUCHING for past in references):
        return False
    return not any(traffic_alarms(others, day, is_over, tolerance))


def _has_changed(shown: int, before: int, factor: float) -> bool:
    return shown != before and is_far(shown, before, factor)


def _large_ads(rows: DataFrame, day: date) -> tuple[dict[str, Counter[date]], int]:
    """Return each large ad's impressions by day, and the number of all ads that ran on `day`."""
    counted = rows.groupBy("ad_id", "day").agg(F.sum("impressions").alias("shown"))
    totals = counted.groupBy("day").agg(F.sum("shown").alias("total"))
    large = counted.join(totals, "day").where(F.col("shown") >= LARGE_AD * F.col("total"))
    ads: dict[str, Counter[date]] = defaultdict(Counter)
    for row in counted.join(large.select("ad_id"), "ad_id", "semi").collect():
        ads[row.ad_id][row.day] = row.shown
    return ads, counted.where(on_days([day])).count()


def _week_before(days: Days, day: date) -> list[date]:
    return [past for past in with_week_before([day])[:-1] if days.get(past)]


def _reference_days(days: Days, day: date) -> list[date]:
    """Return the week's median day, its last, and that weekday a week ago if the week is whole."""
    week = _week_before(days, day)
    median = sorted(week, key=lambda past: days[past].total())[len(week) // 2]
    return [median, week[-1], *week[-WEEK : 1 - WEEK]]
