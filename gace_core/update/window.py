"""A frozen encoder's vectors, day by day, from statistics over a trailing window."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property, partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.embedding import described_ads, embedded, with_trained_priors
from gace_core.config import Config
from gace_core.model.features.interaction import Count
from gace_core.model.manifest import Manifest
from gace_core.spark.caching import cached
from gace_core.spark.parquet import read_parquet
from gace_core.spark.progress import Summary, step
from gace_core.spark.shards import write_shards
from gace_core.spark.timeline import days_from, in_windows, midnight
from gace_core.train.features.statistics import ad_statistics, base_rates, total_of
from gace_core.update.history import VersionHistory
from gace_core.warehouse.live import version_nodes
from gace_core.warehouse.log_rows import read_log
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.tables import Warehouse

DAY = timedelta(1)


@dataclass(frozen=True)
class Night:
    spark: SparkSession
    config: Config
    manifest: Manifest
    before: DataFrame
    """The version's rows of `embeddings` so far."""

    @cached_property
    def warehouse(self) -> Warehouse:
        return Warehouse(self.config.warehouse)

    @cached_property
    def history(self) -> VersionHistory:
        return VersionHistory.of(self.warehouse, self.manifest, self.config.timezone)

    def through(self, night: date, finished: date | None) -> Summary:
        """History for each day after `finished`, then `ad_stats`, and `embeddings` last."""
        history, summary = self.history, Summary()
        first = min(night, max(history.start - DAY, finished + DAY if finished else date.min))
        with ExitStack() as cleanup:
            with step("Embedding new and edited ads"):
                ads = self._placed(first, night, history.latest_cold(self.spark, night), cleanup)
                counts = [F.count_if(name) for name in ("_is_fresh", "_is_edited")]
                fresh, edited = ads.agg(*counts).collect()[0]
            for day in days_from(first, night - DAY):
                with step(f"Catching up on {day}"):
                    # The text that an edited ad had on that day is gone; its older row stands.
                    vectors = self._vectors(ads.where("NOT _is_edited"), self._statistics(day))
                    history.write(self._daily(vectors, day), day, "daily")

            with step(f"Refreshing statistics and vectors through {night}"):
                statistics = self.warehouse.table("ad_stats")
                statistics.replace(self._statistics(night))
                vectors = cached(self._vectors(ads, statistics.read(self.spark)), cleanup)
                valid_from = F.when(
                    F.col("_is_edited"), history.dawn(max(history.start, night + DAY))
                )
                rows = history.cold_rows(
                    _cold(ads.where("_is_fresh")),
                    night,
                    valid_from.otherwise(history.dawn(history.start)),
                )
                if night + DAY >= history.start:
                    rows = rows.union(self._daily(vectors, night))
                history.write(rows, night, None)

                table = self.warehouse.table("embeddings")
                kept = self.before.join(vectors, "ad_id", "anti").withColumn(
                    "is_active", F.lit(False)
                )
                current = vectors.withColumn("model_version", F.lit(self.manifest.version))
                table.replace(
                    table.conform(with_trained_priors(current, self.before)).unionByName(kept)
                )
        summary.wrote(statistics.path, f"{self.config.nightly.window_days} days through {night}")
        days = (night - first).days + 1
        summary.wrote(
            history.table.path, f"{days} day(s), {fresh - edited:,} new and {edited:,} edited ads"
        )
        summary.wrote(table.path, f"version {self.manifest.version}")
        return summary

    def backfill(self, first: date) -> None:
        """Vectors for the days from `first` until the nights' own begin.

        An ad's neighbours, too, have only the clicks from before each day.
        """
        history, eve, warehouse = self.history, first - DAY, self.warehouse
        last = history.start - 2 * DAY
        pool = version_nodes(self.spark, warehouse, self.manifest).select("ad_id", "ad_index")
        with ExitStack() as cleanup:
            folder = warehouse.scratch("backfill")
            cleanup.callback(storage.remove_folder, folder)
            ads = self._placed(eve, last + DAY, history.no_rows(self.spark), cleanup)
            for day in days_from(eve, last):
                with step(f"Backfilling {day + DAY}"):
                    write_shards(
                        self._statistics(day)
                        .join(pool, "ad_id", "left")
                        .fillna({"ad_index": self.manifest.ads}),
                        folder,
                    )
                    own = (
                        read_parquet(self.spark, folder)
                        .where("is_warm")
                        .selectExpr("ad_id", "counts AS _counts", "shown_on AS _shown_on")
                    )
                    vectors_of = partial(
                        embedded, warehouse=warehouse, manifest=self.manifest, pool_counts=folder
                    )
                    if day == eve:
                        cold = history.cold_rows(vectors_of(ads), eve, history.dawn(first))
                        history.write(cold, eve, "cold", is_backfill=True)
                    shown = ads.join(self._shown(day - DAY, day + DAY), "ad_id", "semi")
                    daily = history.daily_rows(vectors_of(shown.join(own, "ad_id", "left")), day)
                    history.write(daily, day, "daily", is_backfill=True)

    def _shown(self, first: date, last: date) -> DataFrame:
        return read_log(self.spark, self.config).where(
            in_windows(first, last, self.config.nightly.window_days)
        )

    def _statistics(self, day: date) -> DataFrame:
        """The rows of `ad_stats`."""
        rows = self._shown(day, day)
        rates = base_rates(rows, self.manifest.knowledge.page_appeal)
        counted = ad_statistics(rows, rates, self.manifest.configuration["seed"])
        totals = (Count.IMPRESSIONS, Count.CLICKS, Count.USERS)
        columns = {count.name.lower(): total_of(count) for count in totals} | {
            "is_warm": total_of(Count.IMPRESSIONS) >= self.config.nightly.warm_after,
            "night": F.lit(day),
            "model_version": F.lit(self.manifest.base_version),
        }
        return counted.withColumns(columns).withColumnsRenamed(
            {"_counts": "counts", "_shown_on": "shown_on"}
        )

    def _placed(self, first: date, last: date, cold: DataFrame, cleanup: ExitStack) -> DataFrame:
        """The ads to embed, with `_cold` vectors and edges: from `cold`, or else made now."""
        spark, warehouse, manifest = self.spark, self.warehouse, self.manifest
        scope = Scope.production(self.config)
        scope = replace(scope, cutoff=midnight(last + DAY, self.config.timezone))
        ads = described_ads(spark, scope, manifest, unlisted=self._shown(first - DAY, last))
        # An ad that has left the catalogue keeps its vector; one never listed has no text to lose.
        ads = ads.join(self.before.selectExpr("ad_id", "content_hash AS _had"), "ad_id", "left")
        ads = ads.where(
            F.col("_listed") | F.isnull("_had") | (F.col("_had") == F.col("_content_hash"))
        )
        ads = ads.join(_as_known(cold), "ad_id", "left")
        is_fresh = ~F.col("_content_hash").eqNullSafe(F.col("_known_hash"))
        flags = {"_is_fresh": is_fresh, "_is_edited": is_fresh & F.isnotnull("_known_hash")}
        ads = cached(ads.withColumns(flags), cleanup)

        fresh = ads.where("_is_fresh").drop("_known_hash", "_cold", "_neighbours", "_weights")
        trained = version_nodes(spark, warehouse, manifest).selectExpr(
            "ad_id",
            "content_hash AS _content_hash",
            "neighbours AS _neighbours",
            "weights AS _weights",
        )
        found = embedded(
            fresh.join(trained, ["ad_id", "_content_hash"], "left"), warehouse, manifest
        )
        return cached(
            ads.where("NOT _is_fresh").unionByName(fresh.join(_as_known(found), "ad_id")), cleanup
        )

    def _vectors(self, ads: DataFrame, statistics: DataFrame) -> DataFrame:
        own = statistics.where("is_warm").selectExpr(
            "ad_id", "counts AS _counts", "shown_on AS _shown_on"
        )
        warm = embedded(ads.join(own, "ad_id"), self.warehouse, self.manifest)
        return ads.join(warm.select("ad_id", "embedding"), "ad_id", "left").selectExpr(
            "ad_id",
            "coalesce(embedding, _cold) AS embedding",
            "_cold AS prior",
            "_content_hash AS content_hash",
            "_listed AS is_active",
            "embedding IS NOT NULL AS is_warm",
        )

    def _daily(self, vectors: DataFrame, day: date) -> DataFrame:
        """An ad whose last impression has just left the window gets a row too, as it is cold."""
        return self.history.daily_rows(
            vectors.join(self._shown(day - DAY, day), "ad_id", "semi"), day
        )


def _as_known(cold: DataFrame) -> DataFrame:
    names = ["content_hash AS _known_hash", "embedding AS _cold"]
    return cold.selectExpr("ad_id", *names, "neighbours AS _neighbours", "weights AS _weights")


def _cold(ads: DataFrame) -> DataFrame:
    names = ["_content_hash AS content_hash", "_cold AS embedding"]
    return ads.selectExpr(
        "ad_id", "_is_edited", *names, "_neighbours AS neighbours", "_weights AS weights"
    )
