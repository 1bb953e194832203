"""Runs a stored encoder over today's catalogue, in Spark."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from gace_core.config import KINDS, Config, TextConfig
from gace_core.errors import InputError
from gace_core.model.arrays import to_arrow
from gace_core.model.manifest import Manifest
from gace_core.storage.delta_files import read_batches
from gace_core.train.features.catalogue import catalogue
from gace_core.train.features.text_vectors import with_text_vectors
from gace_core.warehouse.live import trained_rows, version_nodes
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.tables import Warehouse

RESULT = (
    "ad_id string, content_hash string, embedding array<float>, prior array<float>, "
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
            and role in ("user_id", "page_id", "click")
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
    if used is None or wanted == TextConfig(**manifest.configuration["text"]):
        return []
    return [
        f"text.model has changed to {wanted.model}, or its prompt has. Version {manifest.version} "
        f"keeps to {used.name} at {used.revision}; the change takes effect with the next encoder."
    ]


def described_ads(
    spark: SparkSession,
    scope: Scope,
    manifest: Manifest,
    unlisted: DataFrame | None = None,
    narrowed: Callable[[DataFrame], DataFrame] | None = None,
) -> DataFrame:
    """The catalogue as the version reads it, or what `narrowed` leaves, with `_text_vector`."""
    knowledge, has_placements = manifest.knowledge, bool(manifest.configuration["placements"])
    ads = catalogue(spark, scope, list(knowledge.features), has_placements, unlisted)
    ads = narrowed(ads) if narrowed else ads
    if not knowledge.text_model:
        return ads
    return with_text_vectors(ads, list(knowledge.text), knowledge.text_model, scope.inputs)


def embedded(
    ads: DataFrame,
    warehouse: Warehouse,
    manifest: Manifest,
    pool_counts: str | None = None,
    keep: Sequence[str] = (),
) -> DataFrame:
    """RESULT and `keep` for these ads: cold without `_counts`, searched without `_neighbours`.

    `pool_counts` is a folder of shards, with other counts for the neighbours than training had.
    """
    folder, spellings = warehouse.model(manifest.version), warehouse.spellings()
    for name, kind in {"_counts": "array<float>", "_shown_on": "array<string>"}.items():
        ads = ads if name in ads.columns else ads.withColumn(name, F.lit(None).cast(kind))
    inputs = ["_content_hash", "_text_vector", "_counts", "_shown_on", "_neighbours", "_weights"]
    given = ads.select(
        "ad_id",
        *manifest.knowledge.features,
        F.col("_booked_on").alias("booked_on"),
        *(name for name in inputs if name in ads.columns),
        *(F.col(name).alias(f"_kept_{name}") for name in keep),
    )

    read = given.columns[: len(given.columns) - len(keep)]
    schema = StructType([*StructType.fromDDL(RESULT), *ads.select(*keep).schema.toNullable()])  # type: ignore[misc]

    def embed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        # Imported on the executors alone: the driver has no use for torch here.
        from gace_core.spark.embedders import embedder_of

        embedder = embedder_of(folder, spellings)
        embedder = embedder.with_counts(pool_counts) if pool_counts else embedder
        for batch in batches:
            placed = embedder.place(batch.select(read).to_pandas())
            arrays = [embedder.encode(*placed), embedder.priors(*placed), *placed[1:]]
            yield pa.RecordBatch.from_arrays(
                [
                    batch["ad_id"],
                    batch["_content_hash"],
                    *map(to_arrow, arrays),
                    *batch.columns[len(read) :],
                ],
                schema.names,
            )

    return given.mapInArrow(embed, schema)


def with_trained_priors(rows: DataFrame, before: DataFrame) -> DataFrame:
    """An unedited ad keeps the prior that the CTR model has learnt from."""
    kept = before.selectExpr("ad_id", "content_hash", "prior AS _kept")
    rows = rows.join(kept, ["ad_id", "content_hash"], "left")
    return rows.withColumn("prior", F.coalesce("_kept", "prior")).drop("_kept")


def trained_and_new_rows(spark: SparkSession, config: Config, manifest: Manifest) -> DataFrame:
    """What `embeddings` would hold if the version went live now, before any night or refresh."""
    require_same_inputs(config, manifest)
    scope = Scope.production(config)
    warehouse, rows = scope.inputs, trained_rows(spark, scope.inputs, manifest)
    unchanged = rows.selectExpr("ad_id", "content_hash AS _content_hash")
    shown = scope.impressions(spark).join(rows, "ad_id", "anti")
    ads = described_ads(spark, scope, manifest, shown).join(unchanged, unchanged.columns, "anti")
    ads = ads.join(own_statistics(spark, warehouse, manifest), "ad_id", "left")
    flags = {"is_active": F.col("_listed"), "is_warm": F.isnotnull("_counts")}
    found = embedded(ads.withColumns(flags), warehouse, manifest, keep=list(flags))
    found = warehouse.table("embeddings").conform(
        found.withColumn("model_version", F.lit(manifest.version))
    )
    return rows.join(found, "ad_id", "anti").unionByName(found)


def with_missing_ads(
    vectors: DataFrame, shown: DataFrame, scope: Scope, manifest: Manifest
) -> DataFrame:
    """Rows of `embeddings`, and cold ones for the other ads in `shown`, as `Ranker` would make."""
    missing = shown.select("ad_id").distinct().join(vectors, "ad_id", "anti")
    if missing.isEmpty():
        return vectors
    ads = described_ads(
        vectors.sparkSession,
        scope,
        manifest,
        missing,
        lambda ads: ads.join(missing, "ad_id", "semi"),
    )
    labels = {"model_version": manifest.version, "is_active": True, "is_warm": False}
    found = embedded(ads, scope.output, manifest).withColumns(
        {name: F.lit(own) for name, own in labels.items()}
    )
    return vectors.unionByName(scope.output.table("embeddings").conform(found))


def last_night_of(warehouse: Warehouse, manifest: Manifest) -> date | None:
    """That of `ad_stats`, if they are this version's."""
    table = warehouse.table("ad_stats")
    for batch in read_batches(table.path, ["night", "model_version"]) if table.exists() else []:
        return (
            batch["night"][0].as_py()
            if batch["model_version"][0].as_py() == manifest.base_version
            else None
        )
    return None


def own_statistics(
    spark: SparkSession, warehouse: Warehouse, manifest: Manifest, warm_only: bool = True
) -> DataFrame:
    """Those of the last night if it was this version's, or else those that it was trained on."""
    if last_night_of(warehouse, manifest):
        known = warehouse.table("ad_stats").read(spark)
    else:
        known = (
            version_nodes(spark, warehouse, manifest)
            .where("has_history")
            .withColumn("is_warm", F.lit(True))
        )
    columns = ["ad_id", "counts AS _counts", "shown_on AS _shown_on"]
    return (
        known.where("is_warm").selectExpr(*columns)
        if warm_only
        else known.selectExpr(*columns, "is_warm AS _was_warm")
    )
