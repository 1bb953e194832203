"""Builds what all arms of a split share: its graph and its shards. A finished one is reused."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.config import Config, RefreshConfig
from gace_core.evaluate.methods.base import Prepared
from gace_core.evaluate.split import PARTS, Split
from gace_core.model.features.space import FeatureSpace
from gace_core.model.features.text_model import TextModel
from gace_core.model.live.clock import Replay, Schedule
from gace_core.spark.caching import cached
from gace_core.spark.parallel import side_by_side
from gace_core.spark.progress import step
from gace_core.storage.formats import fingerprint
from gace_core.training.ctr.examples import examples, feature_space, profiles
from gace_core.training.ctr.shards import LOG_COLUMNS, ClickShards, LogReplay
from gace_core.training.encoder.shards import GraphShards
from gace_core.training.graph.stage import Graph, build_scope, graph_fingerprint
from gace_core.warehouse.log_rows import with_exposure

# Kept beside the indices in the parts that are scored.
ROW_COLUMNS = [*(name for name in LOG_COLUMNS if name != "exposure"), "request", "day"]


def split_folder(config: Config, split: Split, text_model: TextModel | None) -> str:
    """Named by all that decides its content, so that whatever lies finished in it can be reused."""
    scope = split.scope
    content = fingerprint(
        graph_fingerprint(config, scope, text_model),
        config.users and [scope.inputs.table("users").state(), config.users.tag_separators],
        [split.test_from, split.hold_out],
        [config.ctr.history, config.ctr.max_user_buckets, config.training.workers],
        config.refresh,
    )
    return scope.output.scratch(f"seed-{split.seed}/{content[:12]}")


def clicks_folder(folder: str, refresh: RefreshConfig) -> str:
    return f"{folder}/clicks-{refresh.every}"


def prepare(
    spark: SparkSession,
    config: Config,
    split: Split,
    folder: str,
    text_model: TextModel | None,
    with_histories: bool = True,
    further: Sequence[RefreshConfig] = (),
) -> dict[RefreshConfig, Prepared]:
    """For the configured refreshes, and for each of the `further` ones.

    Histories are added once a model needs them. Rows keep their numbers, and fits stay valid.
    """
    scope, reader, workers = split.scope, config.training.reader, config.training.workers
    build_scope(spark, config, scope, text_model)
    graph = GraphShards(Graph.load(scope), f"{folder}/nodes", f"{folder}/anchors", reader)
    marker, refreshes = f"{folder}/features.json", [config.refresh, *further]
    stored = storage.read_json(marker) or {"space": None, "has_histories": {}}
    written = stored["has_histories"]
    missing = [own for own in refreshes if written.get(own.every, -1) < with_histories]

    def replayed(refresh: RefreshConfig) -> tuple[Prepared, Replay]:
        space, own = FeatureSpace(**stored["space"]), config.model_copy(update={"refresh": refresh})
        assert space.live
        replay = Replay(Schedule.of(own), scope.cutoff or 0, space.live.span)
        live = space.live.model_copy(update={"longest_wait": replay.longest_wait})
        space = space.model_copy(update={"live": live})
        clicks = ClickShards(clicks_folder(folder, refresh), space, reader)
        return Prepared(own, scope, split.seed, graph, clicks), replay

    if missing:
        with step("Writing training shards"), ExitStack() as cleanup:
            log = with_exposure(scope.impressions(spark), graph.graph.knowledge.positions)
            rows = cached(examples(log, config, scope, graph.graph.graph_size.ads), cleanup)
            users = profiles(spark, config, scope)
            if not stored["space"]:
                # What older inputs or settings left for this seed is of no more use.
                storage.remove_folder(folder.rpartition("/")[0])
                graph.write(spark, scope, split.seed, workers)
                pool = graph.graph.graph_size.pool
                space = feature_space(rows.where(split.training), config, scope, pool)
                stored["space"] = space.model_dump()
            for own in missing:
                written.pop(own.every, None)
            storage.write_json(marker, stored)
            parts = {name: getattr(split, name) for name in PARTS}
            history, keep = (
                config.ctr.history * with_histories,
                dict.fromkeys(PARTS[1:], ROW_COLUMNS),
            )
            side_by_side(
                (
                    partial(
                        data.counted.write,
                        rows,
                        parts,
                        LogReplay(data.counted.space, replay, history, config, profiles=users),
                        workers,
                        keep,
                    )
                    for data, replay in map(replayed, missing)
                ),
                at_once=2,
            )
        written |= {own.every: with_histories for own in missing}
        storage.write_json(marker, stored)
    return {own: replayed(own)[0] for own in refreshes}
