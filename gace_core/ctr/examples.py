"""Joins impressions with their ads and users, and learns the feature space from them."""

import math
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.ctr.features import FeatureSpace
from gace_core.embedding.encoders import FULL_VIEW
from gace_core.knowledge.statistics import scalers_of, user_fold
from gace_core.scope import Scope

MAX_VOCABULARY = 100_000
# So that about 1 user in 16 shares a row with another.
BUCKETS_PER_USER = 16


@dataclass(frozen=True)
class Examples:
    rows: DataFrame
    categorical: list[str]
    numeric: list[str]


def examples(spark: SparkSession, config: Config, scope: Scope) -> Examples:
    """Every impression with its features, which are named as `ads__brand`, and its ad's index."""
    categorical, numeric, tables = ["page_id"], [], {}
    for source in filter(None, (config.impressions, config.ads, config.users)):
        names = {
            name: f"{source.table}__{name}" for name in source.features("categorical", "numeric")
        }
        categorical += [names[name] for name in source.features("categorical")]
        numeric += [names[name] for name in source.features("numeric")]
        features = [F.col(name).alias(alias) for name, alias in names.items()]
        own = list(type(source.columns).model_fields)
        tables[source.table] = scope.inputs.table(source.table).read(spark).select(*own, *features)
    rows = tables["impressions"].join(tables["ads"], "ad_id", "left")
    if config.users:
        rows = rows.join(tables["users"], "user_id", "left")
    nodes = scope.output.table("nodes").read(spark)
    rows = rows.join(nodes.select("ad_id", "ad_index", "has_history", "shown_on"), "ad_id")
    derived = {
        "weight": F.coalesce("weight", F.lit(1.0)),
        "is_new": ~F.col("has_history"),
        "is_new_to_page": F.col("has_history") & ~F.array_contains("shown_on", F.col("page_id")),
        # A row that is counted in its ad's statistics gets those of the other folds.
        "view": F.when(scope.sees(), user_fold(scope.seed)).otherwise(FULL_VIEW),
    }
    return Examples(rows.withColumns(derived).drop("shown_on"), categorical, numeric)


def feature_space(training: Examples, ads_with_history: int, max_user_buckets: int) -> FeatureSpace:
    rows = training.rows
    users, clicks, weight = rows.agg(
        F.approx_count_distinct("user_id"), F.sum(F.col("click") * F.col("weight")), F.sum("weight")
    ).collect()[0]
    cells = [
        F.struct(F.lit(name).alias("field"), F.col(name).alias("value"))
        for name in training.categorical
    ]
    values = rows.select("ad_id", F.inline(F.array(*cells))).where(F.isnotnull("value"))
    counted = values.groupBy("field", "value").agg(
        F.count("*").alias("rows"), (F.min("ad_id") != F.max("ad_id")).alias("several_ads")
    )
    # An attribute value of one ad alone is that ad's id by another name, and would not be hidden.
    useful = F.when(F.col("field").startswith("ads__"), F.col("several_ads")).otherwise(
        F.col("rows") > 1
    )
    rank = F.row_number().over(Window.partitionBy("field").orderBy(F.desc("rows"), "value"))
    kept = counted.where(useful).withColumn("rank", rank).where(F.col("rank") <= MAX_VOCABULARY)
    found = dict(kept.groupBy("field").agg(F.sort_array(F.collect_list("value"))).collect())
    return FeatureSpace(
        user_buckets=min(max_user_buckets, 2 ** math.ceil(math.log2(BUCKETS_PER_USER * users))),
        vocabularies={name: found.get(name, []) for name in training.categorical},
        scalers=scalers_of(rows, training.numeric),
        ads_with_history=ads_with_history,
        base_logit=round(math.log((clicks + 1) / (weight - clicks + 1)), 6),
    )
