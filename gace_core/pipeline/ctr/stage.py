"""`train-ctr`: the CTR model for scoring, stored with the encoder whose vectors it reads."""

from contextlib import ExitStack
from functools import partial

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.errors import require_known
from gace_core.model.arrays import record_batch
from gace_core.model.embedders.base import ENCODER_FILE
from gace_core.model.features.space import FeatureSpace
from gace_core.model.manifest import HELD_OUT_FOLDER, NODES_FOLDER, VECTORS_FOLDER, Manifest
from gace_core.model.rankers.fit import fit_network
from gace_core.model.rankers.models import MODELS
from gace_core.model.rankers.network import SCORING_BATCH, reads_behaviour
from gace_core.model.stored_ranker import CTR_FILE, network_on
from gace_core.model.training.checkpoint import Checkpoint
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.weights import save_weights
from gace_core.pipeline.ctr.behaviour import with_behaviour
from gace_core.pipeline.ctr.examples import examples, feature_space
from gace_core.pipeline.ctr.shards import ClickShards
from gace_core.pipeline.encoder.stage import current_encoder
from gace_core.registry.versions import begin_version, find_version
from gace_core.spark.caching import cached
from gace_core.spark.launch import launch
from gace_core.spark.progress import Summary, step
from gace_core.spark.scope import Scope
from gace_core.spark.timeline import cut_points
from gace_core.storage.formats import INDEX_FOLDER, fingerprint
from gace_core.storage.warehouse import Warehouse

VALIDATION_FROM = 0.9


def current_pair(spark: SparkSession, config: Config) -> tuple[Manifest, Summary]:
    """The encoder and CTR model that fit today's inputs and settings, trained now if need be."""
    require_known("ctr.model", [config.ctr.model], MODELS)
    warehouse = Warehouse(config.warehouse)
    encoder, summary = current_encoder(spark, config)
    users = config.users and warehouse.table("users").state()
    wanted = fingerprint(encoder.version, users, config.ctr)
    if manifest := find_version(warehouse, wanted):
        return manifest, summary

    version = begin_version(warehouse, wanted)
    folder, checkpoint = (
        warehouse.model(version),
        Checkpoint.of_training(config, wanted, warehouse.scratch("checkpoints")),
    )
    with step(f"Training {config.ctr.model} on the whole log"):
        space, history = _train(spark, config, encoder, folder, checkpoint)
    encoder_files = [ENCODER_FILE, INDEX_FOLDER, NODES_FOLDER, VECTORS_FOLDER]
    storage.copy_files(warehouse.model(encoder.version), folder, encoder_files)
    changes = {
        "version": version,
        "fingerprint": wanted,
        "configuration": config.model_dump(mode="json"),
        "table_versions": warehouse.versions([*(part.table for part in config.inputs()), "nodes"]),
        "ctr": {
            "features": space.model_dump(),
            "settings": config.ctr.model_dump(),
            "training": history.model_dump(),
        },
    }
    manifest = encoder.model_copy(update=changes)
    manifest.save(folder)
    storage.remove_folder(checkpoint.folder)
    summary.wrote(folder, f"that encoder with {config.ctr.model}: {history}")
    return manifest, summary


def _train(
    spark: SparkSession, config: Config, encoder: Manifest, folder: str, checkpoint: Checkpoint
) -> tuple[FeatureSpace, History]:
    scope = Scope.production(config.warehouse, config.seed)
    with ExitStack() as cleanup:
        rows = cached(examples(spark, config, scope), cleanup)
        space = feature_space(rows, config, scope, encoder.pool)
        is_early = F.unix_micros("time") < cut_points(rows, [VALIDATION_FROM], config.timezone)[0]
        if reads_behaviour(config.ctr.model):
            rows = with_behaviour(rows, F.lit(True), config.ctr.history, space.click_rate)
            rows = cached(rows, cleanup)
        shards = ClickShards(scope.output.scratch("clicks"), space, config.training.reader)
        cleanup.callback(storage.remove_folder, shards.folder)
        shards.write("early", rows.where(is_early), config.training.workers)
        shards.write("late", rows.where(~is_early), config.training.workers, ["order"])
        encoder_folder = scope.output.model(encoder.version)
        job = partial(_fit, shards, encoder_folder, config, folder, checkpoint)
        return space, launch(spark, config.training, job)[0]


def _fit(
    shards: ClickShards,
    encoder_folder: str,
    config: Config,
    folder: str,
    checkpoint: Checkpoint,
    process_group: ProcessGroup,
) -> History:
    """The newest rows tell how long to train. They matter most, so the model then gets them too."""
    settings, trial = config.ctr, None
    behaviour = reads_behaviour(settings.model)
    early, late, both = (shards.part(name, behaviour) for name in ("early", "late", ""))
    untrained = partial(network_on, encoder_folder, shards.space, seed=config.seed)
    if settings.epochs > 1 and late.rows():
        network = untrained(settings)
        trial = fit_network(process_group, network, early, late, checkpoint.of("trial"))
        # What `promote` judges this version by, until there are later rows.
        held_out = shards.part("late", behaviour, ["order"]).batches(process_group, SCORING_BATCH)
        scores = (
            record_batch({"identity": rows["order"], "score": network.score(rows)})
            for rows in held_out
        )
        storage.write_parquet(
            f"{folder}/{HELD_OUT_FOLDER}/part-{process_group.rank}.parquet", scores
        )
        settings = settings.model_copy(update={"epochs": trial.best_epoch})
    network = untrained(settings)
    final = fit_network(process_group, network, both, None, checkpoint)
    if process_group.rank == 0:
        save_weights(network, f"{folder}/{CTR_FILE}")
    return trial or final
