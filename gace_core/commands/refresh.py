"""`refresh` and `embed-new-ads`: what is served, between two nights."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from time import sleep

import numpy as np
from pyspark.sql import SparkSession

from gace_core.batch.compatibility import require_same_inputs, text_model_notes
from gace_core.config import Config
from gace_core.errors import InputError, full_disk_message
from gace_core.ingest.sources import change_markers
from gace_core.ingest.stage import ingest
from gace_core.logs import log
from gace_core.model.live.clock import DAY, SECOND, Schedule, now
from gace_core.spark import memory_limit
from gace_core.spark.engines import is_embedded
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import instant_of
from gace_core.update.advance import advance
from gace_core.update.cutoffs import cutoff_at
from gace_core.update.intake import take_in
from gace_core.update.target import Target
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.writing import committing_to, note_failure, writing

# A file for the last interval arrives some time after it has ended, and need not wait for the next.
LOOKS_PER_INTERVAL = 30
FEWEST_SECONDS = 2
MOST_SECONDS = 60
# After a failure, `--follow` waits so long, and twice as long after each further one.
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 5, 300


class InputsHeldBack(InputError):
    """A refresh has ended, but without some of its input."""


def refresh(
    spark: SparkSession,
    config: Config,
    follow: bool = False,
    until: datetime | None = None,
    accept: bool = False,
) -> Summary:
    if follow and (until or accept):
        raise InputError("--follow takes neither --until nor --accept: give them to one refresh")
    end = end_of_refresh(config, until)
    if follow:
        _follow(spark, config)
        return Summary()
    # Where files are held back, those are meant, and not whatever has arrived since.
    held = [file.path for file in State.load(Warehouse(config.warehouse)).held_back if accept]
    return refresh_once(spark, config, end, held, accepts_all=accept and not held)


def end_of_refresh(config: Config, until: datetime | None) -> int:
    end = instant_of(until, config.timezone) if until else now()
    if end > now():
        raise InputError(f"--until {until} lies in the future")
    return end


def embed_new_ads(spark: SparkSession, config: Config, accept: bool = False) -> Summary:
    """Read the catalogue alone, and leave the cutoff where it is."""
    with writing(spark, config) as state:
        live = state.require_live()
        require_same_inputs(config, live)
        catalogue = [part for part in config.inputs() if part.table in ("ads", "placements")]
        summary = ingest(spark, config, catalogue, accept)
        summary += advance(Target.of(spark, config, state, live), state)
    if state.warehouse.table("embeddings").path not in summary.outputs:
        summary.notes.append("No ad is new or edited.")
    return summary + Summary(notes=text_model_notes(config, live))


def refresh_once(
    spark: SparkSession,
    config: Config,
    until: int,
    accepted: Collection[str] = (),
    accepts_all: bool = False,
) -> Summary:
    """The inputs at the `accepted` paths are taken although they look broken."""
    with committing_to(spark, config) as state:
        target = Target.of(spark, config, state, state.require_live())
        require_same_inputs(config, target.manifest)
        summary = take_in(spark, config, state, accepted, accepts_all)
        cutoff, is_whole = cutoff_at(target, until), not config.refresh.is_frequent
        target = replace(target, cutoff=cutoff, until=until, is_whole=is_whole)
        summary += advance(target, state, measures=True)
    if lines := [f"{held.path} is held back: {held.reason}" for held in state.held_back]:
        lines.append(
            "All other input has been refreshed. `gace accept CONFIG PATH` takes one held-back "
            "input alone."
        )
        raise InputsHeldBack("\n".join([*lines, "", str(summary)]))
    return summary


def _follow(spark: SparkSession, config: Config) -> None:
    """Keep refreshing. Return only on the embedded engine, when the process must start anew."""
    refreshes_left = memory_limit.REFRESHES_PER_PROCESS if is_embedded(spark) else math.inf
    schedule = Schedule.of(config)
    seen = None
    retry_seconds = FIRST_RETRY_SECONDS
    State.load(Warehouse(config.warehouse)).require_live()
    pause = np.clip(
        (schedule.every or DAY) / SECOND / LOOKS_PER_INTERVAL, FEWEST_SECONDS, MOST_SECONDS
    )
    log.info("Following the inputs, with a refresh every %s", config.refresh.every)
    while refreshes_left:
        started = now()
        try:
            inputs = [
                schedule.cutoff(np.array([started]))[0],
                *map(change_markers, config.inputs()),
            ]
            if inputs != seen:
                refreshes_left -= 1
                log.info("%s", refresh_once(spark, config, started))
                log.info("The refresh took %.1f s", (now() - started) / SECOND)
        except InputsHeldBack as error:
            log.error("gace: %s", error)
        except Exception as error:
            _report(spark, config, error, retry_seconds)
            sleep(retry_seconds)
            # Nothing can succeed once Spark itself has gone, so this error ends the job.
            spark.range(0).count()
            retry_seconds = min(2 * retry_seconds, LONGEST_RETRY_SECONDS)
            continue
        seen, retry_seconds = inputs, FIRST_RETRY_SECONDS
        due = int(schedule.next_cutoff(np.array([started - schedule.delay]))[0]) + schedule.delay
        sleep(np.clip((due - now()) / SECOND, 0, pause if refreshes_left else 0))


def _report(spark: SparkSession, config: Config, error: Exception, retry_seconds: int) -> None:
    message = "gace: the refresh failed, and is tried again in %d s: %s"
    full_disk = full_disk_message(error)
    needs_traceback = not (full_disk or isinstance(error, InputError))
    log.error(message, retry_seconds, full_disk or error, exc_info=needs_traceback)
    # The warehouse may be just what cannot be reached.
    with suppress(Exception), committing_to(spark, config) as state:
        note_failure(state, config, f"{type(error).__name__}: {error}".splitlines()[0])
