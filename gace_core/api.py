"""gace on DataFrames, in the caller's Spark session."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.batch.embedding import trained_rows
from gace_core.batch.udf import embedding_udf
from gace_core.commands.releases import release
from gace_core.config import Config
from gace_core.config.inputs import DATAFRAME_VIEW
from gace_core.config.loading import config_from
from gace_core.errors import InputError, require_known
from gace_core.evaluate.results import Results
from gace_core.evaluate.stage import evaluate
from gace_core.ingest.stage import on_ingested
from gace_core.spark.connectors import connect_to_stores
from gace_core.spark.engines import is_connect
from gace_core.spark.requirements import require_delta
from gace_core.spark.settings import own_settings
from gace_core.storage import TABLE_PREFIX
from gace_core.training.encoder.stage import current_encoder
from gace_core.training.features.budget import within_budget
from gace_core.warehouse.tables import INPUT_TABLES, Warehouse

METRICS = (
    "model string, embedding string, seed int, page string, ads string, rows bigint, "
    "auc double, gauc double, log_loss double, request_auc double, normalised_entropy double"
)


def train(
    settings: Mapping[str, Any],
    impressions: DataFrame,
    ads: DataFrame | None = None,
    **inputs: DataFrame,
) -> DataFrame:
    """Build the graph, train the encoder, and return its rows of `embeddings`.

    `settings` has a configuration's keys, without the inputs' paths. The further inputs are
    `clicks`, `conversions`, `placements` and `users`. Each call takes the whole log, which
    replaces the last.
    """
    spark = impressions.sparkSession
    with _configured(settings, impressions=impressions, ads=ads, **inputs) as config:
        warehouse = Warehouse(config.warehouse)
        with on_ingested(spark, config) as (scope, summary):
            scope = within_budget(spark, config, scope, summary)
            manifest, _ = current_encoder(spark, config, scope)
            release(spark, config, manifest)
    return trained_rows(spark, warehouse, manifest).drop("neighbours", "weights")


def embed(ads: DataFrame, warehouse: str | PathLike[str], version: str | None = None) -> DataFrame:
    """Add `embedding` to ads, old or new, that have the columns which `embedding_udf` takes."""
    if "embedding" in map(str.lower, ads.columns):
        raise InputError("the ads already have a column 'embedding': rename it")
    embedded = embedding_udf(ads.sparkSession, warehouse, version)
    return ads.withColumn("embedding", embedded(F.struct("*")))


def backtest(
    settings: Mapping[str, Any],
    impressions: DataFrame,
    ads: DataFrame | None = None,
    **inputs: DataFrame,
) -> DataFrame:
    """The rows of `metrics.json`, from arguments as for `train`. It also writes the report."""
    spark = impressions.sparkSession
    with _configured(settings, impressions=impressions, ads=ads, **inputs) as config:
        evaluate(spark, config)
    return spark.createDataFrame(Results.load(Warehouse(config.warehouse)).by_age, METRICS)


@contextmanager
def _configured(settings: Mapping[str, Any], **inputs: DataFrame | None) -> Iterator[Config]:
    """The inputs are temporary views meanwhile."""
    require_known("input", inputs, INPUT_TABLES)
    given = {name: rows for name, rows in inputs.items() if rows is not None}
    spark, sections = given["impressions"].sparkSession, dict(settings)
    require_delta(spark)
    with own_settings(spark), ExitStack() as cleanup:
        for name, rows in given.items():
            view_name = f"{DATAFRAME_VIEW}{name}".removeprefix(TABLE_PREFIX)
            # Dropping a view of the very same rows would also drop the caller's cache of them.
            rows.where("true").createOrReplaceTempView(view_name)
            cleanup.callback(spark.catalog.dropTempView, view_name)
            sections[name] = {**(sections.get(name) or {}), "path": TABLE_PREFIX + view_name}
        config = config_from(sections)
        if not is_connect(spark):
            connect_to_stores(spark, config.paths)
        yield config
