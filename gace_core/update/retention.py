"""Deletes versions, history and impressions, but only under a retention that the user has set."""

from datetime import date, timedelta

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.ingest.ledger import Ledger
from gace_core.model.manifest import MANIFEST_FILE
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import midnight
from gace_core.warehouse.state import State
from gace_core.warehouse.versions import base_version_of, finished_versions


def apply_retention(spark: SparkSession, config: Config, state: State, day: date) -> Summary:
    warehouse = state.warehouse
    limits = config.retention
    summary = Summary()
    history, live = warehouse.table("embedding_history"), state.require_live()
    if limits.versions:
        versions = finished_versions(warehouse)
        needed = [live.encoder_version, state.replaced.get(live.version)]
        past = [name for name in versions if name < live.version and name not in needed]
        old = set(past[: -limits.versions])
        if expired := sorted(
            old - {base_version_of(warehouse, v) for v in versions if v not in old}
        ):
            history.delta(spark).delete(f"model_version IN ({', '.join(map(repr, expired))})")
            for version in expired:
                storage.remove_folder(warehouse.export(version))
                # The manifest goes first, so that no half of a version counts as one.
                storage.remove_folder(f"{warehouse.model(version)}/{MANIFEST_FILE}")
                storage.remove_folder(warehouse.model(version))
            summary.notes.append(f"Deleted {len(expired)} version(s), by retention.versions.")
    if limits.history_days:
        first = midnight(day - timedelta(limits.history_days - 1), config.timezone)
        state.history_kept_from = max(first, state.history_kept_from)
        state.save()
        # An ad's last row before that day is still in force on it.
        is_early = (F.col("kind") != "cold") & (F.unix_micros("valid_from") <= first)
        in_force = history.read(spark).where(is_early).groupBy("model_version", "ad_id")
        history.delta(spark).delete_matches(
            in_force.agg(F.max("valid_from").alias("valid_from")),
            "stored.model_version = given.model_version AND stored.ad_id = given.ad_id "
            "AND stored.kind != 'cold' AND stored.valid_from < given.valid_from",
        )
    if limits.impressions_days:
        kept_from = day - timedelta(limits.impressions_days - 1)
        for table in (warehouse.table(log.table) for log in config.logs()):
            ledger = Ledger.load(warehouse, table.name)
            unmatched = {day: n for day, n in ledger.unmatched_clicks.items() if day >= kept_from}
            ledger.changed(kept_from=kept_from, unmatched_clicks=unmatched).save(
                warehouse, table.name
            )
            if table.exists():
                table.delta(spark).delete(f"day < DATE '{kept_from}'")
        summary.notes.append(f"The log is kept from {kept_from}, by retention.impressions_days.")
    return summary
