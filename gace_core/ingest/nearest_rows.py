"""Finds the row of the log that an event belongs to, for clicks and conversions alike."""

from collections.abc import Iterable
from datetime import date, timedelta

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from gace_core.config.sections import SECONDS, seconds_in
from gace_core.readers.values import NO_USER
from gace_core.spark.timeline import days_from, local_day, midnight, on_days
from gace_core.spark.unions import union_with_nulls


def with_nearest_row(
    events: DataFrame, rows: DataFrame, link: list[str], window: int, lead: int
) -> DataFrame:
    """Give each event its `row`: the last within `window` before it, or the first within `lead`.

    `rows` have the columns of `link`, a `time`, and `row`: a struct that begins with that time.
    """
    is_linked = F.lit(True)
    for name in link:  # Visitors without an id are not one user, and find no row.
        is_linked &= F.coalesce(F.col(name) != NO_USER, F.lit(False))
    linked = rows.join(events.where(is_linked).select(*link).distinct(), link, "semi")
    timeline = union_with_nulls(linked, events)
    by_link = Window.partitionBy(*link).rowsBetween(Window.unboundedPreceding, Window.currentRow)
    # At one time, rows come before events. Either way round, the latest of them is nearest.
    before, after = (
        F.last("row", ignorenulls=True).over(by_link.orderBy(order, F.asc_nulls_last("row")))
        for order in (F.asc("time"), F.desc("time"))
    )

    def if_within(row: Column, limit: int) -> Column:
        return F.when(F.abs(F.unix_micros(row["time"]) - F.unix_micros("time")) <= limit, row)

    nearest = F.coalesce(if_within(before, window), if_within(after, lead))
    matched = timeline.withColumn("nearest", nearest).where(F.isnull("row"))
    return matched.drop("row").withColumnRenamed("nearest", "row")


def days_around(
    days: Iterable[date] | None, earlier: int, later: int, zone: str
) -> list[date] | None:
    """Widen the days by so many microseconds either way. None stands for all days."""
    if days is None:
        return None
    widened: set[date] = set()
    for day in days:
        first, last = midnight(day, zone) - earlier, midnight(day + timedelta(1), zone) - 1 + later
        widened.update(days_from(local_day(first, zone), local_day(last, zone)))
    return sorted(widened)


def unmatched_events(counts: dict[date, int], newest: date | None, window: str) -> tuple[int, int]:
    """Count those whose window the log's newest day has not passed yet, and the others."""
    days = -(-seconds_in(window) // SECONDS["d"])
    waiting = sum(n for day, n in counts.items() if not newest or (newest - day).days <= days)
    return waiting, sum(counts.values()) - waiting


def among(days: list[date] | None) -> Column:
    return F.lit(True) if days is None else on_days(days)
