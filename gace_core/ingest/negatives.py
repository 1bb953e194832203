"""Made-up unclicked impressions, for a log that holds clicks alone."""

from datetime import timedelta

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gace_core.spark.timeline import on_days
from gace_core.spark.unions import union_with_nulls
from gace_core.warehouse.scope import draw
from gace_core.warehouse.tables import REPEATS

PLACE = ["page_id", "day"]


def with_negatives(clicks: DataFrame, stored: DataFrame | None, per_click: int) -> DataFrame:
    """Add copies of each click, with ads clicked on its page earlier that day or the day before.

    Ads from further back would let an ad's age give the label away.
    """
    known = clicks.select(*PLACE, "ad_id", "time")
    if stored is not None:
        days = [row.day for row in clicks.select("day").distinct().collect()]
        lately = stored.where(on_days([*days, *(day - timedelta(1) for day in days)]))
        known = known.union(lately.where("click = 1").select(*known.columns))
    known = known.withColumn("day", F.explode(F.array("day", F.date_add("day", 1))))
    firsts = known.groupBy(*PLACE, "ad_id").agg(F.min("time").alias("time"))
    by_age = Window.partitionBy(*PLACE).orderBy("time", "ad_id")
    ads = firsts.withColumn("_place", F.row_number().over(by_age))

    moments = clicks.select(*PLACE, "time").distinct()
    events = union_with_nulls(moments, ads.drop("ad_id"))
    in_time = Window.partitionBy(*PLACE).orderBy(F.unix_micros("time"))
    earlier = F.max("_place").over(in_time.rangeBetween(Window.unboundedPreceding, -1))
    choices = events.withColumn("_ads", earlier).where("_place IS NULL AND _ads > 0").drop("_place")

    copies = clicks.join(choices, [*PLACE, "time"]).withColumn(
        "_copy", F.explode(F.sequence(F.lit(1), F.lit(per_click)))
    )
    place = 1 + F.floor(F.col("_ads") * draw(0, "user_id", "ad_id", "time", "_copy"))
    drawn = copies.withColumn("_place", place).join(
        ads.selectExpr(*PLACE, "_place", "ad_id AS _drawn"), [*PLACE, "_place"]
    )
    made_up = {"ad_id": F.col("_drawn"), "click": F.lit(0), REPEATS: F.lit(None)}
    return clicks.union(drawn.where("_drawn != ad_id").withColumns(made_up).select(*clicks.columns))
