"""The commands that train. Each first brings the stages before it up to date."""

from functools import partial

from pyspark.sql import SparkSession

from gace_core.commands.releases import release
from gace_core.config import Config
from gace_core.evaluate.stage import backtest_on, check_evaluation
from gace_core.ingest.stage import on_ingested
from gace_core.model.features.text_model import TextModel
from gace_core.spark.parallel import in_turn_or_at_once
from gace_core.spark.progress import Summary
from gace_core.training.ctr.stage import check_ctr, current_pair
from gace_core.training.encoder.stage import current_encoder
from gace_core.training.features.budget import within_budget
from gace_core.training.graph.stage import build_scope
from gace_core.update.warm_start import warm_started


def train_vgae(spark: SparkSession, config: Config, accept: bool = False) -> Summary:
    """Train the encoder unless it is up to date. It goes live unless a CTR model is live."""
    with on_ingested(spark, config, accept) as (scope, summary):
        manifest, trained = current_encoder(
            spark, config, within_budget(spark, config, scope, summary)
        )
        return summary + trained + release(spark, config, manifest, accept)


def train_ctr(
    spark: SparkSession, config: Config, accept: bool = False, warm_start: bool = False
) -> Summary:
    """Train the model unless it is up to date. The first goes live; a later one is a candidate."""
    check_ctr(config)
    with on_ingested(spark, config, accept) as (scope, summary):
        manifest, trained = (
            warm_started(spark, config, scope)
            if warm_start
            else current_pair(spark, config, within_budget(spark, config, scope, summary))
        )
        return summary + trained + release(spark, config, manifest, accept)


def run(spark: SparkSession, config: Config, force: bool = False, accept: bool = False) -> Summary:
    check_ctr(config)
    check_evaluation(spark, config)
    with on_ingested(spark, config, accept) as (scope, summary):
        scope = within_budget(spark, config, scope, summary)
        # The live graph comes first, since it stores the text vectors that the backtest reads too.
        summary += build_scope(spark, config, scope, TextModel.of(config))

        def train_and_release() -> Summary:
            manifest, trained = current_pair(spark, config, scope)
            return trained + release(
                spark, config, manifest, accept, force, replaces_ctr_model=True
            )

        backtest = partial(backtest_on, spark, config, scope)
        return sum(in_turn_or_at_once(spark, train_and_release, backtest), summary)
