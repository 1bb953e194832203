"""`train-vgae`: the encoder, and every ad's embedding."""

from functools import partial

from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.config import Config
from gace_core.errors import require_known
from gace_core.ingest.ledger import Ledger
from gace_core.model.embedders.registry import EMBEDDERS
from gace_core.model.embedders.stored import export_encoder
from gace_core.model.features.text_model import TextModel
from gace_core.model.manifest import NODES_FOLDER, Manifest
from gace_core.model.training.checkpoint import Checkpoint
from gace_core.spark.launch import check_launch, launch, with_torch
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import last_instant
from gace_core.storage.formats import INDEX_FOLDER, fingerprint
from gace_core.training.encoder.parts import PartShards
from gace_core.training.encoder.shards import GraphShards
from gace_core.training.graph.stage import Graph, build_scope
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.versions import begin_version, find_version

MOST_TINY_ADS = 10_000


def current_encoder(spark: SparkSession, config: Config, scope: Scope) -> tuple[Manifest, Summary]:
    """The version that fits the scope's inputs and settings, trained now if there is none."""
    require_known("vgae.method", [config.vgae.method], EMBEDDERS)
    kind = EMBEDDERS[config.vgae.method]
    check_launch(spark, config.training)
    summary = build_scope(spark, config, scope, TextModel.of(config))
    warehouse, graph = scope.output, Graph.load(scope)
    wanted = fingerprint(graph.fingerprint, config.vgae)
    if manifest := find_version(warehouse, wanted):
        return manifest, summary

    version = begin_version(warehouse, wanted)
    folder = warehouse.model(version)
    checkpoint = Checkpoint.of_training(config, wanted, warehouse.scratch("checkpoints"))
    shards = GraphShards(
        graph, f"{folder}/{NODES_FOLDER}", warehouse.scratch("anchors"), config.training.reader
    )
    parts = PartShards(shards, warehouse.scratch("parts"), config.vgae.part_size)
    with step(f"Training the {config.vgae.method} encoder on {graph.graph_size.pool:,} ads"):
        if parts.is_cut:
            shards.write_nodes(spark, scope)
            parts.write(spark, config.seed, config.training.workers)
        else:
            shards.write(spark, scope, config.seed, config.training.workers)
        job = partial(
            parts.fit,
            kind=kind,
            config=config.vgae,
            seed=config.seed,
            folder=folder,
            checkpoint=checkpoint,
        )
        is_tiny = graph.graph_size.pool <= MOST_TINY_ADS
        history = launch(spark, config.training, job, is_tiny)[0]
    storage.remove_folder(shards.anchors_folder)
    storage.remove_folder(parts.folder)
    storage.copy_files(warehouse.root, folder, [INDEX_FOLDER])
    tables = [*(part.table for part in config.inputs()), "outages", "nodes", "edges"]
    manifest = Manifest(
        version=version,
        encoder_version=version,
        fingerprint=wanted,
        configuration=config,
        table_versions=scope.inputs.versions(tables),
        trained_after=scope.after,
        trained_until=last_instant(scope.impressions(spark)),
        method=config.vgae.method,
        width=kind(graph.knowledge, config.vgae.width).width,
        neighbours=graph.neighbours,
        ads=graph.graph_size.ads,
        pool=graph.graph_size.pool,
        knowledge=graph.knowledge,
        currencies=Ledger.load(warehouse, "ads").currencies,
        encoder_training=history.model_dump(),
    )
    with_torch(spark, partial(export_encoder, folder, manifest))
    manifest.save(folder)
    storage.remove_folder(checkpoint.folder)
    summary.wrote(folder, f"the {config.vgae.method} encoder: {history}")
    return manifest, summary
