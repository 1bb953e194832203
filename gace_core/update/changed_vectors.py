"""Embeds the ads whose content or statistics differ from those behind their stored vector."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.embedding import (
    NO_STATISTICS,
    as_embeddings,
    embedded,
    statistics_hash,
    trained_rows,
)
from gace_core.model.features.interaction import Count
from gace_core.model.live.warmth import is_warm
from gace_core.spark.caching import cached, for_joining, ids_of
from gace_core.spark.parquet import read_parquet
from gace_core.spark.shards import write_shards
from gace_core.training.features.catalogue import catalogue
from gace_core.training.features.statistics import total_of
from gace_core.update.history import VectorHistory, without_edges
from gace_core.update.target import Target
from gace_core.warehouse.scope import Scope


@dataclass(frozen=True)
class ChangedVectors:
    rows: DataFrame
    """Rows of `embeddings` with edges, and with three flags: `_is_new`, `_has_moved` unless only
    `is_active` differs, and `_is_placed` if the history lacks their cold vector."""
    total: int
    moved: int
    new: int
    edited: int

    def applied_to(self, vectors: DataFrame) -> DataFrame:
        if not self.total:
            return vectors
        unchanged = vectors.join(
            for_joining(self.rows.select("ad_id"), self.total), "ad_id", "anti"
        )
        return unchanged.union(self.rows.select(*vectors.columns))

    def __str__(self) -> str:
        others = self.moved - self.new - self.edited
        return f"{self.new:,} new and {self.edited:,} edited ads, {others:,} with new statistics"


def changed_vectors(
    history: VectorHistory,
    before: DataFrame,
    statistics: DataFrame,
    cleanup: ExitStack,
    *,
    takes_edits: bool = True,
    forgets: bool = False,
    neighbours_counts: str | None = None,
    among: DataFrame | None = None,
) -> ChangedVectors:
    """Compare the rows of `embeddings` in `before` with the catalogue and the ads' statistics.

    An ad whose description is lost cannot be embedded again. It keeps its vector, or with
    `forgets` goes back to its prior. With `neighbours_counts`, every shown ad is embedded.
    With `among`, `before` and `statistics` hold only those ads, and no other is read.
    """
    target = history.target
    had = before.select(
        "ad_id", F.struct("content_hash", "statistics_hash", "is_active", "is_warm").alias("_had")
    )
    warm = F.coalesce(is_warm(total_of(Count.IMPRESSIONS), target.config), F.lit(False))
    shown = statistics.select(
        "ad_id",
        *(F.when(warm, F.col(name)).alias(name) for name in ("_counts", "_shown_on")),
        F.when(warm, statistics_hash()).otherwise(NO_STATISTICS).alias("statistics_hash"),
    )
    known = cached(had.join(shown, "ad_id", "full"), cleanup)
    ads = catalogue_of(target, known, among).join(known, "ad_id", "left")
    is_new, is_listed = F.isnull("_had"), F.col("_listed")
    has_other_content = ~is_new & (F.col("_had.content_hash") != F.col("_content_hash"))
    is_stuck = has_other_content & ~(F.col("_described") & F.lit(takes_edits))
    wanted = F.coalesce("statistics_hash", F.lit(NO_STATISTICS))
    is_due = has_other_content | ~wanted.eqNullSafe(F.col("_had.statistics_hash"))
    is_due |= F.isnotnull("statistics_hash") & F.lit(neighbours_counts is not None)
    flags = {
        "statistics_hash": wanted,
        "_is_new": is_new,
        "_is_edited": has_other_content & ~is_stuck,
        "_is_due": is_due & ~is_stuck,
        "_is_reset": is_stuck & F.col("_had.is_warm") & F.lit(forgets),
    }
    has_moved = F.col("_is_due") | F.col("_is_reset")
    ads = cached(
        ads.withColumns(flags).where(has_moved | (F.col("_had.is_active") != is_listed)), cleanup
    )
    counts = (F.count_if(flag) for flag in (has_moved, "_is_new", "_is_edited", "_is_due"))
    total, moved, new, edited, due = ads.agg(F.count("*"), *counts).collect()[0]
    rows = _without_embedding(ads.where("NOT _is_due"), before)
    if due:
        fresh = _with_known_edges(ads.where("_is_due"), history, are_all_new=due == new)
        fresh = _embedded(fresh, target, neighbours_counts, stores_texts=among is None)
        fresh = fresh.select(*rows.columns)
        rows = fresh if due == total else fresh.union(rows)
    # Its readers would each plan all of the above again, which takes longer than writing it out.
    folder = target.warehouse.scratch(f"vectors-{uuid.uuid4().hex}")
    cleanup.callback(storage.remove_folder, folder)
    if total:
        write_shards(rows, folder)
        rows = read_parquet(target.spark, folder, schema=rows.schema)
    return ChangedVectors(rows, total, moved, new, edited)


def with_missing_ads(vectors: DataFrame, shown: DataFrame, target: Target) -> DataFrame:
    """Add cold vectors, as `Ranker` would make them, for the ads in `shown` that have none."""
    missing = shown.select("ad_id").distinct().join(vectors, "ad_id", "anti")
    if missing.isEmpty():
        return vectors
    ads = catalogue_of(target, missing, missing)
    nothing = {"_counts": "array<float>", "_shown_on": "array<string>"}
    ads = ads.withColumns({name: F.lit(None).cast(kind) for name, kind in nothing.items()})
    rows = embedded(ads, target.warehouse, target.manifest)
    cold = {"is_warm": F.lit(False), "statistics_hash": F.lit(NO_STATISTICS)}
    return vectors.unionByName(
        as_embeddings(rows.withColumns(cold), target.warehouse, target.manifest)
    )


def catalogue_of(
    target: Target, unlisted: DataFrame, among: DataFrame | None, features: Sequence[str] = ()
) -> DataFrame:
    """Return `catalogue` as of the job's time, by default with the encoder's features."""
    scope, manifest = replace(Scope.production(target.config), cutoff=target.until), target.manifest
    has_placements = manifest.configuration.placements is not None
    features = features or list(manifest.knowledge.features)
    return catalogue(target.spark, scope, features, has_placements, unlisted, among)


def _without_embedding(ads: DataFrame, before: DataFrame) -> DataFrame:
    """Return the rows of ads that only join or leave the catalogue, or go back to their prior."""
    is_reset = F.col("_is_reset")
    columns = {
        "embedding": F.when(is_reset, F.col("prior")).otherwise(F.col("embedding")),
        "statistics_hash": F.when(~is_reset, F.col("statistics_hash")).otherwise(NO_STATISTICS),
        "is_warm": F.col("is_warm") & ~is_reset,
        "is_active": F.col("_listed"),
        "_has_moved": is_reset,
    } | dict.fromkeys(["_is_new", "_is_placed"], F.lit(False))
    rows = before.join(ads.select("ad_id", "_listed", "_is_reset"), "ad_id")
    return without_edges(rows.withColumns(columns)).drop("_listed", "_is_reset")


def _with_known_edges(ads: DataFrame, history: VectorHistory, are_all_new: bool) -> DataFrame:
    """An unedited ad keeps its edges, and the prior that the CTR model has learnt from."""
    if are_all_new:
        types = {"_neighbours": "array<int>", "_weights": "array<float>", "_prior": "array<float>"}
        return ads.withColumns({name: F.lit(None).cast(kind) for name, kind in types.items()})
    target = history.target
    key = ["ad_id", "_content_hash"]
    ids = ids_of(ads)
    trained = trained_rows(target.spark, target.warehouse, target.manifest)
    placed = history.edges().withColumn("prior", F.lit(None).cast("array<float>"))
    known = trained.select(*placed.columns).union(placed).join(ids, "ad_id", "semi")
    # An ad that was edited back to its trained content has both rows.
    first = F.row_number().over(
        Window.partitionBy("ad_id", "content_hash").orderBy(F.isnull("prior"))
    )
    known = known.withColumn("rank", first).where("rank = 1").drop("rank")
    return ads.join(known.toDF(*key, "_neighbours", "_weights", "_prior"), key, "left")


def _embedded(
    ads: DataFrame, target: Target, neighbours_counts: str | None, stores_texts: bool
) -> DataFrame:
    ads = ads.withColumns(
        {
            "is_active": F.col("_listed"),
            "is_warm": F.isnotnull("_counts"),
            "_is_placed": F.col("_is_new") | F.col("_is_edited") | F.isnull("_neighbours"),
        }
    )
    kept = ["is_active", "is_warm", "statistics_hash", "_is_new", "_is_placed", "_prior"]
    rows = embedded(ads, target.warehouse, target.manifest, kept, neighbours_counts, stores_texts)
    # A backfill's neighbours have other clicks, and so give another prior.
    prior = F.col("prior") if neighbours_counts else F.coalesce("_prior", "prior")
    labels = {"model_version": F.lit(target.manifest.version), "_has_moved": F.lit(True)}
    return rows.withColumns({"prior": prior, **labels})
