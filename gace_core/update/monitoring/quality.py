"""Holds the served scores against the log as it is now, into `quality` and the calibration."""

from dataclasses import replace
from datetime import date, timedelta
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType
from scipy.special import expit, logit

from gace_core import storage
from gace_core.model.arrays import to_numpy
from gace_core.model.live.calibration import CELL_SUMS, EARLIER_DAYS, Calibration, Cell, cell_sums
from gace_core.model.measures import NO_GROUP, Scored, measure
from gace_core.spark.local_rows import from_arrow
from gace_core.spark.progress import Summary
from gace_core.spark.tasks import map_groups
from gace_core.spark.timeline import local_day
from gace_core.spark.visitors import user_group
from gace_core.storage.formats import fingerprint
from gace_core.update.monitoring.alerts import alerts_in, outage_alerts, recent_quality
from gace_core.update.monitoring.page import PAGE_FILE, render_page
from gace_core.update.monitoring.served import is_score_of, scores_of
from gace_core.update.target import Target
from gace_core.warehouse.log_rows import is_excess, known_between
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import schema_of
from gace_core.warehouse.versions import base_version_of, finished_versions

CELL = ["day", "page_id", "ads"]


def update_quality(target: Target, state: State, first_changed: date) -> Summary:
    """Measure the days whose rows or scores have changed, and fit the calibration anew."""
    spark, warehouse, summary = target.spark, target.warehouse, Summary()
    table, scores = warehouse.table("quality"), warehouse.table("served_scores")

    def inputs() -> str:
        states = warehouse.states("served_scores", "impressions", "quality")
        return fingerprint(target.manifest.base_version, states)

    if not scores.exists() or state.done.get("quality") == inputs():
        return summary
    oldest, newest = scores.read(spark).agg(F.min("day"), F.max("day")).collect()[0]
    newly_scored = local_day(state.cutoff - target.manifest.period, target.config.timezone)
    lately = (newest or date.max) - timedelta(EARLIER_DAYS)
    has_cells = state.done.get("calibration") == target.manifest.base_version
    first = min(first_changed, newly_scored, date.max if has_cells else lately)
    # Nights delete old scores, and the figures of their days then stay as they are.
    first = max(first, oldest or date.max)
    measured = _cells(target, first).toArrow()
    rows, has_click_rate = from_arrow(spark, measured), not target.config.impressions.negatives
    if not has_click_rate:
        rows = rows.withColumns(dict.fromkeys(["predicted", "calibration"], F.lit(None)))
    is_corrected = has_click_rate and target.manifest.live_statistics
    cells = [cell for cell in state.calibration_cells if cell[0] < first] + _raw_sums(measured)
    state.calibration_cells = [cell for cell in cells if is_corrected and cell[0] >= lately]
    state.calibration = Calibration.of(state.calibration_cells)
    table.replace(rows.coalesce(1), where=f"day >= DATE '{first}'")
    quality, page = recent_quality(warehouse), f"{warehouse.root}/{PAGE_FILE}"
    if len(quality):
        storage.write_bytes(
            page, render_page(quality, outage_alerts(state, target.config.timezone)).encode()
        )
        summary.wrote(table.path, f"through {quality['day'].max()}, drawn in {page}")
    else:
        storage.remove_folder(page)
    summary.notes += [f"WARNING: {alert.text} {alert.advice}" for alert in alerts_in(quality)]
    state.done |= {"quality": inputs(), "calibration": target.manifest.base_version}
    return summary


def daily_shifts(target: Target) -> DataFrame | None:
    """Return day, page_id and the `shifts` that would have calibrated each day since training.

    A warm start inherits the calibration. With these in its offsets, it does not learn them again.
    """
    manifest, config = target.manifest, target.config
    is_corrected = manifest.live_statistics and not config.impressions.negatives
    if not (is_corrected and target.warehouse.table("served_scores").exists()):
        return None
    cells = _cells(target, local_day(manifest.ctr_trained_until, config.timezone)).toArrow()
    rows = [
        {"day": day, "page_id": page, "shifts": shifts}
        for day, of_day in groupby(_raw_sums(cells), lambda cell: cell[0])
        for page, shifts in Calibration.of(list(of_day)).shifts.items()
    ]
    return F.broadcast(target.spark.createDataFrame(pa.Table.from_pylist(rows))) if rows else None


def _raw_sums(cells: pa.Table) -> list[Cell]:
    return sorted(
        (row["day"], row["page_id"], row["ads"], [row[f"raw_{name}"] for name in CELL_SUMS])
        for row in cells.to_pylist()
        if row["raw_rows"]
    )


def _cells(target: Target, first: date) -> DataFrame:
    """Return the rows of `quality` from a day on, and as `raw_…` the sums for the calibration.

    Those are over the uncorrected scores of the versions that share the live one's calibration.
    """
    warehouse, base = target.warehouse, target.manifest.base_version
    later = (name for name in finished_versions(warehouse) if name >= base)
    related = [name for name in later if base_version_of(warehouse, name) == base]
    log = target.log(first)
    scores = scores_of(log, first, target)
    joined = log.join(scores, is_score_of(scores, log), "left").drop(scores["day"])
    rows = joined.where(F.isnotnull("score")).select(
        *("day", "page_id", "score", "shift", "click", "impressions", "weight", "exposure"),
        "model_version",
        F.when(F.col("is_warm"), "old").otherwise("new").alias("ads"),
        user_group().alias("user"),
        F.xxhash64("ad_id").alias("ad"),
        is_excess().alias("is_excess"),
    )
    start, period = (
        target.manifest.trained_until + target.manifest.period + 1,
        target.manifest.period,
    )
    end = target.cutoff if target.config.refresh.is_live else target.until
    due = joined.where(
        F.isnotnull("score") | known_between(start, end, period, target.config.timezone)
    )
    missed = F.sum(F.when(F.isnull("score"), F.col("impressions")).otherwise(0)) / F.sum(
        "impressions"
    )
    schema = ", ".join([schema_of("quality").ddl, *(f"raw_{name} double" for name in CELL_SUMS)])
    types = to_arrow_schema(StructType.fromDDL(schema))  # type: ignore[arg-type]

    def summed(part: pa.Table) -> pa.Table:
        excess, labels = (
            part.filter(part["is_excess"]),
            {name: part[name][0].as_py() for name in CELL},
        )
        newest, part = (
            max(part["model_version"].unique().to_pylist()),
            part.filter(pc.invert(part["is_excess"])),
        )
        names = ("score", "click", "impressions", "weight", "user", "ad", "exposure")
        served = Scored(
            **{n: to_numpy(part[n]) for n in names}, request=np.full(len(part), NO_GROUP)
        )
        raw = replace(served, score=expit(logit(served.score) - to_numpy(part["shift"])))
        versions = to_numpy(part["model_version"])
        sums, raw_sums = cell_sums(served), cell_sums(raw.take(np.isin(versions, related)))
        cell = labels | {
            "excess_rows": len(excess),
            "excess_clicks": to_numpy(excess["click"]).sum(),
        }
        cell |= dict(zip(CELL_SUMS, sums, strict=True)) | measure(served)
        cell |= {f"raw_{name}": total for name, total in zip(CELL_SUMS, raw_sums, strict=True)}
        cell |= {"click_error": cell["variance"] ** 0.5, "model_version": newest}
        return pa.Table.from_pylist([cell], types)

    cells = map_groups(rows, CELL, summed, schema).drop("left_out")
    return cells.join(due.groupBy("day").agg(missed.alias("left_out")), "day")
