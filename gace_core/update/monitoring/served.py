"""Scores the rows that a refresh is about to count, with what was served while they happened."""

from contextlib import ExitStack
from dataclasses import replace

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core.batch.embedding import with_missing_ads
from gace_core.batch.scorer import Scorer
from gace_core.config import Config
from gace_core.model.live.clock import DAY
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.network import reads_behaviour
from gace_core.spark.caching import cached, ids_of
from gace_core.spark.progress import step
from gace_core.spark.timeline import local_day
from gace_core.train.ctr.shards import row_identity
from gace_core.update.log_changes import known_between, period_of
from gace_core.warehouse.live import live_rows
from gace_core.warehouse.log_rows import read_log
from gace_core.warehouse.scope import Scope, draw
from gace_core.warehouse.tables import Warehouse

# Of more, a sample is scored. One task measures a page's day.
MOST_ROWS_PER_DAY = 5_000_000


def score_served(spark: SparkSession, config: Config, live: Manifest, start: int, end: int) -> None:
    """The rows that became known from `start` to `end`. A row keeps its first score."""
    warehouse, period = Warehouse(config.warehouse), period_of(live)
    table = warehouse.table("served_scores")
    rows = read_log(spark, config).where(known_between(start, end, period, config.timezone))
    if not (count := rows.count()):
        return
    rows = rows.withColumns({"identity": row_identity(), "instant": F.unix_micros("time")})
    rows = rows.where(draw(0, "identity") < MOST_ROWS_PER_DAY * (end - start) / DAY / count)
    if table.exists():
        is_near = F.col("day") >= local_day(start - period, config.timezone)
        rows = rows.join(table.read(spark).where(is_near), "identity", "anti")
    with step("Measuring what was served"), ExitStack() as cleanup:
        rows = cached(rows.dropDuplicates(["identity"]), cleanup)
        if rows.isEmpty():
            return
        vectors, shown = live_rows(spark, warehouse, live), rows.select("ad_id").distinct()
        if not reads_behaviour(live.configuration["ctr"]["model"]):
            vectors = cached(vectors.join(ids_of(shown), "ad_id", "semi"), cleanup)
        scope = replace(Scope.production(config), cutoff=end)
        vectors = cached(with_missing_ads(vectors, shown, scope, live), cleanup)
        scored = Scorer.of(config, live, vectors, cleanup).scored(
            rows, ["identity", "day", "is_warm"], start
        )
        table.append(scored.withColumn("model_version", F.lit(live.version)))
