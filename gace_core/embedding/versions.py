"""Model versions: immutable folders, of which one commit of `embeddings` makes one live."""

from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.errors import InputError
from gace_core.knowledge.base import KnowledgeBase
from gace_core.progress import Summary
from gace_core.warehouse import Warehouse

FORMAT_VERSION = 2
MANIFEST_FILE = "manifest.json"
ENCODER_FILE = "encoder.safetensors"
NODES_FOLDER = "nodes"
VECTORS_FOLDER = "vectors"


class Manifest(BaseModel):
    """Written last: a folder without it is an unfinished version."""

    format_version: int = FORMAT_VERSION
    version: str
    encoder_version: str
    """Versions that agree here have the same embeddings."""
    fingerprint: str
    configuration: dict[str, Any]
    table_versions: dict[str, int | None]
    trained_until: int | None = None
    """The last impression that it has seen, in microseconds since 1970. Format 1 lacks it."""
    method: str
    width: int
    neighbours: int
    ads: int
    pool: int
    knowledge: KnowledgeBase
    encoder_training: dict[str, Any]
    ctr: dict[str, Any] | None = None

    @classmethod
    def load(cls, folder: str) -> "Manifest":
        stored = storage.read_json(f"{folder}/{MANIFEST_FILE}")
        if stored is None:
            raise InputError(f"{folder} holds no finished model: it has no {MANIFEST_FILE}")
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {stored['format_version']}, and this gace reads up "
                f"to {FORMAT_VERSION}: upgrade gace"
            )
        return cls.model_validate(stored)

    def save(self, warehouse: Warehouse) -> None:
        path = f"{warehouse.model(self.version)}/{MANIFEST_FILE}"
        storage.write_json(path, self.model_dump(mode="json"))


def find_version(warehouse: Warehouse, fingerprint: str) -> Manifest | None:
    for version in reversed(storage.names_in(warehouse.models)):
        if version.endswith(fingerprint[:12]) and _is_finished(warehouse, version):
            return Manifest.load(warehouse.model(version))
    return None


def begin_version(warehouse: Warehouse, fingerprint: str) -> str:
    """A new version's name. Clears what an interrupted attempt at the same one left."""
    for version in storage.names_in(warehouse.models):
        if version.endswith(fingerprint[:12]) and not _is_finished(warehouse, version):
            storage.remove_folder(warehouse.model(version))
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{fingerprint[:12]}"


def _is_finished(warehouse: Warehouse, version: str) -> bool:
    return storage.exists(f"{warehouse.model(version)}/{MANIFEST_FILE}")


def live_version(spark: SparkSession, warehouse: Warehouse) -> Manifest | None:
    table = warehouse.table("embeddings")
    rows = table.read(spark).select("model_version").head(1) if table.exists() else []
    return Manifest.load(warehouse.model(rows[0].model_version)) if rows else None


def publish(
    spark: SparkSession, warehouse: Warehouse, manifest: Manifest, replace_pair: bool
) -> Summary:
    """Make a version live. A live CTR model and its encoder give way only with `replace_pair`."""
    summary = Summary()
    live = live_version(spark, warehouse)
    if live and manifest.version in (live.version, live.encoder_version):
        return summary
    if live and live.ctr and not replace_pair:
        summary.notes.append(
            f"Version {manifest.version} is not live: {live.version} stays, with its CTR model. "
            "`gace run` replaces both together."
        )
        return summary
    folder, table = warehouse.model(manifest.version), warehouse.table("embeddings")
    ads = spark.read.parquet(f"{folder}/{NODES_FOLDER}")
    rows = ads.join(spark.read.parquet(f"{folder}/{VECTORS_FOLDER}"), "ad_index")
    table.replace(rows.withColumn("model_version", F.lit(manifest.version)))
    size = f"{manifest.ads:,} ads × {manifest.width} numbers"
    summary.wrote(table.path, f"{size}, from version {manifest.version}")
    return summary
