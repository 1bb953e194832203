"""Gives each click event to its impression. What is stored is a function of the two logs alone."""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from functools import reduce

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.config.sections import seconds_in
from gace_core.ingest.log_change import LogChange, as_delivered
from gace_core.ingest.merging import IS_NEW
from gace_core.ingest.nearest_rows import among, days_around, with_nearest_row
from gace_core.spark.caching import cached
from gace_core.spark.local_rows import planned_apart
from gace_core.spark.timeline import MICROSECONDS, on_days
from gace_core.spark.unions import union_with_nulls
from gace_core.warehouse.tables import CLICKED_AT

# With the columns that link it to a click, these tell an impression from any other.
PLACE = ["time", "day", "page_id", "source", "source_row", "click"]
IS_STORED = "_is_stored"


@dataclass(frozen=True)
class Attached:
    change: LogChange
    """The log's change, with every day on which an impression has gained or lost its click."""
    unmatched: dict[date, int]
    """For each day, the events that have found no impression."""


def attach_clicks(
    change: LogChange,
    stored: DataFrame | None,
    events: DataFrame,
    touched: list[date] | None,
    unmatched: dict[date, int],
    config: Config,
    cleanup: ExitStack,
) -> Attached:
    """`touched` are the days on which impressions or events have come or gone; None for all.

    `stored` is the log before the change, and `unmatched` the counts that belong to it.
    """
    assert config.clicks
    link, window = config.clicks.link, seconds_in(config.clicks.window) * MICROSECONDS
    # A click may move from one impression to another, each within the window of it.
    event_days = days_around(touched, window, window, config.timezone)
    log_days = days_around(event_days, window, window, config.timezone)
    # Whoever is on those days may also have a click from further away.
    read_event_days = days_around(log_days, window, window, config.timezone)
    read_log_days = days_around(read_event_days, window, window, config.timezone)
    log = change.rows.withColumn(IS_STORED, F.lit(False))
    if stored is None or change.replaced is None:
        stored = None
    else:
        stored = stored.where(~on_days(change.replaced))
        kept = as_delivered(stored, config.impressions).withColumn(IS_NEW, F.lit(False))
        log = log.unionByName(kept.withColumn(IS_STORED, F.lit(True)))
    shown = log.where(among(read_log_days)).select(
        *link, "time", F.struct(*PLACE, IS_STORED).alias("row")
    )
    clicks = events.where(among(read_event_days)).select(*link, "time", "day")
    matches = with_nearest_row(clicks, shown, link, window, window).withColumnRenamed(
        "row", "shown"
    )
    matches = cached(matches, cleanup)
    lost = matches.where(F.isnull("shown") & among(event_days)).groupBy("day").count().collect()
    earlier = {
        day: n for day, n in unmatched.items() if event_days is not None and day not in event_days
    }
    unmatched = dict(sorted((earlier | dict(map(tuple, lost))).items()))
    # An impression that its own row calls clicked has no need of the event.
    links = (
        matches.where("shown.click = 0")
        .groupBy(*link, "shown")
        .agg(F.min("time").alias(CLICKED_AT))
    )
    links = links.select(*link, "shown.*", CLICKED_AT)
    if stored is None:
        return Attached(LogChange(_labelled(log, links, link), None, change.outcome), unmatched)

    had = stored.where(F.isnotnull(CLICKED_AT)).withColumn("click", F.lit(0))
    both = (side.select(*link, *PLACE, CLICKED_AT) for side in (had, links.where(IS_STORED)))
    differing = (
        reduce(DataFrame.union, both).where(among(log_days)).groupBy(*link, *PLACE, CLICKED_AT)
    )
    changed = differing.count().where("count = 1").select("day")
    replaced = change.replaced or []
    if not changed.isEmpty():
        # Delta takes new rows along only if they lie on the days that are replaced.
        days = changed.union(change.rows.select("day")).distinct().collect()
        replaced = sorted({*replaced, *(row.day for row in days)})
    rows = _labelled(log.where(~F.col(IS_STORED) | on_days(replaced)), links, link)
    return Attached(LogChange(rows, replaced, change.outcome), unmatched)


def _labelled(log: DataFrame, links: DataFrame, link: list[str]) -> DataFrame:
    """Give the rows their clicks. A table may hold equal rows, and then one of them gets it."""
    key = [*link, *PLACE, IS_STORED]
    is_first = F.row_number().over(Window.partitionBy(*key).orderBy("time")) == 1
    clicked = planned_apart(log.join(links, key))
    clicked = clicked.withColumn(CLICKED_AT, F.when(is_first, F.col(CLICKED_AT)))
    clicked = clicked.withColumn("click", F.isnotnull(CLICKED_AT).cast("int"))
    rows = union_with_nulls(log.join(links, key, "anti"), clicked)
    return rows.drop(IS_STORED)
