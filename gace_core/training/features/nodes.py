"""Writes `page_stats` and `nodes` for a scope, and returns the knowledge base behind them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.config.inputs import KINDS
from gace_core.model.arrays import to_arrow
from gace_core.model.embedders.effects import USUAL_VARIANCE
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.features.text_model import TextModel
from gace_core.spark.caching import cached
from gace_core.spark.progress import step
from gace_core.spark.tasks import Spread, map_batches
from gace_core.training.features import statistics
from gace_core.training.features.catalogue import catalogue
from gace_core.training.features.outcomes import position_effect, training_outcomes
from gace_core.training.features.text_vectors import require_readable, with_text_vectors
from gace_core.warehouse.log_rows import with_exposure
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.tables import schema_of

# A fit is tested on whole cohorts, so an account with few groups has them cut into about so many.
WANTED_COHORTS = 12
COHORT_SIZES = (3, 32)
# The letters double the size of an ad's node, which every job and server maps.
MOST_ADS_WITH_LETTERS = 200_000


def build_nodes(
    spark: SparkSession, config: Config, scope: Scope, text_model: TextModel | None
) -> KnowledgeBase:
    text, categorical, tags, numeric, vectors = map(config.ads.features, KINDS)
    impressions = scope.impressions(spark)
    features = list(config.ads.features())
    ads = catalogue(spark, scope, features, config.placements is not None, unlisted=impressions)
    if text_model:
        require_readable(scope.inputs.table("ads").read(spark), text, text_model)
        ads = with_text_vectors(ads, list(text), text_model, scope.inputs)
    else:
        ads = ads.withColumn("_text_vector", F.lit(None).cast("array<float>"))

    with step("Aggregating ads and pages"), ExitStack() as cleanup:
        by_ad = scope.impressions(spark, Spread.by_ad(impressions.count()))
        counted = by_ad.where(scope.sees() & (F.col("repeat") == 0))
        positions = position_effect(counted) if config.impressions.columns.position else None
        training = cached(
            with_exposure(counted, positions).select(*statistics.COUNTED_COLUMNS), cleanup
        )
        appeal = statistics.appeal_of_pages(training)
        rates = statistics.base_rates(training, appeal, USUAL_VARIANCE)
        per_ad = statistics.ad_statistics(training, rates, scope.seed)
        outcomes = training_outcomes(spark, config, scope) if config.has_conversions else None
        ads = ads.join(outcomes.counts, "ad_id", "left") if outcomes else ads
        ads = cached(ads.join(per_ad, "ad_id", "left"), cleanup)
        with_history = ads.where(F.isnotnull("_counts"))
        priors = statistics.priors_of(with_history)
        page_stats = scope.output.table("page_stats")
        page_stats.replace(statistics.page_statistics(with_history, priors).coalesce(1))
        pages = statistics.page_features(page_stats.read(spark))
        # Dividing by the maximum keeps features positive. Centred, two pages would get β ≤ 0.
        maxima = np.max(list(pages.values()), axis=0)
        widths = ads.where(F.isnotnull("_text_vector")).select(F.size("_text_vector")).head(1)
        means = statistics.vector_means(with_history, list(vectors))
        knowledge = KnowledgeBase(
            text_model=text_model,
            text_width=widths[0][0] if widths else 0,
            text=text,
            categorical=categorical,
            numeric=numeric,
            tags=tags,
            tag_separators=config.ads.tag_separators,
            scalers=statistics.scalers_of(with_history, list(numeric)),
            priors=priors,
            page_maxima=maxima.tolist(),
            pages={page: (values / maxima).tolist() for page, values in pages.items()},
            page_appeal=appeal,
            ad_variance=USUAL_VARIANCE,
            vectors=vectors,
            vector_means=means,
            joins_by_values=not (widths or means) and config.graph.search == "auto",
            has_style=bool(widths),
            has_letters=bool(widths) and ads.count() <= MOST_ADS_WITH_LETTERS,
            has_users=config.has_users,
            caps_repeats=True,
            group=config.ads.stored_group,
            positions=positions,
            conversions=outcomes.terms if outcomes else None,
        )
        scope.output.table("nodes").replace(_described(ads, knowledge))
    return knowledge


def _numbered(ads: DataFrame, group: str | None) -> DataFrame:
    """ad_id, `_has_history`, `_ad_index`, `_cohort` and `_arrival`."""
    is_old, first = F.col("_has_history"), F.col("_first_shown")
    ids = ads.select(
        "ad_id",
        first,
        F.isnotnull("_counts").alias("_has_history"),
        F.xxhash64(F.coalesce(F.col(group or "ad_id"), F.col("ad_id"))).alias("group"),
    )
    ids = ids.withColumn(
        "_ad_index", F.row_number().over(Window.orderBy(is_old.desc(), "ad_id")) - 1
    )
    if group:
        # A large group is cut by arrival, so that its ads fall into several folds.
        size = int(np.clip(ids.where(is_old).count() // WANTED_COHORTS, *COHORT_SIZES))
        place = F.row_number().over(Window.partitionBy("group", is_old).orderBy(first, "ad_id"))
        ids = ids.withColumn(
            "run",
            F.when(is_old, F.floor((place - 1) / size)).otherwise(F.col("_ad_index")),
        )
        cohort = Window.partitionBy("group", is_old, "run")
        ids = ids.withColumns(
            {"_cohort": F.min("_ad_index").over(cohort), "_first_shown": F.min(first).over(cohort)}
        )
    else:
        ids = ids.withColumn("_cohort", F.col("_ad_index"))
    in_time = Window.partitionBy(is_old).orderBy(first, F.xxhash64("_cohort"))
    arrival = F.when(is_old, F.percent_rank().over(in_time)).otherwise(1).alias("_arrival")
    return ids.select("ad_id", is_old, "_ad_index", "_cohort", arrival)


def _described(ads: DataFrame, knowledge: KnowledgeBase) -> DataFrame:
    ads = ads.join(_numbered(ads, knowledge.group), "ad_id")
    schema = schema_of("nodes")

    def describe(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            columns = {
                name.removeprefix("_"): batch[name] for name in batch.schema.names if name[0] == "_"
            }
            columns["ad_id"] = batch["ad_id"]
            nodes = knowledge.describe(batch.to_pandas())
            columns |= {name: to_arrow(array) for name, array in vars(nodes).items()}
            yield pa.RecordBatch.from_pydict({name: columns[name] for name in schema.columns})

    return map_batches(ads, describe, schema.ddl)
