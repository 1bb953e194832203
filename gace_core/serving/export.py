"""`export`: files for a service that has no Spark. A pointer, written last, names a whole set."""

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.ctr.features import UNKNOWN
from gace_core.ctr.stored import load_network, space_of
from gace_core.embedding.applying import trained_and_new_rows
from gace_core.embedding.publishing import chosen_version, live_rows, require_live
from gace_core.embedding.versions import Manifest
from gace_core.migrations import writing
from gace_core.progress import Summary, step
from gace_core.serving.onnx_model import to_onnx
from gace_core.serving.scorer import with_ad_index
from gace_core.warehouse import Warehouse, fingerprint

MODEL_FILE, VOCABULARIES_FILE, POINTER_FILE = "ctr.onnx", "vocabularies.json", "export.json"
LIVE_POINTER = "live.json"


def export(spark: SparkSession, config: Config, version: str | None = None) -> Summary:
    warehouse = Warehouse(config.warehouse)
    with writing(spark, warehouse):
        live = require_live(spark, warehouse)
        manifest = chosen_version(spark, warehouse, version) if version else live
        return export_version(spark, config, manifest, manifest.version == live.version)


def is_exported(warehouse: Warehouse) -> bool:
    return storage.exists(warehouse.export(LIVE_POINTER))


def export_version(
    spark: SparkSession, config: Config, manifest: Manifest, is_live: bool
) -> Summary:
    warehouse, version, summary = Warehouse(config.warehouse), manifest.version, Summary()
    folder = warehouse.export(version)
    sources = ["embeddings"] if is_live else ["ads", "placements"]
    name = "embeddings-" + fingerprint([warehouse.table(table).state() for table in sources])[:12]
    pointer = {"model_version": version, "embeddings": f"{version}/{name}"}
    if manifest.ctr:
        pointer |= {
            "model": f"{version}/{MODEL_FILE}",
            "vocabularies": f"{version}/{VOCABULARIES_FILE}",
        }
    earlier = storage.read_json(f"{folder}/{POINTER_FILE}") or {}
    if earlier != pointer:
        with step(f"Exporting version {version}"):
            rows = (
                live_rows(spark, warehouse, manifest)
                if is_live
                else trained_and_new_rows(spark, config, manifest)
            )
            ad_row = F.coalesce(F.col("ad_index") + 1, F.lit(UNKNOWN)).cast("bigint")
            rows = with_ad_index(rows, warehouse, manifest).withColumn("ad_row", ad_row)
            rows.drop("ad_index", "content_hash").write.mode("overwrite").parquet(
                f"{folder}/{name}"
            )
            if manifest.ctr and not storage.exists(f"{folder}/{MODEL_FILE}"):
                _write_model(warehouse, manifest)
        storage.write_json(f"{folder}/{POINTER_FILE}", pointer)
        summary.wrote(
            folder,
            f"{name}/ as Parquet" + f", {MODEL_FILE} and {VOCABULARIES_FILE}" * bool(manifest.ctr),
        )
    served = storage.read_json(warehouse.export(LIVE_POINTER)) or {}
    if is_live and served != pointer:
        storage.write_json(warehouse.export(LIVE_POINTER), pointer)
        # A service may still be reading the set that the pointer named until now.
        in_use = {pointer["embeddings"], served.get("embeddings"), earlier.get("embeddings")}
        for old in storage.names_in(folder):
            if old.startswith("embeddings-") and f"{version}/{old}" not in in_use:
                storage.remove_folder(f"{folder}/{old}")
    return summary


def _write_model(warehouse: Warehouse, manifest: Manifest) -> None:
    folder, space = warehouse.export(manifest.version), space_of(manifest)
    described = {
        "user_buckets": space.user_buckets,
        "categories": [{"field": field, "rows": rows} for field, rows in space.value_rows.items()],
        "numbers": [
            {"field": field, "mean": mean, "deviation": deviation}
            for field, (mean, deviation) in space.scalers.items()
        ],
        "offset": space.base_logit,
        "click_rate": space.click_rate,
    }
    storage.write_json(f"{folder}/{VOCABULARIES_FILE}", described)
    network = load_network(warehouse.model(manifest.version))
    storage.write_bytes(f"{folder}/{MODEL_FILE}", to_onnx(network, space, manifest.width))
