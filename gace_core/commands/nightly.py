"""`nightly` and `backfill`. Neither changes the encoder."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core.batch.embedding import require_same_inputs, text_model_notes
from gace_core.batch.recommending import (
    recommend,
    why_no_recommendations,
    withdraw_other_versions,
)
from gace_core.batch.scorer import require_same_users
from gace_core.commands.refresh import catch_up, cutoff_at, watch
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.ingest.impressions import DueDays
from gace_core.ingest.stage import ingest
from gace_core.model.live.clock import now
from gace_core.model.manifest import Manifest
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import days_from, midnight
from gace_core.storage.formats import fingerprint
from gace_core.update.export import export_version
from gace_core.update.history import VersionHistory
from gace_core.update.tidying import tidy
from gace_core.update.window import DAY, Night
from gace_core.warehouse.live import chosen_version, live_rows, require_live, trained_rows
from gace_core.warehouse.migrations.steps import writing
from gace_core.warehouse.state import Nights
from gace_core.warehouse.tables import Warehouse


def nightly(
    spark: SparkSession, config: Config, day: date | None = None, accept: bool = False
) -> Summary:
    """Bring all that is served up to the end of `day`, by default yesterday."""
    today = datetime.now(ZoneInfo(config.timezone)).date()
    day = day or today - DAY
    if day > today:
        raise InputError(f"--date {day} lies in the future")
    warehouse = Warehouse(config.warehouse)
    with writing(spark, warehouse):
        live, nights = require_live(warehouse), Nights.load(warehouse)
        if nights.last and day < nights.last:
            return Summary(notes=[f"The night of {nights.last} is done, and with it {day}."])
        require_same_inputs(config, live)
        require_same_users(config, live)
        first = min(day, first_unjudged_day(config, live))
        summary = ingest(spark, config, accept=accept, due=DueDays(days_from(first, day)))
        summary.notes += text_model_notes(config, live)
        until = now() if day >= today - DAY else midnight(day + DAY, config.timezone)
        cutoff = cutoff_at(spark, config, live, until)
        summary += watch(spark, config, live, cutoff, until)
        if (nights.last, nights.fingerprint) == (day, _fingerprint(config, live)):
            summary += catch_up(spark, config, live, cutoff, until)
            return summary + export_version(spark, config, live, is_live=True)
        night = Night(spark, config, live, live_rows(spark, warehouse, live))
        return summary + finish_night(night, day, cutoff, until)


def first_unjudged_day(config: Config, live: Manifest) -> date:
    """The day after the last night, or before any night, after the live version's training."""
    warehouse = Warehouse(config.warehouse)
    last = Nights.load(warehouse).last
    return last + DAY if last else VersionHistory.of(warehouse, live, config.timezone).start


def finish_night(night: Night, day: date, cutoff: int, until: int) -> Summary:
    """Make the version live as of `day` and `cutoff`, with its recommendations and its export."""
    spark, config, manifest = night.spark, night.config, night.manifest
    warehouse, nights = night.warehouse, Nights.load(night.warehouse)
    summary = night.through(day, nights.by_version.get(manifest.base_version))
    summary = catch_up(spark, config, manifest, cutoff, until, after_night=True) + summary
    if reason := why_no_recommendations(config, manifest):
        summary.notes.append(f"No recommendations: {reason}.")
        withdraw_other_versions(spark, warehouse, manifest)
    else:
        summary += recommend(spark, config, manifest, day)
    summary += export_version(spark, config, manifest, is_live=True)
    summary += tidy(spark, config, nights, manifest, day)
    nights.by_version[manifest.base_version] = day
    nights.fingerprint = _fingerprint(config, manifest)
    nights.save(warehouse)
    return summary


def backfill(
    spark: SparkSession, config: Config, since: date, version: str | None = None
) -> Summary:
    """Extend a version's history back over days that it was trained on."""
    warehouse = Warehouse(config.warehouse)
    with writing(spark, warehouse):
        manifest = chosen_version(warehouse, version)
        require_same_inputs(config, manifest)
        summary = ingest(spark, config)
        night = Night(spark, config, manifest, trained_rows(spark, warehouse, manifest))
        start = night.history.start
        if since >= start:
            raise InputError(
                f"--from {since}: `gace nightly` writes this version's history from {start} on"
            )
        since = max(
            since, warehouse.table("impressions").read(spark).agg(F.min("day")).collect()[0][0]
        )
        night.backfill(since)
    summary.wrote(night.history.table.path, f"version {manifest.version}, {since} to {start - DAY}")
    summary.notes.append(
        "The encoder was trained on these days. A vector counts only earlier clicks, but the "
        f"encoder's weights have seen all of them: measure a ranker on days from {start} on."
    )
    return summary


def _fingerprint(config: Config, manifest: Manifest) -> str:
    tables = [*(part.table for part in config.inputs()), "embeddings"]
    states = [Warehouse(config.warehouse).table(name).state() for name in tables]
    return fingerprint(manifest.version, states, config.nightly, config.scoring, config.refresh)
