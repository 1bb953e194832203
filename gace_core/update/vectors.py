"""Brings `embeddings` up to a refresh: new and edited ads, and those shown since the last night."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.batch.embedding import (
    described_ads,
    embedded,
    last_night_of,
    own_statistics,
)
from gace_core.config import Config
from gace_core.model.features.interaction import Count
from gace_core.model.live.clock import DAY, SECOND, Schedule
from gace_core.model.manifest import Manifest
from gace_core.spark.caching import cached, ids_of
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import midnight
from gace_core.train.features.statistics import ad_statistics, base_rates, total_of
from gace_core.update.history import SLOT_SECONDS, VersionHistory
from gace_core.update.log_changes import known_between, period_of
from gace_core.warehouse.live import live_rows, version_nodes
from gace_core.warehouse.log_rows import read_log
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import trained_until


@dataclass(frozen=True)
class FreshVectors:
    spark: SparkSession
    config: Config
    live: Manifest
    cutoff: int

    @cached_property
    def warehouse(self) -> Warehouse:
        return Warehouse(self.config.warehouse)

    @cached_property
    def history(self) -> VersionHistory:
        return VersionHistory.of(self.warehouse, self.live, self.config.timezone)

    @cached_property
    def since(self) -> int:
        """The ads' stored statistics end here, with the last night or else with training."""
        if night := last_night_of(self.warehouse, self.live):
            return midnight(night + timedelta(1), self.config.timezone)
        return trained_until(self.warehouse, self.live) + 1

    def recent(self, rows: DataFrame | None = None, earlier: int = 0) -> DataFrame:
        """Of these rows or of the log, those that the stored statistics lack."""
        rows = read_log(self.spark, self.config) if rows is None else rows
        end = self.cutoff - period_of(self.live)
        return rows.where(known_between(self.since - earlier, end, 0, self.config.timezone))

    def write(self, shown: DataFrame | None, until: int | None = None) -> Summary:
        """For the ads in `shown` and those that have changed, with the bookings before `until`."""
        table, summary = self.warehouse.table("embeddings"), Summary()
        before = live_rows(self.spark, self.warehouse, self.live)
        with step("Embedding new, edited and shown ads"), ExitStack() as cleanup:
            found = cached(self._embedded(self._due(before, shown, until, cleanup)), cleanup)
            total, new, edited = found.agg(
                F.count("*"), F.count_if("_is_new"), F.count_if("_is_edited")
            ).collect()[0]
            if not total:
                return Summary(notes=["No ad is new or edited."] * (shown is None))
            # First, so that a rerun still finds the same ads to do.
            self._note(found, before)
            changed = table.conform(found)
            if total == new and table.read(self.spark).columns == changed.columns:
                table.append(changed)
            else:
                table.replace(before.join(ids_of(found), "ad_id", "anti").unionByName(changed))
        others = f", and {total - new - edited:,} with new statistics" * (shown is not None)
        summary.wrote(
            table.path,
            f"{new:,} new and {edited:,} edited ads{others}, version {self.live.version}",
        )
        return summary

    def _due(
        self, before: DataFrame, shown: DataFrame | None, until: int | None, cleanup: ExitStack
    ) -> DataFrame:
        had = before.selectExpr("ad_id", "content_hash AS _had", "is_active AS _was_active")
        shown = None if shown is None else cached(shown.select("ad_id").distinct(), cleanup)

        def narrowed(ads: DataFrame) -> DataFrame:
            ads = ads.join(had, "ad_id", "left")
            is_same = F.col("_had").eqNullSafe(F.col("_content_hash"))
            is_due = F.col("_listed") & ~(is_same & F.col("_was_active"))
            flags = {"_is_new": F.isnull("_had"), "_is_edited": is_due & F.isnotnull("_had")}
            if shown is not None:
                ads = ads.join(ids_of(shown).withColumn("_is_shown", F.lit(True)), "ad_id", "left")
                # An ad that has left the catalogue keeps its vector.
                is_due |= F.col("_is_shown") & (is_same | F.isnull("_had"))
            return cached(ads.withColumns(flags).where(is_due), cleanup)

        scope = replace(Scope.production(self.config), cutoff=until)
        ads = described_ads(self.spark, scope, self.live, shown, narrowed)
        ids, key = ids_of(ads), ["ad_id", "_content_hash"]
        priors = before.join(ids, "ad_id", "semi").select("ad_id", "content_hash", "prior")
        ads = ads.join(priors.toDF(*key, "_prior"), key, "left")
        return ads.join(self._counts(ids), "ad_id", "left").join(self._edges(ids), key, "left")

    def _counts(self, ads: DataFrame) -> DataFrame:
        """Of the warm ones."""
        stored = own_statistics(self.spark, self.warehouse, self.live, warm_only=False).join(
            ads, "ad_id", "semi"
        )
        if self.cutoff <= self.since:
            return stored.where("_was_warm").drop("_was_warm")
        # The first minutes after a night are too few to tell a page's rate.
        rates = base_rates(self.recent(earlier=DAY), self.live.knowledge.page_appeal)
        added = ad_statistics(
            self.recent().join(ads, "ad_id", "semi"), rates, self.live.configuration["seed"]
        )
        both = stored.join(
            added.drop("_first_shown").toDF("ad_id", "_added", "_also_on"), "ad_id", "full"
        )
        summed = {
            "_counts": F.coalesce(
                F.zip_with("_counts", "_added", lambda a, b: a + b), "_counts", "_added"
            ),
            "_shown_on": F.coalesce(
                F.array_union("_shown_on", "_also_on"), "_shown_on", "_also_on"
            ),
        }
        is_warm = F.col("_was_warm") | (
            total_of(Count.IMPRESSIONS) >= self.config.nightly.warm_after
        )
        return both.withColumns(summed).where(is_warm).select("ad_id", *summed)

    def _edges(self, ads: DataFrame) -> DataFrame:
        placed = self.history.edges(self.spark)
        known = (
            version_nodes(self.spark, self.warehouse, self.live)
            .select(*placed.columns)
            .union(placed)
        )
        known = known.toDF("ad_id", "_content_hash", "_neighbours", "_weights").join(
            ads, "ad_id", "semi"
        )
        return known.dropDuplicates(["ad_id", "_content_hash"])

    def _embedded(self, ads: DataFrame) -> DataFrame:
        """Rows of `embeddings`, with `_is_new`, `_is_edited`, and the edges of those."""
        ads = ads.withColumns(
            {
                "is_active": F.col("_listed") | F.coalesce("_was_active", F.lit(False)),
                "is_warm": F.isnotnull("_counts"),
            }
        )
        kept = ["is_active", "is_warm", "_is_new", "_is_edited", "_prior"]
        found = embedded(ads, self.warehouse, self.live, keep=kept)
        is_placed = F.col("_is_new") | F.col("_is_edited")
        return found.withColumns(
            {
                "model_version": F.lit(self.live.version),
                "prior": F.coalesce("_prior", "prior"),
                **{name: F.when(is_placed, F.col(name)) for name in ("neighbours", "weights")},
            }
        )

    def _note(self, found: DataFrame, before: DataFrame) -> None:
        """A new ad's prior holds no click, and so also serves its rows from before this refresh."""
        slot, trained = SLOT_SECONDS * SECOND, trained_until(self.warehouse, self.live) + 1
        begins = -(-max(self.since, trained) // slot) * slot
        refreshed = max(begins, self.cutoff + Schedule.of(self.config).delay)
        early = found.where("_is_new").withColumn("embedding", F.col("prior"))
        late = found.where("is_warm OR NOT _is_new")
        has_nights = last_night_of(self.warehouse, self.live) and self.since >= midnight(
            self.history.start, self.config.timezone
        )
        if not (has_nights or self.history.has_refreshes):
            early = early.unionByName(before, allowMissingColumns=True)
        parts = {begins: early, refreshed: late}
        if len(parts) == 1:
            parts[begins] = late.unionByName(early.join(late.select("ad_id"), "ad_id", "anti"))
        self.history.add_refreshed(parts)
