"""The one interface of embedding methods."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

from pyspark.sql import DataFrame, SparkSession

from gace_core.config import Config
from gace_core.model.embedders.vectors import map_vectors
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.rankers.ad_embedding import FrozenEmbedding, IdEmbedding
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup
from gace_core.spark.parquet import read_parquet
from gace_core.spark.visitors import is_identified
from gace_core.training.ctr.shards import ClickShards
from gace_core.training.ctr.signals import has_signals
from gace_core.training.encoder.shards import GraphShards
from gace_core.training.graph.blocks import GraphSize
from gace_core.warehouse.scope import Scope


@dataclass(frozen=True)
class Prepared:
    """The graph and the shards that all models of one seed share."""

    config: Config
    scope: Scope
    seed: int
    graph: GraphShards
    counted: ClickShards
    """With live statistics, which the counters baseline reads even if the models are frozen."""

    @property
    def clicks(self) -> ClickShards:
        is_live = self.config.refresh.is_live or self.counted.space.conversions
        return self.counted if is_live else self.counted.frozen()

    @property
    def graph_size(self) -> GraphSize:
        return self.graph.graph.graph_size

    @property
    def knowledge(self) -> KnowledgeBase:
        return self.graph.graph.knowledge

    def for_method(self, name: str) -> "Prepared":
        return (
            self if has_signals(self.config, name) else replace(self, counted=self.counted.plain())
        )

    def nodes(self, spark: SparkSession) -> DataFrame:
        return read_parquet(spark, self.graph.nodes_folder)

    def training_clicks(self, spark: SparkSession) -> DataFrame:
        """user_id, time and ad_index."""
        clicks = self.scope.impressions(spark).where(self.scope.sees()).where("click > 0")
        clicks = clicks.where(is_identified())
        return clicks.join(self.nodes(spark), "ad_id").select("user_id", "time", "ad_index")


@dataclass(frozen=True)
class Method:
    """The base is `id`: a learnt vector for each ad, and a shared one for all unseen ads."""

    name: str
    data: Prepared
    folder: str
    """For what it makes, which every CTR model of the seed then shares."""

    needs_users: ClassVar[bool] = False

    def prepare(self, spark: SparkSession) -> None:
        """Do the method's work in Spark, before `fit`."""

    def fit(self, process_group: ProcessGroup) -> History | None:
        """Do the method's work on the training workers, once."""
        return None

    def prepare_from_clicks(self, spark: SparkSession) -> None:
        """Do the work in Spark that needs the shards of clicks, which are written after `fit`."""

    def module(self, width: int) -> IdEmbedding:
        """A fresh ad embedding for one CTR model."""
        return IdEmbedding(self.data.graph_size.pool, width)

    def after_fit(self, process_group: ProcessGroup, network: ClickNetwork) -> None:
        """Do the work of a method that needs the trained CTR model."""


class FrozenMethod(Method):
    """A method whose `fit` calls `write_vectors`. The CTR model learns a projection of those."""

    @property
    def embedding(self) -> Callable[..., FrozenEmbedding]:
        return FrozenEmbedding

    def module(self, width: int) -> IdEmbedding:
        graph_size = self.data.graph_size
        return self.embedding(graph_size.pool, width, map_vectors(self.folder, graph_size.ads))
