"""The ads that get an embedding, with what is known of each before it runs."""

from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.spark.caching import only
from gace_core.warehouse.scope import Scope


def catalogue(
    spark: SparkSession,
    scope: Scope,
    features: Sequence[str],
    has_placements: bool,
    unlisted: DataFrame | None = None,
    among: DataFrame | None = None,
) -> DataFrame:
    """ad_id, the features, `_listed`, `_booked_on` and `_content_hash`, also for `unlisted` ids."""
    ads = only(scope.ads(spark), among).select("ad_id", *features, F.lit(True).alias("_listed"))
    if unlisted is not None:
        ads = ads.join(unlisted.select("ad_id").distinct(), "ad_id", "full").fillna(
            {"_listed": False}
        )
    if scope.graph_per_page:
        ads = ads.withColumn("_booked_on", F.array(scope.graph_id()))
    elif has_placements:
        placements = scope.inputs.table("placements").read(spark)
        known = placements.where(F.isnull("time") | scope.before_cutoff())
        pages = F.array_sort(F.collect_set("page_id")).alias("_booked_on")
        ads = ads.join(known.groupBy("ad_id").agg(pages), "ad_id", "left")
    else:
        ads = ads.withColumn("_booked_on", F.lit(None).cast("array<string>"))
    content = F.to_json(F.struct(*sorted(features), "_booked_on"))
    return ads.withColumn("_content_hash", F.substring(F.sha2(content, 256), 1, 32))
