"""Finds where to cut a log in time."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

MICROSECONDS = 10**6


def cut_points(rows: DataFrame, marks: Sequence[float | datetime], zone: str) -> list[int]:
    """Microseconds since 1970 for each time, or share of the rows in time order.

    A share is cut at the first whole second that has so many rows before it, so rows with one
    timestamp stay together, and the result does not depend on how the rows are partitioned.
    """
    per_second = rows.groupBy(F.unix_seconds("time").alias("second")).count()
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
            zoned = mark if mark.tzinfo else mark.replace(tzinfo=ZoneInfo(zone))
            cuts[mark] = round(zoned.timestamp() * MICROSECONDS)
    return [cuts[mark] for mark in marks]


def last_instant(rows: DataFrame) -> int:
    return rows.agg(F.unix_micros(F.max("time"))).collect()[0][0]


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
