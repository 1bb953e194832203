"""Counts each ad's statistics over the window, into `ad_stats`."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.model.features.interaction import Count
from gace_core.model.live.warmth import is_warm
from gace_core.spark.local_rows import from_arrow
from gace_core.spark.progress import Summary, step
from gace_core.spark.tasks import Spread
from gace_core.spark.timeline import local_day
from gace_core.training.features.statistics import ad_statistics, base_rates, total_of
from gace_core.update.job import Job
from gace_core.update.target import Target


def reads(job: Job) -> object:
    target = job.target
    config = job.target.config
    warehouse = job.target.warehouse
    files = warehouse.table("impressions").snapshot().between(0, target.window_end).files
    names = [file.rpartition("/")[2] for file in files]
    # A click that is an event of its own counts only from its time.
    clicks_until = target.cutoff if config.clicks else None
    settings = [str(target.night), config.nightly.window_days, config.nightly.warm_after]
    return [settings, names, clicks_until, warehouse.states("outages", "ad_stats")]


def count_window(job: Job) -> Summary:
    target, summary = job.target, Summary()
    manifest = target.manifest
    warehouse = target.warehouse
    config = target.config
    is_as_trained = not (target.night or manifest.warm_start or config.clicks) and all(
        warehouse.table(name).version() == manifest.table_versions.get(name)
        for name in ("impressions", "outages")
    )
    # Such a version has counted these very rows in its nodes.
    if is_as_trained:
        return summary
    totals = (Count.IMPRESSIONS, Count.CLICKS, Count.USERS)
    columns = {count.name.lower(): total_of(count) for count in totals} | {
        "is_warm": is_warm(total_of(Count.IMPRESSIONS), config),
        "night": F.lit(target.night),
        "model_version": F.lit(manifest.base_version),
    }
    table = warehouse.table("ad_stats")
    with step("Counting the ads' statistics"):
        rows = window_statistics(target).withColumns(columns)
        table.replace(rows.withColumnsRenamed({"_counts": "counts", "_shown_on": "shown_on"}))
    summary.wrote(table.path, f"through {local_day(target.window_end - 1, config.timezone)}")
    return summary


def window_statistics(target: Target) -> DataFrame:
    """Return ad_id, `_counts` and `_shown_on` for the ads that were shown in the window."""
    in_window, first_day = target.in_window(), target.first_day_of_window
    knowledge = target.manifest.knowledge
    rates = base_rates(
        target.counted_log(first_day).where(in_window), knowledge.page_appeal, knowledge.ad_variance
    )
    spread = Spread.by_ad(target.log(first_day).where(in_window).count())
    counted = ad_statistics(
        target.counted_log(first_day, spread).where(in_window),
        from_arrow(target.spark, rates.toArrow()),
        target.manifest.configuration.seed,
    )
    return counted.select("ad_id", "_counts", "_shown_on")
