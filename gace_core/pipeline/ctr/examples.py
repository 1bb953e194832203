"""Joins impressions with their ads and users, and learns the feature space from them."""

import math

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core.config import Config, InputWithFeatures
from gace_core.errors import InputError
from gace_core.model.embedders.neighbourhoods import FULL_VIEW
from gace_core.model.features.space import FeatureSpace, field_columns
from gace_core.pipeline.features.statistics import scalers_of, user_fold
from gace_core.spark.scope import Scope

MAX_VOCABULARY = 100_000
# So that about 1 user in 16 shares a row with another.
BUCKETS_PER_USER = 16


def examples(spark: SparkSession, config: Config, scope: Scope) -> DataFrame:
    """Every impression with its fields, its ad's index, and the `view` of the ad that it gets."""

    def chosen(rows: DataFrame, source: InputWithFeatures) -> DataFrame:
        fields = field_columns(source).items()
        return rows.select(
            *type(source.columns).model_fields, *(F.col(c).alias(f) for f, c in fields)
        )

    rows = chosen(scope.impressions(spark), config.impressions)
    nodes = scope.output.table("nodes").read(spark).select("ad_id", "ad_index", "has_history")
    rows = rows.join(nodes.join(chosen(scope.ads(spark), config.ads), "ad_id", "left"), "ad_id")
    if config.users:
        users = scope.inputs.table("users").read(spark)
        rows = rows.join(chosen(users, config.users), "user_id", "left")
    derived = {
        "weight": F.coalesce("weight", F.lit(1.0)),
        # A row that is counted in its ad's statistics gets those of the other folds.
        "view": F.when(scope.sees(), user_fold(scope.seed)).otherwise(FULL_VIEW),
    }
    return rows.withColumns(derived)


def feature_space(
    training: DataFrame, config: Config, scope: Scope, ads_with_history: int
) -> FeatureSpace:
    sources = (config.impressions, config.ads, config.users)
    categorical = [
        "page_id",
        *(name for part in sources for name in field_columns(part, "categorical")),
    ]
    numeric = [name for part in sources for name in field_columns(part, "numeric")]
    users, rows, clicks, weight, weighted_clicks = training.agg(
        F.approx_count_distinct("user_id"),
        F.count("*"),
        F.sum("click"),
        F.sum("weight"),
        F.sum(F.col("click") * F.col("weight")),
    ).collect()[0]
    if not 0 < weighted_clicks < weight:
        kind = "only clicks" if weighted_clicks else "no click"
        raise InputError(
            f"column {config.impressions.columns.click!r} has {kind} in the training part, so no "
            "CTR model can learn from it. The log must hold both kinds of impression."
        )
    buckets = 2 ** math.ceil(math.log2(BUCKETS_PER_USER * users))
    return FeatureSpace(
        user_buckets=min(config.ctr.max_user_buckets, buckets),
        vocabularies=_vocabularies(training, categorical, scope.catalogue_id()),
        scalers=scalers_of(training, numeric),
        ads_with_history=ads_with_history,
        click_rate=clicks / rows,
        base_logit=round(math.log(weighted_clicks / (weight - weighted_clicks)), 6),
    )


def _vocabularies(rows: DataFrame, fields: list[str], ad: Column) -> dict[str, list[str]]:
    # An ad's or a user's fields are the same on all their rows, which are therefore counted first.
    attributes = [name for name in fields if name.startswith("ads__")]
    profile = [name for name in fields if name.startswith("users__")]
    own = [name for name in fields if name not in attributes + profile]

    def cells(names: list[str], key: Column) -> DataFrame:
        pairs = [F.struct(F.lit(name).alias("field"), F.col(name).alias("value")) for name in names]
        counts = rows.groupBy(F.xxhash64(key).alias("ad"), *names).count()
        return counts.select("ad", "count", F.inline(F.array(*pairs)))

    values = cells(own, F.lit(""))
    for names, key in [(attributes, ad), (profile, F.lit(""))]:
        values = values.union(cells(names, key)) if names else values
    counted = (
        values.dropna()
        .groupBy("field", "value")
        .agg(F.sum("count").alias("rows"), (F.min("ad") != F.max("ad")).alias("several_ads"))
    )
    # An attribute value of one ad alone is that ad's id by another name, and would not be hidden.
    is_attribute = F.col("field").isin(attributes)
    useful = F.when(is_attribute, F.col("several_ads")).otherwise(F.col("rows") > 1)
    rank = F.row_number().over(Window.partitionBy("field").orderBy(F.desc("rows"), "value"))
    kept = counted.where(useful).withColumn("rank", rank).where(F.col("rank") <= MAX_VOCABULARY)
    found = dict(
        map(tuple, kept.groupBy("field").agg(F.sort_array(F.collect_list("value"))).collect())
    )
    return {name: found.get(name, []) for name in fields}
