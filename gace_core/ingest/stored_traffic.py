"""The stored traffic that arriving rows are held against. A large past day is summed only once."""

from collections import defaultdict
from datetime import date

import numpy as np
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config.inputs import ImpressionsInput
from gace_core.model.arrays import to_numpy
from gace_core.model.live.outages import SLOT, Traffic
from gace_core.spark.parquet import read_parquet
from gace_core.spark.timeline import on_days
from gace_core.spark.unions import union_of_types
from gace_core.storage.delta_files import Snapshot, snapshot_of
from gace_core.storage.formats import fingerprint
from gace_core.warehouse.log_rows import log_rows
from gace_core.warehouse.tables import Warehouse, day_of

TRAFFIC = "page_id string, day date, time timestamp, impressions bigint, click bigint"
# A smaller day is read faster than its sums could be written.
FEWEST_SUMMED_BYTES = 2**20
# Smaller pages are judged only together, which bounds what the driver collects.
MOST_PAGES = 200


def traffic_of(stored: DataFrame, source: ImpressionsInput) -> DataFrame:
    """Return TRAFFIC for rows of `impressions`, without the negatives that gace has made up."""
    rows = log_rows(stored.where("click = 1") if source.negatives else stored, source)
    return rows.select("page_id", "day", "time", "impressions", "click")


def by_slot(traffic: DataFrame) -> DataFrame:
    """Return TRAFFIC with one row for each page and slot of time."""
    slot = F.timestamp_micros(F.floor(F.unix_micros("time") / SLOT) * SLOT).alias("time")
    sums = (F.sum(name).alias(name) for name in ("impressions", "click"))
    return traffic.groupBy("page_id", "day", slot).agg(*sums)


def collected_traffic(
    rows: DataFrame, slot: int = SLOT, worth: str = "impressions"
) -> tuple[Traffic, np.ndarray]:
    """Return the cells of rows with TRAFFIC, and each one's sum of the SQL in `worth`."""
    start = (F.floor(F.unix_micros("time") / slot) * slot).alias("slot")
    terms = {"impressions": "impressions", "click": "click", "worth": worth}
    cells = rows.groupBy("page_id", "day", start).agg(
        *(F.expr(f"sum({term})").alias(name) for name, term in terms.items())
    )
    cells = cells.withColumn("size", F.sum("impressions").over(Window.partitionBy("page_id")))
    sizes = cells.select("page_id", "size").distinct().orderBy(F.desc("size"), "page_id")
    largest = F.broadcast(sizes.limit(MOST_PAGES).selectExpr("page_id", "page_id AS page"))
    cells = cells.join(largest, "page_id", "left")
    table = cells.groupBy("page", "slot", F.unix_date("day")).sum(*terms).toArrow()
    *columns, sums = map(to_numpy, table.sort_by("slot").columns)
    return Traffic(*columns), sums


def stored_traffic(
    spark: SparkSession, warehouse: Warehouse, source: ImpressionsInput, first_day: date
) -> DataFrame:
    """Return TRAFFIC from a day on. A row may stand for all of a page's rows in a slot of time."""
    table, folder = warehouse.table("impressions"), warehouse.scratch("traffic")
    large = _large_past_days(snapshot_of(table.path, table.version()), first_day)
    paths = [f"{folder}/{day}/{fingerprint(files.files)[:12]}" for day, files in large.items()]
    for path, (day, files) in zip(paths, large.items(), strict=True):
        if not storage.exists(marker := f"{path}/_SUCCESS"):
            storage.remove_folder(f"{folder}/{day}")
            sums = by_slot(traffic_of(table.read_files(spark, files), source))
            sums.write.parquet(storage.url(path))
            storage.write_bytes(marker, b"")  # Only Spark writes it by itself.
    rows = traffic_of(table.read(spark, first_day).where(~on_days(list(large))), source)
    return union_of_types(rows, read_parquet(spark, *paths, schema=TRAFFIC)) if paths else rows


def _large_past_days(snapshot: Snapshot, first_day: date) -> dict[date, Snapshot]:
    """The newest day is left out, since each refresh changes it."""
    by_day = defaultdict(list)
    for file in snapshot.files if snapshot.is_plain else ():
        by_day[day_of(file)].append(file)
    days = {day: snapshot.of_files(by_day[day]) for day in sorted(by_day)[:-1] if day >= first_day}
    return {day: files for day, files in days.items() if files.size >= FEWEST_SUMMED_BYTES}
