"""Runs the sentence model once per distinct text, and keeps the vectors in Delta."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core.config import TextConfig
from gace_core.errors import InputError
from gace_core.model.arrays import to_arrow
from gace_core.model.features.text_model import TEXT_SEPARATOR, TextModel
from gace_core.spark.caching import cached
from gace_core.spark.engines import cores_of
from gace_core.spark.progress import step
from gace_core.spark.tasks import map_batches
from gace_core.spark.text_models import encode_in_task, ship
from gace_core.storage.locks import committing
from gace_core.warehouse.tables import Table, Warehouse

TEXTS_PER_TASK = 10_000
# Below this, a second task spends longer on loading the model than it saves.
FEWEST_TEXTS_PER_TASK = 200
READABILITY_SAMPLE = 2000
# A text is unreadable with this share of unknown characters, and so many such texts are refused.
MOST_UNKNOWN, MOST_UNREADABLE = 1 / 3, 0.1


def require_readable(ads: DataFrame, columns: Mapping[str, str], model: TextModel) -> None:
    """A model gives all the texts that it cannot read nearly one vector, and does not say so."""
    texts = ads.select(_joined(list(columns)).alias("text")).dropna()
    texts = texts.select(F.substring("text", 1, 500).alias("text")).distinct()
    sample = [row.text for row in texts.orderBy(F.xxhash64("text")).head(READABILITY_SAMPLE)]
    shares = zip(sample, model.unknown_shares(sample), strict=True)
    unreadable = [text for text, share in shares if share >= MOST_UNKNOWN]
    if len(unreadable) > MOST_UNREADABLE * len(sample):
        default = TextConfig().model
        advice = "" if model.name == default else f", such as the default, {default}"
        raise InputError(
            f"text.model: {model.name} cannot read {len(unreadable) / len(sample):.0%} of the "
            f"texts in {list(columns.values())}: it maps much of {unreadable[0][:40]!r} and others "
            f"to unknown tokens. Choose a multilingual model that knows their language{advice}."
        )


def _joined(columns: Sequence[str]) -> Column:
    return F.nullif(F.concat_ws(TEXT_SEPARATOR, *columns), F.lit(""))


def with_text_vectors(
    ads: DataFrame, columns: Sequence[str], model: TextModel, warehouse: Warehouse
) -> DataFrame:
    """Add `_text_vector`, null for an ad without text. Only texts not yet stored are encoded."""
    spark, text = ads.sparkSession, _joined(columns)
    table = warehouse.table("text_vectors")
    is_from_model = (F.col("model") == model.name) & (F.col("revision") == model.stored_revision)
    texts = ads.select(text.alias("text")).dropna().distinct()
    texts = texts.withColumn("text_hash", F.sha2("text", 256))
    if before := table.state():
        texts = texts.join(table.read(spark).where(is_from_model), "text_hash", "anti")
    count = texts.count()
    if count:
        cores = min(cores_of(spark), 1 + count // FEWEST_TEXTS_PER_TASK)
        tasks = cores * (1 + count // (cores * TEXTS_PER_TASK))
        ship(model, spark)
        with step(f"Encoding {count:,} distinct texts with {model.name}"):
            # A fixed order, since a vector's last digits depend on the other texts in its batch.
            ordered = texts.repartition(tasks, "text_hash").sortWithinPartitions("text_hash")
            labels = {"model": F.lit(model.name), "revision": F.lit(model.stored_revision)}
            encoded = _encoded(ordered, model).withColumns(labels)
            _add(encoded, before, warehouse, is_from_model)
    if not table.exists():
        return ads.withColumn("_text_vector", F.lit(None).cast("array<float>"))
    stored = table.read(spark).where(is_from_model)
    stored = stored.select(F.col("text_hash").alias("_hash"), F.col("vector").alias("_text_vector"))
    return ads.withColumn("_hash", F.sha2(text, 256)).join(stored, "_hash", "left").drop("_hash")


def _add(vectors: DataFrame, before: str | None, warehouse: Warehouse, is_own: Column) -> None:
    """A refresh need not wait while a training encodes, and may store some of the texts first."""
    table = warehouse.table("text_vectors")
    with ExitStack() as cleanup:
        vectors = cached(vectors, cleanup)
        vectors.count()
        with committing(warehouse.root):
            if table.state() != before:
                stored = table.read(vectors.sparkSession).where(is_own)
                vectors = vectors.join(stored, "text_hash", "anti")
            table.append(vectors)


def keep_vectors_of(ads: DataFrame, column_lists: Sequence[Sequence[str]], table: Table) -> None:
    """Deletes the vectors of all texts but those that these columns of the ads make."""
    present = [columns for columns in column_lists if columns and set(columns) <= set(ads.columns)]
    hashes = F.array(*(F.sha2(_joined(columns), 256) for columns in present)).cast("array<string>")
    used = ads.select(F.explode(hashes).alias("text_hash"))
    stored = table.read(ads.sparkSession)
    if not stored.join(used, "text_hash", "anti").isEmpty():
        table.replace(stored.join(used, "text_hash", "semi"))


def _encoded(texts: DataFrame, model: TextModel) -> DataFrame:
    def encode(batch: pa.RecordBatch) -> pa.RecordBatch:
        vectors = encode_in_task(model, model.prompted(batch["text"].to_pylist()))
        return pa.record_batch([batch["text_hash"], to_arrow(vectors)], ["text_hash", "vector"])

    return map_batches(texts, partial(map, encode), "text_hash string, vector array<float>")
