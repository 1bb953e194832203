"""Each impression's behaviour history: what the user did strictly before it."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from gace_core.spark.shards import padded
from gace_core.spark.timeline import MICROSECONDS

# A user's click rate so far is shrunk as if they had seen this many more ads at the usual rate.
PRIOR_IMPRESSIONS = 10


def with_behaviour(rows: DataFrame, counted: Column, length: int, click_rate: float) -> DataFrame:
    """Add the BEHAVIOUR_COLUMNS, from the rows for which `counted` holds.

    `history` and `gaps` list the last `length` clicks, the newest first. `activity` is the user's
    number of impressions and click rate so far. A row costs the same however long its user's past
    is: running counts say which click came last, and each click carries those just before it.
    """
    rows = rows.withColumns({"_instant": F.unix_micros("time"), "_counted": counted})
    is_click = F.col("_counted") & (F.col("click") == 1)
    # A range, so that rows with one timestamp never see each other.
    earlier = (
        Window.partitionBy("user_id")
        .orderBy("_instant")
        .rangeBetween(Window.unboundedPreceding, -1)
    )
    so_far = {
        "_seen": F.count_if("_counted").over(earlier),
        "_clicks": F.count_if(is_click).over(earlier),
    }
    # Ties are ordered by a hash: ad_index would put the ads with history first.
    in_order = Window.partitionBy("user_id").orderBy("_instant", F.xxhash64("ad_id"))
    recent = F.collect_list(F.struct("ad_index", "_instant")).over(
        in_order.rowsBetween(1 - length, 0)
    )
    clicks = rows.where(is_click).select(
        "user_id",
        F.row_number().over(in_order).alias("_clicks"),
        F.reverse(recent).alias("_recent"),
    )

    gaps = F.transform("_recent._instant", lambda then: (F.col("_instant") - then) / MICROSECONDS)
    rate = (F.col("_clicks") + PRIOR_IMPRESSIONS * click_rate) / (
        F.col("_seen") + PRIOR_IMPRESSIONS
    )
    columns = {
        "history": padded(F.col("_recent.ad_index"), F.lit(-1), length),
        "gaps": padded(gaps, F.lit(0.0), length).cast("array<float>"),
        "activity": F.array(F.log1p("_seen") / 4, 2 * F.log(rate / click_rate)).cast(
            "array<float>"
        ),
    }
    joined = rows.withColumns(so_far).join(clicks, ["user_id", "_clicks"], "left")
    return joined.withColumns(columns).drop("_instant", "_counted", "_recent", *so_far)
