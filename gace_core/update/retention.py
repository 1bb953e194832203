"""Deletes versions, history and impressions, but only under a retention that the user has set."""

from datetime import date, timedelta

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.ingest.ledger import Ledger
from gace_core.model.manifest import MANIFEST_FILE, Manifest
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import midnight
from gace_core.warehouse.live import replaced_versions
from gace_core.warehouse.state import Nights
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import base_versions, finished_versions


def apply_retention(
    spark: SparkSession, config: Config, nights: Nights, live: Manifest, day: date
) -> Summary:
    warehouse, limits, summary = Warehouse(config.warehouse), config.retention, Summary()
    history = warehouse.table("embedding_history")
    if limits.versions:
        needed = [live.encoder_version, replaced_versions(warehouse).get(live.version)]
        past = [v for v in finished_versions(warehouse) if v < live.version and v not in needed]
        old = set(past[: -limits.versions])
        if expired := sorted(
            old - base_versions(warehouse, set(finished_versions(warehouse)) - old)
        ):
            history.delta(spark).delete(F.col("model_version").isin(expired))
            for version in expired:
                storage.remove_folder(warehouse.export(version))
                for note in ("counted", "trained-sums", "calibration"):
                    storage.remove_folder(warehouse.stamp(f"{note}-{version}"))
                # The manifest first, so that no half of a version counts as one.
                storage.remove_folder(f"{warehouse.model(version)}/{MANIFEST_FILE}")
                storage.remove_folder(warehouse.model(version))
            summary.notes.append(f"Deleted {len(expired)} version(s), by retention.versions.")
    if limits.history_days:
        first = midnight(day - timedelta(limits.history_days - 1), config.timezone)
        nights.history_kept_from = max(first, nights.history_kept_from)
        nights.save(warehouse)
        # An ad's last row before that day is still in force on it.
        is_early = (F.col("kind") != "cold") & (F.unix_micros("valid_from") <= first)
        in_force = history.read(spark).where(is_early).groupBy("model_version", "ad_id")
        history.delta(spark).alias("row").merge(
            in_force.agg(F.max("valid_from").alias("valid_from")).alias("kept"),
            "row.model_version = kept.model_version AND row.ad_id = kept.ad_id "
            "AND row.kind != 'cold' AND row.valid_from < kept.valid_from",
        ).whenMatchedDelete().execute()
    if limits.impressions_days:
        kept_from = day - timedelta(limits.impressions_days - 1)
        Ledger.load(warehouse, "impressions").changed(kept_from=kept_from).save(
            warehouse, "impressions"
        )
        warehouse.table("impressions").delta(spark).delete(F.col("day") < kept_from)
        summary.notes.append(f"The log is kept from {kept_from}, by retention.impressions_days.")
    return summary
