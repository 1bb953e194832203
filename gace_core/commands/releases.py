"""The ways in which a version goes live. All pass the same checks."""

from pyspark.sql import SparkSession

from gace_core.batch.compatibility import require_same_inputs
from gace_core.commands.nightly import first_unjudged_day
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.evaluate.validation import NotComparable, validate
from gace_core.ingest.impressions import DueDays
from gace_core.ingest.stage import ingest
from gace_core.model.manifest import Manifest
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import days_from, local_day
from gace_core.update.advance import advance
from gace_core.update.target import Target
from gace_core.warehouse.state import State
from gace_core.warehouse.writing import committing_to, writing


def promote(
    spark: SparkSession,
    config: Config,
    version: str | None = None,
    force: bool = False,
    accept: bool = False,
    dry_run: bool = False,
) -> Summary:
    """Make a version, by default the candidate, live if it is no worse than the live one."""
    if dry_run and (force or accept):
        raise InputError("--dry-run only compares, so it takes neither --force nor --accept")
    with writing(spark, config) as state:
        live = state.require_live()
        new = (state.chosen_version(version) if version else state.candidate()) or live
        if live.ctr and not new.ctr:
            raise InputError(f"version {new.version} has no CTR model: run `gace train-ctr`")
        summary = _checked(spark, config, state, new, force, accept)
        if new.version == live.version:
            summary.notes.append("There is no other candidate.")
        else:
            if live.ctr and not force:
                summary.notes.append(validate(spark, config, state, new))
            state.replaced[new.version] = live.version
        if dry_run:
            return summary + Summary(notes=[f"This is a dry run, so {live.version} stays live."])
        return summary + _make_live(spark, config, state, new)


def rollback(
    spark: SparkSession,
    config: Config,
    version: str | None = None,
    force: bool = False,
    accept: bool = False,
) -> Summary:
    """Return to a version, by default the one that the live one replaced. It reads no file."""
    with writing(spark, config) as state:
        live = state.require_live()
        version = version or state.replaced.get(live.version)
        if version is None:
            raise InputError(f"version {live.version} replaced no other: name one with --version")
        old = state.chosen_version(version)
        return _checked(spark, config, state, old, force, accept) + _make_live(
            spark, config, state, old
        )


def release(
    spark: SparkSession,
    config: Config,
    new: Manifest,
    accept: bool = False,
    force: bool = False,
    replaces_ctr_model: bool = False,
) -> Summary:
    """Make a newly trained version live. One that cannot be compared goes live with a warning."""
    with committing_to(spark, config) as state:
        live = state.live_version()
        if live is None or new.version in (live.version, live.encoder_version):
            return _make_live(spark, config, state, live or new)
        if state.was_rolled_back(new.version) and not force:
            way = f"`gace promote --version {new.version}` brings it back."
            return Summary(
                notes=[f"Version {new.version} was rolled back, so {live.version} stays. {way}"]
            )
        if live.ctr and not replaces_ctr_model:
            way = "`gace promote` replaces it." if new.ctr else "`gace train-ctr` comes next."
            note = f"Version {new.version} is the candidate, and is not live: {live.version} stays."
            return Summary(notes=[f"{note} {way}"])
        summary = _checked(spark, config, state, new, force, accept)
        if live.ctr and not force:
            try:
                summary.notes.append(validate(spark, config, state, new))
            except NotComparable as reason:
                summary.notes.append(f"WARNING: {reason.cause}.")
        state.replaced[new.version] = live.version
        return summary + _make_live(spark, config, state, new)


def _checked(
    spark: SparkSession, config: Config, state: State, new: Manifest, force: bool, accept: bool
) -> Summary:
    """Check the stored tables as a night does, on the days that only the new version has seen."""
    if new.version == state.live:
        return Summary()
    require_same_inputs(config, new)
    if not force and (path := state.tainted.get(new.version)):
        raise InputError(
            f"version {new.version} was trained on rows of {path}, which have since been "
            "forgotten. Train a new one, or give --force."
        )
    days = days_from(
        first_unjudged_day(config, state), local_day(new.trained_until, config.timezone)
    )
    return ingest(spark, config, [], accept, DueDays(over=days[:-1], begun=days[-1:]))


def _make_live(spark: SparkSession, config: Config, state: State, manifest: Manifest) -> Summary:
    """The version goes live as up to date as the one that it replaces."""
    summary = advance(Target.of(spark, config, state, manifest), state)
    return Summary(notes=[f"Version {manifest.version} is live."]) + summary
