"""Runs a stored encoder over today's catalogue, in Spark."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.config import KINDS, Config
from gace_core.errors import InputError
from gace_core.model.arrays import to_arrow
from gace_core.model.manifest import Manifest
from gace_core.pipeline.features.catalogue import catalogue
from gace_core.pipeline.features.text_vectors import with_text_vectors
from gace_core.registry.live import trained_rows, version_nodes
from gace_core.spark.scope import Scope
from gace_core.storage.warehouse import Warehouse

RESULT = (
    "ad_id string, content_hash string, embedding array<float>, "
    "neighbours array<int>, weights array<float>"
)


def require_same_inputs(config: Config, manifest: Manifest) -> None:
    """Refuses what would give vectors that only look like the version's."""
    retrain = "again, or train a new encoder with `gace run`."
    for kind in KINDS:
        trained_with = getattr(manifest.knowledge, kind)
        if not trained_with.keys() <= config.ads.features(kind).keys():
            raise InputError(
                f"ads.{kind}: the encoder reads {list(trained_with.values())}. Name them {retrain}"
            )
    for role, column in manifest.configuration["impressions"]["columns"].items():
        if (
            column
            and role in ("page_id", "click")
            and not getattr(config.impressions.columns, role)
        ):
            raise InputError(
                f"impressions.columns.{role} is null, and the encoder was trained with "
                f"{column!r}. Name it {retrain}"
            )
    if manifest.configuration["placements"] and not config.placements:
        raise InputError(f"placements: the encoder was trained with them. Name them {retrain}")
    if manifest.knowledge.text_model:
        manifest.knowledge.text_model.check_unchanged()


def text_model_notes(config: Config, manifest: Manifest) -> list[str]:
    used, wanted = manifest.knowledge.text_model, config.text
    if used is None or wanted.model_dump() == manifest.configuration["text"]:
        return []
    return [
        f"text.model has changed to {wanted.model}. Version {manifest.version} keeps to "
        f"{used.name} at {used.revision}; the change takes effect with the next encoder."
    ]


def described_ads(
    spark: SparkSession, scope: Scope, manifest: Manifest, unlisted: DataFrame | None = None
) -> DataFrame:
    """The catalogue as the version reads it, with `_text_vector`."""
    knowledge, has_placements = manifest.knowledge, bool(manifest.configuration["placements"])
    ads = catalogue(spark, scope, list(knowledge.features), has_placements, unlisted)
    if not knowledge.text_model:
        return ads
    texts = scope.inputs.table("text_vectors")
    return with_text_vectors(ads, list(knowledge.text), knowledge.text_model, texts)


def embedded(ads: DataFrame, warehouse: Warehouse, manifest: Manifest) -> DataFrame:
    """RESULT for `described_ads`: cold without `_counts`, and searched without `_neighbours`."""
    folder, spellings = warehouse.model(manifest.version), warehouse.spellings()
    for name, kind in {"_counts": "array<float>", "_shown_on": "array<string>"}.items():
        ads = ads if name in ads.columns else ads.withColumn(name, F.lit(None).cast(kind))
    inputs = ["_content_hash", "_text_vector", "_counts", "_shown_on", "_neighbours", "_weights"]
    given = ads.select(
        "ad_id",
        *manifest.knowledge.features,
        F.col("_booked_on").alias("booked_on"),
        *(name for name in inputs if name in ads.columns),
    )

    def embed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        # Imported on the executors alone: the driver has no use for torch here.
        from gace_core.spark.embedders import embedder_of

        embedder = embedder_of(folder, spellings)
        for batch in batches:
            nodes, neighbours, weights = embedder.place(batch.to_pandas())
            arrays = [embedder.encode(nodes, neighbours, weights), neighbours, weights]
            yield pa.RecordBatch.from_arrays(
                [batch["ad_id"], batch["_content_hash"], *map(to_arrow, arrays)],
                ["ad_id", "content_hash", "embedding", "neighbours", "weights"],
            )

    return given.mapInArrow(embed, RESULT)


def changed_rows(
    ads: DataFrame, rows: DataFrame, warehouse: Warehouse, manifest: Manifest
) -> DataFrame:
    """Rows of `embeddings` for the `described_ads` that `rows` lacks, or has as they were."""
    changed = ads.join(
        rows.where("is_active").selectExpr("ad_id", "content_hash AS _content_hash"),
        ["ad_id", "_content_hash"],
        "anti",
    )
    known = own_statistics(ads.sparkSession, warehouse, manifest)
    found = embedded(changed.join(known, "ad_id", "left"), warehouse, manifest)
    labels = {
        "model_version": F.lit(manifest.version),
        "is_active": F.lit(True),
        "is_warm": F.isnotnull("_counts"),
    }
    return warehouse.table("embeddings").conform(
        found.join(known, "ad_id", "left").withColumns(labels)
    )


def trained_and_new_rows(spark: SparkSession, config: Config, manifest: Manifest) -> DataFrame:
    """What `embeddings` would hold if the version went live now, before any night."""
    require_same_inputs(config, manifest)
    scope = Scope.production(config.warehouse, config.seed)
    rows = trained_rows(spark, scope.inputs, manifest)
    changed = changed_rows(described_ads(spark, scope, manifest), rows, scope.inputs, manifest)
    return rows.join(changed, "ad_id", "anti").unionByName(changed)


def own_statistics(spark: SparkSession, warehouse: Warehouse, manifest: Manifest) -> DataFrame:
    """Those of the last night if it was this version's, or else those that it was trained on."""
    known = version_nodes(spark, warehouse, manifest).where("has_history")
    if (table := warehouse.table("ad_stats")).exists():
        nightly = table.read(spark).where(F.col("model_version") == manifest.version)
        known = known if nightly.isEmpty() else nightly.where("is_warm")
    return known.selectExpr("ad_id", "counts AS _counts", "shown_on AS _shown_on")
