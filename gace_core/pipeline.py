"""`run`: every stage in order, each skipped if it is up to date."""

from pyspark.sql import SparkSession

from gace_core.config import Config
from gace_core.ctr.stage import current_pair
from gace_core.evaluation.stage import check_evaluation, evaluate
from gace_core.migrations import writing
from gace_core.nightly.releases import release
from gace_core.progress import Summary
from gace_core.warehouse import Warehouse


def run(spark: SparkSession, config: Config) -> Summary:
    check_evaluation(spark, config)
    with writing(spark, Warehouse(config.warehouse)):
        # Training the CTR model brings ingest, graph and encoder up to date first.
        manifest, summary = current_pair(spark, config)
        return summary + release(spark, config, manifest) + evaluate(spark, config)
