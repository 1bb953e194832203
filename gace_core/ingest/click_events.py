"""Joins the update of the clicks into that of the log, and says what became of the events."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from functools import partial

from pyspark.sql import DataFrame, SparkSession

from gace_core.config import Config
from gace_core.ingest.attaching import attach_clicks
from gace_core.ingest.ledger import Ledger, Plan, reading_settings
from gace_core.ingest.log_change import LogChange, no_change
from gace_core.ingest.merging import IS_NEW
from gace_core.ingest.rows import Validator
from gace_core.ingest.update import Arriving, Update
from gace_core.spark.timeline import on_days
from gace_core.warehouse.tables import Warehouse, schema_of


def with_click_events(
    spark: SparkSession, config: Config, updates: Sequence[Update], cleanup: ExitStack
) -> list[Update]:
    """Return the updates. Clicks that arrive for a stored log bring one of that log with them."""
    by_table = {update.plan.table: update for update in updates}
    warehouse = Warehouse(config.warehouse)
    log, clicks = by_table.get("impressions"), by_table.get("clicks")
    if clicks and not log and has_click_events(config):
        log = _unchanged_log(spark, config)
    if not (config.clicks and log and log.arriving):
        return list(updates)
    table, events = warehouse.table("impressions"), clicks.arriving if clicks else None
    arrivals = [arrival for arrival in (log.arriving, events) if arrival]
    touched = sorted(
        {day for arrival in arrivals for day in (*arrival.days, *(arrival.change.replaced or []))}
    )
    attached = attach_clicks(
        log.arriving.change,
        None if log.plan.is_whole else table.read(spark),
        _events_after(spark, warehouse, events.change if events else None),
        None if any(arrival.change.replaced is None for arrival in arrivals) else touched,
        log.ledger.unmatched_clicks,
        config,
        cleanup,
    )
    change, lines = attached.change, list(log.lines)
    if unmatched := sum(attached.unmatched.values()):
        lines.append(
            f"{unmatched:,} click(s) have no impression within clicks.window, "
            f"{config.clicks.window}. Each counts once its impression is read."
        )
    days = sorted({*log.arriving.days, *(change.replaced or [])})
    by_table["impressions"] = replace(
        log,
        rows=change.rows,
        commit=partial(change.commit, table, config.impressions),
        ledger=log.ledger.changed(unmatched_clicks=attached.unmatched),
        lines=lines,
        arriving=replace(log.arriving, change=change, days=days),
    )
    return list(by_table.values())


def has_click_events(config: Config) -> bool:
    """Tell whether the log is stored with them. One that is not gets them when it is next read."""
    ledger = Ledger.load(Warehouse(config.warehouse), "impressions")
    return bool(config.clicks) and ledger.settings == reading_settings(_log_validator(config))


def _log_validator(config: Config) -> Validator:
    return Validator(config.impressions, config.timezone, has_click_events=True)


def store_with_clicks(
    spark: SparkSession, config: Config, changes: Mapping[str, LogChange], touched: list[date]
) -> None:
    """Commit changes that come from no file. The clicks go last, so that a rerun finds them."""
    warehouse = Warehouse(config.warehouse)
    table, ledger = warehouse.table("impressions"), Ledger.load(warehouse, "impressions")
    stored = table.read(spark)
    with ExitStack() as cleanup:
        attached = attach_clicks(
            changes.get("impressions") or no_change(stored, config.impressions),
            stored,
            _events_after(spark, warehouse, changes.get("clicks")),
            touched,
            ledger.unmatched_clicks,
            config,
            cleanup,
        )
        attached.change.commit(table, config.impressions)
    ledger.changed(unmatched_clicks=attached.unmatched).save(warehouse, "impressions")
    if config.clicks and "clicks" in changes:
        changes["clicks"].commit(warehouse.table("clicks"), config.clicks)


def _events_after(spark: SparkSession, warehouse: Warehouse, change: LogChange | None) -> DataFrame:
    """Return the table `clicks` as it is once the change is stored."""
    table = warehouse.table("clicks")
    if change and change.replaced is None:
        return change.rows
    if not table.exists():
        return spark.createDataFrame([], schema_of("clicks").ddl)
    if not change:
        return table.read(spark)
    kept = table.read(spark).where(~on_days(change.replaced or []))
    return kept.unionByName(change.rows.drop(IS_NEW))


def _unchanged_log(spark: SparkSession, config: Config) -> Update:
    warehouse = Warehouse(config.warehouse)
    ledger = Ledger.load(warehouse, "impressions")
    plan = Plan(
        _log_validator(config), ledger, ledger.settings, present=[], read=[], is_whole=False
    )
    change = no_change(warehouse.table("impressions").read(spark), config.impressions)
    commit = partial(change.commit, warehouse.table("impressions"), config.impressions)
    return Update(plan, change.rows, None, commit, ledger, [], arriving=Arriving(change, [], []))
