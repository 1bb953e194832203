"""The tables of an export, each from a version's rows of `embeddings`."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core.batch.embedding import with_ad_index
from gace_core.batch.histories import with_histories
from gace_core.model.features.space import UNKNOWN, field_columns
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.network import reads_behaviour
from gace_core.serve.pointer import AD_KEY
from gace_core.spark.timeline import last_instant
from gace_core.training.ctr.examples import with_profiles
from gace_core.training.features.catalogue import catalogue
from gace_core.warehouse.log_rows import read_log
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
    ads = catalogue(spark, scope, features, bool(trained.placements))
    rows = vectors.select("ad_id").join(ads, "ad_id", "left")
    booked_on = F.col("_booked_on").alias("booked_on")
    return rows.select("ad_id", _ad_key().alias(AD_KEY), *features, booked_on)


def user_tables(manifest: Manifest) -> list[str]:
    """The tables that `user_rows` reads; none if the model knows a user by the id alone."""
    trained = manifest.configuration
    if not manifest.ctr:
        return []
    profiles = ["users"] if field_columns(trained.users) else []
    return [*profiles, "impressions"] if reads_behaviour(trained.ctr.model) else profiles


def user_rows(
    vectors: DataFrame, warehouse: Warehouse, manifest: Manifest, cutoff: int | None
) -> DataFrame:
    """Each user's fields and, for a sequence model, behaviour before `cutoff` or the log's end."""
    spark, trained = vectors.sparkSession, manifest.configuration
    log = read_log(spark, trained, warehouse)
    tables = [warehouse.table(name).read(spark) for name in user_tables(manifest)]
    users = tables[0].select("user_id").union(tables[-1].select("user_id")).distinct()
    users = with_profiles(users, warehouse, trained)
    if not reads_behaviour(trained.ctr.model):
        return users
    ads, end = vectors.select("ad_id", _ad_key().alias("ad_index")), cutoff or last_instant(log) + 1
    return with_histories(
        users, log, ads, trained.ctr.history, manifest.require_ctr().features, end
    )


def _ad_key() -> Column:
    return F.shiftrightunsigned(F.xxhash64("ad_id"), 1)
