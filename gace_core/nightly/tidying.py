"""Compacts small files, and deletes those that no recent snapshot needs."""

from datetime import date, timedelta

from pyspark.sql import SparkSession

from gace_core.config import NightlyConfig
from gace_core.warehouse import Table, Warehouse, table_names

TIDY_EVERY = timedelta(7)
# The others are written whole each time.
GROWING_TABLES = ("impressions", "text_vectors", "embedding_history")


def tidy(spark: SparkSession, warehouse: Warehouse, config: NightlyConfig, since: date) -> None:
    """A rollback reads only `models/` and current tables, so no retention can take from it."""
    # Delta's floor of a week guards other writers, and the warehouse's lock admits none.
    guard = "spark.databricks.delta.retentionDurationCheck.enabled"
    was = spark.conf.get(guard, "true")
    spark.conf.set(guard, "false")
    try:
        for table in filter(Table.exists, map(warehouse.table, table_names())):
            if table.name in GROWING_TABLES:
                recent = f"day >= DATE '{since}'" if table.name == "impressions" else "true"
                table.delta(spark).optimize().where(recent).executeCompaction()
            # A table that has never changed has nothing to delete, and a vacuum takes seconds.
            if table.version():
                table.delta(spark).vacuum(24 * config.retention_days)
    finally:
        spark.conf.set(guard, str(was))
