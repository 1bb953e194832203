"""`train-ctr --warm-start`: the live CTR model, trained on through the rows that came after it."""

from contextlib import ExitStack
from functools import partial

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.embedding import require_same_inputs, with_missing_ads
from gace_core.batch.scorer import Scorer
from gace_core.batch.task_model import Model
from gace_core.config import Config, CtrConfig
from gace_core.errors import InputError
from gace_core.model.embedders.neighbourhoods import FULL_VIEW
from gace_core.model.features.space import FeatureSpace
from gace_core.model.manifest import Manifest, WarmStart
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.stored_ranker import load_network
from gace_core.model.training.checkpoint import Checkpoint
from gace_core.model.training.loop import History
from gace_core.model.training.shards import map_by_ad
from gace_core.spark.caching import cached
from gace_core.spark.launch import check_launch, launch
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import cut_points, last_instant, local_day
from gace_core.storage.formats import fingerprint
from gace_core.train.ctr.shards import UNWRITTEN, ClickShards
from gace_core.train.ctr.stage import ENCODER_FILES, HELD_OUT_COLUMNS, fit_models
from gace_core.update.log_changes import Position, note_trained_sums, period_of
from gace_core.update.monitoring.quality import daily_shifts
from gace_core.warehouse.live import live_rows, live_version, tainted_versions, trained_rows
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import begin_version, ctr_trained_until, find_version

# A day's rows must not undo what all the earlier ones have taught.
LEARNING_RATE_SHARE = 0.25
HELD_OUT_FROM = 0.8


def warm_started(spark: SparkSession, config: Config, scope: Scope) -> tuple[Manifest, Summary]:
    """The live version itself, if no row is new to it."""
    warehouse, live = scope.output, _starting_version(config)
    check_launch(spark, config.training)
    log, since = scope.impressions(spark), ctr_trained_until(warehouse, live)
    # Ending with a refresh, it leaves the sums from which the next warm start can go on.
    counted = Position.load(warehouse, live).counted
    until = counted.cutoff - period_of(live) - 1
    is_later = (F.col("day") >= local_day(since, config.timezone)) & (F.unix_micros("time") > since)
    if not (ends_with_refresh := until > since):
        until = last_instant(log.where(is_later))
    log = log.where(F.unix_micros("time") <= until)
    if not (count := log.where(is_later).count()):
        return live, Summary(notes=[f"No row is new to the CTR model of version {live.version}."])
    wanted = fingerprint(
        live.version, until, count, config.ctr.learning_rate, config.ctr.batch_size
    )
    if manifest := find_version(warehouse, wanted):
        return manifest, Summary()

    version = begin_version(warehouse, wanted)
    folder = warehouse.model(version)
    checkpoint = Checkpoint.of_training(config, wanted, warehouse.scratch("checkpoints"))
    with step(f"Training version {live.version} on {count:,} new rows"), ExitStack() as cleanup:
        vectors = cached(_vectors(log.where(is_later), scope, live), cleanup)
        scorer = Scorer.of(config, live, vectors, cleanup, for_replay=True)
        rows, replay = scorer.replay(log, daily_shifts(spark, config, live))
        (cut,) = cut_points(log.where(is_later), [HELD_OUT_FROM], config.timezone)
        parts = {UNWRITTEN: ~is_later, "early": F.unix_micros("time") < cut, "late": F.lit(True)}
        shards = ClickShards(warehouse.scratch("clicks"), scorer.space, config.training.reader)
        cleanup.callback(storage.remove_folder, shards.folder)
        rows = cached(rows.withColumn("view", F.lit(FULL_VIEW)), cleanup)
        shards.write(rows, parts, replay, config.training.workers, HELD_OUT_COLUMNS)
        settings = scorer.trained.ctr.model_copy(
            update={
                "epochs": 1,
                "batch_size": config.ctr.batch_size,
                "learning_rate": LEARNING_RATE_SHARE * config.ctr.learning_rate,
            }
        )
        start = partial(_trained_network, scorer.model)
        job = partial(fit_models, shards, start, settings, folder, checkpoint, is_warm=True)
        history: History = launch(spark, config.training, job)[0]
    storage.copy_files(warehouse.model(live.version), folder, ENCODER_FILES)
    if ends_with_refresh and counted.layers:
        note_trained_sums(warehouse, version, counted)
    changes = {
        "version": version,
        "fingerprint": wanted,
        "table_versions": live.table_versions | scope.inputs.versions(["impressions"]),
        "ctr": (live.ctr or {}) | {"training": history.model_dump()},
        "warm_start": WarmStart(base_version=live.base_version, trained_until=until),
    }
    manifest = live.model_copy(update=changes)
    manifest.save(folder)
    storage.remove_folder(checkpoint.folder)
    return manifest, Summary(
        {folder: (f"version {live.version} after {count:,} new rows: {history}",)}
    )


def _starting_version(config: Config) -> Manifest:
    warehouse, way = Warehouse(config.warehouse), "Run `gace train-ctr` without --warm-start."
    live = live_version(warehouse)
    if not (live and live.ctr):
        raise InputError(f"--warm-start needs a live CTR model. {way}")
    if path := tainted_versions(warehouse).get(live.version):
        raise InputError(f"the live version was trained on rows of {path}, since forgotten. {way}")
    for key in ("model", "width", "history"):
        if getattr(config.ctr, key) != (has := live.ctr["settings"][key]):
            raise InputError(f"ctr.{key}: a warm start keeps the live version's, {has}. {way}")
    require_same_inputs(config, live)
    return live


def _vectors(new_rows: DataFrame, scope: Scope, live: Manifest) -> DataFrame:
    """Today's `embedding` holds the new rows' clicks, so it gives way to the one from training."""
    spark, warehouse = new_rows.sparkSession, scope.output
    vectors = with_missing_ads(live_rows(spark, warehouse, live), new_rows, scope, live)
    trained = trained_rows(spark, warehouse, live).selectExpr("ad_id", "embedding AS _trained")
    before = F.coalesce("_trained", "prior", "embedding")
    return vectors.join(trained, "ad_id", "left").withColumn("embedding", before).drop("_trained")


def _trained_network(model: Model, space: FeatureSpace, settings: CtrConfig) -> ClickNetwork:
    views = ["prior"] if space.live else ["embedding", "prior"]
    mapped = map_by_ad(model.vectors_folder, views, model.ads)
    network = load_network(
        model.folder, np.stack([mapped[name] for name in views], axis=1), frozen=not space.live
    )
    network.config = settings
    return network
