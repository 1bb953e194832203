"""The stored traffic that arriving rows are held against. A large file is summed only once."""

from collections.abc import Sequence
from datetime import date

import numpy as np
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core.config.inputs import ImpressionsInput
from gace_core.model.arrays import to_numpy
from gace_core.model.live.clock import SECOND
from gace_core.model.live.outages import SLOT, Traffic
from gace_core.spark.parquet import read_parquet
from gace_core.spark.shards import write_shards
from gace_core.spark.unions import united
from gace_core.storage.delta_files import Snapshot
from gace_core.warehouse.file_caches import cache_entries, large_files
from gace_core.warehouse.log_rows import log_rows
from gace_core.warehouse.tables import Warehouse, day_of

TRAFFIC = "page_id string, day date, time timestamp, impressions bigint, click bigint, rows bigint"
# The sums tell times apart to this, which is half of the shortest interval between refreshes.
STEP = 30 * SECOND
# Smaller pages are judged only together, which bounds what the driver collects.
MOST_PAGES = 200


def traffic_of(stored: DataFrame, source: ImpressionsInput, keep: Sequence[str] = ()) -> DataFrame:
    """Return TRAFFIC for rows of `impressions`, without the negatives that gace has made up."""
    rows = log_rows(stored.where("click = 1") if source.negatives else stored, source)
    counts = ("bigint(impressions) AS impressions", "bigint(click) AS click", "1L AS rows")
    return rows.selectExpr("page_id", "day", "time", *counts, *keep)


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
    """Return TRAFFIC from a day on. A row may stand for all of a page's rows in a STEP of time."""
    table = warehouse.table("impressions")
    if not (snapshot := table.snapshot()).is_plain:
        return traffic_of(table.read(spark, first_day), source)
    files = snapshot.where(lambda file: day_of(file.path) >= first_day)
    large = large_files(files)

    def write_sums(file: Snapshot, folder: str) -> None:
        rows = traffic_of(table.read_files(spark, file), source)
        steps = rows.groupBy("page_id", "day", F.floor(F.unix_micros("time") / STEP).alias("step"))
        sums = (F.sum(name).alias(name) for name in ("impressions", "click", "rows"))
        write_shards(steps.agg(F.min("time").alias("time"), *sums).drop("step"), folder)

    recipe = [source.roles, source.negatives, source.lacks_anonymous_labels]
    sums = cache_entries(table, large, "traffic", recipe, write_sums)
    rows = traffic_of(table.read_files(spark, files.without(large)), source)
    return united(rows, read_parquet(spark, *sums, schema=TRAFFIC)) if sums else rows
