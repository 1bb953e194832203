"""`run`: every stage in order, each skipped if it is up to date."""

from pyspark.sql import SparkSession

from gace_core.config import Config
from gace_core.ctr.stage import current_pair
from gace_core.evaluation.stage import check_evaluation, evaluate
from gace_core.ingest.stage import ingest
from gace_core.migrations import writing
from gace_core.nightly.releases import release
from gace_core.progress import Summary
from gace_core.warehouse import Warehouse


def run(spark: SparkSession, config: Config, force: bool = False, accept: bool = False) -> Summary:
    check_evaluation(spark, config)
    with writing(spark, Warehouse(config.warehouse)):
        summary = ingest(spark, config, accept=accept)
        # Training the CTR model brings graph and encoder up to date first.
        manifest, trained = current_pair(spark, config)
        summary += trained + release(spark, config, manifest, force, accept)
        return summary + evaluate(spark, config)
