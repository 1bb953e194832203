"""Finds where to cut a log in time."""

import statistics
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from gace_core.model.live.clock import DAY, HOUR

MICROSECONDS = 10**6
# Of a usual day's rows.
STRAY_SHARE = 0.01


def cut_points(rows: DataFrame, marks: Sequence[float | datetime], zone: str) -> list[int]:
    """Microseconds since 1970 for each time, or share of the impressions in time order.

    A share is cut at the first whole second that has so many rows before it, so rows with one
    timestamp stay together, and the result does not depend on how the rows are partitioned.
    """
    per_second = rows.groupBy(F.unix_seconds("time").alias("second")).agg(
        F.sum("impressions").alias("count")
    )
    in_order = Window.orderBy("second")
    everything = in_order.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    reached = F.sum("count").over(in_order) / F.sum("count").over(everything)
    shares = [mark for mark in marks if isinstance(mark, float)]
    cuts: dict[float | datetime, int] = {}
    if shares:
        firsts = [F.min(F.when(F.col("reached") >= share, F.col("second") + 1)) for share in shares]
        seconds = per_second.withColumn("reached", reached).agg(*firsts).collect()[0]
        cuts = {share: second * MICROSECONDS for share, second in zip(shares, seconds, strict=True)}
    for mark in marks:
        if isinstance(mark, datetime):
            cuts[mark] = instant_of(mark, zone)
    return [cuts[mark] for mark in marks]


def instant_of(moment: datetime, zone: str) -> int:
    zoned = moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))
    return round(zoned.timestamp() * MICROSECONDS)


def last_full_day(rows: Mapping[date, int]) -> date:
    """The last day that has more than a few rows, which a wrong clock may have put there."""
    few = max(1, STRAY_SHARE * statistics.median(rows.values()))
    return max((day for day, count in rows.items() if count > few), default=max(rows))


def end_of(log: DataFrame) -> tuple[date, int]:
    """Return the log's last full day, and its last instant then or on the days right after."""
    days = log.groupBy("day").agg(F.count("*"), F.unix_micros(F.max("time"))).collect()
    if not days:
        return date.min, 0
    last = full = last_full_day({day: count for day, count, _ in days})
    instants = {day: instant for day, _, instant in days}
    while last + timedelta(1) in instants:
        last += timedelta(1)
    return full, instants[last]


def last_instant(log: DataFrame) -> int:
    return end_of(log)[1]


def period_of(totals: DataFrame) -> int:
    """Whole hours or days, by the least gap between two times; a day if they are on no grid."""
    instants = totals.select(F.unix_micros("time").alias("instant")).distinct()
    gaps = instants.select(F.col("instant") - F.lag("instant").over(Window.orderBy("instant")))
    least = gaps.toDF("gap").agg(F.min("gap")).collect()[0][0] or 0
    # A day may have 23 hours.
    return (
        least if least % HOUR == 0 and 0 < least < DAY - HOUR else max(1, round(least / DAY)) * DAY
    )


def on_days(days: Sequence[date]) -> Column:
    return F.expr(among_days(days))


def among_days(days: Sequence[date]) -> str:
    return f"day IN ({', '.join(f'DATE {str(day)!r}' for day in days)})" if days else "false"


def days_from(first: date, last: date) -> list[date]:
    return [first + timedelta(days) for days in range((last - first).days + 1)]


def in_windows(first: date, last: date, days: int) -> Column:
    """Whether an impression lies in a trailing window that ends from `first` to `last`."""
    return F.col("day").between(first - timedelta(days - 1), last)


def midnight(day: date, zone: str) -> int:
    """When the day begins, in microseconds since 1970."""
    return int(datetime.combine(day, time(), ZoneInfo(zone)).timestamp()) * MICROSECONDS


def local_day(microseconds: int, zone: str) -> date:
    return datetime.fromtimestamp(microseconds // MICROSECONDS, ZoneInfo(zone)).date()


def local_time(microseconds: int, zone: str) -> str:
    return datetime.fromtimestamp(microseconds / MICROSECONDS, ZoneInfo(zone)).isoformat(" ")
