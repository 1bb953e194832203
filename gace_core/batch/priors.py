"""Gives rows of the log their ad's prior, from which users' tastes are summed."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.batch.embedding import trained_rows
from gace_core.model.manifest import Manifest
from gace_core.warehouse.tables import Warehouse

# The kind of the rows of `embedding_history` that hold a prior.
COLD = "cold"


def cold_rows(spark: SparkSession, warehouse: Warehouse, manifest: Manifest) -> DataFrame | None:
    """Return ad_id, prior, and `since` when it holds. An edit of an ad adds a row."""
    if not (table := warehouse.table("embedding_history")).exists():
        return None
    is_cold = (F.col("model_version") == manifest.base_version) & (F.col("kind") == COLD)
    rows = table.read(spark).where(is_cold & (F.unix_micros("valid_from") > manifest.trained_until))
    return rows.selectExpr("ad_id", "embedding AS prior", "unix_micros(valid_from) AS since")


def last_edit(spark: SparkSession, warehouse: Warehouse, manifest: Manifest) -> int | None:
    """Return the time of the newest prior, or None for a version that has never been live."""
    rows = cold_rows(spark, warehouse, manifest)
    return rows.agg(F.max("since")).collect()[0][0] if rows else None


def with_priors(
    rows: DataFrame, warehouse: Warehouse, manifest: Manifest, until: int | None
) -> DataFrame:
    """Add the priors as of a `last_edit`, or else as trained. An ad without one gets zeros."""
    spark = rows.sparkSession
    if until and (history := cold_rows(spark, warehouse, manifest)):
        shown = history.where(F.col("since") <= until).join(rows.select("ad_id"), "ad_id", "semi")
        priors = shown.groupBy("ad_id").agg(F.max_by("prior", "since").alias("prior"))
    else:
        priors = trained_rows(spark, warehouse, manifest)
    return joined_priors(rows, priors, manifest)


def joined_priors(rows: DataFrame, vectors: DataFrame, manifest: Manifest) -> DataFrame:
    zeros = F.array_repeat(F.lit(0).cast("float"), manifest.width)
    rows = rows.join(vectors.select("ad_id", "prior"), "ad_id", "left")
    return rows.withColumn("prior", F.coalesce("prior", zeros))
