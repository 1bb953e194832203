"""Paired intervals for differences in AUC, with the ad as the unit that is resampled.

Resampling is done in closed form, as the infinitesimal jackknife: an ad's influence is the
derivative of the AUC by that ad's weight, and a difference's variance is the sum over ads of the
squared difference in influence.
"""

from statistics import NormalDist
from typing import Any

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gace_core.evaluation.metrics import ARM, by_ads, clicked, unclicked

Z_95 = NormalDist().inv_cdf(0.975)
# Below this, the interval would be far too narrow, so none is given.
FEWEST_ADS = 10


def influences(predictions: DataFrame) -> DataFrame:
    """Per arm, group of ads and ad: the group's `auc`, and the ad's `influence` on it."""
    keys = [*ARM, "ads"]
    group = Window.partitionBy(*keys)
    up_to_here = group.orderBy("score")
    tied = up_to_here.rangeBetween(Window.currentRow, Window.currentRow)
    clicks_below, skips_below = (
        F.sum(side).over(up_to_here) - F.sum(side).over(tied) / 2
        for side in (clicked(), unclicked())
    )
    # For each row, the weight of the pairs with the other class that it puts in the right order.
    rows = by_ads(predictions).withColumns(
        {"clicks_below": clicks_below, "skips_below": skips_below}
    )
    per_ad = rows.groupBy(*keys, "ad_id").agg(
        F.sum(clicked()).alias("clicks"),
        F.sum(unclicked()).alias("skips"),
        F.sum(clicked() * F.col("skips_below")).alias("won"),
        F.sum(unclicked() * F.col("clicks_below")).alias("lost"),
    )
    totals = {f"all_{name}": F.sum(name).over(group) for name in ("clicks", "skips", "won")}
    return (
        per_ad.withColumns(totals)
        .where("all_clicks > 0 AND all_skips > 0")
        .withColumn("auc", F.expr("all_won / (all_clicks * all_skips)"))
        .selectExpr(
            *keys,
            "ad_id",
            "auc",
            """(won + skips * all_clicks - lost) / (all_clicks * all_skips)
               - auc * (clicks / all_clicks + skips / all_skips) AS influence""",
        )
    )


def gains(predictions: DataFrame) -> list[dict[str, Any]]:
    """For each model, group of ads and pair of embeddings: the mean gain over seeds, with 95%."""
    per_ad = influences(predictions).persist()
    arm = ["model", "ads", "embedding"]
    per_seed = per_ad.groupBy(*arm, "seed").agg(F.first("auc").alias("auc"))
    means = per_seed.groupBy(*arm).agg(F.avg("auc"), F.count("*")).collect()
    # An ad is one unit however many seeds test it.
    summed = per_ad.groupBy(*arm, "ad_id").agg(F.sum("influence").alias("influence"))
    rival = summed.withColumnsRenamed({"embedding": "versus", "influence": "theirs"})
    paired = summed.join(rival, ["model", "ads", "ad_id"]).where("embedding != versus")
    spreads = paired.groupBy(*arm, "versus").agg(
        F.expr("sqrt(sum(pow(influence - theirs, 2)))"), F.count("*")
    )
    aucs = {row[:3]: row[3:] for row in means}
    found = []
    for model, ads, embedding, versus, spread, units in sorted(spreads.collect()):
        mean, seeds = aucs[model, ads, embedding]
        gain = mean - aucs[model, ads, versus][0]
        margin = Z_95 * spread / seeds
        low, high = (gain - margin, gain + margin) if units >= FEWEST_ADS else (None, None)
        found.append(
            {"model": model, "ads": ads, "embedding": embedding, "versus": versus}
            | {"gain": gain, "low": low, "high": high, "distinct_ads": units}
        )
    per_ad.unpersist()
    return found
