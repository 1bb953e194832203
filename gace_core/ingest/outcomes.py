"""Keeps the table `outcomes` a function of the stored log and the stored conversions."""

from contextlib import ExitStack
from datetime import date
from typing import Self

from pydantic import BaseModel
from pyspark.sql import DataFrame, SparkSession

from gace_core import storage
from gace_core.config import Config
from gace_core.ingest.attribution import (
    TWINS_APART,
    clicks_of,
    matched,
    readings_of,
    totals_of,
    with_readings,
)
from gace_core.ingest.conversion_outages import review_conversions
from gace_core.ingest.dating_back import dated_back
from gace_core.ingest.nearest_rows import among
from gace_core.ingest.rematching import FileChanges, Remade, rematched, unmatched_by_day
from gace_core.model.features.space import field_columns
from gace_core.model.live.clock import SECOND
from gace_core.spark.caching import cached
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import among_days
from gace_core.storage.formats import fingerprint
from gace_core.warehouse.outcome_rows import longest_lag, window_of
from gace_core.warehouse.tables import Warehouse

# Judging the conversions reads all clicks of some weeks. With over so many, it is done once for
# each so long a stretch of the log, and whenever earlier rows change.
MANY_CLICKS, REVIEW_EVERY = 250_000, 15 * 60 * SECOND


class Attribution(BaseModel):
    """The inputs of the last `outcomes`. Only what a changed file bears on is made again."""

    settings: str = ""
    files: dict[str, list[str]] = {}
    unmatched: dict[date, int] = {}
    """For each day, the conversions that have found no click."""
    reviewed_until: int = 0
    unreviewed_from: date = date.max
    """The first day whose clicks have changed since the conversions were last judged."""

    @classmethod
    def load(cls, warehouse: Warehouse) -> Self:
        return cls.model_validate(storage.read_json(warehouse.stamp("attribution")) or {})

    def save(self, warehouse: Warehouse) -> None:
        storage.write_json(warehouse.stamp("attribution"), self.model_dump(mode="json"))


def update_outcomes(spark: SparkSession, config: Config) -> Summary:
    """The caller holds the lock for commits. After a crash, the next call makes the whole table."""
    warehouse = Warehouse(config.warehouse)
    source = config.impressions
    summary = Summary()
    if not (config.has_conversions and _is_stored_as_configured(warehouse, config)):
        return summary
    table, before = warehouse.table("outcomes"), Attribution.load(warehouse)
    files = {name: warehouse.table(name).files() for name in ("impressions", "conversions")}
    link = config.conversions and config.conversions.path and config.conversions.link
    settings = fingerprint(
        source.roles,
        field_columns(source),
        link,
        longest_lag(config),
        TWINS_APART,
        config.dates_by_conversion,
    )
    is_whole = (before.settings, before.files.get("outcomes")) != (settings, table.files())
    log, events = (FileChanges(warehouse.table(name), before.files.get(name, [])) for name in files)
    if not (is_whole or log.changed or events.changed):
        return summary

    with step("Giving the clicks their conversions"), ExitStack() as cleanup:
        rows, days, unmatched = _made_again(spark, config, log, events, before, is_whole, cleanup)
        if days is None or days:
            where = among_days(days) if days else None
            table.replace(rows.repartition("day"), list(field_columns(source)), where)
            summary.wrote(
                table.path,
                "each click with its conversions",
                *unmatched_lines(sum(unmatched.values()), config),
            )
    after = Attribution(
        settings=settings,
        files=files | {"outcomes": table.files()},
        unmatched=unmatched,
        reviewed_until=before.reviewed_until,
        unreviewed_from=date.min if days is None else min([*days, before.unreviewed_from]),
    )
    arrived = [file for changes in (log, events) for file in changes.data_files]
    is_recent = all(
        abs(end - before.reviewed_until) < REVIEW_EVERY
        for file in arrived
        for end in (file.first, file.last)
    )
    if is_whole or not is_recent or table.snapshot().rows <= MANY_CLICKS:
        summary += review_conversions(spark, config, after.unreviewed_from)
        after.unreviewed_from = date.max
        after.reviewed_until = max((file.last for file in arrived), default=0)
    after.save(warehouse)
    return summary


def outcomes_of(
    config: Config, log: DataFrame, events: DataFrame | None, cleanup: ExitStack
) -> tuple[DataFrame, dict[date, int]]:
    """Return the whole table for these inputs, and each day's events that have found no click."""
    source = config.impressions
    if config.dates_by_conversion:
        return dated_back(log, source, window_of(config)), {}
    if not (config.conversions and events):
        return totals_of(log, source) if source.has_totals else clicks_of(log, source), {}
    link = config.conversions.link
    clicks = cached(clicks_of(log, source, link), cleanup)
    matches = cached(matched(clicks, events, link, window_of(config)), cleanup)
    unmatched = dict(sorted(unmatched_by_day(matches).items()))
    return with_readings(clicks, readings_of(matches), source), unmatched


def unmatched_lines(count: int, config: Config) -> list[str]:
    lacking = (
        f"{count:,} conversion(s) have no click within conversions.window, "
        f"{config.conversion_window}. Each counts once its click is read."
    )
    return [lacking] if count else []


def _is_stored_as_configured(warehouse: Warehouse, config: Config) -> bool:
    """A command that reads no files may meet a log that is stored without the named columns."""
    log, roles = warehouse.table("impressions"), config.impressions.roles
    return log.exists() and roles.keys() & {"conversions", "value"} <= set(log.column_names())


def _made_again(
    spark: SparkSession,
    config: Config,
    log: FileChanges,
    events: FileChanges,
    before: Attribution,
    is_whole: bool,
    cleanup: ExitStack,
) -> Remade:
    source, days = config.impressions, None if is_whole else log.days
    if config.dates_by_conversion:  # Each new day bears on the lags, and so on all others.
        return Remade(dated_back(log.table.read(spark), source, window_of(config)), None, {})
    if source.has_totals:
        # A report's end lies on a later day than the rows that it restates.
        later = log.table.read(spark, min(days) if days else None)
        return Remade(totals_of(later, source).where(among(days)), days, {})
    if not (config.conversions and config.conversions.path):
        return Remade(clicks_of(log.table.read_days(spark, days), source), days, {})
    if not is_whole and log.can_be_read and events.can_be_read:
        return rematched(spark, config, log, events, before.unmatched, cleanup)
    every = events.read(spark, events.table.files())
    rows, unmatched = outcomes_of(config, log.table.read(spark), every, cleanup)
    return Remade(rows, None, unmatched)
