"""A base version's rows of `embedding_history`."""

from dataclasses import dataclass
from typing import Self

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gace_core.batch.as_of import DAILY, SLOT_SECONDS, kind_rank
from gace_core.batch.embedding import NO_STATISTICS, as_embeddings, trained_rows
from gace_core.batch.priors import COLD
from gace_core.model.live.clock import SECOND
from gace_core.spark.timeline import local_day
from gace_core.update.target import Target
from gace_core.warehouse.tables import schema_of


@dataclass(frozen=True)
class VectorHistory:
    """Updates write the rows that are valid from `start` on, and a backfill those before."""

    target: Target
    rows: DataFrame
    """All the version's rows, backfilled ones too."""
    start: int
    last: int | None
    """The time from which the newest row is valid, if an update has written any."""

    @classmethod
    def of(cls, target: Target) -> Self:
        table, spark = target.warehouse.table("embedding_history"), target.spark
        slot, trained_until = SLOT_SECONDS * SECOND, target.manifest.trained_until
        start = (trained_until // slot + 1) * slot
        if not table.exists():
            return cls(
                target, spark.createDataFrame([], schema_of(table.name).ddl).limit(0), start, None
            )
        rows = table.read(spark).where(F.col("model_version") == target.manifest.base_version)
        times = F.unix_micros("valid_from")
        first, last = rows.where(times > trained_until).agg(F.min(times), F.max(times)).collect()[0]
        return cls(target, rows, first or start, last)

    def in_force(self) -> DataFrame:
        """Return the rows of `embeddings` as the last update left them, or else as training did."""
        warehouse, manifest = self.target.warehouse, self.target.manifest
        trained = trained_rows(self.target.spark, warehouse, manifest).drop("neighbours", "weights")
        if self.last is None:
            return trained
        rows = self.rows.where(F.unix_micros("valid_from") >= self.start)
        newest_first = [F.desc("valid_from"), kind_rank().desc()]
        of_content = Window.partitionBy("ad_id", "content_hash")
        cold = F.max(F.when(F.col("kind") == COLD, F.col("embedding"))).over(of_content)
        rank = F.row_number().over(Window.partitionBy("ad_id").orderBy(*newest_first))
        latest = rows.withColumns({"cold": cold, "rank": rank}).where("rank = 1")
        key = ["ad_id", "content_hash"]
        latest = latest.join(trained.select(*key, "prior"), key, "left")
        has_statistics = F.col("statistics_hash") != NO_STATISTICS
        columns = {
            "prior": F.coalesce("prior", "cold", "embedding"),
            "is_warm": F.coalesce(
                has_statistics, F.col("embedding") != F.col("cold"), F.lit(False)
            ),
        }
        latest = as_embeddings(latest.withColumns(columns), warehouse, manifest)
        return latest.union(trained.join(latest, "ad_id", "anti"))

    def edges(self) -> DataFrame:
        """Return the edges that updates have found, so that no ad is searched for twice."""
        rows = self.rows.where(F.col("kind") != DAILY)
        return rows.select("ad_id", "content_hash", "neighbours", "weights").dropna()

    def cold_rows(self, vectors: DataFrame, valid_from: int) -> DataFrame:
        cold = {"embedding": F.col("prior"), "statistics_hash": F.lit(NO_STATISTICS)}
        return self._labelled(vectors.withColumns(cold), COLD, valid_from)

    def changed_rows(self, vectors: DataFrame, kind: str, valid_from: int) -> DataFrame:
        return self._labelled(without_edges(vectors), kind, valid_from)

    def _labelled(self, vectors: DataFrame, kind: str, valid_from: int) -> DataFrame:
        target = self.target
        night = target.night if kind == DAILY else local_day(valid_from, target.config.timezone)
        labels = {"model_version": target.manifest.base_version, "kind": kind, "night": night}
        columns = {name: F.lit(label) for name, label in labels.items()}
        columns["valid_from"] = F.timestamp_micros(F.lit(valid_from))
        return target.warehouse.table("embedding_history").conform(vectors.withColumns(columns))


def without_edges(vectors: DataFrame) -> DataFrame:
    # Parquet cannot store a null without a type.
    columns = schema_of("embedding_history").columns
    edges = {name: F.lit(None).cast(columns[name][0]) for name in ("neighbours", "weights")}
    return vectors.withColumns(edges)
