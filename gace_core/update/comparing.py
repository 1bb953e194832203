"""Compares the real results with the served scores, for the corrections and the alerts.

Each day's cells lie in a layer of their own, so only the days that have changed are read again.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from datetime import date, timedelta
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.model.arrays import record_batch, to_arrow, to_numpy
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.band_shifts import BAND_DAYS
from gace_core.model.live.cells import Cells
from gace_core.model.live.comparison import DAYS, compared
from gace_core.model.live.corrections import EPOCH, Change, Corrections, shifted
from gace_core.model.live.slices import (
    BANDED,
    OF_PAGES,
    attributes_of,
    columns_with,
    hashes_in,
    places_of,
)
from gace_core.model.live.statistics import AD, PAGE
from gace_core.model.measures import NO_GROUP, Scored
from gace_core.spark.tasks import map_groups, results_of
from gace_core.spark.timeline import local_day, midnight
from gace_core.spark.visitors import user_group
from gace_core.storage.blocks import Block
from gace_core.update.ad_layers import AdFiles, with_ad_columns
from gace_core.update.block_layers import finished_layer, new_layer_name
from gace_core.update.job import Job
from gace_core.update.monitoring.served import is_score_of, scored_clicks, scores_of
from gace_core.update.target import Target
from gace_core.warehouse.log_rows import clicks_before, is_excess
from gace_core.warehouse.state import Compared, State
from gace_core.warehouse.tables import day_of
from gace_core.warehouse.versions import base_version_of, finished_versions

CELLS_FILE, BANDS_FILE = "cells.arrow", "bands.arrow"


def reads(job: Job) -> object:
    tables = job.target.warehouse.states("served_scores", "impressions", "outcomes", "outages")
    return [tables, job.target.cutoff, job.target.manifest.delay]


def compare_clicks(job: Job) -> None:
    target = job.target
    if not (last := _last_day(job)) or target.config.impressions.negatives:
        return
    first, is_known = last - timedelta(BAND_DAYS - 1), job.served.has_cells(CLICK)
    since = max(first, job.state.measured.pending_from or date.max) if is_known else first
    if since == date.max:
        return
    log = target.log(since).where(~is_excess())
    if target.manifest.live_statistics:
        log = log.withColumn("click", clicks_before(target.cutoff))
    scores = scores_of(log, midnight(since, target.config.timezone), target).drop("time")
    rows = log.join(scores, is_score_of(scores, log)).drop(scores["day"])
    _compare(job, CLICK, rows, (since, last), target.layers_folder)


def compare_conversions(job: Job, folder: str | None = None) -> None:
    """Each refresh lets the clicks of the last DAYS mature. Earlier days then stay as they are."""
    if not (last := _last_day(job)):
        return
    since = last - timedelta((DAYS if job.served.has_cells(CONVERSION) else BAND_DAYS) - 1)
    if rows := scored_clicks(job.target, since):
        _compare(job, CONVERSION, rows, (since, last), folder or job.target.layers_folder)


def inherited_corrections(target: Target, state: State, label: Label) -> Corrections | None:
    """Return the corrections that the live version, or a warm start of it, would be served with.

    Under wrong delays young clicks seem to fail. Better delays must not inherit that correction.
    """
    if label == CLICK or target.manifest.delay == state.require_live().delay:
        return state.corrections_of(target.manifest, label)
    with ExitStack() as cleanup:
        folder = target.warehouse.scratch(new_layer_name("cells"))
        cleanup.callback(storage.remove_folder, folder)
        job = Job.begin(target, state, cleanup, is_live=False)
        job.served.compared = {}
        compare_conversions(job, folder)
        return job.served.compared.get(label, Compared()).corrections


def _last_day(job: Job) -> date | None:
    """Return the last of the days that are compared, or None if nothing has been scored."""
    target = job.target
    last = local_day(target.scored_until - target.manifest.period - 1, target.config.timezone)
    days = [day for day in map(day_of, job.logs[CLICK].snapshot.files) if day <= last]
    has_scores = target.manifest.ctr and target.warehouse.table("served_scores").exists()
    return max(days) if days and has_scores else None


def _compare(
    job: Job, label: Label, rows: DataFrame, period: tuple[date, date], folder: str
) -> None:
    """The scored rows are those of the period. The days before it keep their cells."""
    target, (since, last) = job.target, period
    live = target.manifest.statistics_of(label)
    attributes, ads = attributes_of(live), AdFiles.of(job.served.ads, target)

    def described(part: pa.Table) -> pa.Table:
        return with_ad_columns(part, ads.load(), live.plain()) if live else part

    rows = rows.where(F.col("model_version").isin(_related_versions(target))).select(
        "day",
        "ad_id",
        PAGE,
        "score",
        "shift",
        "click",
        "impressions",
        "weight",
        "exposure",
        # Scores from before format 5 have no standing.
        F.expr("coalesce(standing, int(is_warm)) AS standing"),
        F.isnotnull("standing").alias("has_standing"),
        user_group().alias("user"),
        F.xxhash64("ad_id").alias("ad"),
        F.lit(NO_GROUP).alias("request"),
    )
    write = partial(_write_cells, folder, described, attributes)
    written = map_groups(rows, ["day"], write, "day date, name string, entries bigint").collect()
    former = job.served.compared.get(label, Compared())
    days = {day: layer for day, layer in former.days.items() if day < since}
    days |= {row.day: finished_layer(folder, row.name, row.entries)[0] for row in written}
    days = {day: days[day] for day in sorted(days) if (last - day).days < BAND_DAYS}
    folders = {day: f"{folder}/{layer.name}" for day, layer in days.items()}
    stale_days = [day.toordinal() - EPOCH for day in job.state.stale_days]
    fitted = partial(_fitted, attributes, stale_days, former.corrections.remembered)
    fit = results_of(target.spark, [folders], fitted)[0] if days else former.emptied()
    job.served.compared[label] = fit.model_copy(update={"days": days})


def _related_versions(target: Target) -> list[str]:
    """A warm start shares the corrections of its base version."""
    warehouse, base = target.warehouse, target.manifest.base_version
    later = (name for name in finished_versions(warehouse) if name >= base)
    return [name for name in later if base_version_of(warehouse, name) == base]


def _write_cells(
    folder: str,
    described: Callable[[pa.Table], pa.Table],
    attributes: Sequence[str],
    part: pa.Table,
) -> pa.Table:
    part = described(part)
    day = part["day"][0].as_py()
    name = new_layer_name("cells")
    served = Scored.of(part)
    uncorrected = shifted(served.score, -to_numpy(part["shift"]))
    hashes = hashes_in(part, attributes)
    places = places_of(to_numpy(part["standing"]), uncorrected, hashes, attributes)
    rows = replace(served, score=uncorrected)
    cells, members = Cells.of_day(day.toordinal() - EPOCH, rows, places, served.score)
    stored = part.select([PAGE, AD, *attributes]).take(members)
    for column, numbers in vars(cells).items():
        stored = stored.append_column(column, to_arrow(numbers))
    storage.write_batch(f"{folder}/{name}/{CELLS_FILE}", stored.combine_chunks().to_batches()[0])
    if to_numpy(part["has_standing"]).all():
        storage.write_batch(f"{folder}/{name}/{BANDS_FILE}", record_batch(vars(cells.by_bands())))
    return pa.table({"day": [day], "name": [name], "entries": [len(stored)]})


def _fitted(
    attributes: Sequence[str],
    stale_days: list[int],
    remembered: list[Change],
    folders: Mapping[date, str],
) -> Compared:
    recent = (folder for day, folder in folders.items() if (max(folders) - day).days < DAYS)
    stored = pa.Table.from_batches(Block.mapped(f"{folder}/{CELLS_FILE}").rows for folder in recent)
    paths = filter(storage.exists, (f"{folder}/{BANDS_FILE}" for folder in folders.values()))
    cells, by_bands = _as_cells(stored), [_as_cells(Block.mapped(path).rows) for path in paths]

    def with_value(change: Change) -> Change:
        if change.column in BANDED:
            return change
        hashes = cells.places[:, columns_with(attributes).index(change.column)]
        names = stored[PAGE if change.column in OF_PAGES else change.column]
        value = names[int(np.argmax(hashes == np.uint64(change.low)))].as_py()
        return change.model_copy(update={"value": value})

    fit = compared(cells, by_bands, attributes, stale_days, remembered)
    corrections = fit.model_copy(update={"changes": list(map(with_value, fit.changes))})
    return Compared(corrections=corrections, bands=cells.bands() if by_bands else [])


def _as_cells(stored: pa.Table | pa.RecordBatch) -> Cells:
    return Cells(*(to_numpy(stored[field.name]) for field in fields(Cells)))
