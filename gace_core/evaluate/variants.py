"""How often an arm picks the better of two new variants, before either has had a click."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gace_core.config.inputs import FIELD_KINDS, AdsInput
from gace_core.evaluate.metrics import ARM
from gace_core.evaluate.results import Record

# In standard errors, between two click rates.
CLEAR_DIFFERENCE = 1.96
# Pairs grow with the square of a group's size.
MOST_VARIANTS = 100
FEWEST_GROUPS = 10


def winners_picked(predictions: DataFrame, ads: DataFrame, source: AdsInput) -> list[Record]:
    """Return each arm's `share` of the clear `pairs` in order, with a 95% `margin` over groups.

    A pair shares its group and page. Where ads have text, it differs in that and in nothing else.
    """
    texts = list(source.features("text"))
    group = str(source.stored_group)
    alike = list(source.features(*FIELD_KINDS)) if texts else [group]
    described = ads.dropna(subset=group).select(
        "ad_id",
        F.col(group).alias("group"),
        F.to_json(F.struct(*(name for name in alike if name not in texts))).alias("alike"),
        F.to_json(F.struct(*texts or ["ad_id"])).alias("wording"),
    )
    before = F.when(F.col("ad_impressions") == 0, F.col("impressions"))
    variants = (
        predictions.where("is_new")
        .groupBy(*ARM, "page_id", "ad_id")
        .agg(
            F.sum("impressions").alias("shown"),
            (F.sum("click") / F.sum("impressions")).alias("rate"),
            F.round(F.sum(before * F.col("score")) / F.sum(before), 9).alias("score"),
        )
    )
    contest = [*ARM, "page_id", "group", "alike"]
    place = F.row_number().over(Window.partitionBy(*contest).orderBy(F.desc("shown"), "ad_id"))
    variants = variants.dropna().join(described, "ad_id").withColumn("place", place)
    variants = variants.where(F.col("place") <= MOST_VARIANTS)
    pairs = variants.alias("a").join(variants.alias("b"), contest)
    pooled = "((a.rate * a.shown + b.rate * b.shown) / (a.shown + b.shown))"
    error = f"sqrt({pooled} * (1 - {pooled}) * (1 / a.shown + 1 / b.shown))"
    clear = pairs.where(
        f"a.wording != b.wording AND a.rate - b.rate > {CLEAR_DIFFERENCE} * {error}"
    )
    per_group = clear.groupBy("model", "embedding", "group").agg(
        F.count("*").alias("n"),
        F.expr("sum((sign(a.score - b.score) + 1) / 2) AS won"),
        F.collect_set("seed").alias("seeds"),
    )
    share = "(sum(won) / sum(n))"
    squares = f"sum(won * won) - 2 * {share} * sum(won * n) + pow({share}, 2) * sum(n * n)"
    by_arm = per_group.groupBy("model", "embedding").agg(
        F.expr("bigint(sum(n) / size(array_distinct(flatten(collect_set(seeds))))) AS pairs"),
        F.expr(f"{share} AS share"),
        F.expr(
            f"if(count(*) < {FEWEST_GROUPS}, null, 1.96 * sqrt(abs({squares})) / sum(n)) AS margin"
        ),
    )
    return [row.asDict() for row in sorted(by_arm.collect())]
