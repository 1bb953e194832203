"""`train-ctr`: the CTR model for scoring, stored with the encoder whose vectors it reads."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.errors import require_known
from gace_core.model.embedders.base import ENCODER_FILE
from gace_core.model.features.space import FeatureSpace
from gace_core.model.live.clock import Replay, Schedule
from gace_core.model.manifest import (
    NODES_FOLDER,
    VECTORS_FOLDER,
    Manifest,
    TrainedCtr,
)
from gace_core.model.rankers.models import MODELS
from gace_core.model.rankers.network import reads_behaviour
from gace_core.model.stored_ranker import network_on
from gace_core.model.training.checkpoint import Checkpoint
from gace_core.model.training.loop import History
from gace_core.spark.launch import launch
from gace_core.spark.parallel import side_by_side
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import cut_points
from gace_core.storage.formats import INDEX_FOLDER, fingerprint
from gace_core.training.ctr.examples import examples, feature_space, profiles
from gace_core.training.ctr.fitting import HELD_OUT_COLUMNS, fit_and_store
from gace_core.training.ctr.shards import ClickShards, LogReplay
from gace_core.training.encoder.stage import current_encoder
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.versions import begin_version, find_version

VALIDATION_FROM = 0.9
ENCODER_FILES = [ENCODER_FILE, INDEX_FOLDER, NODES_FOLDER, VECTORS_FOLDER]


def check_ctr(config: Config) -> None:
    require_known("ctr.model", [config.ctr.model], MODELS)
    if reads_behaviour(config.ctr.model):
        config.require_users(f"ctr.model: {config.ctr.model}")


def current_pair(spark: SparkSession, config: Config, scope: Scope) -> tuple[Manifest, Summary]:
    """The encoder and CTR model that fit the scope and the settings, trained now if need be."""
    warehouse = scope.inputs
    encoder, summary = current_encoder(spark, config, scope)
    users = config.users and [warehouse.table("users").state(), config.users.tag_separators]
    wanted = fingerprint(encoder.version, users, config.ctr, config.refresh)
    if manifest := find_version(warehouse, wanted):
        return manifest, summary

    version = begin_version(warehouse, wanted)
    folder, checkpoint = (
        warehouse.model(version),
        Checkpoint.of_training(config, wanted, warehouse.scratch("checkpoints")),
    )
    with step(f"Training {config.ctr.model}"):
        space, history = _train(spark, config, scope, encoder, folder, checkpoint)
    storage.copy_files(warehouse.model(encoder.version), folder, ENCODER_FILES)
    changes = {
        "version": version,
        "fingerprint": wanted,
        "configuration": config,
        "table_versions": warehouse.versions(
            [*(part.table for part in config.inputs()), "outages", "nodes"]
        ),
        "ctr": TrainedCtr(features=space, settings=config.ctr, training=history.model_dump()),
    }
    manifest = encoder.model_copy(update=changes)
    manifest.save(folder)
    storage.remove_folder(checkpoint.folder)
    summary.wrote(folder, f"that encoder with {config.ctr.model}: {history}")
    return manifest, summary


def _train(
    spark: SparkSession,
    config: Config,
    scope: Scope,
    encoder: Manifest,
    folder: str,
    checkpoint: Checkpoint,
) -> tuple[FeatureSpace, History]:
    with ExitStack() as cleanup:
        log = scope.impressions(spark)
        space, (cut,) = side_by_side(
            [
                lambda: feature_space(log, config, scope, encoder.pool),
                lambda: cut_points(log, [VALIDATION_FROM], config.timezone),
            ]
        )
        replay = Replay(Schedule.of(config), cut, space.live.span)
        if not replay.is_short:  # The held-out rows then know no more than the live version did.
            replay = replace(replay, deployed=int(replay.schedule.cutoff(np.array([cut]))[0]))
        space = space if config.refresh.is_live else space.frozen()
        shards = ClickShards(scope.output.scratch("clicks"), space, config.training.reader)
        cleanup.callback(storage.remove_folder, shards.folder)
        parts = {"training": F.unix_micros("time") < cut, "validation": F.lit(True)}
        history = config.ctr.history * reads_behaviour(config.ctr.model)
        shards.write(
            examples(spark, config, scope, encoder.ads),
            parts,
            LogReplay(space, replay, history, config, profiles=profiles(spark, config, scope)),
            config.training.workers,
            HELD_OUT_COLUMNS,
        )
        encoder_folder = scope.output.model(encoder.version)
        untrained = partial(network_on, encoder_folder, seed=config.seed)
        job = partial(fit_and_store, shards, untrained, config.ctr, folder, checkpoint)
        return space, launch(spark, config.training, job)[0]
