"""The commands that train. Each first brings the stages before it up to date."""

from pyspark.sql import SparkSession

from gace_core.config import Config
from gace_core.evaluation.stage import check_evaluation, evaluate
from gace_core.ingest.stage import ingest
from gace_core.pipeline.ctr.stage import current_pair
from gace_core.pipeline.encoder.stage import current_encoder
from gace_core.registry.releases import offer, release
from gace_core.spark.progress import Summary
from gace_core.storage.migrations import writing
from gace_core.storage.warehouse import Warehouse


def train_vgae(spark: SparkSession, config: Config, accept: bool = False) -> Summary:
    """Train the encoder unless it is up to date. It goes live unless a CTR model is live."""
    with writing(spark, Warehouse(config.warehouse)):
        summary = ingest(spark, config, accept=accept)
        manifest, trained = current_encoder(spark, config)
        return summary + trained + offer(spark, config, manifest, accept)


def train_ctr(spark: SparkSession, config: Config, accept: bool = False) -> Summary:
    """Train the model unless it is up to date. The first goes live; a later one is a candidate."""
    with writing(spark, Warehouse(config.warehouse)):
        summary = ingest(spark, config, accept=accept)
        manifest, trained = current_pair(spark, config)
        return summary + trained + offer(spark, config, manifest, accept)


def run(spark: SparkSession, config: Config, force: bool = False, accept: bool = False) -> Summary:
    check_evaluation(spark, config)
    with writing(spark, Warehouse(config.warehouse)):
        summary = ingest(spark, config, accept=accept)
        # Training the CTR model brings graph and encoder up to date first.
        manifest, trained = current_pair(spark, config)
        summary += trained + release(spark, config, manifest, force, accept)
        return summary + evaluate(spark, config)
