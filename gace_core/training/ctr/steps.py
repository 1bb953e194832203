"""The steps from a scope's log to a model's shards. Production and the backtest both take them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, SparkSession

from gace_core.config import Config
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.features.space import FeatureSpace
from gace_core.model.live.clock import Replay
from gace_core.spark.tasks import Spread
from gace_core.training.ctr.examples import examples, feature_space, profiles
from gace_core.training.ctr.replay import LogReplay
from gace_core.training.ctr.shards import ClickShards
from gace_core.training.ctr.signals import fit_signals, priors_in
from gace_core.training.graph.blocks import GraphSize
from gace_core.warehouse.log_rows import with_exposure
from gace_core.warehouse.scope import Scope


@dataclass(frozen=True)
class ClickSteps:
    """Holds the steps in the order in which they run. They learn only from what the scope sees."""

    spark: SparkSession
    config: Config
    scope: Scope
    knowledge: KnowledgeBase
    graph_size: GraphSize
    encoder_folder: str = ""
    """Where the ads' vectors lie. Only a model with signals needs them, and the next folder."""
    factors_folder: str = ""

    def log(self, spread: Spread | None = None) -> DataFrame:
        return with_exposure(self.scope.impressions(self.spark, spread), self.knowledge.positions)

    def feature_space(self) -> FeatureSpace:
        seen = self.log().where(self.scope.sees())
        return feature_space(seen, self.config, self.scope, self.graph_size.pool)

    def with_signals(self, space: FeatureSpace, end: int) -> FeatureSpace:
        """Fit the ads' factors on the rows before `end`."""
        assert space.live
        seen = self.log().where(self.scope.sees())
        priors = priors_in(seen, self.encoder_folder)
        return space.with_statistics(
            fit_signals(seen, space.live.plain(), self.knowledge, priors, end, self.factors_folder)
        )

    def examples(self, rows: DataFrame, space: FeatureSpace) -> DataFrame:
        """`rows` are the log's, or the clicks that a conversion model learns from."""
        priors = priors_in(rows, self.encoder_folder) if space.reads_content else None
        return examples(rows, self.config, self.scope, self.graph_size.ads, priors)

    def write_shards(
        self,
        shards: ClickShards,
        examples: DataFrame,
        replay: Replay,
        parts: Mapping[str, Column],
        keep: Mapping[str, Sequence[str]],
        with_histories: bool = False,
        count: int | None = None,
    ) -> None:
        """Give each example what production would have known of it, and write it to its part."""
        log_replay = LogReplay(
            shards.space,
            replay,
            self.config.ctr.history * with_histories,
            self.config,
            profiles=profiles(self.spark, self.config, self.scope),
            factors=self.factors_folder,
            count=count,
        )
        shards.write(examples, parts, log_replay, self.config.training.workers, keep)
