"""`export`: files for a service that has no Spark. A pointer, written last, names a whole set."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from pyspark.sql import DataFrame, SparkSession

from gace_core import storage
from gace_core.batch.embedding import require_same_inputs, trained_and_new_rows
from gace_core.batch.scorer import require_same_users
from gace_core.config import Config
from gace_core.model.embedders.base import ENCODER_FILE
from gace_core.model.features.text_model import TextModel
from gace_core.model.features.text_runtime import GRAPH_FILE, TOKENIZER_FILE
from gace_core.model.live.layers import Counted
from gace_core.model.manifest import MANIFEST_FILE, NODES_FOLDER, Manifest
from gace_core.model.rankers.onnx_model import write_onnx
from gace_core.model.stored_ranker import live_statistics_of, load_network, space_of
from gace_core.serve.pointer import CHANGING, LIVE_POINTER, VERSION_POINTER
from gace_core.spark.parallel import side_by_side
from gace_core.spark.progress import Summary, step
from gace_core.storage.formats import INDEX_FOLDER, fingerprint
from gace_core.update.counting import counted_through
from gace_core.update.exported_rows import (
    ad_rows,
    count_rows,
    embedding_rows,
    user_rows,
    user_tables,
)
from gace_core.update.log_changes import Position, trained_sums
from gace_core.warehouse.live import chosen_version, live_rows, require_live
from gace_core.warehouse.migrations.steps import writing
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import finished_versions, stored_calibration

MODEL_FILE, LIVE_MODEL_FILE, VOCABULARIES_FILE = "ctr.onnx", "live.onnx", "vocabularies.json"
# For so long a service may go on reading a set that the pointer no longer names.
KEPT_SECONDS = 3600
SHARED_WITH_BASE = ("statistics", "sums")


def export(spark: SparkSession, config: Config, version: str | None = None) -> Summary:
    warehouse = Warehouse(config.warehouse)
    with writing(spark, warehouse):
        live = require_live(warehouse)
        manifest = chosen_version(warehouse, version) if version else live
        require_same_inputs(config, manifest)
        require_same_users(config, manifest)
        return export_version(spark, config, manifest, manifest.version == live.version)


def is_exported(warehouse: Warehouse) -> bool:
    return storage.exists(warehouse.export(LIVE_POINTER))


def export_version(
    spark: SparkSession, config: Config, manifest: Manifest, is_live: bool
) -> Summary:
    warehouse, summary = Warehouse(config.warehouse), Summary()
    counted = None
    if live_statistics_of(manifest):
        reached = Position.load(warehouse, require_live(warehouse)).counted.cutoff
        counted = counted_through(spark, config, manifest, reached)
    folder, pointer = (
        warehouse.export(manifest.version),
        _pointer(warehouse, manifest, is_live, counted),
    )
    earlier = storage.read_json(f"{folder}/{VERSION_POINTER}") or {}
    if earlier != pointer:
        writers = _writers(spark, config, manifest, is_live, counted)
        # A set that is still kept may name a folder again, which its readers must not lose.
        whole = {
            path
            for own in [earlier, *lately_replaced(warehouse)]
            for path in own.values()
            if storage.exists(warehouse.export(path))
        }
        due = [key for key in pointer if key in writers and pointer[key] not in whole]
        with step(f"Exporting version {manifest.version}"):
            calls = {key: partial(writers[key], warehouse.export(pointer[key])) for key in due}
            # torch's exporter cannot run in two threads.
            models = [calls.pop(key) for key in ("model", "live_model") if key in calls]
            side_by_side([lambda: [call() for call in models], *calls.values()])
        storage.write_json(f"{folder}/{VERSION_POINTER}", pointer)
        summary.wrote(folder, ", ".join(due))
    served = storage.read_json(warehouse.export(LIVE_POINTER)) or {}
    if is_live and served != pointer:
        storage.write_json(
            warehouse.stamp("replaced-sets"), [*_lately_replaced(warehouse), [time.time(), served]]
        )
        storage.write_json(warehouse.export(LIVE_POINTER), pointer)
        spared = [
            pointer,
            earlier,
            *lately_replaced(warehouse),
            *_still_needed(warehouse, manifest),
        ]
        remove_sets(warehouse, manifest.version, CHANGING, spared)
        remove_sets(warehouse, manifest.base_version, SHARED_WITH_BASE, spared)
    return summary


def _still_needed(warehouse: Warehouse, live: Manifest) -> Iterator[dict[str, str]]:
    """The export of a candidate, and the sums from which the next warm start goes on."""
    newest = Manifest.load(warehouse.model(finished_versions(warehouse)[-1]))
    yield storage.read_json(warehouse.export(f"{newest.version}/{VERSION_POINTER}")) or {}
    for manifest in (live, newest):
        if counted := trained_sums(warehouse, manifest):
            yield _layers(manifest, counted)


def _layers(manifest: Manifest, counted: Counted) -> dict[str, str]:
    layers = enumerate(counted.layers)
    return {f"sums_{at}": f"{manifest.base_version}/{own.name}" for at, own in layers}


def lately_replaced(warehouse: Warehouse) -> list[dict[str, str]]:
    return [pointer for _, pointer in _lately_replaced(warehouse) if pointer]


def _lately_replaced(warehouse: Warehouse) -> list[list]:
    noted = storage.read_json(warehouse.stamp("replaced-sets")) or []
    return [entry for entry in noted if time.time() - entry[0] < KEPT_SECONDS]


def remove_sets(
    warehouse: Warehouse, version: str, keys: Iterable[str], spared: Iterable[dict[str, str]]
) -> None:
    """A version's folders under these keys, except those that the spared pointers name."""
    in_use = {path for pointer in spared for path in pointer.values()}
    for name in storage.names_in(warehouse.export(version)):
        if name.partition("-")[0] in keys and f"{version}/{name}" not in in_use:
            storage.remove_folder(warehouse.export(f"{version}/{name}"))


def _pointer(
    warehouse: Warehouse, manifest: Manifest, is_live: bool, counted: Counted | None
) -> dict[str, str]:
    """A folder is named by what it was made from, so an unchanged one serves the next set too."""
    version, text_model = manifest.version, manifest.knowledge.text_model
    vectors = ["embeddings"] if is_live else ["ads", "placements"]
    tables = {"embeddings": vectors, "ads": [*vectors, "ads", "placements"], "counts": ["ad_stats"]}
    if of_users := user_tables(manifest, vectors):
        tables["users"] = of_users
    made_from = {key: [warehouse.table(t).state() for t in own] for key, own in tables.items()}
    if "impressions" in of_users and counted:
        made_from["users"].append(str(counted.cutoff))
    if counted:
        made_from["statistics"] = [counted.model_dump_json()]
        made_from["calibration"] = [stored_calibration(warehouse, manifest).model_dump_json()]
    if files := warehouse.spellings().files:
        made_from["spellings"] = [path.rpartition("/")[2] for path in files]
    pointer = {"model_version": version, "encoder": f"{version}/encoder"}
    for key, own in made_from.items():
        home = manifest.base_version if key in SHARED_WITH_BASE else version
        pointer[key] = f"{home}/{key}-{fingerprint(own)[:12]}"
    if text_model:
        pointer["text_model"] = f"text-models/{fingerprint(text_model)[:12]}"
    if manifest.ctr:
        pointer["model"] = f"{version}/{MODEL_FILE}"
        pointer["vocabularies"] = f"{version}/{VOCABULARIES_FILE}"
    if counted:
        pointer["live_model"] = f"{version}/{LIVE_MODEL_FILE}"
        pointer |= _layers(manifest, counted)
    return pointer


def _writers(
    spark: SparkSession, config: Config, manifest: Manifest, is_live: bool, counted: Counted | None
) -> dict[str, Callable[[str], None]]:
    """For each key of a pointer, what writes its file or folder at a path."""
    warehouse = Warehouse(config.warehouse)
    folder, spellings = warehouse.model(manifest.version), warehouse.spellings_folder
    vectors = (
        live_rows(spark, warehouse, manifest)
        if is_live
        else trained_and_new_rows(spark, config, manifest)
    )

    def parquet(rows: Callable[[DataFrame, Warehouse, Manifest], DataFrame], path: str) -> None:
        rows(vectors, warehouse, manifest).write.mode("overwrite").parquet(storage.url(path))

    encoder_files = [ENCODER_FILE, INDEX_FOLDER, NODES_FOLDER, MANIFEST_FILE]
    return {
        "embeddings": partial(parquet, embedding_rows),
        "ads": partial(parquet, ad_rows),
        "counts": partial(parquet, count_rows),
        "users": partial(parquet, partial(user_rows, cutoff=counted.cutoff if counted else None)),
        "statistics": lambda path: storage.write_json(path, counted and counted.model_dump()),
        "calibration": lambda path: storage.write_json(
            path, stored_calibration(warehouse, manifest).model_dump()
        ),
        "spellings": lambda path: storage.copy_files(spellings, path, storage.names_in(spellings)),
        "encoder": lambda path: storage.copy_files(folder, path, encoder_files),
        "text_model": lambda path: _write_text_model(manifest.knowledge.text_model, path),
        "model": lambda path: write_onnx(
            load_network(folder, frozen=True), space_of(manifest).frozen(), manifest.width, path
        ),
        "live_model": lambda path: write_onnx(
            load_network(folder), space_of(manifest), manifest.width, path
        ),
        "vocabularies": partial(_write_vocabularies, manifest),
    }


def _write_text_model(model: TextModel | None, path: str) -> None:
    """Versions share it. Its ONNX form will do, where it has one."""
    assert model is not None
    folder = model.folder()
    files = [*folder.glob(f"{GRAPH_FILE}*"), folder / TOKENIZER_FILE]
    for file in files if (folder / GRAPH_FILE).exists() else folder.rglob("*"):
        target = f"{path}/{file.relative_to(folder)}"
        if file.is_file() and not storage.exists(target):
            storage.upload(file, target)


def _write_vocabularies(manifest: Manifest, path: str) -> None:
    space = space_of(manifest)
    described = {
        "user_buckets": space.user_buckets,
        "categories": [
            {"field": field, "rows": space.value_rows[field]} for field in space.vocabularies
        ],
        "tags": [{"field": field, "rows": space.value_rows[field]} for field in space.tags],
        "tag_slots": space.tag_slots,
        "numbers": [
            {"field": field, "mean": mean, "deviation": deviation}
            for field, (mean, deviation) in space.scalers.items()
        ],
        "offset": space.base_logit,
        "click_rate": space.click_rate,
    }
    storage.write_json(path, described)
