"""Builds what the arms of a split share: its graph and its shards. A finished one is reused."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import Self

from pydantic import BaseModel, SerializeAsAny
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
from gace_core.training.ctr.shards import ClickShards
from gace_core.training.ctr.steps import ClickSteps
from gace_core.training.encoder.shards import GraphShards
from gace_core.training.graph.stage import Graph, build_scope, graph_fingerprint
from gace_core.warehouse.log_rows import LOG_COLUMNS

SPACE_FILE = "space.json"
ANCHORS_MARKER = "anchors.json"
CLICKS_MARKER = "clicks.json"
# Kept beside the indices in the parts that are scored.
ROW_COLUMNS = [*(name for name in LOG_COLUMNS if name != "exposure"), "request", "position", "day"]
# Seeds are prepared side by side, and the first to reach a shared folder fills it.
_TURNS: defaultdict[str, Lock] = defaultdict(Lock)


class WrittenClicks(BaseModel):
    space: SerializeAsAny[FeatureSpace]
    signals_from: str | None = None
    """The folder of the vectors that the signals were fitted on, within the seed's."""
    has_histories: dict[str, bool] = {}
    """By the interval between refreshes, for each whose shards are whole."""


@dataclass(frozen=True)
class Preparation:
    config: Config
    split: Split
    text_model: TextModel | None
    name: str
    """Stands for all that decides the content, so that whatever lies finished can be reused."""
    has_signals: bool = False

    @classmethod
    def of(cls, config: Config, split: Split, text_model: TextModel | None) -> Self:
        scope = split.scope
        content = fingerprint(
            graph_fingerprint(config, scope, text_model),
            config.users and [scope.inputs.table("users").state(), config.users.tag_separators],
            [split.test_from, split.hold_out, split.row_numbering],
            [config.ctr.history, config.training.workers],
            config.refresh,
            [config.nightly.warm_after, config.nightly.window_days],
        )
        return cls(config, split, text_model, content[:12])

    @property
    def folder(self) -> str:
        return self.split.scope.output.scratch(f"seed-{self.split.seed}/{self.name}")

    @property
    def shared_folder(self) -> str:
        """Holds what no seed changes. With held-out ads, each seed's scope has its own."""
        return self.split.scope.output.scratch(f"all-seeds/{self.name}")

    @property
    def _clicks_home(self) -> str:
        """Signals come from the vectors of one seed's encoder."""
        return self.folder if self.has_signals else self.shared_folder

    def clicks_folder(self, refresh: RefreshConfig) -> str:
        return f"{self._clicks_home}/clicks-{refresh.every}"

    def graph(self, spark: SparkSession) -> Prepared:
        """Build the graph, its shards and the feature space. No shard of clicks is written."""
        config = self.config
        scope = self.split.scope
        seed = self.split.seed
        reader = config.training.reader
        space_file = f"{self.shared_folder}/{SPACE_FILE}"
        with _TURNS[self.shared_folder]:
            build_scope(spark, config, scope, self.text_model)
            graph = Graph.load(scope)
            shards = GraphShards(
                graph, f"{self.shared_folder}/nodes", f"{self.folder}/anchors", reader
            )
            if not storage.exists(space_file):
                _remove_with_older(self.shared_folder)
                steps = ClickSteps(spark, config, scope, graph.knowledge, graph.graph_size)
                write_nodes = partial(shards.write_nodes, spark, scope)
                _, space = side_by_side([write_nodes, steps.feature_space])
                storage.write_json(space_file, space.model_dump())
        if not storage.exists(marker := f"{self.folder}/{ANCHORS_MARKER}"):
            _remove_with_older(self.folder)
            edges = shards.edges(spark)
            shards.write_anchors(edges, graph.graph_size.pool, seed, config.training.workers)
            storage.write_json(marker, {})
        space = FeatureSpace(**storage.read_json(space_file))
        clicks = ClickShards(self.clicks_folder(config.refresh), space, reader)
        return Prepared(config, scope, seed, shards, clicks)

    def clicks(
        self,
        spark: SparkSession,
        with_histories: bool,
        further: Sequence[RefreshConfig],
        signals_from: str | None,
    ) -> dict[RefreshConfig, Prepared]:
        """Write the shards for the configured refreshes, and for each of the `further` ones.

        Histories are added once a model needs them, and so are the signals of the encoder whose
        vectors lie in `signals_from`. Rows keep their numbers, and fits stay valid.
        """
        base, marker = self.graph(spark), f"{self._clicks_home}/{CLICKS_MARKER}"
        refreshes = [self.config.refresh, *further]
        with _TURNS[self._clicks_home]:
            written = WrittenClicks(**storage.read_json(marker) or {"space": base.counted.space})
            if signals_from and signals_from.removeprefix(self.folder) != written.signals_from:
                # Until these are fitted, the marker must not vouch for the former ones' factors.
                storage.write_json(marker, None)
                written = self._with_signals(spark, base, signals_from)
            prepared = {each: self._as_refreshed(base, written.space, each) for each in refreshes}
            missing = [
                refresh
                for refresh in refreshes
                if written.has_histories.get(refresh.every, -1) < with_histories
            ]
            if missing:
                for refresh in missing:
                    written.has_histories.pop(refresh.every, None)
                storage.write_json(marker, written.model_dump())
                steps = self._steps(spark, base, self.folder + (written.signals_from or ""))
                wanted = [prepared[refresh] for refresh in missing]
                self._write(steps, written.space, wanted, with_histories)
                written.has_histories |= {refresh.every: with_histories for refresh in missing}
                storage.write_json(marker, written.model_dump())
        return prepared

    def _steps(self, spark: SparkSession, base: Prepared, vectors: str) -> ClickSteps:
        factors = f"{self.folder}/factors"
        return ClickSteps(
            spark, self.config, base.scope, base.knowledge, base.graph_size, vectors, factors
        )

    def _with_signals(self, spark: SparkSession, base: Prepared, vectors: str) -> WrittenClicks:
        assert base.scope.cutoff
        with step("Fitting the users' numbers"):
            steps = self._steps(spark, base, vectors)
            space = steps.with_signals(base.counted.space, base.scope.cutoff)
        return WrittenClicks(space=space, signals_from=vectors.removeprefix(self.folder))

    def _as_refreshed(
        self, base: Prepared, space: FeatureSpace, refresh: RefreshConfig
    ) -> Prepared:
        assert space.live
        data = replace(base, config=self.config.model_copy(update={"refresh": refresh}))
        live = space.live if refresh.is_live else space.live.plain()
        live = live.model_copy(update={"longest_wait": _replay_of(data).longest_wait})
        folder = self.clicks_folder(refresh)
        return replace(
            data, counted=replace(base.counted, folder=folder, space=space.with_statistics(live))
        )

    def _write(
        self, steps: ClickSteps, space: FeatureSpace, wanted: list[Prepared], with_histories: bool
    ) -> None:
        parts = {name: getattr(self.split, name) for name in PARTS}
        keep = dict.fromkeys(PARTS[1:], ROW_COLUMNS)
        with step("Writing training shards"), ExitStack() as cleanup:
            rows = cached(steps.examples(steps.log(), space), cleanup)

            def write(data: Prepared) -> None:
                replay = _replay_of(data)
                steps.write_shards(data.counted, rows, replay, parts, keep, with_histories)

            side_by_side((partial(write, data) for data in wanted), at_once=2)


def _replay_of(data: Prepared) -> Replay:
    assert data.counted.space.live
    return Replay(Schedule.of(data.config), data.scope.cutoff or 0, data.counted.space.live.span)


def _remove_with_older(folder: str) -> None:
    """Remove the folder, and whatever older inputs or settings have left beside it."""
    storage.remove_folder(folder.rpartition("/")[0])
