"""Made-up unclicked impressions, for a log that holds clicks alone."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gace_core.scope import draw


def sampled_negatives(clicks: DataFrame, stored: DataFrame | None, per_click: int) -> DataFrame:
    """Copies of each click, each with an ad drawn from those clicked on its page before it."""
    known = clicks.select("page_id", "ad_id", "time")
    if stored is not None:
        known = known.union(stored.where("click = 1").select(*known.columns))
    firsts = known.groupBy("page_id", "ad_id").agg(F.min("time").alias("time"))
    by_age = Window.partitionBy("page_id").orderBy("time", "ad_id")
    ads = firsts.withColumn("_place", F.row_number().over(by_age))

    moments = clicks.select("page_id", "time").distinct()
    events = moments.unionByName(ads.drop("ad_id"), allowMissingColumns=True)
    in_time = Window.partitionBy("page_id").orderBy(F.unix_micros("time"))
    earlier = F.max("_place").over(in_time.rangeBetween(Window.unboundedPreceding, -1))
    choices = events.withColumn("_ads", earlier).where("_place IS NULL AND _ads > 0").drop("_place")

    copies = clicks.join(choices, ["page_id", "time"]).withColumn(
        "_copy", F.explode(F.sequence(F.lit(1), F.lit(per_click)))
    )
    place = 1 + F.floor(F.col("_ads") * draw(0, "user_id", "ad_id", "time", "_copy"))
    drawn = copies.withColumn("_place", place).join(
        ads.selectExpr("page_id", "_place", "ad_id AS _drawn"), ["page_id", "_place"]
    )
    others = drawn.where("_drawn != ad_id")
    return others.withColumns({"ad_id": F.col("_drawn"), "click": F.lit(0)}).select(*clicks.columns)
