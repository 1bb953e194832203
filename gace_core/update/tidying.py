"""Keeps a warehouse from growing without bound, after each night."""

from datetime import UTC, date, datetime, timedelta

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.ingest.staging import STAGING
from gace_core.model.manifest import Manifest
from gace_core.spark.progress import Summary, step
from gace_core.train.features.text_vectors import keep_vectors_of
from gace_core.update.export import lately_replaced
from gace_core.update.retention import apply_retention
from gace_core.warehouse.live import replaced_versions
from gace_core.warehouse.state import Nights
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.vacuuming import keep_replaced_files
from gace_core.warehouse.versions import base_versions, finished_versions

TIDY_EVERY = timedelta(7)
# The others are written whole each time.
GROWING_TABLES = ("impressions", "text_vectors", "embedding_history", "served_scores")


def tidy(spark: SparkSession, config: Config, nights: Nights, live: Manifest, day: date) -> Summary:
    """Notes in `nights` what it did. A rollback needs none of what goes."""
    warehouse, days, summary = Warehouse(config.warehouse), config.nightly.retention_days, Summary()
    # At once, since Delta forgets when a file was replaced after the retention that it knows of.
    if nights.retention_days != days:
        for table in warehouse.existing_tables():
            keep_replaced_files(spark, table, days)
        nights.retention_days = days
    nights.tidied = nights.tidied or day
    if day - nights.tidied < TIDY_EVERY:
        return summary
    with step("Compacting and vacuuming"):
        summary = apply_retention(spark, config, nights, live, day)
        _remove_what_can_be_made_again(warehouse, live)
        if (texts := warehouse.table("text_vectors")).exists():
            read = [list(live.knowledge.text), list(config.ads.features("text"))]
            keep_vectors_of(warehouse.table("ads").read(spark), read, texts)
        if (scores := warehouse.table("served_scores")).exists():
            scores.delta(spark).delete(F.col("day") < day - TIDY_EVERY)
        since = nights.tidied - timedelta(config.nightly.window_days)
        for table in warehouse.existing_tables():
            if table.name in GROWING_TABLES:
                recent = f"day >= DATE '{since}'" if table.name == "impressions" else "true"
                table.delta(spark).optimize().where(recent).executeCompaction()
            # A table that has never changed has nothing to delete, and a vacuum takes seconds.
            if table.version():
                keep_replaced_files(spark, table, days)
                table.delta(spark).vacuum()
    nights.tidied = day
    return summary


def _remove_what_can_be_made_again(warehouse: Warehouse, live: Manifest) -> None:
    """Exports of past versions, and what backtests and killed jobs left."""
    versions = finished_versions(warehouse)
    served = {live.version, replaced_versions(warehouse).get(live.version), *versions[-1:]}
    # A reader may still hold the set of the version that was live until a moment ago.
    served |= {new for new, old in replaced_versions(warehouse).items() if old == live.version}
    served |= {pointer["model_version"] for pointer in lately_replaced(warehouse)}
    served |= base_versions(warehouse, [name for name in versions if name in served])
    folders = [warehouse.export(name) for name in versions if name not in served]
    folders += [warehouse.model(n) for n in storage.names_in(warehouse.models) if n not in versions]
    # `check` takes no lock, and may be at work.
    in_use = f"{STAGING}{datetime.now(UTC).date() - timedelta(1)}"
    for name in storage.names_in(warehouse.scratch("")):
        if not name.startswith(STAGING) or name < in_use:
            folders.append(warehouse.scratch(name))
    for folder in [*folders, warehouse.backtest("").root]:
        storage.remove_folder(folder)
