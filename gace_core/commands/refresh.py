"""`refresh` and `embed-new-ads`: what is served, between two nights."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from time import sleep

import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.embedding import require_same_inputs, text_model_notes
from gace_core.batch.scorer import require_same_users
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.ingest.sources import change_markers
from gace_core.ingest.stage import ingest
from gace_core.logs import log
from gace_core.model.live.clock import DAY, SECOND, Schedule, now
from gace_core.model.manifest import Manifest
from gace_core.model.stored_ranker import live_statistics_of
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import instant_of, last_instant, local_day, local_time
from gace_core.storage.formats import fingerprint
from gace_core.update.counting import counted_position
from gace_core.update.export import export_version, is_exported
from gace_core.update.intake import take_in
from gace_core.update.log_changes import Change, Position, period_of
from gace_core.update.monitoring.quality import update_quality
from gace_core.update.monitoring.served import score_served
from gace_core.update.vectors import FreshVectors
from gace_core.warehouse.live import require_live
from gace_core.warehouse.log_rows import read_log
from gace_core.warehouse.migrations.steps import committing_to, writing
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import ctr_trained_until

# A file for the last interval arrives some time after it has ended, and need not wait for the next.
LOOKS_PER_INTERVAL, FEWEST_SECONDS, MOST_SECONDS = 30, 2, 60


def refresh(
    spark: SparkSession,
    config: Config,
    follow: bool = False,
    until: datetime | None = None,
    accept: bool = False,
) -> Summary:
    if follow and (until or accept):
        raise InputError("--follow takes neither --until nor --accept: give them to one refresh")
    end = until and instant_of(until, config.timezone)
    if end and end > now():
        raise InputError(f"--until {until} lies in the future")
    if follow:
        _follow(spark, config)
    return _once(spark, config, end or now(), accept)


def embed_new_ads(spark: SparkSession, config: Config, accept: bool = False) -> Summary:
    """Embed the ads that are new, edited or listed again. Only a night marks an ad inactive."""
    warehouse = Warehouse(config.warehouse)
    with writing(spark, warehouse):
        live = require_live(warehouse)
        require_same_inputs(config, live)
        catalogue = [part for part in config.inputs() if part.table in ("ads", "placements")]
        summary = ingest(spark, config, catalogue, accept)
        summary.notes += text_model_notes(config, live)
        cutoff = Position.load(warehouse, live).counted.cutoff
        summary += FreshVectors(spark, config, live, cutoff).write(None)
        if is_exported(warehouse):
            summary += export_version(spark, config, live, is_live=True)
    return summary


def cutoff_at(spark: SparkSession, config: Config, live: Manifest, until: int) -> int:
    """That of the last refresh before `until`. It waits where the log has stopped.

    Otherwise the sums would decay as if nobody had come, and look fresh all the same.
    """
    schedule = Schedule.of(config)
    reached = Position.load(Warehouse(config.warehouse), live).counted.cutoff
    due, period = int(schedule.cutoff(np.array([until]))[0]), period_of(live)
    if due <= reached:
        return reached
    days = (local_day(end, config.timezone) for end in (reached - period - DAY, due))
    rows = read_log(spark, config).where(F.col("day").between(*days))
    last = last_instant(rows) + period
    return max(reached, min(due, int(schedule.next_cutoff(np.array([last]))[0])))


def watch(spark: SparkSession, config: Config, live: Manifest, cutoff: int, until: int) -> Summary:
    """Measures what is served on the rows that are new to it, and so comes before they count."""
    if not live.ctr:
        return Summary()
    warehouse = Warehouse(config.warehouse)
    known_to = [
        Position.load(warehouse, live).counted.cutoff,
        ctr_trained_until(warehouse, live) + period_of(live) + 1,
        0 if live_statistics_of(live) else FreshVectors(spark, config, live, cutoff).since,
    ]
    start, end = max(known_to), cutoff if config.refresh.is_live else until
    if end > start:
        score_served(spark, config, live, start, end)
    return update_quality(spark, config, live, start, end)


def catch_up(
    spark: SparkSession,
    config: Config,
    live: Manifest,
    cutoff: int,
    until: int | None,
    after_night: bool = False,
) -> Summary:
    """The live version's vectors and sums, as of `cutoff`. A night has undone the day's vectors."""
    warehouse, summary = Warehouse(config.warehouse), Summary()
    change = Change.until(spark, config, live, cutoff)
    before = change.before
    vectors, stamp = (
        FreshVectors(spark, config, live, change.after.counted.cutoff),
        warehouse.stamp("refreshed"),
    )

    def catalogue() -> str:
        return fingerprint(
            [warehouse.table(name).state() for name in ("ads", "placements", "embeddings")]
        )

    is_undone = after_night or before.embedded != before.mark
    is_embedded = after_night or storage.read_json(stamp) == catalogue()
    # Embedding takes the lock, which this thread holds.
    with ThreadPoolExecutor(1) as beside:
        counting = beside.submit(counted_position, change, config, live)
        if vectors.cutoff > vectors.since and (is_undone or change.rows is not None):
            summary += vectors.write(vectors.recent(None if is_undone else change.rows), until)
        elif not is_embedded:
            summary += Summary(vectors.write(None, until).outputs)
    storage.write_json(stamp, catalogue())
    after = counting.result().model_copy(update={"embedded": change.after.mark})
    if after != before:
        after.save(warehouse, live.base_version)
    if after.counted != before.counted:
        summary.notes.append(f"Clicks count until {local_time(vectors.cutoff, config.timezone)}.")
    return summary


def _once(spark: SparkSession, config: Config, until: int, accept: bool) -> Summary:
    warehouse = Warehouse(config.warehouse)
    with committing_to(spark, warehouse):
        live = require_live(warehouse)
        require_same_inputs(config, live)
        require_same_users(config, live)
        summary, held = take_in(spark, config, accept)
        cutoff = cutoff_at(spark, config, live, until)
        summary += watch(spark, config, live, cutoff, until)
        summary += catch_up(spark, config, live, cutoff, until)
        summary += export_version(spark, config, live, is_live=True)
    if held:
        lines = [f"{own.path} is held back: {own.reason}" for own in held]
        raise InputError(
            "\n".join([*lines, "All other input has been refreshed.", "", str(summary)])
        )
    return summary


def _follow(spark: SparkSession, config: Config) -> None:
    schedule, seen = Schedule.of(config), None
    require_live(Warehouse(config.warehouse))
    pause = np.clip(
        (schedule.every or DAY) / SECOND / LOOKS_PER_INTERVAL, FEWEST_SECONDS, MOST_SECONDS
    )
    log.info("Following the inputs, with a refresh every %s", config.refresh.every)
    while True:
        started = now()
        state = [schedule.cutoff(np.array([started]))[0], *map(change_markers, config.inputs())]
        if state != seen:
            seen = state
            try:
                log.info("%s", _once(spark, config, started, accept=False))
            except InputError as error:
                log.error("gace: %s", error)
            log.info("The refresh took %.0f s", (now() - started) / SECOND)
        due = schedule.next_cutoff(np.array([started - schedule.delay]))[0] + schedule.delay * bool(
            schedule.every
        )
        sleep(np.clip((due - now()) / SECOND, 0, pause))
