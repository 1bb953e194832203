"""`nightly` and `backfill`. Neither changes the encoder."""

from dataclasses import replace
from datetime import date, timedelta

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core.batch.compatibility import require_same_inputs, text_model_notes
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.ingest.alarms import BrokenInputs
from gace_core.ingest.first_log import FirstLog
from gace_core.ingest.impressions import DueDays
from gace_core.ingest.stage import ingest
from gace_core.model.live.clock import now
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import days_from, local_day, midnight
from gace_core.update.advance import advance
from gace_core.update.backfilling import backfill_history
from gace_core.update.cutoffs import cutoff_at
from gace_core.update.target import Target
from gace_core.update.tidying import tidy
from gace_core.warehouse.state import State
from gace_core.warehouse.writing import note_failure, writing

ONE_DAY = timedelta(1)


def nightly(
    spark: SparkSession, config: Config, day: date | None = None, accept: bool = False
) -> Summary:
    """Bring all that is served up to the end of `day`, by default yesterday."""
    today = local_day(now(), config.timezone)
    is_dated, day = bool(day), day or today - ONE_DAY
    if day > today:
        raise InputError(f"--date {day} lies in the future")
    with writing(spark, config) as state:
        live = state.require_live()
        if state.night and day < state.night:
            return Summary(notes=[f"The night of {state.night} is done, and with it {day}."])
        require_same_inputs(config, live)
        first = min(day, first_unjudged_day(config, state))
        try:
            summary = ingest(spark, config, accept=accept, due=DueDays(days_from(first, day)))
        except InputError as error:
            note_failure(state, config, " ".join(str(error).split()))
            has_empty_days = isinstance(error, BrokenInputs) and error.has_empty_days
            if is_dated or first == day or not has_empty_days:
                raise
            raise InputError(f"{error} To try a past log, give its last day as --date.") from None
        summary.notes += text_model_notes(config, live)
        until = now() if day >= today - ONE_DAY else midnight(day + ONE_DAY, config.timezone)
        target = Target.of(spark, config, state, live)
        target = replace(target, cutoff=cutoff_at(target, until), night=day, until=until)
        summary += advance(target, state, measures=True, recommends=True)
        summary += tidy(spark, config, state, day)
        # What the retention has deleted must not stay in what is served.
        return summary + advance(target, state)


def first_unjudged_day(config: Config, state: State) -> date:
    """Return the day after the last night, or else after the first log and the training on it."""
    last = max(state.require_live().trained_until, FirstLog.load(state.warehouse).end - 1)
    return (state.night or local_day(last, config.timezone)) + ONE_DAY


def backfill(
    spark: SparkSession, config: Config, since: date, version: str | None = None
) -> Summary:
    """Extend a version's history back over days that it was trained on."""
    with writing(spark, config) as state:
        manifest, warehouse = state.chosen_version(version), state.warehouse
        require_same_inputs(config, manifest)
        last = local_day(manifest.trained_until, config.timezone)
        if since > last:
            raise InputError(
                f"--from {since}: this version's history is whole from {last + ONE_DAY} on"
            )
        summary = ingest(spark, config)
        summary += advance(Target.of(spark, config, state, state.require_live()), state)
        first = warehouse.table("impressions").read(spark).agg(F.min("day")).collect()[0][0]
        if (since := max(since, first)) > last:
            raise InputError(f"--from: the log begins on {first}, after this version's training")
        backfill_history(Target.of(spark, config, state, manifest), since)
    summary.wrote(
        warehouse.table("embedding_history").path, f"version {manifest.version}, {since} to {last}"
    )
    summary.notes.append(
        "The encoder was trained on these days. A vector counts only earlier clicks, but the "
        f"encoder's weights have seen all of them: measure a ranker on days after {last}."
    )
    return summary
