"""Counts each ad's statistics: over the window into `ad_stats`, and from its end to the cutoff."""

from datetime import date

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.batch.embedding import stored_statistics
from gace_core.model.features.interaction import Count
from gace_core.model.live.warmth import is_warm
from gace_core.spark.caching import only
from gace_core.spark.local_rows import from_arrow
from gace_core.spark.progress import Summary, step
from gace_core.spark.tasks import Spread
from gace_core.spark.timeline import local_day
from gace_core.storage.formats import fingerprint
from gace_core.training.features.statistics import ad_statistics, base_rates, total_of
from gace_core.update.log_changes import Changes
from gace_core.update.target import Target
from gace_core.warehouse.log_rows import clicked_between, known_between
from gace_core.warehouse.state import PageRate, State
from gace_core.warehouse.tables import day_of

RATES = pa.schema({"page_id": pa.string(), "week": pa.date32(), "rate": pa.int64()})
ANY_MONDAY = date(2024, 1, 1)


def count_window(target: Target, state: State, changes: Changes) -> Summary:
    """Recount all ads for a new window, and otherwise those that the log's changes bear on."""
    manifest, warehouse, config = target.manifest, target.warehouse, target.config
    table, in_window, touched = warehouse.table("ad_stats"), target.in_window(), None

    def window() -> str:
        settings = [config.nightly.window_days, config.nightly.warm_after]
        return fingerprint(manifest.base_version, str(target.night), settings, table.state())

    if changes.before and state.done.get("window") == window():
        waiting = map(day_of, changes.waiting() if config.clicks else ())
        if min([changes.first_day, *waiting]) > local_day(target.window_end - 1, config.timezone):
            return Summary()
        touched = _ads_with_other_rows(changes)
        if touched.isEmpty():
            return Summary()
    rows, rates, summary = target.counted_log().where(in_window), page_rates(target), Summary()
    is_as_trained = not (target.night or manifest.warm_start or config.clicks) and all(
        warehouse.table(name).version() == manifest.table_versions.get(name)
        for name in ("impressions", "outages")
    )
    # Such a version has counted these very rows in its nodes.
    if not is_as_trained:
        with step("Counting the ads' statistics"):
            if touched is None:
                counted = _of_all_ads(target, rates)
            else:
                pages = sorted({page for page, *_ in set(rates) ^ set(state.page_rates)})
                on_pages = rows.where(F.col("page_id").isin(pages)).select("ad_id")
                touched = touched.union(on_pages).distinct()
                kept = stored_statistics(target.spark, warehouse, manifest).join(
                    touched, "ad_id", "anti"
                )
                counted = kept.union(
                    statistics_of(rows.join(touched, "ad_id", "semi"), rates, target)
                )
            table.replace(_as_ad_stats(counted, target))
        summary.wrote(table.path, f"through {local_day(target.window_end - 1, config.timezone)}")
    state.page_rates, state.done["window"] = rates, window()
    return summary


def page_rates(target: Target) -> list[PageRate]:
    rows = target.counted_log().where(target.in_window())
    return sorted(map(tuple, base_rates(rows, target.manifest.knowledge.page_appeal).collect()))


def statistics_of(rows: DataFrame, rates: list[PageRate], target: Target) -> DataFrame:
    """Return ad_id, `_counts` and `_shown_on` for some rows of the log."""
    table = pa.Table.from_pylist(
        [dict(zip(RATES.names, rate, strict=True)) for rate in rates], RATES
    )
    counted = ad_statistics(
        rows, from_arrow(target.spark, table), target.manifest.configuration.seed
    )
    return counted.select("ad_id", "_counts", "_shown_on")


def window_statistics(target: Target) -> DataFrame:
    """Count a window without storing it."""
    return _of_all_ads(target, page_rates(target))


def _of_all_ads(target: Target, rates: list[PageRate]) -> DataFrame:
    spread = Spread.by_ad(target.log().where(target.in_window()).count())
    return statistics_of(target.counted_log(spread=spread).where(target.in_window()), rates, target)


def current_statistics(target: Target, state: State, among: DataFrame | None = None) -> DataFrame:
    """Return the stored window's statistics with those of the later rows, for all ads or some."""
    stored = only(stored_statistics(target.spark, target.warehouse, target.manifest), among)
    end = target.window_end
    if target.cutoff - target.manifest.period <= end:
        return stored
    rows = target.counted_log(local_day(end, target.config.timezone)).where(
        known_between(end, target.cutoff - target.manifest.period, 0, target.config.timezone)
    )
    rows = only(rows, among)
    # Until the next night, rows are expected to get their page's rate of the window's last week.
    latest = {page: (page, ANY_MONDAY, rate) for page, _, rate in state.page_rates}
    later = statistics_of(rows.withColumn("day", F.lit(ANY_MONDAY)), list(latest.values()), target)
    both = stored.join(later.toDF("ad_id", "_added", "_also_on"), "ad_id", "full")
    counts = F.when(
        F.isnotnull("_added"), F.transform("_counts", lambda count, at: count + F.get("_added", at))
    )
    pages = F.array_sort(F.array_union("_shown_on", "_also_on"))
    return both.select(
        "ad_id",
        F.coalesce(counts, "_counts", "_added").alias("_counts"),
        F.coalesce(pages, "_shown_on", "_also_on").alias("_shown_on"),
    )


def _ads_with_other_rows(changes: Changes) -> DataFrame:
    """A rewritten file mostly holds the same rows as before, and those cancel out."""
    assert changes.before
    added, gone = (
        changes.log(at, changes.altered)
        .where(changes.target.in_window())
        .withColumn("sign", F.lit(sign))
        for at, sign in ((changes.after, 1), (changes.before, -1))
    )
    keys = ["ad_id", "user_id", "page_id", "time", "click", "impressions", "clicked_at"]
    balance = added.union(gone).groupBy(*keys).agg(F.sum("sign").alias("sign"))
    ads = balance.where("sign != 0").select("ad_id")
    if not changes.target.config.clicks:
        return ads
    has_come = clicked_between(changes.before.counted.cutoff, changes.target.cutoff)
    late = changes.log(changes.after, changes.waiting()).where(
        changes.target.in_window() & has_come
    )
    return ads.union(late.select("ad_id"))


def _as_ad_stats(statistics: DataFrame, target: Target) -> DataFrame:
    totals = (Count.IMPRESSIONS, Count.CLICKS, Count.USERS)
    columns = {count.name.lower(): total_of(count) for count in totals} | {
        "is_warm": is_warm(total_of(Count.IMPRESSIONS), target.config),
        "night": F.lit(target.night),
        "model_version": F.lit(target.manifest.base_version),
    }
    return statistics.withColumns(columns).withColumnsRenamed(
        {"_counts": "counts", "_shown_on": "shown_on"}
    )
