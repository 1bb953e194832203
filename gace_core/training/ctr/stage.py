"""`train-ctr`: the CTR model for scoring, stored with the encoder whose vectors it reads."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.errors import require_known
from gace_core.model.features.space import FeatureSpace
from gace_core.model.labels import CLICK, CONVERSION
from gace_core.model.live.clock import Replay, Schedule
from gace_core.model.manifest import (
    ENCODER_FILE,
    ENCODER_GRAPH,
    FACTORS_FOLDER,
    NODES_FOLDER,
    VECTORS_FOLDER,
    Manifest,
    TrainedConversions,
    TrainedCtr,
)
from gace_core.model.predictor import stored_graph
from gace_core.model.rankers.behaviour import reads_behaviour
from gace_core.model.rankers.models import MODELS
from gace_core.model.stored_ranker import network_on, settings_of
from gace_core.model.training.checkpoint import Checkpoint
from gace_core.model.training.loop import History
from gace_core.spark.launch import launch, with_torch
from gace_core.spark.parallel import side_by_side
from gace_core.spark.progress import Summary, step
from gace_core.spark.tasks import Spread
from gace_core.spark.timeline import cut_points
from gace_core.storage.formats import INDEX_FOLDER, fingerprint
from gace_core.training.ctr.examples import (
    conversion_statistics,
    joined_size,
)
from gace_core.training.ctr.fitting import HELD_OUT_COLUMNS, fit_and_store
from gace_core.training.ctr.shards import ClickShards
from gace_core.training.ctr.signals import has_signals
from gace_core.training.ctr.steps import ClickSteps
from gace_core.training.encoder.stage import current_encoder
from gace_core.training.graph.blocks import GraphSize
from gace_core.warehouse.outcome_rows import known_before
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.versions import begin_version, find_version

Learnt = TypeVar("Learnt")

VALIDATION_FROM = 0.9
ENCODER_FILES = [ENCODER_FILE, ENCODER_GRAPH, INDEX_FOLDER, NODES_FOLDER, VECTORS_FOLDER]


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
    folder = warehouse.model(version)
    checkpoint = Checkpoint.of_training(config, wanted, warehouse.scratch("checkpoints"))
    steps = ClickSteps(
        spark,
        config,
        scope,
        encoder.knowledge,
        GraphSize(encoder.ads, encoder.pool),
        encoder_folder=warehouse.model(encoder.version),
        factors_folder=f"{folder}/{FACTORS_FOLDER}",
    )
    train = partial(_train, steps, folder)
    with step(f"Training {config.ctr.model}"):
        log = steps.log()
        space, cut = _beside_the_cut(log, config, steps.feature_space)
        if has_signals(config, encoder.method):
            space = steps.with_signals(space, encoder.trained_until + 1)
        count = log.count()
        spread = Spread.by_user(count, config.has_users, config.training.workers)
        spread = spread.before_joining(joined_size(encoder.ads, space.reads_content))
        history = train(steps.log(spread), space, cut, checkpoint, count)
    conversions = None
    if terms := encoder.knowledge.conversions:
        with step("Training the conversion model"):
            end = encoder.trained_until + terms.period + 1
            clicks = known_before(scope.outcomes(spark, config), end, terms).where("exposure > 0")
            live, cut = _beside_the_cut(
                clicks,
                config,
                lambda: conversion_statistics(clicks, config, scope, terms, encoder.method),
            )
            assert live
            learnt = train(clicks, space.of_conversions(live), cut, checkpoint.of(CONVERSION))
            conversions = TrainedConversions(statistics=live, training=learnt.model_dump())
    storage.copy_files(warehouse.model(encoder.version), folder, ENCODER_FILES)
    changes = {
        "version": version,
        "fingerprint": wanted,
        "configuration": config,
        "table_versions": warehouse.versions(
            [*(part.table for part in config.inputs()), "outages", "nodes"]
        ),
        "ctr": TrainedCtr(
            features=space if config.refresh.is_live else space.frozen(),
            settings=config.ctr,
            training=history.model_dump(),
        ),
        "conversions": conversions,
    }
    manifest = encoder.model_copy(update=changes)
    manifest.save(folder)
    with_torch(spark, lambda: [stored_graph(folder, manifest, label) for label in manifest.labels])
    storage.remove_folder(checkpoint.folder)
    summary.wrote(
        folder,
        f"that encoder with {config.ctr.model}: {history}",
        *([f"and a conversion model: {learnt}"] if conversions else []),
    )
    return manifest, summary


def _beside_the_cut(
    log: DataFrame, config: Config, learn: Callable[[], Learnt]
) -> tuple[Learnt, int]:
    """Return what `learn` gives, and the time from which the rows are held out."""
    learnt, (cut,) = side_by_side(
        [learn, lambda: cut_points(log, [VALIDATION_FROM], config.timezone)]
    )
    return learnt, cut


def _train(
    steps: ClickSteps,
    folder: str,
    log: DataFrame,
    space: FeatureSpace,
    cut: int,
    checkpoint: Checkpoint,
    count: int | None = None,
) -> History:
    """Fit and store the model of the space's label, on the rows that have that label."""
    assert space.live
    config = steps.config
    replay = Replay(Schedule.of(config), cut, space.live.span)
    if not replay.is_short:  # The held-out rows then know no more than the live version did.
        replay = replace(replay, deployed=int(replay.schedule.cutoff(np.array([cut]))[0]))
    settings = settings_of(CONVERSION if space.conversions else CLICK, config.ctr)
    space = space if config.refresh.is_live or space.conversions else space.frozen()
    with ExitStack() as cleanup:
        shards = ClickShards(steps.scope.output.scratch("clicks"), space, config.training.reader)
        cleanup.callback(storage.remove_folder, shards.folder)
        parts = {"training": F.unix_micros("time") < cut, "validation": F.lit(True)}
        rows, histories = steps.examples(log, space), reads_behaviour(settings.model)
        steps.write_shards(shards, rows, replay, parts, HELD_OUT_COLUMNS, histories, count)
        untrained = partial(network_on, steps.encoder_folder, seed=config.seed)
        job = partial(fit_and_store, shards, untrained, settings, folder, checkpoint)
        return launch(steps.spark, config.training, job, shards.are_tiny)[0]
