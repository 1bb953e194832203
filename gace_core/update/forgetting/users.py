"""Removes users' ids from every file of a warehouse. After a crash, a rerun finishes it."""

from contextlib import ExitStack
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config, UsersInput
from gace_core.ingest.forgotten import digest, without_forgotten
from gace_core.ingest.stage import read_every_row
from gace_core.serve.pointer import LIVE_POINTER, VERSION_POINTER
from gace_core.spark.parallel import side_by_side
from gace_core.spark.parquet import read_parquet
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import among_days, on_days
from gace_core.update.export import export_version, remove_sets
from gace_core.update.log_changes import discard_sums
from gace_core.warehouse.live import require_live
from gace_core.warehouse.tables import REPEATS, Table, Warehouse, schema_of
from gace_core.warehouse.vacuuming import purge_history
from gace_core.warehouse.versions import finished_versions

NAMING_USERS = {"users", "spellings", "statistics", "sums"}
WEIGHTS_NOTE = (
    "Stored versions still hold what was learnt from these users: a row of weights under a hash "
    "of each id, and their part in the ads' counts. A new version has neither, and "
    "retention.versions deletes old ones."
)


class ListedUsers(UsersInput):
    table = "--users"


def forget_users(spark: SparkSession, config: Config, path: str) -> Summary:
    config.require_users("--users")
    warehouse, summary = Warehouse(config.warehouse), Summary(notes=[WEIGHTS_NOTE])
    with ExitStack() as cleanup:
        rows, lines = read_every_row(
            spark, config, ListedUsers(path=storage.canonical(path)), cleanup
        )
        _note(rows.select("user_id"), warehouse)
    summary.wrote(warehouse.table("forgotten_users").path, *lines)
    tables = [
        table
        for table in warehouse.existing_tables()
        if {"user_id", "record"} & set(schema_of(table.name).columns)
    ]
    with step("Removing the users, and the tables' earlier files"):
        days = config.nightly.retention_days
        counts = side_by_side(partial(_remove, spark, warehouse, table, days) for table in tables)
        _remove_spellings(spark, warehouse)
        for folder in (warehouse.scratch(""), warehouse.backtest("").root):
            storage.remove_folder(folder)
    discard_sums(warehouse)
    summary += _export_without_them(spark, config)
    for table, count in zip(tables, counts, strict=True):
        summary.wrote(table.path, f"{count:,} rows removed")
    return summary


def _export_without_them(spark: SparkSession, config: Config) -> Summary:
    """Every earlier set that may name a user goes, even if no new one can be written."""
    warehouse, summary = Warehouse(config.warehouse), Summary()
    served, spared = storage.read_json(warehouse.export(LIVE_POINTER)) or {}, []
    try:
        if served.keys() & NAMING_USERS:
            summary = export_version(spark, config, require_live(warehouse), is_live=True)
            spared = [storage.read_json(warehouse.export(LIVE_POINTER))]
    finally:
        for version in finished_versions(warehouse):
            path = warehouse.export(f"{version}/{VERSION_POINTER}")
            pointer = storage.read_json(path) or {}
            if pointer.keys() & NAMING_USERS and pointer not in spared:
                storage.remove_folder(path)
            remove_sets(warehouse, version, NAMING_USERS, spared)
    return summary


def _note(users: DataFrame, warehouse: Warehouse) -> None:
    """An id with a stored spelling of its own will be read as composed once that is gone."""
    if files := storage.files_under(warehouse.spellings_folder):
        spellings = read_parquet(users.sparkSession, *files).where("column = 'user_id'")
        own = spellings.join(users, F.col("stored") == F.col("user_id"), "semi")
        users = users.union(own.select("composed"))
    warehouse.table("forgotten_users").append(
        users.select(digest("user_id").alias("digest")).distinct()
    )


def _remove(spark: SparkSession, warehouse: Warehouse, table: Table, retention_days: int) -> int:
    rows, where = table.read(spark), None
    if table.name == "impressions":
        named = rows.select("day", "user_id").union(
            rows.select("day", F.explode(f"{REPEATS}.user_id"))
        )
        theirs = named.exceptAll(without_forgotten(named, warehouse))
        days = [row.day for row in theirs.select("day").distinct().collect()]
        # With ids, an impression's other rows may name another user.
        own = F.filter(REPEATS, lambda other: other["user_id"] == F.col("user_id"))
        rows, where = rows.where(on_days(days)).withColumn(REPEATS, own), among_days(days)
    kept = without_forgotten(rows, warehouse)
    had = rows.count()
    removed = had - kept.count()
    if removed or (where and had):
        further = [name for name in rows.columns if name not in schema_of(table.name).columns]
        table.replace(kept, further, where)
    purge_history(spark, table, retention_days)
    return removed


def _remove_spellings(spark: SparkSession, warehouse: Warehouse) -> None:
    digests = warehouse.table("forgotten_users").read(spark)
    for path in storage.files_under(warehouse.spellings_folder):
        found = read_parquet(spark, path).where("column = 'user_id'")
        found = found.join(digests, digest("stored") == F.col("digest"), "semi")
        if ids := [row.stored for row in found.collect()]:
            with storage.open_parquet(path) as file:
                is_kept = (pc.field("column") != "user_id") | ~pc.field("stored").isin(ids)
                kept = (
                    own
                    for batch in file.iter_batches()
                    for own in pa.Table.from_batches([batch]).filter(is_kept).to_batches()
                )
                # Under a new name, since tasks remember what they have read.
                storage.write_parquet(path.replace(".parquet", "-.parquet"), kept)
            storage.remove_folder(path)
