"""Scores the rows that a refresh is about to count, with what was served while they happened."""

from datetime import date, timedelta

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from gace_core.batch.served_scorer import ServedScorer
from gace_core.model.labels import CLICK
from gace_core.model.live.clock import DAY
from gace_core.model.live.comparison import DAYS
from gace_core.spark.caching import cached
from gace_core.spark.local_rows import planned_apart
from gace_core.spark.progress import step
from gace_core.spark.timeline import local_day
from gace_core.update.job import Job
from gace_core.update.target import Target
from gace_core.warehouse.file_caches import KeyIndex
from gace_core.warehouse.log_rows import known_between, log_rows
from gace_core.warehouse.outcome_rows import known_before
from gace_core.warehouse.scope import draw

# Of more, a sample is scored. One task measures a page's day.
MOST_ROWS_PER_DAY = 5_000_000
# A late click gives its impression its own time, which may lie on another day.
MOST_DAYS_MOVED = timedelta(3)
SCORES = KeyIndex("scores", "identity")
OF_CONVERSIONS = ("conversion", "conversion_shift", "conversion_standing")


def reads(job: Job) -> object:
    target = job.target
    tables = target.warehouse.states("impressions", "served_scores")
    return [target.manifest.version, tables, target.scored_until]


def score_served(job: Job) -> None:
    """Score the rows that became known since the last update. A row keeps its first score."""
    target = job.target
    config = job.target.config
    live = job.target.manifest
    start = Target.of(target.spark, config, job.state, live).scored_from
    end, changes = target.scored_until, job.logs[CLICK]
    files = changes.snapshot.between(start - live.period, end - live.period)
    if end <= start or not files.files:
        return
    _note_stale_days(job, start, end)
    # Rows in an outage are scored too, so that they can be measured once it is accepted.
    rows = target.as_trained(log_rows(changes.read(files), config.impressions)).drop("repeat")
    rows = rows.where(known_between(start, end, live.period, config.timezone))
    if files.rows > (most := MOST_ROWS_PER_DAY * (end - start) / DAY):
        rows = rows.where(draw(0, "identity") < most / max(rows.count(), 1))
    table = target.warehouse.table("served_scores")
    with step("Measuring what was served"):
        # On the embedded engine this takes a fraction of the time of `dropDuplicates`.
        place = F.row_number().over(Window.partitionBy("identity").orderBy("time"))
        rows = cached(rows.withColumn("_place", place).where("_place = 1"), job.cleanup)
        if table.exists():
            scores = scores_of(rows, start - live.period, target)
            rows = cached(rows.join(scores, is_score_of(scores, rows), "anti"), job.cleanup)
        if rows.isEmpty():
            return
        layers = (layer for layer in job.served.ads[::-1] if layer not in job.former.ads)
        scorer = ServedScorer(
            target.warehouse.exports,
            job.state.export,
            later_ads=[f"{target.layers_folder}/{layer.name}" for layer in layers],
            histories_until=None if live.live_statistics else start,
        )
        rows = rows.withColumn("instant", F.unix_micros("time"))
        scored = scorer.scored(rows, ["identity", "day", "time"], live, live.labels)
        scored = scored.dropna(subset="score").withColumn("model_version", F.lit(live.version))
        table.append(scored, list(OF_CONVERSIONS) if live.conversions else [])


def _note_stale_days(job: Job, start: int, end: int) -> None:
    """Between these times, one refresh has served several days, and learnt from none of them."""
    zone = job.target.config.timezone
    second, last = (local_day(at, zone) for at in (start + 3 * DAY // 2, end - DAY // 2))
    days = (last - timedelta(back) for back in range(DAYS))
    job.state.stale_days = sorted({*job.state.stale_days, *(d for d in days if d >= second)})[
        -DAYS:
    ]


def scored_clicks(target: Target, first: date) -> DataFrame | None:
    """Return the clicks from a day on as `known_before`, with their scores of conversions.

    A `score` is for one of a click's chances. The result is None if there are no such scores.
    """
    table = target.warehouse.table("served_scores")
    stored = table.column_names() if target.manifest.conversions and table.exists() else []
    if "conversion" not in stored:
        return None
    terms = target.manifest.require_conversions().terms
    scores = table.read(target.spark).dropna(subset="conversion")
    # Scores from before format 5 lack the other columns.
    scores = scores.select("*", *(F.lit(0).alias(n) for n in OF_CONVERSIONS if n not in stored))
    scores = scores.selectExpr(
        "identity",
        "day",
        "is_warm",
        "model_version",
        f"least(conversion / {terms.chances}, 1D) AS score",
        "coalesce(conversion_shift, 0D) AS shift",
        "int(conversion_standing) AS standing",
    )
    # The embedded engine would take seconds to plan the outages, the labels and the join together.
    clicks = planned_apart(target.outcomes().where(F.col("day") >= first))
    clicks = known_before(clicks, target.conversions_until, terms).where("exposure > 0")
    clicks = planned_apart(clicks)
    return clicks.join(scores, is_score_of(scores, clicks)).drop(scores["day"])


def scores_of(rows: DataFrame, since: int, target: Target) -> DataFrame:
    """Return the scores that may belong to these rows, of which none lies before `since`."""
    # Any other identity holds the row's time.
    can_move = target.config.impressions.columns.impression_id
    table = target.warehouse.table("served_scores")
    files = table.snapshot().between(
        since - (MOST_DAYS_MOVED.days + 1) * DAY * bool(can_move), None
    )
    return (
        SCORES.rows_like(rows, table, files)
        if files.files
        else table.read_files(target.spark, files)
    )


def is_score_of(scores: DataFrame, rows: DataFrame) -> Column:
    days_moved = F.abs(F.date_diff(rows["day"], scores["day"]))
    return (scores["identity"] == rows["identity"]) & (days_moved <= MOST_DAYS_MOVED.days)
