"""Keeps a warehouse from growing without bound, after each night."""

from datetime import UTC, date, datetime, timedelta

from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.config import Config
from gace_core.ingest.staging import STAGING
from gace_core.serve.pointer import VERSION_POINTER
from gace_core.spark.progress import Summary, step
from gace_core.training.features.text_vectors import keep_vectors_of
from gace_core.update.compacting import compact_tables
from gace_core.update.retention import apply_retention
from gace_core.warehouse.state import State
from gace_core.warehouse.vacuuming import keep_replaced_files
from gace_core.warehouse.versions import base_version_of, finished_versions

TIDY_EVERY = timedelta(7)


def tidy(spark: SparkSession, config: Config, state: State, day: date) -> Summary:
    """A rollback needs none of what goes. The caller saves the state, by another `advance`."""
    warehouse = state.warehouse
    days = config.nightly.retention_days
    live = state.require_live()
    # This cannot wait: Delta forgets when a file was replaced after the retention that it knows.
    if state.retention_days != days:
        for table in warehouse.existing_tables():
            keep_replaced_files(spark, table, days)
        state.retention_days = days
    state.tidied = state.tidied or day
    if day - state.tidied < TIDY_EVERY:
        return Summary()
    with step("Compacting and vacuuming"):
        summary = apply_retention(spark, config, state, day)
        _remove_what_can_be_made_again(state)
        if (texts := warehouse.table("text_vectors")).exists():
            read = [list(live.knowledge.text), list(config.ads.features("text"))]
            keep_vectors_of(warehouse.table("ads").read(spark), read, texts)
        if (scores := warehouse.table("served_scores")).exists():
            scores.delta(spark).delete(f"day < DATE '{day - TIDY_EVERY}'")
        compact_tables(spark, state, is_thorough=True)
        for table in warehouse.existing_tables():
            # A table that has never changed has nothing to delete, and a vacuum takes seconds.
            if table.version():
                keep_replaced_files(spark, table, days)
                table.delta(spark).vacuum(days)
    state.tidied = day
    return summary


def _remove_what_can_be_made_again(state: State) -> None:
    """Remove the exports of past versions, and what backtests and killed jobs left."""
    warehouse, versions = state.warehouse, finished_versions(state.warehouse)
    kept = {state.live, state.replaced.get(str(state.live)), *versions[-1:]} & set(versions)
    bases = {base_version_of(warehouse, str(name)) for name in kept}
    state.served = {base: served for base, served in state.served.items() if base in bases}
    state.trained_sums = {name: sums for name, sums in state.trained_sums.items() if name in kept}
    folders = [
        warehouse.export(f"{name}/{VERSION_POINTER}") for name in versions if name not in kept
    ]
    folders += [warehouse.model(n) for n in storage.names_in(warehouse.models) if n not in versions]
    # `check` takes no lock, and may be at work.
    in_use = f"{STAGING}{datetime.now(UTC).date() - timedelta(1)}"
    for name in storage.names_in(warehouse.scratch("")):
        if not name.startswith(STAGING) or name < in_use:
            folders.append(warehouse.scratch(name))
    for folder in [*folders, warehouse.backtest("").root]:
        storage.remove_folder(folder)
