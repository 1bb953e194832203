"""Holds the served scores against the log as it is now, into `quality`."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from gace_core import storage
from gace_core.model.arrays import to_numpy
from gace_core.model.labels import CLICK
from gace_core.model.live import comparison
from gace_core.model.live.clock import DAY, Schedule
from gace_core.model.measures import NO_GROUP, Scored, expected_clicks, measure
from gace_core.spark.local_rows import from_arrow
from gace_core.spark.progress import Summary
from gace_core.spark.tasks import map_groups
from gace_core.spark.timeline import local_day, midnight
from gace_core.spark.visitors import user_group
from gace_core.update.job import Job
from gace_core.update.monitoring.alerts import current_alerts, miss_alerts, recent_quality
from gace_core.update.monitoring.page import PAGE_FILE, render_page
from gace_core.update.monitoring.served import is_score_of, scores_of
from gace_core.update.target import Target
from gace_core.warehouse.log_rows import is_excess, known_between
from gace_core.warehouse.state import Compared, Measured
from gace_core.warehouse.tables import day_of, schema_of

CELL = ["day", "page_id", "ads"]


def note_unmeasured_rows(job: Job) -> None:
    """Remember the first day whose rows or scores the job has changed."""
    target = job.target
    measured = job.state.measured
    changes = job.logs[CLICK]
    days = {*changes.days, *filter(None, [measured.pending_from])}
    # A frozen model's rows are scored as they come, and not by the cutoff.
    if not target.manifest.live_statistics and job.state.cutoff:
        days.add(local_day(job.state.cutoff, target.config.timezone))
    measured.pending_from = min(days, default=None)


def is_due(job: Job) -> bool:
    """Tell whether a frequent refresh compares and measures the rows that have changed."""
    target, measured = job.target, job.state.measured
    log = job.logs[CLICK].snapshot
    if not (first := measured.pending_from):
        return False
    live, rows = target.manifest.live_statistics, log.where(lambda f: day_of(f.path) >= first).rows
    pause = comparison.pause_for(live.span) if live else comparison.LONGEST_PAUSE
    # Where refreshes are further apart than that, rows that come late need not wait for the next.
    last = measured.until if (Schedule.of(target.config).every or DAY) < pause else 0
    return comparison.is_due(target.cutoff, last, pause, rows, log.rows - measured.log_rows)


def reads(job: Job) -> object:
    return job.target.warehouse.states("served_scores", "impressions", "quality")


def update_quality(job: Job) -> Summary:
    """Measure the days whose rows or scores have changed."""
    target = job.target
    state = job.state
    summary = Summary()
    spark = target.spark
    warehouse = target.warehouse
    pending_from = state.measured.pending_from
    table, scores = warehouse.table("quality"), warehouse.table("served_scores")
    state.measured = Measured(until=target.cutoff, log_rows=job.logs[CLICK].snapshot.rows)
    if not scores.exists():
        return summary
    oldest = scores.read(spark).agg(F.min("day")).collect()[0][0]
    # Nights delete old scores, and the figures of their days then stay as they are.
    first = max(pending_from or date.max, oldest or date.max)
    if first == date.max:
        return summary
    rows = from_arrow(spark, _cells(target, first).toArrow())
    if target.config.impressions.negatives:
        rows = rows.withColumns(dict.fromkeys(["predicted", "calibration"], F.lit(None)))
    table.replace(rows.coalesce(1), where=f"day >= DATE '{first}'")
    summary.wrote(table.path, f"from {first}")
    return summary


def reads_alerts(job: Job) -> object:
    tables = job.target.warehouse.states("quality", "outages")
    return [tables, miss_alerts(job.state), job.target.cutoff]


def report_alerts(job: Job) -> Summary:
    """Draw `quality` under the alerts, and repeat those that no earlier step has printed."""
    warehouse, summary = job.target.warehouse, Summary()
    quality, page = recent_quality(warehouse), f"{warehouse.root}/{PAGE_FILE}"
    alerts = current_alerts(job.state, quality, job.target.config.timezone)
    if len(quality):
        bands = job.served.compared.get(CLICK, Compared()).bands
        storage.write_bytes(page, render_page(quality, alerts, bands).encode())
        summary.wrote(page, f"through {quality['day'].max()}")
    else:
        storage.remove_folder(page)
    summary.notes += [f"WARNING: {a.text} {a.advice}" for a in alerts if a.kind != "outage"]
    return summary


def _cells(target: Target, first: date) -> DataFrame:
    """Return the rows of `quality` from a day on."""
    log = target.log(first)
    scores = scores_of(log, midnight(first, target.config.timezone), target).drop("time")
    joined = log.join(scores, is_score_of(scores, log), "left").drop(scores["day"])
    rows = joined.where(F.isnotnull("score")).select(
        "day",
        "page_id",
        "score",
        "click",
        "impressions",
        "weight",
        "exposure",
        "model_version",
        F.when(F.col("is_warm"), "old").otherwise("new").alias("ads"),
        user_group().alias("user"),
        F.xxhash64("ad_id").alias("ad"),
        is_excess().alias("is_excess"),
    )
    start = target.manifest.trained_until + target.manifest.period + 1
    period = target.manifest.period
    end = target.scored_until
    due = joined.where(
        F.isnotnull("score") | known_between(start, end, period, target.config.timezone)
    )
    missed = F.sum(F.when(F.isnull("score"), F.col("impressions")).otherwise(0)) / F.sum(
        "impressions"
    )
    schema = schema_of("quality").ddl
    types = to_arrow_schema(StructType.fromDDL(schema))  # type: ignore[arg-type]

    def summed(part: pa.Table) -> pa.Table:
        excess = part.filter(part["is_excess"])
        labels = {name: part[name][0].as_py() for name in CELL}
        newest = max(part["model_version"].unique().to_pylist())
        part = part.filter(pc.invert(part["is_excess"]))
        names = ("score", "click", "impressions", "weight", "user", "ad", "exposure")
        served = Scored(
            **{n: to_numpy(part[n]) for n in names}, request=np.full(len(part), NO_GROUP)
        )
        cell = labels | {
            "excess_rows": len(excess),
            "excess_clicks": to_numpy(excess["click"]).sum(),
        }
        predicted, error = expected_clicks(served)
        cell |= measure(served)
        cell |= {"predicted": predicted, "click_error": error, "model_version": newest}
        return pa.Table.from_pylist([cell], types)

    cells = map_groups(rows, CELL, summed, schema).drop("left_out")
    return cells.join(due.groupBy("day").agg(missed.alias("left_out")), "day")
