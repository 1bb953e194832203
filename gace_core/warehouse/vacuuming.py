"""Deletes the files of a Delta table's past."""

from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.storage.delta_files import open_table
from gace_core.warehouse.tables import Table

FILE_RETENTION, LOG_RETENTION = "delta.deletedFileRetentionDuration", "delta.logRetentionDuration"
CHECKPOINT_INTERVAL = "delta.checkpointInterval"
DELTAS_FILE_DAYS = 7
DELTAS_LOG_DAYS = 30
DELTAS_CHECKPOINT_INTERVAL = 10


def keep_replaced_files(spark: SparkSession, table: Table, days: int) -> None:
    """Delta's vacuum and its time travel go by the table's own properties."""
    properties = open_table(table.path).metadata().configuration
    if properties.get(FILE_RETENTION, _interval(DELTAS_FILE_DAYS)) != _interval(days):
        table.delta(spark).set_properties(_retention(days))


def purge_history(spark: SparkSession, table: Table, retention_days: int) -> None:
    """Leaves the newest snapshot alone: earlier files, and the log's statistics of them, go."""
    last_with_rows = table.version()
    table.delta(spark).set_properties({FILE_RETENTION: _interval(0), CHECKPOINT_INTERVAL: 1})
    table.delta(spark).vacuum(0)
    table.delta(spark).set_properties(
        _retention(retention_days) | {CHECKPOINT_INTERVAL: DELTAS_CHECKPOINT_INTERVAL}
    )
    log = f"{table.path}/_delta_log"
    # Delta only logs it when a checkpoint fails, and the earlier entries would then have to stay.
    checkpoint = (storage.read_json(f"{log}/_last_checkpoint") or {}).get("version", -1)
    if checkpoint <= last_with_rows:
        raise OSError(f"Delta wrote no checkpoint in {log}, so its past stays. Run the job again.")
    for name in storage.names_in(log):
        version = name.lstrip(".").partition(".")[0]
        if version.isdigit() and int(version) < checkpoint:
            storage.remove_folder(f"{log}/{name}")


def _retention(days: int) -> dict[str, object]:
    return {FILE_RETENTION: _interval(days), LOG_RETENTION: _interval(max(days, DELTAS_LOG_DAYS))}


def _interval(days: int) -> str:
    """delta-rs passes over any other spelling."""
    return f"interval {days} days"
