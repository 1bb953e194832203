"""The ways in which a version goes live. All pass the same checks."""

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.embedding import require_same_inputs, trained_and_new_rows
from gace_core.batch.recommending import (
    recommend,
    why_no_recommendations,
    withdraw_other_versions,
)
from gace_core.batch.scorer import require_same_users
from gace_core.commands.nightly import finish_night, first_unjudged_day
from gace_core.commands.refresh import catch_up
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.ingest.impressions import DueDays
from gace_core.ingest.stage import ingest
from gace_core.model.manifest import Manifest
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import days_from, midnight
from gace_core.storage.locks import committing
from gace_core.update.export import export_version, is_exported
from gace_core.update.history import VersionHistory
from gace_core.update.log_changes import Position
from gace_core.update.validation import NotComparable, validate
from gace_core.update.window import DAY, Night
from gace_core.warehouse.live import (
    candidate_for,
    chosen_version,
    live_rows,
    live_version,
    note_release,
    replaced_versions,
    require_live,
    tainted_versions,
    trained_rows,
)
from gace_core.warehouse.migrations.steps import writing
from gace_core.warehouse.state import Nights
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import calibration_path


def promote(
    spark: SparkSession,
    config: Config,
    version: str | None = None,
    force: bool = False,
    accept: bool = False,
) -> Summary:
    """Make a version, by default the candidate, live if it is no worse than the live one."""
    warehouse = Warehouse(config.warehouse)
    with writing(spark, warehouse):
        live = require_live(warehouse)
        new = chosen_version(warehouse, version) if version else candidate_for(warehouse, live)
        if new is None or new.version == live.version:
            return Summary(
                notes=[f"Version {live.version} is live, and there is no other candidate."]
            )
        if live.ctr and not new.ctr:
            raise InputError(f"version {new.version} has no CTR model: run `gace train-ctr`")
        summary = _checked(spark, config, new, live, force, accept)
        if live.ctr and not force:
            summary.notes.append(validate(spark, config, new, live))
        note_release(warehouse, new, live)
        return summary + _switch(spark, config, new, live)


def offer(spark: SparkSession, config: Config, new: Manifest, accept: bool = False) -> Summary:
    """Make a newly trained version live, unless that would replace a CTR model."""
    live = live_version(Warehouse(config.warehouse))
    if live and new.version in (live.version, live.encoder_version):
        return Summary()
    if live and live.ctr:
        way = "`gace promote` replaces it." if new.ctr else "`gace train-ctr` comes next."
        note = f"Version {new.version} is not live: {live.version} stays, with its CTR model."
        return Summary(notes=[f"{note} {way}"])
    return release(spark, config, new, accept=accept)


def release(
    spark: SparkSession, config: Config, new: Manifest, force: bool = False, accept: bool = False
) -> Summary:
    """As `promote`, except that a version that cannot be compared goes live with a warning."""
    with committing(config.warehouse):
        return _release(spark, config, new, force, accept)


def _release(
    spark: SparkSession, config: Config, new: Manifest, force: bool, accept: bool
) -> Summary:
    warehouse = Warehouse(config.warehouse)
    live = live_version(warehouse)
    if live is None:
        table = warehouse.table("embeddings")
        table.replace(trained_rows(spark, warehouse, new))
        size = f"{new.ads:,} ads × {new.width} numbers"
        return Summary({table.path: (f"{size}, from version {new.version}",)})
    if live.version == new.version:
        return Summary()
    summary = _checked(spark, config, new, live, force, accept)
    if live.ctr and not force:
        try:
            summary.notes.append(validate(spark, config, new, live))
        except NotComparable as reason:
            summary.notes.append(f"WARNING: {reason.cause}.")
    note_release(warehouse, new, live)
    return summary + _switch(spark, config, new, live)


def rollback(
    spark: SparkSession,
    config: Config,
    version: str | None = None,
    force: bool = False,
    accept: bool = False,
) -> Summary:
    """Return to a version, by default the one that the live one replaced. It reads no file."""
    warehouse = Warehouse(config.warehouse)
    with writing(spark, warehouse):
        live = require_live(warehouse)
        version = version or replaced_versions(warehouse).get(live.version)
        if version is None:
            raise InputError(f"version {live.version} replaced no other: name one with --version")
        old = chosen_version(warehouse, version)
        if old.version == live.version:
            return Summary(notes=[f"Version {live.version} is live."])
        return _checked(spark, config, old, live, force, accept) + _switch(spark, config, old, live)


def _checked(
    spark: SparkSession, config: Config, new: Manifest, live: Manifest, force: bool, accept: bool
) -> Summary:
    """A night's checks of the stored tables, on the days that only the new version has seen."""
    warehouse = Warehouse(config.warehouse)
    require_same_inputs(config, new)
    require_same_users(config, new)
    if not force and (path := tainted_versions(warehouse).get(new.version)):
        raise InputError(
            f"version {new.version} was trained on rows of {path}, which have since been "
            "forgotten. Train a new one, or give --force."
        )
    last = VersionHistory.of(warehouse, new, config.timezone).start - DAY
    days = days_from(first_unjudged_day(config, live), last)
    return ingest(spark, config, [], accept, DueDays(over=days[:-1], begun=days[-1:]))


def _switch(spark: SparkSession, config: Config, manifest: Manifest, replaced: Manifest) -> Summary:
    """The version goes live as up to date as the one that it replaces."""
    warehouse, summary = Warehouse(config.warehouse), Summary()
    summary.notes.append(f"Version {manifest.version} is live.")
    if manifest.base_version == replaced.base_version:
        return summary + _switch_ctr_model(spark, config, manifest, replaced)
    # What it had when it was last live is out of date.
    storage.remove_folder(calibration_path(warehouse, manifest))
    cutoff = Position.load(warehouse, replaced).counted.cutoff
    if night := Nights.load(warehouse).last:
        history = VersionHistory.of(warehouse, manifest, config.timezone)
        before = history.as_last_served(trained_rows(spark, warehouse, manifest))
        return summary + finish_night(
            Night(spark, config, manifest, before),
            night,
            cutoff,
            max(cutoff, midnight(night + DAY, config.timezone)),
        )
    table = warehouse.table("embeddings")
    table.replace(trained_and_new_rows(spark, config, manifest))
    summary.wrote(table.path, f"version {manifest.version}")
    own = Position.load(warehouse, manifest)
    if own.reading or cutoff > own.counted.cutoff:
        summary += catch_up(spark, config, manifest, cutoff, None, after_night=True)
    withdraw_other_versions(spark, warehouse, manifest)
    if is_exported(warehouse):
        summary += export_version(spark, config, manifest, is_live=True)
    return summary


def _switch_ctr_model(
    spark: SparkSession, config: Config, manifest: Manifest, replaced: Manifest
) -> Summary:
    """The two share their vectors, sums and calibration, which are up to date already."""
    warehouse, summary = Warehouse(config.warehouse), Summary()
    table, night = warehouse.table("embeddings"), Nights.load(warehouse).last
    table.replace(
        live_rows(spark, warehouse, replaced).withColumn("model_version", F.lit(manifest.version))
    )
    summary.wrote(table.path, f"version {manifest.version}")
    if night and not why_no_recommendations(config, manifest):
        summary += recommend(spark, config, manifest, night)
    withdraw_other_versions(spark, warehouse, manifest)
    if is_exported(warehouse):
        summary += export_version(spark, config, manifest, is_live=True)
    return summary
