"""The `embeddings` table, one commit of which makes a version live."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.errors import InputError, require_known
from gace_core.model.manifest import NODES_FOLDER, VECTORS_FOLDER, Manifest
from gace_core.warehouse.versions import finished_versions
from gace_core.spark.parquet import read_parquet
from gace_core.storage.delta_files import read_batches
from gace_core.warehouse.tables import Warehouse


def live_version(warehouse: Warehouse) -> Manifest | None:
    warehouse.format_version()
    table = warehouse.table("embeddings")
    for batch in read_batches(table.path, ["model_version"]) if table.exists() else []:
        return Manifest.load(warehouse.model(batch["model_version"][0].as_py()))
    return None


def require_live(warehouse: Warehouse) -> Manifest:
    live = live_version(warehouse)
    if live is None:
        raise InputError(f"{warehouse.root} has no live encoder: run `gace train-vgae` first")
    return live


def candidate_for(warehouse: Warehouse, live: Manifest) -> Manifest | None:
    """The newest version, if it is newer than the live one."""
    newest = finished_versions(warehouse)[-1]
    return Manifest.load(warehouse.model(newest)) if newest > live.version else None


def chosen_version(warehouse: Warehouse, name: str | None) -> Manifest:
    """The version of that name, the `candidate`, or by default the live one."""
    if name not in (None, "live", "candidate"):
        require_known("version", [name], ["live", "candidate", *finished_versions(warehouse)])
        return Manifest.load(warehouse.model(name))
    live = require_live(warehouse)
    chosen = candidate_for(warehouse, live) if name == "candidate" else live
    if chosen is None:
        raise InputError(f"no version is newer than {live.version}: `gace train-ctr` makes one")
    return chosen


def version_nodes(spark: SparkSession, warehouse: Warehouse, manifest: Manifest) -> DataFrame:
    return read_parquet(spark, f"{warehouse.model(manifest.version)}/{NODES_FOLDER}")


def trained_rows(spark: SparkSession, warehouse: Warehouse, manifest: Manifest) -> DataFrame:
    """The rows of `embeddings` as the version's training left them."""
    vectors = read_parquet(spark, f"{warehouse.model(manifest.version)}/{VECTORS_FOLDER}")
    rows = version_nodes(spark, warehouse, manifest).join(vectors, "ad_index")
    labels = {"model_version": F.lit(manifest.version), "is_warm": F.col("has_history")}
    labels["prior"] = F.slice("views", -manifest.width, manifest.width)
    return _with_activity(rows.withColumns(labels), warehouse)


def live_rows(spark: SparkSession, warehouse: Warehouse, live: Manifest) -> DataFrame:
    """One snapshot of `embeddings`, with the columns that earlier formats lack filled in."""
    rows = warehouse.table("embeddings").read(spark)
    if "is_active" in rows.columns:
        return warehouse.table("embeddings").conform(rows)
    trained = version_nodes(spark, warehouse, live).select("ad_id", "has_history")
    rows = rows.join(trained, "ad_id", "left")
    return _with_activity(
        rows.withColumn("is_warm", F.col("has_history").eqNullSafe(True)), warehouse
    )


def _with_activity(rows: DataFrame, warehouse: Warehouse) -> DataFrame:
    listed = warehouse.table("ads").read(rows.sparkSession).selectExpr("ad_id", "true AS _listed")
    rows = rows.join(listed, "ad_id", "left").withColumn("is_active", F.isnotnull("_listed"))
    return warehouse.table("embeddings").conform(rows)


def replaced_versions(warehouse: Warehouse) -> dict[str, str]:
    """Each version that has been live to the one that it took over from."""
    return storage.read_json(warehouse.stamp("releases")) or {}


def tainted_versions(warehouse: Warehouse) -> dict[str, str]:
    """Each version that was trained on a file since forgotten, to that file."""
    return storage.read_json(warehouse.stamp("tainted")) or {}


def note_release(warehouse: Warehouse, new: Manifest, old: Manifest) -> None:
    """Before the commit, so that a live version always has its way back."""
    releases = replaced_versions(warehouse) | {new.version: old.version}
    storage.write_json(warehouse.stamp("releases"), releases)
