"""Removes users' ids from every file of a warehouse. After a crash, a rerun finishes it."""

from contextlib import ExitStack
from functools import partial

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.config.inputs import UsersInput, header_key
from gace_core.ingest.click_events import has_click_events, store_with_clicks
from gace_core.ingest.forgotten import digest, without_forgotten
from gace_core.ingest.ledger import Ledger
from gace_core.ingest.sources import first_header
from gace_core.ingest.stage import read_every_row
from gace_core.spark.parallel import side_by_side
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import among_days, on_days
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import REPEATS, Table, Warehouse, schema_of
from gace_core.warehouse.vacuuming import purge_history

WEIGHTS_NOTE = (
    "Stored versions still hold what was learnt from these users: a row of weights under a hash "
    "of each id, and their part in the counts of ads' neighbours. A new version has neither, and "
    "retention.versions deletes old ones."
)


class ListedUsers(UsersInput):
    table = "--users"


def _listed_users(config: Config, path: str) -> ListedUsers:
    """The ids stand under `user_id`, or under the name that they have in the log."""
    listed = ListedUsers(path=storage.canonical(path))
    in_log = str(config.impressions.columns.user_id)
    header = set(map(header_key, first_header(listed.path, [in_log, "user_id"], listed)))
    if header_key("user_id") in header or header_key(in_log) not in header:
        return listed
    return ListedUsers(
        path=listed.path, columns=listed.columns.model_copy(update={"user_id": in_log})
    )


def forget_users(spark: SparkSession, config: Config, state: State, path: str) -> Summary:
    config.require_users("--users")
    warehouse, summary = Warehouse(config.warehouse), Summary(notes=[WEIGHTS_NOTE])
    with ExitStack() as cleanup:
        rows, lines = read_every_row(spark, config, _listed_users(config, path), cleanup)
        digests = rows.select(digest("user_id").alias("digest")).distinct()
        warehouse.table("forgotten_users").append(digests)
    state.discard_sums()
    summary.wrote(warehouse.table("forgotten_users").path, *lines)
    tables = [
        table
        for table in warehouse.existing_tables()
        if {"user_id", "record"} & set(schema_of(table.name).columns)
    ]
    with step("Removing the users, and the tables' earlier files"):
        days = config.nightly.retention_days
        by_id = {
            name: _remove_events_by_id(spark, warehouse, warehouse.table(name))
            for name in ("clicks", "conversions")
        }
        counts = side_by_side(partial(_remove, spark, warehouse, table, days) for table in tables)
        for folder in (warehouse.scratch(""), warehouse.caches, warehouse.backtest("").root):
            storage.remove_folder(folder)
        # Some of the clicks that were waiting may have been theirs.
        waiting = Ledger.load(warehouse, "impressions").unmatched_clicks
        if waiting and has_click_events(config):
            store_with_clicks(spark, config, {}, list(waiting))
    for table, count in zip(tables, counts, strict=True):
        summary.wrote(table.path, f"{count + by_id.get(table.name, 0):,} rows removed")
    return summary


def _remove_events_by_id(spark: SparkSession, warehouse: Warehouse, events: Table) -> int:
    """Such an event names no user, so it must go while its impression still tells whose it is."""
    log = warehouse.table("impressions")
    if not (events.exists() and log.exists()):
        return 0
    rows = log.read(spark).where(F.isnotnull("impression_id")).select("impression_id", "user_id")
    theirs = rows.exceptAll(without_forgotten(rows, warehouse)).select("impression_id").distinct()
    had = events.read(spark).count()
    events.delta(spark).delete_matches(theirs, "stored.impression_id = given.impression_id")
    return had - events.read(spark).count()


def _remove(spark: SparkSession, warehouse: Warehouse, table: Table, retention_days: int) -> int:
    rows, where = table.read(spark), None
    if REPEATS in rows.columns:
        named = rows.select("day", "user_id").union(
            rows.select("day", F.explode(f"{REPEATS}.user_id"))
        )
        theirs = named.exceptAll(without_forgotten(named, warehouse))
        days = [row.day for row in theirs.select("day").distinct().collect()]
        # With ids, an impression's other rows may name another user.
        same_user = F.filter(REPEATS, lambda other: other["user_id"] == F.col("user_id"))
        rows, where = rows.where(on_days(days)).withColumn(REPEATS, same_user), among_days(days)
    kept = without_forgotten(rows, warehouse)
    had = rows.count()
    removed = had - kept.count()
    if removed or (where and had):
        further = [name for name in rows.columns if name not in schema_of(table.name).columns]
        table.replace(kept, further, where)
    purge_history(spark, table, retention_days)
    return removed
