"""Each ad's recent results by page and day, from which `advise` works."""

from dataclasses import replace
from datetime import timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core.model.live.clock import DAY, Schedule
from gace_core.model.live.order_values import capped_in_sql
from gace_core.spark.tasks import Spread
from gace_core.spark.timeline import local_day, midnight
from gace_core.storage.formats import RECORD_WEEKS, WEEK_DAYS
from gace_core.update.target import Target
from gace_core.warehouse.log_rows import clicks_before, is_excess, known_between, log_rows
from gace_core.warehouse.outages import is_silent, stored_outages
from gace_core.warehouse.outcome_rows import fit_delay, known_before, outcome_rows
from gace_core.warehouse.tables import day_of

CELL = ["ad_id", "page_id", "day"]
# A refresh that comes more often than daily leaves a window of more rows to the next whole run.
MOST_ROWS_IN_REFRESH = 1_000_000


def can_wait(target: Target) -> bool:
    first = local_day(target.counted_until, target.config.timezone)
    first -= timedelta(_days(target))
    log = target.warehouse.table("impressions").snapshot()
    return log.between(midnight(first, target.config.timezone), None).rows > MOST_ROWS_IN_REFRESH


def totals_version(target: Target) -> list[object]:
    """Return what changes when the totals are due.

    Where refreshes come more often than daily, that is a new day or a change of an earlier one.
    """
    config = target.config
    warehouse = target.warehouse
    end = target.counted_until
    inputs: list[object] = [config.nightly.window_days]
    if config.impressions.has_totals or (Schedule.of(config).every or DAY) == DAY:
        return [*inputs, warehouse.states("impressions", "outcomes"), end]
    today = local_day(end, config.timezone)
    files = (
        file for name in ("impressions", "conversions") for file in warehouse.table(name).files()
    )
    earlier = [file for file in files if day_of(file) < today]
    return [*inputs, str(today), earlier, warehouse.states("outages")]


def total_rows(target: Target) -> DataFrame:
    """Return the log's last `nightly.window_days` before the cutoff, and the weeks before those."""
    spark = target.spark
    config = target.config
    manifest = target.manifest
    stored, end = target.warehouse.table("impressions").read(spark), target.counted_until
    last = local_day(end - manifest.period - 1, config.timezone)
    last = stored.where(F.col("day") <= last).agg(F.max("day")).collect()[0][0] or last
    is_recent = F.col("day").between(last - timedelta(_days(target) - 1), last)
    has_cost = config.impressions.columns.cost and "cost" in stored.columns
    cost = "cost" if has_cost else "double(null) AS cost"
    recent = stored.where(is_recent)
    recent = Spread.by_ad(recent.count())(recent)
    outages = stored_outages(target.warehouse)
    log = log_rows(recent, config.impressions, outages, [cost])
    log = log.where(~is_excess())
    log = log.where(known_between(None, end, manifest.period, config.timezone))
    totals = log.groupBy(*CELL).agg(
        _weighted("impressions").alias("impressions"),
        F.sum(F.col("weight") * clicks_before(end)).alias("clicks"),
        _weighted("cost").alias("cost"),
    )
    if not (manifest.conversions and target.warehouse.table("outcomes").exists()):
        return totals
    # Unlike a score in an auction, advice has no reason to stop waiting for a dead pixel.
    outages = [replace(one, end=max(one.end, end)) if is_silent(one) else one for one in outages]
    clicks = outcome_rows(target.warehouse.table("outcomes").read(spark), config, outages)
    clicks = clicks.where(is_recent)
    next_dawn = midnight(last + timedelta(1), config.timezone)
    conversions = _conversions(clicks, target, min(end, next_dawn))
    counts = [name for name in conversions.columns if name not in (*CELL, "doubt")]
    return totals.join(conversions, CELL, "left").fillna(0, counts)


def _conversions(clicks: DataFrame, target: Target, newest: int) -> DataFrame:
    """Return each cell's figures as they stand, and as they stood each week before `newest`.

    `judged_clicks` counts each click as the share of its chance to convert that it has had, and
    `doubt` says how uncertain that share is.
    """
    terms, end = target.manifest.require_conversions().terms, target.counted_until
    if target.config.impressions.has_totals:
        # Each report tells more of the delays than the training knew.
        known = known_before(clicks, end, terms).where("exposure > 0")
        terms = terms.model_copy(update={"delay": fit_delay(known, target.config)})
    weeks = range(RECORD_WEEKS + 1)
    clicks = clicks.withColumn("weeks_ago", F.explode(F.array(*map(F.lit, weeks))))
    then = f"if(weeks_ago = 0, {end}L, {newest}L - weeks_ago * {WEEK_DAYS * DAY}L)"
    known = known_before(clicks, then, terms).where("exposure > 0")
    # A day's first report may have come later. Of what it shows, a share would have been known.
    known = known.withColumn("age", F.expr(f"{then} - {terms.period + 1} - unix_micros(time)"))
    share = f"least({terms.delay.maturity_in_sql('age')} / exposure, 1D)"
    known = known.withColumn("weight", F.expr(f"weight * {share}"))
    figures = {"conversions": "click", "judged_clicks": "clicks * exposure"}
    if values := terms.values:
        capped = capped_in_sql(values.most)
        figures["value"] = f"click * if(isnull(value), {values.usual!r}D, {capped})"
    sums = [
        _weighted(f"if(weeks_ago = {week}, {figure}, 0D)").alias(name + f"_{week}" * bool(week))
        for week in weeks
        for name, figure in figures.items()
    ]
    doubt = terms.delay.at_lag_in_sql(terms.delay.doubts, "lag")
    return known.groupBy(*CELL).agg(*sums, F.expr(f"max(if(weeks_ago = 0, {doubt}, 0D)) AS doubt"))


def _days(target: Target) -> int:
    """The advice is replayed on earlier weeks, each with its own window."""
    return target.config.nightly.window_days + RECORD_WEEKS * WEEK_DAYS


def _weighted(count: str) -> Column:
    return F.expr(f"sum(weight * {count})")
