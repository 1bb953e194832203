"""A few new ads with their neighbours, so that a reader can see whether the graph makes sense."""

from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.config.inputs import FIELD_KINDS
from gace_core.evaluate.results import Record
from gace_core.model.features.interaction import STATISTICS
from gace_core.warehouse.scope import Scope, draw

ADS = 8
NEIGHBOURS = 4
TEXT_LENGTH = 140


def sample_neighbours(spark: SparkSession, config: Config, scope: Scope) -> list[Record]:
    nodes, edges = (scope.output.table(name).read(spark) for name in ("nodes", "edges"))
    shown = [F.col(name) for name in config.ads.features("text")] or [
        F.concat(F.lit(f"{label}: "), name)
        for name, label in config.ads.features(*FIELD_KINDS).items()
    ]
    whole = F.concat_ws(" · ", *shown)
    text = F.when(
        F.length(whole) > TEXT_LENGTH, F.concat(F.substring(whole, 1, TEXT_LENGTH), F.lit("…"))
    )
    texts = scope.ads(spark).select("ad_id", text.otherwise(whole).alias("text"))
    rate = F.col("interaction")[STATISTICS.index("click_rate")].alias("click_rate")
    ads = nodes.select("ad_id", "has_history", rate).join(texts, "ad_id")

    new = ads.where(~F.col("has_history") & (F.col("text") != "")).orderBy(
        draw(0, "ad_id"), "ad_id"
    )
    new = new.limit(ADS).selectExpr("ad_id AS src", "text AS own_text")
    rank = F.row_number().over(Window.partitionBy("src").orderBy(F.desc("weight"), "dst"))
    nearest = new.join(edges, "src").withColumn("rank", rank).where(F.col("rank") <= NEIGHBOURS)
    samples: dict[str, Record] = {}
    for row in nearest.join(ads, F.col("dst") == F.col("ad_id")).orderBy("src", "rank").collect():
        sample = samples.setdefault(
            row.src, {"ad_id": row.src, "text": row.own_text, "neighbours": []}
        )
        sample["neighbours"].append(
            {name: row[name] for name in ("ad_id", "text", "weight", "click_rate")}
        )
    return list(samples.values())
