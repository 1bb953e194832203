"""The log in the one shape that every stage reads, whatever it holds."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core.config import Config, ImpressionsInput
from gace_core.model.features.space import field_columns
from gace_core.model.live.outages import Outage
from gace_core.readers.values import NO_USER
from gace_core.spark.timeline import local_day
from gace_core.warehouse.outages import in_any, standing, stored_outages
from gace_core.warehouse.tables import Warehouse

MOST_CLICKS, MOST_VIEWS = 3, 50


def impressions_of(source: ImpressionsInput) -> Column:
    """How many impressions a stored row is."""
    return (F.col("count") if source.columns.count else F.lit(1)).alias("impressions")


def _identity(features: list[str]) -> Column:
    """Return a row's id, which neither its label nor the file that delivered it can change.

    Without `impression_id` it covers all that a model reads, so only rows with one score share it.
    """
    # A hash passes over nulls, and would not tell which column holds a value.
    context = [part for name in features for part in (F.isnull(name), F.col(name))]
    by_content = F.xxhash64("user_id", "ad_id", "page_id", "time", "baseline_score", *context)
    by_id = F.xxhash64("impression_id", "ad_id")
    return F.when(F.isnull("impression_id"), by_content).otherwise(by_id).alias("identity")


def log_rows(
    stored: DataFrame, source: ImpressionsInput, outages: Sequence[Outage] = ()
) -> DataFrame:
    """Return the rows outside the standing outages, with features under their fields' names.

    A row is `impressions` impressions with `click` clicks. `repeat` counts the earlier rows in
    which its user did the same with its ad on its day. Spark sorts for that only if it is read.
    """
    if marked := standing(outages):
        stored = stored.where(~in_any(marked))
    if "request_id" in source.roles:
        request = F.xxhash64("request_id")
    else:
        request = F.when(F.col("user_id") != NO_USER, F.xxhash64("user_id", "time"))
    fields = {
        field: name for field, name in field_columns(source).items() if name in stored.columns
    }
    rows = stored.select(
        *("user_id", "ad_id", "page_id", "time", "day", "click", "baseline_score"),
        _identity(sorted(fields.values())),
        impressions_of(source),
        F.coalesce("weight", F.lit(1.0)).alias("weight"),
        request.alias("request"),
        *(F.col(name).alias(field) for field, name in fields.items()),
    ).where("impressions > 0")
    if not source.columns.user_id or source.columns.count:
        return rows.withColumn("repeat", F.lit(0))
    alike = Window.partitionBy("day", "user_id", "ad_id", "click").orderBy("time", "identity")
    return rows.withColumn("repeat", F.row_number().over(alike) - 1)


def is_excess() -> Column:
    """Tell the rows beyond what a person does with one ad in a day. No model learns from them."""
    return F.col("repeat") >= F.when(F.col("click") > 0, MOST_CLICKS).otherwise(MOST_VIEWS)


def read_log(spark: SparkSession, config: Config, warehouse: Warehouse | None = None) -> DataFrame:
    warehouse = warehouse or Warehouse(config.warehouse)
    stored = warehouse.table("impressions").read(spark)
    return log_rows(stored, config.impressions, stored_outages(warehouse))


def known_between(start: int | None, end: int | None, period: int, zone: str) -> Column:
    """Select the rows that were complete from `start` until before `end`."""
    instant = F.col("time")
    is_known = F.lit(True) if end is None else instant < F.timestamp_micros(F.lit(end - period))
    if start is None:
        return is_known
    # The day lets Spark pass over the earlier partitions.
    is_later = F.col("day") >= local_day(start - period, zone)
    return is_known & is_later & (instant >= F.timestamp_micros(F.lit(start - period)))
