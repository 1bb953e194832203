"""Finds the days whose number of impressions is unlike those of the week before."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, timedelta

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gace_core.ingest.alarms import Alarm, count_is_off

WEEK = 7
# Smaller pages are judged only as part of their day, which also bounds what the driver collects.
SMALLEST_PAGE = 0.05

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
    week = [days[past] for past in with_week_before([day])[:-1] if days.get(past)]
    shown = pages.total()
    if not week:
        if is_over and not shown:
            yield Alarm(
                f"{day} has no impressions, like the week before it",
                f"{day} few",
                is_of_empty_day=True,
            )
        return
    totals = [past.total() for past in week]
    usual = sorted(totals)[len(totals) // 2]
    references, is_few = [usual, totals[-1], *totals[-WEEK : 1 - WEEK]], shown < usual
    if all(count_is_off(shown, past, factor) for past in references) and (is_over or not is_few):
        yield Alarm(
            f"{day} has {shown:,} impressions (usually {usual:,})",
            f"{day} {'few' if is_few else 'many'}",
            is_of_empty_day=not shown,
        )
    for page in sorted({page for past in week for page in past if page is not None} - set(pages)):
        least = min(past[page] / past.total() for past in week)
        name = f"page {page[:60]!r} on {day}"
        if is_over and count_is_off(0, round(least * shown), factor):
            yield Alarm(f"{name} has no impressions (usually {least:.0%} or more)", f"{name} few")
