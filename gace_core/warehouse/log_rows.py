"""The log in the one shape that every stage reads, whatever it holds."""

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.config import Config, ImpressionsInput
from gace_core.model.features.space import field_columns
from gace_core.readers.values import NO_USER
from gace_core.warehouse.tables import Warehouse


def impressions_of(source: ImpressionsInput) -> Column:
    """How many impressions a stored row is."""
    return (F.col("count") if source.columns.count else F.lit(1)).alias("impressions")


def log_rows(stored: DataFrame, source: ImpressionsInput) -> DataFrame:
    """A row is `impressions` impressions with `click` clicks. Features have their fields' names."""
    if "request_id" in source.roles:
        request = F.xxhash64("request_id")
    else:
        request = F.when(F.col("user_id") != NO_USER, F.xxhash64("user_id", "time"))
    fields = field_columns(source).items()
    return stored.select(
        *("user_id", "ad_id", "page_id", "time", "day", "click", "baseline_score"),
        impressions_of(source),
        F.coalesce("weight", F.lit(1.0)).alias("weight"),
        request.alias("request"),
        *(F.col(name).alias(field) for field, name in fields if name in stored.columns),
    ).where("impressions > 0")


def read_log(spark: SparkSession, config: Config) -> DataFrame:
    stored = Warehouse(config.warehouse).table("impressions").read(spark)
    return log_rows(stored, config.impressions)
