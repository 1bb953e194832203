"""Fits how far an ad's attributes, and how soon its own orders, tell what a conversion is worth."""

from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.model.live.order_values import Values, capped_in_sql
from gace_core.model.live.statistics import hashes_of

MOST_ADS = 200_000


def fitted_values(
    values: Values, clicks: DataFrame, ads: DataFrame, attributes: Mapping[str, str | None]
) -> Values:
    """`clicks` are rows of `known_before`, and `ads` has ad_id and the attributes' fields."""
    orders = clicks.where("weight * click > 0 AND value IS NOT NULL").selectExpr(
        "ad_id",
        "click",
        "weight * click AS conversions",
        f"{capped_in_sql(values.most)} / {values.usual!r}D AS value",
    )
    totals = orders.groupBy("ad_id").agg(
        F.count("*").alias("rows"),
        F.sum("conversions").alias("conversions"),
        F.expr("sum(conversions * value) AS value"),
        F.expr("sum(conversions * value * value) AS squares"),
        F.expr("sum(conversions * click * value * value) AS row_squares"),
    )
    totals = totals.join(ads.select("ad_id", *attributes), "ad_id", "left")
    sample = totals.orderBy(F.xxhash64("ad_id")).limit(MOST_ADS).toArrow()
    if not len(sample):
        return values
    hashes = {name: hashes_of(sample[name], separators) for name, separators in attributes.items()}
    return values.fitted(sample.to_pandas(), hashes)
