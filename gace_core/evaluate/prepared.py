"""Builds what all arms of a split share: its graph and its shards. A finished one is reused."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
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
from gace_core.training.ctr.replay import LogReplay
from gace_core.training.ctr.shards import ClickShards
from gace_core.training.ctr.signals import fit_signals, priors_in
from gace_core.training.encoder.shards import GraphShards
from gace_core.training.graph.stage import Graph, build_scope, graph_fingerprint
from gace_core.warehouse.log_rows import LOG_COLUMNS, with_exposure

MARKER = "features.json"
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
        [config.nightly.warm_after, config.nightly.window_days],
    )
    return scope.output.scratch(f"seed-{split.seed}/{content[:12]}")


def clicks_folder(folder: str, refresh: RefreshConfig) -> str:
    return f"{folder}/clicks-{refresh.every}"


def prepare_graph(
    spark: SparkSession, config: Config, split: Split, folder: str, text_model: TextModel | None
) -> Prepared:
    """Build the graph, its shards and the feature space. The shards of clicks are not written."""
    scope, reader = split.scope, config.training.reader
    build_scope(spark, config, scope, text_model)
    graph = GraphShards(Graph.load(scope), f"{folder}/nodes", f"{folder}/anchors", reader)
    if not (stored := storage.read_json(f"{folder}/{MARKER}")):
        # What older inputs or settings left for this seed is of no more use.
        storage.remove_folder(folder.rpartition("/")[0])
        training = with_exposure(scope.impressions(spark), graph.graph.knowledge.positions)
        _, space = side_by_side(
            [
                lambda: graph.write(spark, scope, split.seed, config.training.workers),
                lambda: feature_space(
                    training.where(split.training), config, scope, graph.graph.graph_size.pool
                ),
            ]
        )
        stored = {"space": space.model_dump(), "has_histories": {}, "signals_from": None}
        storage.write_json(f"{folder}/{MARKER}", stored)
    clicks = ClickShards(
        clicks_folder(folder, config.refresh), FeatureSpace(**stored["space"]), reader
    )
    return Prepared(config, scope, split.seed, graph, clicks)


def prepare(
    spark: SparkSession,
    config: Config,
    split: Split,
    folder: str,
    text_model: TextModel | None,
    with_histories: bool = True,
    further: Sequence[RefreshConfig] = (),
    signals_from: str | None = None,
) -> dict[RefreshConfig, Prepared]:
    """Write the shards for the configured refreshes, and for each of the `further` ones.

    Histories are added once a model needs them, and so are the signals of the encoder whose vectors
    lie in `signals_from`. Rows keep their numbers, and fits stay valid.
    """
    base, marker = prepare_graph(spark, config, split, folder, text_model), f"{folder}/{MARKER}"
    scope, stored, refreshes = split.scope, storage.read_json(marker), [config.refresh, *further]
    log, factors = (
        with_exposure(scope.impressions(spark), base.knowledge.positions),
        f"{folder}/factors",
    )
    if signals_from and signals_from.removeprefix(folder) != stored["signals_from"]:
        with step("Fitting the users' numbers"):
            live, priors = base.counted.space.live, priors_in(log, signals_from)
            assert live
            assert scope.cutoff
            # Until these are fitted, the marker must not vouch for the factors of the former ones.
            storage.write_json(marker, stored | {"has_histories": {}, "signals_from": None})
            signals = fit_signals(
                log.where(split.training),
                live.plain(),
                base.knowledge,
                priors,
                scope.cutoff,
                factors,
            )
        space = base.counted.space.with_statistics(signals).model_dump()
        stored = {
            "space": space,
            "has_histories": {},
            "signals_from": signals_from.removeprefix(folder),
        }
    written = stored["has_histories"]
    missing = [refresh for refresh in refreshes if written.get(refresh.every, -1) < with_histories]

    def replayed(refresh: RefreshConfig) -> tuple[Prepared, Replay]:
        space, settings = (
            FeatureSpace(**stored["space"]),
            config.model_copy(update={"refresh": refresh}),
        )
        assert space.live
        replay = Replay(Schedule.of(settings), scope.cutoff or 0, space.live.span)
        live = space.live if refresh.is_live else space.live.plain()
        space = space.with_statistics(live.model_copy(update={"longest_wait": replay.longest_wait}))
        clicks = ClickShards(clicks_folder(folder, refresh), space, config.training.reader)
        return replace(base, config=settings, counted=clicks), replay

    if missing:
        with step("Writing training shards"), ExitStack() as cleanup:
            reads_content = stored["space"]["live"].get("content_mean")
            vectors = priors_in(log, folder + stored["signals_from"]) if reads_content else None
            rows = cached(examples(log, config, scope, base.graph_size.ads, vectors), cleanup)
            for refresh in missing:
                written.pop(refresh.every, None)
            storage.write_json(marker, stored)
            parts, users = (
                {name: getattr(split, name) for name in PARTS},
                profiles(spark, config, scope),
            )
            history, keep = (
                config.ctr.history * with_histories,
                dict.fromkeys(PARTS[1:], ROW_COLUMNS),
            )

            def write(refresh: RefreshConfig) -> None:
                data, replay = replayed(refresh)
                log_replay = LogReplay(
                    data.counted.space, replay, history, config, profiles=users, factors=factors
                )
                data.counted.write(rows, parts, log_replay, config.training.workers, keep)

            side_by_side((partial(write, refresh) for refresh in missing), at_once=2)
        written |= {refresh.every: with_histories for refresh in missing}
        storage.write_json(marker, stored)
    return {refresh: replayed(refresh)[0] for refresh in refreshes}
