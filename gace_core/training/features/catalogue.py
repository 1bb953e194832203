"""The ads that get an embedding, with what is known of each before it runs."""

from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.config.inputs import BID_COLUMNS
from gace_core.spark.json_text import with_json
from gace_core.warehouse.file_caches import by_id
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.tables import is_listed


def catalogue(
    spark: SparkSession,
    scope: Scope,
    features: Sequence[str],
    has_placements: bool,
    unlisted: DataFrame | None = None,
    among: DataFrame | None = None,
) -> DataFrame:
    """Return the listed ads, and those in `unlisted` as they were last described, if ever.

    The columns are ad_id, the features, `_listed`, `_described`, `_booked_on` and `_content_hash`.
    BID_COLUMNS may be asked for like features. They are null where the catalogue lacks them.
    """

    def rows_of(name: str) -> DataFrame:
        table = scope.inputs.table(name)
        return table.read(spark) if among is None else by_id("ad_id").rows_like(among, table)

    ads = scope.ads(spark) if among is None else rows_of("ads")
    for name in sorted({*BID_COLUMNS} & {*features} - {*ads.columns}):
        ads = ads.withColumn(name, F.lit(None).cast("double"))
    flags = [is_listed(ads).alias("_listed"), F.lit(True).alias("_described")]
    ads = ads.select("ad_id", *features, *flags)
    if unlisted is None:
        ads = ads.where("_listed")
    else:
        wanted = unlisted.select("ad_id").distinct().withColumn("_wanted", F.lit(True))
        ads = ads.join(wanted, "ad_id", "full").where("_listed OR _wanted").drop("_wanted")
        ads = ads.fillna({"_listed": False, "_described": False})
    if scope.graph_per_page:
        ads = ads.withColumn("_booked_on", F.array(scope.graph_id()))
    elif has_placements:
        placements = rows_of("placements")
        known = placements.where(F.isnull("time") | scope.before_cutoff())
        pages = F.array_sort(F.collect_set("page_id")).alias("_booked_on")
        # The rows of one ad are all dropped or all listed, and dropped ones are an ended ad's.
        is_booked = F.bool_or(is_listed(known)).alias("_is_booked")
        bookings = known.groupBy(F.col("ad_id").alias("_booked_ad")).agg(pages, is_booked)
        # The embedded engine cannot write a list that a condition has made null, so the join does.
        counts = F.col("_is_booked") | ~F.col("_listed")
        ads = ads.join(bookings, (F.col("ad_id") == F.col("_booked_ad")) & counts, "left")
        ads = ads.drop("_booked_ad", "_is_booked")
    else:
        ads = ads.withColumn("_booked_on", F.lit(None).cast("array<string>"))
    ads = with_json(ads, "_content_hash", [*sorted(features), "_booked_on"])
    return ads.withColumn("_content_hash", F.substring(F.sha2("_content_hash", 256), 1, 32))
