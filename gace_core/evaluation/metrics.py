"""Exact metrics of `predictions`, computed by Spark so that no row comes to the driver."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

ARM = ["model", "embedding", "seed"]
# Keeps the log loss of a score of 0 or 1 finite.
SCORE_MARGIN = 1e-15


def by_ads(predictions: DataFrame) -> DataFrame:
    """Each row once for every group of `ads` that it is in."""
    groups = F.array(
        F.lit("all"),
        F.when(F.col("is_new"), "new").otherwise("old"),
        F.when(F.col("is_new_to_page"), "new-to-page"),
    )
    return predictions.withColumn("ads", F.explode(F.array_compact(groups)))


def clicked() -> Column:
    return F.col("weight") * F.col("click")


def unclicked() -> Column:
    return F.col("weight") * (1 - F.col("click"))


def auc(rows: DataFrame, keys: Sequence[str]) -> DataFrame:
    """`auc` and `weight` per group. A tie counts a half, and one class alone gives null."""
    by_score = rows.groupBy(*keys, "score").agg(
        F.sum(clicked()).alias("positive"), F.sum(unclicked()).alias("negative")
    )
    up_to_here = F.sum("negative").over(Window.partitionBy(*keys).orderBy("score"))
    ranked = by_score.withColumn("beaten", up_to_here - F.col("negative") / 2)
    pairs = F.sum("positive") * F.sum("negative")
    return ranked.groupBy(*keys).agg(
        F.try_divide(F.sum(F.col("positive") * F.col("beaten")), pairs).alias("auc"),
        (F.sum("positive") + F.sum("negative")).alias("weight"),
    )


def metrics(rows: DataFrame, keys: Sequence[str]) -> list[dict[str, Any]]:
    """Per group: rows, auc, gauc, log_loss, and calibration as predicted over actual clicks."""
    chance = F.when(F.col("click") == 1, F.col("score")).otherwise(1 - F.col("score"))
    loss = -F.log(F.greatest(chance, F.lit(SCORE_MARGIN)))
    sums = rows.groupBy(*keys).agg(
        F.count("*").alias("rows"),
        _weighted_mean(loss).alias("log_loss"),
        F.try_divide(F.sum(F.col("score") * F.col("weight")), F.sum(clicked())).alias(
            "calibration"
        ),
    )
    per_user = auc(rows, [*keys, "user_id"]).where(F.isnotnull("auc"))
    gauc = per_user.groupBy(*keys).agg(_weighted_mean(F.col("auc")).alias("gauc"))
    found: dict[tuple[Any, ...], dict[str, Any]] = {}
    for part in (sums, auc(rows, keys).drop("weight"), gauc):
        for row in part.collect():
            blank = dict.fromkeys([*keys, "rows", "auc", "gauc"])
            found.setdefault(row[: len(keys)], blank).update(row.asDict())
    return [found[key] for key in sorted(found, key=lambda key: [(x is not None, x) for x in key])]


def arm_metrics(predictions: DataFrame) -> list[dict[str, Any]]:
    """For each arm and group of ads, per page and (with `page` null) overall."""
    page = F.explode(F.array(F.lit(None), F.col("page_id")))
    return metrics(by_ads(predictions).withColumn("page", page), [*ARM, "page", "ads"])


def _weighted_mean(value: Column) -> Column:
    return F.try_divide(F.sum(value * F.col("weight")), F.sum("weight"))
