"""`embed-new-ads`, and the public UDF behind it."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

import pandas as pd
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.embedding.versions import Manifest, live_version
from gace_core.errors import InputError
from gace_core.ingest.stage import ingest
from gace_core.knowledge.catalogue import catalogue
from gace_core.knowledge.text_vectors import with_text_vectors
from gace_core.progress import Summary, step
from gace_core.scope import Scope
from gace_core.warehouse import Warehouse


def embedding_udf(
    spark: SparkSession, warehouse: str | PathLike[str], version: str | None = None
) -> Callable[[Column], Column]:
    """A pandas UDF from a struct of an ad's columns to its embedding.

    The struct holds the text and attribute columns that the encoder was trained with. It may also
    hold `ad_id`, so that a known ad keeps its history, and `booked_on`, an array of page ids. The
    UDF stays with `version`, by default the one that is live now.
    """
    store = Warehouse(str(Path(warehouse).resolve()))
    manifest = Manifest.load(store.model(version)) if version else _require_live(spark, store)
    folder = store.model(manifest.version)
    if manifest.knowledge.text_model:
        manifest.knowledge.text_model.check_unchanged()

    def embed(ads: pd.DataFrame) -> pd.Series:
        # Imported on the executors alone: the driver has no use for torch here.
        from gace_core.embedding.embedder import embedder_of

        return pd.Series(list(embedder_of(folder).embed(ads)))

    return F.pandas_udf(embed, "array<float>")  # type: ignore[call-overload]


def embed_new_ads(spark: SparkSession, config: Config) -> Summary:
    """Embed the ads whose text, attributes or bookings are not those of their live embedding."""
    scope = Scope.production(config.warehouse, config.seed)
    warehouse = scope.inputs
    with storage.sole_writer(warehouse.root):
        live = _require_live(spark, warehouse)
        _require_same_features(config, live)
        udf = embedding_udf(spark, warehouse.root, live.version)
        summary = ingest(spark, config, [part for part in (config.ads, config.placements) if part])
        knowledge, table = live.knowledge, warehouse.table("embeddings")
        ads = catalogue(spark, scope, list(knowledge.features), config.placements is not None)
        embedded = table.read(spark).select("ad_id", F.col("content_hash").alias("_embedded_hash"))
        ads = ads.join(embedded, "ad_id", "left")
        ads = ads.where(~F.col("_content_hash").eqNullSafe(F.col("_embedded_hash")))
        total, edited = ads.agg(F.count("*"), F.count("_embedded_hash")).collect()[0]
        if not total:
            summary.notes.append("No ad is new or edited.")
            return summary
        inputs: list[str | Column] = [
            "ad_id",
            *knowledge.features,
            F.col("_booked_on").alias("booked_on"),
        ]
        if knowledge.text_model:
            texts = warehouse.table("text_vectors")
            ads = with_text_vectors(ads, list(knowledge.text), knowledge.text_model, texts)
            inputs.append("_text_vector")
        with step(f"Embedding {total:,} ads"):
            rows = ads.select(
                "ad_id",
                udf(F.struct(*inputs)).alias("embedding"),
                F.lit(live.version).alias("model_version"),
                F.col("_content_hash").alias("content_hash"),
            )
            merge = (
                table.delta(spark).alias("old").merge(rows.alias("new"), "old.ad_id = new.ad_id")
            )
            merge.whenMatchedUpdateAll().whenNotMatchedInsertAll().execute()
    summary.wrote(
        table.path, f"{total - edited:,} new and {edited:,} edited ads, version {live.version}"
    )
    return summary


def _require_live(spark: SparkSession, warehouse: Warehouse) -> Manifest:
    live = live_version(spark, warehouse)
    if live is None:
        raise InputError(f"{warehouse.root} has no live encoder: run `gace train-vgae` first")
    return live


def _require_same_features(config: Config, live: Manifest) -> None:
    for kind in ("text", "categorical", "numeric"):
        trained_with = getattr(live.knowledge, kind)
        if not trained_with.keys() <= config.ads.features(kind).keys():
            raise InputError(
                f"ads.{kind}: the live encoder reads {list(trained_with.values())}. Name them "
                "again, or train a new encoder with `gace run`."
            )
    if live.configuration["placements"] and not config.placements:
        raise InputError(
            "placements: the live encoder was trained with them. Name them again, or train a new "
            "encoder with `gace run`."
        )
