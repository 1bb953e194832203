"""Scores the rows that a refresh is about to count, with what was served while they happened."""

from contextlib import ExitStack
from datetime import date, timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core.model.live.clock import DAY
from gace_core.model.rankers.behaviour import reads_behaviour
from gace_core.spark.caching import cached, can_broadcast, ids_of, only
from gace_core.spark.progress import step
from gace_core.spark.timeline import local_day
from gace_core.update.changed_vectors import with_missing_ads
from gace_core.update.scorers import served_scorer
from gace_core.update.target import Target
from gace_core.update.vectors import stored_vectors
from gace_core.warehouse.log_rows import known_between, log_rows
from gace_core.warehouse.scope import draw
from gace_core.warehouse.state import State

# Of more, a sample is scored. One task measures a page's day.
MOST_ROWS_PER_DAY = 5_000_000
# A late click gives its impression its own time, which may lie on another day.
MOST_DAYS_MOVED = timedelta(3)


def score_served(target: Target, state: State, end: int) -> None:
    """Score the rows that became known since the last update. A row keeps its first score."""
    spark, config, live = target.spark, target.config, target.manifest
    served, table = Target.of(spark, config, state, live), target.warehouse.table("served_scores")
    start = max(served.cutoff, live.ctr_trained_until + live.period + 1)
    # A frozen model knows the clicks that its vectors hold.
    start = start if live.live_statistics else max(start, served.window_end)
    # Rows in an outage are scored too, so that they can be measured once it is accepted.
    first = local_day(start - live.period, config.timezone)
    stored = log_rows(target.warehouse.table("impressions").read(spark, first), config.impressions)
    rows = (
        target.as_trained(stored)
        .drop("repeat")
        .where(known_between(start, end, live.period, config.timezone))
    )
    if end <= start or not (count := rows.count()):
        return
    rows = rows.withColumn("instant", F.unix_micros("time"))
    rows = rows.where(draw(0, "identity") < MOST_ROWS_PER_DAY * (end - start) / DAY / count)
    if table.exists():
        scores = scores_of(rows, first, target)
        rows = rows.join(scores, is_score_of(scores, rows), "anti")
    with step("Measuring what was served"), ExitStack() as cleanup:
        rows = cached(rows.dropDuplicates(["identity"]), cleanup)
        if rows.isEmpty():
            return
        needed = shown = rows.select("ad_id").distinct()
        if reads_behaviour(live.require_ctr().settings.model):
            past = only(target.log(), ids_of(rows.select("user_id").distinct(), "user_id"))
            needed = cached(shown.union(past.select("ad_id")).distinct(), cleanup)
        vectors = cached(only(stored_vectors(served, state), ids_of(needed)), cleanup)
        vectors = cached(with_missing_ads(vectors, shown, target), cleanup)
        scorer = served_scorer(served, state, cleanup, vectors)
        scored = scorer.scored(rows, ["identity", "day", "is_warm"], start)
        table.append(
            scored.withColumn("model_version", F.lit(live.version)),
            ["conversion"] if live.conversions else [],
        )


def scores_of(rows: DataFrame, first: date, target: Target) -> DataFrame:
    """Return the scores that may belong to rows from that day on."""
    # Any other identity holds the row's time.
    can_move = target.config.impressions.columns.impression_id
    scores = target.warehouse.table("served_scores").read(rows.sparkSession)
    scores = scores.where(F.col("day") >= (first - MOST_DAYS_MOVED if can_move else first))
    if not can_move or not can_broadcast(rows.count()):
        return scores
    # The scores of the earlier days then need no shuffle.
    identities = F.broadcast(rows.selectExpr("identity AS _wanted"))
    return scores.join(identities, F.expr("identity = _wanted"), "semi")


def is_score_of(scores: DataFrame, rows: DataFrame) -> Column:
    days_moved = F.abs(F.date_diff(rows["day"], scores["day"]))
    return (scores["identity"] == rows["identity"]) & (days_moved <= MOST_DAYS_MOVED.days)
