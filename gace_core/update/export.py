"""Writes the files that a service needs, and last the pointer that names a whole set of them."""

from collections.abc import Callable
from functools import partial

from pyspark.sql import DataFrame

from gace_core import storage
from gace_core.batch.embedding import of_warm_ads, stored_statistics
from gace_core.model.features.text_model import TextModel
from gace_core.model.features.text_runtime import GRAPH_FILE, TOKENIZER_FILE
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.calibration import Calibration
from gace_core.model.manifest import ENCODER_FILE, ENCODER_GRAPH, NODES_FOLDER, Manifest
from gace_core.model.predictor import stored_graph
from gace_core.serve.pointer import (
    FILE_LIST,
    KNOWN_UNTIL,
    OF_CONVERSIONS,
    SUMS,
    TOTALS,
    USERS_CUTOFF,
    VERSION_POINTER,
)
from gace_core.spark.parallel import side_by_side
from gace_core.spark.progress import Summary, step
from gace_core.storage.delta_files import read_batches
from gace_core.storage.formats import FORMAT_VERSION, INDEX_FOLDER, fingerprint
from gace_core.storage.listings import files_of
from gace_core.update.exported_rows import ad_rows, embedding_rows
from gace_core.update.exported_sets import TEXT_MODELS, listed_entries, point_to
from gace_core.update.exported_totals import total_rows, totals_version
from gace_core.update.exported_users import user_files
from gace_core.update.target import Target
from gace_core.warehouse.state import Pointer, State
from gace_core.warehouse.versions import base_version_of

Writer = Callable[[str], None]


def write_export(
    target: Target, state: State, vectors: Callable[[], DataFrame], is_live: bool
) -> tuple[Pointer, Summary]:
    """Write the version's `export.json`, and whichever of its files are not yet whole."""
    warehouse, version, summary = target.warehouse, target.manifest.version, Summary()
    pointer, writers = _contents(target, state, vectors, is_live)
    root, listed = warehouse.export(""), listed_entries(state)
    sizes = storage.sizes_under(root)
    due = [key for key in writers if files_of(pointer[key], sizes) != listed.get(pointer[key])]
    if due:
        with step(f"Exporting version {version}"):
            side_by_side(partial(writers[key], warehouse.export(pointer[key])) for key in due)
        summary.wrote(warehouse.export(version), ", ".join(due))
        sizes = storage.sizes_under(root)
    listings = {key: files_of(path, sizes) for key, path in pointer.items()}
    pointer = {
        "model_version": version,
        **pointer,
        FILE_LIST: f"{version}/files-{fingerprint(listings)[:12]}.json",
    }
    if due or pointer[FILE_LIST] not in sizes:
        storage.write_json(warehouse.export(pointer[FILE_LIST]), listings)
    point_to(pointer, warehouse.export(f"{version}/{VERSION_POINTER}"))
    return pointer, summary


def _contents(
    target: Target, state: State, vectors: Callable[[], DataFrame], is_live: bool
) -> tuple[Pointer, dict[str, Writer]]:
    """Return each key's path, and what writes it.

    A path is named by what its content is made from, so an unchanged one serves the next set too.
    """
    spark, warehouse, manifest = target.spark, target.warehouse, target.manifest
    pointer: Pointer = {}
    writers: dict[str, Writer] = {}

    def add(key: str, writer: Writer, *made_from: object, name: str = "") -> None:
        name = name or f"{key}-{fingerprint(FORMAT_VERSION, *made_from)[:12]}"
        pointer[key], writers[key] = f"{manifest.version}/{name}", writer

    def add_rows(key: str, rows: Callable[[], DataFrame], *made_from: object) -> None:
        add(key, lambda path: rows().write.mode("overwrite").parquet(storage.url(path)), *made_from)

    def add_sums(label: Label, prefix: str) -> None:
        counted = state.positions_of(label)[manifest.base_version].counted
        add(
            f"{prefix}statistics",
            partial(storage.write_json, content=counted.model_dump()),
            counted,
        )
        for number, path in enumerate(counted.paths_in(manifest.base_version)):
            pointer[f"{prefix}{SUMS}{number}"] = path

    catalogue, folder = warehouse.states("ads", "placements"), warehouse.model(manifest.version)
    embeddings = (
        warehouse.states("embeddings") if is_live else [catalogue, warehouse.vector_tables()]
    )
    add("encoder", partial(_write_encoder, manifest, folder), name="encoder")
    add_rows("embeddings", lambda: embedding_rows(vectors(), warehouse, manifest), embeddings)
    add_rows("ads", lambda: ad_rows(vectors(), warehouse, manifest), embeddings, catalogue)
    add_rows(
        "counts",
        lambda: of_warm_ads(stored_statistics(spark, warehouse, manifest), target.config),
        warehouse.states("ad_stats"),
    )
    add_rows(TOTALS, partial(total_rows, target), *totals_version(target, state))
    for users in user_files(target, state, vectors, embeddings, is_live):
        add_rows(users.key, users.rows, *users.made_from)
        if users.since is not None:
            add(USERS_CUTOFF, partial(storage.write_json, content=users.since), users.since)
    if text_model := manifest.knowledge.text_model:
        pointer["text_model"] = f"{TEXT_MODELS}/{fingerprint(text_model)[:12]}"
        writers["text_model"] = partial(_write_text_model, text_model)
    if manifest.ctr:
        add(
            "pages",
            lambda path: storage.write_json(path, known_pages(target, state)),
            state.pages,
            catalogue[1],
        )
    if manifest.ctr and not manifest.live_statistics:
        add("model", partial(_write_model, manifest, folder, CLICK), name="ctr.onnx")
        add("vocabularies", partial(_write_vocabularies, manifest), name="vocabularies.json")
        known_until = target.known_until
        add(KNOWN_UNTIL, partial(storage.write_json, content=known_until), known_until)
    if manifest.live_statistics:
        add_sums(CLICK, "")
        is_calibrated = (
            state.live and base_version_of(warehouse, state.live) == manifest.base_version
        )
        calibration = state.calibration if is_live or is_calibrated else Calibration()
        add("live_model", partial(_write_model, manifest, folder, CLICK), name="live.onnx")
        add(
            "calibration",
            partial(storage.write_json, content=calibration.model_dump()),
            calibration,
        )
    if manifest.conversions:
        add_sums(CONVERSION, OF_CONVERSIONS)
        write_model = partial(_write_model, manifest, folder, CONVERSION)
        add(f"{OF_CONVERSIONS}model", write_model, name="conversion.onnx")
    return pointer, writers


def known_pages(target: Target, state: State) -> list[str]:
    """Return the pages that may be asked for: those of the log and of the placements."""
    table, pages = (
        target.warehouse.table("placements"),
        {*state.pages, *target.manifest.knowledge.pages},
    )
    for batch in read_batches(table.path, ["page_id"]) if table.exists() else []:
        pages.update(batch["page_id"].unique().to_pylist())
    return sorted(pages)


def _write_encoder(manifest: Manifest, folder: str, path: str) -> None:
    storage.copy_files(folder, path, [ENCODER_FILE, ENCODER_GRAPH, INDEX_FOLDER, NODES_FOLDER])
    manifest.save(path)


def _write_model(manifest: Manifest, folder: str, label: Label, path: str) -> None:
    name = stored_graph(folder, manifest, label).rpartition("/")[2]
    storage.copy_files(folder, path.rpartition("/")[0], [f"{name}.data", name])


def _write_text_model(model: TextModel, path: str) -> None:
    """Versions share it. Its ONNX form will do, where it has one."""
    folder = model.folder()
    files = [*folder.glob(f"{GRAPH_FILE}*"), folder / TOKENIZER_FILE]
    for file in files if (folder / GRAPH_FILE).exists() else folder.rglob("*"):
        target = f"{path}/{file.relative_to(folder)}"
        if file.is_file():
            storage.upload(file, target)


def _write_vocabularies(manifest: Manifest, path: str) -> None:
    space = manifest.require_ctr().features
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
