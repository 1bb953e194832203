"""Keeps `embedding_history` and `embeddings` up to date."""

from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from functools import reduce

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.batch.as_of import DAILY, REFRESH
from gace_core.model.live.clock import DAY, SECOND, Schedule
from gace_core.spark.caching import cached, ids_of
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import days_from, local_day
from gace_core.storage.formats import fingerprint
from gace_core.update.changed_vectors import ChangedVectors, changed_vectors
from gace_core.update.history import VectorHistory, without_edges
from gace_core.update.log_changes import Changes
from gace_core.update.target import Target
from gace_core.update.window import current_statistics, window_statistics
from gace_core.warehouse.state import State
from gace_core.warehouse.versions import base_version_of


def stored_vectors(target: Target, state: State) -> DataFrame:
    """Return a version's rows of `embeddings`: the table itself if it is to be trusted.

    The history stands in for a version that is not live, and after a job that was killed.
    """
    if not _is_in_table(target, state):
        return VectorHistory.of(target).in_force()
    rows = target.warehouse.table("embeddings").read(target.spark)
    return rows.withColumn("model_version", F.lit(target.manifest.version))


def update_vectors(state: State, changes: Changes, forgets: bool) -> Summary:
    """Write `embedding_history` and then `embeddings`."""
    target, summary = changes.target, Summary()
    warehouse, manifest = target.warehouse, target.manifest

    def of_all_ads() -> str:
        """Return a fingerprint of what may change the vector of any ad."""
        tables = [warehouse.states("placements", "ad_stats"), warehouse.vector_tables()]
        settings = [str(target.night), target.config.nightly.warm_after, str(state.page_rates)]
        return fingerprint(manifest.version, settings, tables)

    def inputs() -> str:
        return fingerprint(of_all_ads(), target.cutoff, warehouse.states("impressions", "ads"))

    if state.done.get("vectors") == inputs() and not forgets:
        return summary
    history = _after_missed_nights(target, state)
    table, is_in_table = warehouse.table("embeddings"), _is_in_table(target, state)
    before = stored_vectors(target, state) if is_in_table else history.in_force()
    with step("Embedding new, edited and shown ads"), ExitStack() as cleanup:
        can_go_on = state.done.get("vectors_of_all_ads") == of_all_ads() and not forgets
        among = _touched_ads(state, changes, cleanup) if can_go_on else None
        statistics = current_statistics(target, state, among)
        changed = changed_vectors(
            history, before, statistics, cleanup, forgets=forgets, among=among
        )
        _record(history, before, changed, REFRESH if target.night == state.night else DAILY)
        lines = [str(changed)] if changed.total else []
        if not (is_in_table and manifest.version == state.live):
            lines.insert(0, f"every ad's vector, version {manifest.version}")
            table.replace(changed.applied_to(before))
        elif changed.total > changed.new:
            table.replace(changed.applied_to(before))
        elif changed.new:
            table.append(changed.rows)
        if lines:
            summary.wrote(table.path, *lines)
    state.embedded_files = warehouse.table("ads").files()
    state.done |= {
        "vectors": inputs(),
        "vectors_of_all_ads": of_all_ads(),
        "vector_tables": warehouse.vector_tables(),
    }
    return summary


def _touched_ads(state: State, changes: Changes, cleanup: ExitStack) -> DataFrame | None:
    """Return the ads whose rows in the log or the catalogue may have changed, if files tell."""
    target, had = changes.target, set(state.embedded_files)
    table = target.warehouse.table("ads")
    has = set(table.files())
    # A booking takes effect by the mere lapse of time, and a rewritten catalogue touches all ads.
    has_bookings = target.manifest.configuration.placements is not None
    if has_bookings or not changes.before or not had <= has:
        return None
    ads = changes.touched("ad_id").union(changes.listed(has - had).select("ad_id"))
    return ids_of(cached(ads.distinct(), cleanup))


def _is_in_table(target: Target, state: State) -> bool:
    return (
        state.live is not None
        and state.done.get("vector_tables") == target.warehouse.vector_tables()
        and base_version_of(target.warehouse, state.live) == target.manifest.base_version
    )


def _after_missed_nights(target: Target, state: State) -> VectorHistory:
    """Give the history the vectors of the midnights that no update has met."""
    history, is_live = VectorHistory.of(target), state.live == target.manifest.version
    first = local_day(history.last or history.start, target.config.timezone)
    first = max(first, state.night + timedelta(1)) if state.night and is_live else first
    for day in days_from(first, target.night - timedelta(1)) if target.night else []:
        with step(f"Catching up on {day}"), ExitStack() as cleanup:
            then = replace(history, target=replace(target, night=day, cutoff=0))
            before, statistics = history.in_force(), window_statistics(then.target)
            # The text that an edited ad had on that day is gone, so its older row stands.
            changed = changed_vectors(then, before, statistics, cleanup, takes_edits=False)
            _record(then, before, changed, DAILY)
        history = VectorHistory.of(target)
    return history


def _record(history: VectorHistory, before: DataFrame, changed: ChangedVectors, kind: str) -> None:
    """A new ad's prior holds no click, and so also serves its rows from before this update."""
    parts, valid_from = [], _valid_from(history)
    if history.last is None:
        parts.append(history.cold_rows(without_edges(before), history.start))
        parts.append(history.changed_rows(before.where("is_warm"), REFRESH, history.start))
    if changed.moved:
        rows = changed.rows.where("_has_moved")
        if changed.new:
            parts.append(history.cold_rows(rows.where("_is_new"), history.start))
        parts.append(history.cold_rows(rows.where("_is_placed AND NOT _is_new"), valid_from))
        parts.append(history.changed_rows(rows.where("is_warm OR NOT _is_new"), kind, valid_from))
    if parts:
        history.target.warehouse.table("embedding_history").append(reduce(DataFrame.union, parts))


def _valid_from(history: VectorHistory) -> int:
    """Return the time of the update's refresh or night, or a later one if that has its rows."""
    target, schedule = history.target, Schedule.of(history.target.config)
    scheduled = max(target.cutoff + schedule.delay, target.window_end)
    if history.last is None or scheduled > history.last:
        return max(scheduled, history.start + 1)
    following = target.window_end + DAY
    if schedule.every:
        following = int(schedule.next_cutoff(np.array([target.cutoff]))[0]) + schedule.delay
    return max(history.last + 1, min(target.until, following - SECOND))
