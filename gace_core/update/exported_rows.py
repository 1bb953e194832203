"""The tables of an export, each from a version's rows of `embeddings`."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core.batch.embedding import with_ad_index
from gace_core.model.features.space import UNKNOWN
from gace_core.model.manifest import Manifest
from gace_core.serve.pointer import AD_KEY
from gace_core.training.features.catalogue import catalogue
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.tables import Warehouse


def embedding_rows(vectors: DataFrame, warehouse: Warehouse, manifest: Manifest) -> DataFrame:
    ad_row = F.coalesce(F.col("ad_index") + 1, F.lit(UNKNOWN)).cast("bigint")
    rows = with_ad_index(vectors, warehouse, manifest).withColumn("ad_row", ad_row)
    return rows.drop("ad_index", "content_hash", "statistics_hash")


def ad_rows(vectors: DataFrame, warehouse: Warehouse, manifest: Manifest) -> DataFrame:
    """Return the columns that score a known ad, and that embed it again once it is edited."""
    spark, trained = vectors.sparkSession, manifest.configuration
    scope, features = Scope.production(trained, warehouse), list(trained.ads.features())
    ads = catalogue(spark, scope, features, bool(trained.placements), unlisted=vectors)
    rows = vectors.select("ad_id").join(ads, "ad_id", "left")
    booked_on = F.col("_booked_on").alias("booked_on")
    return rows.select("ad_id", ad_key().alias(AD_KEY), *features, booked_on)


def ad_key() -> Column:
    return F.shiftrightunsigned(F.xxhash64("ad_id"), 1)
