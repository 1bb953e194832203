"""`gace` with one part taken away at a time, by the backtest's protocol.

    python -m benchmarks ablation CONFIG [KEY.PATH=VALUE ...]

Each variant is an embedding method of its own, and shares the rows and seeds of the others.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
import safetensors.torch
import torch
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from tabulate import tabulate
from torch import Tensor

from gace_core.config.loading import load_config
from gace_core.evaluate.backtest import Backtest
from gace_core.evaluate.grid import Grid
from gace_core.evaluate.methods.served import ServedMethod
from gace_core.evaluate.metrics import by_age, compare
from gace_core.evaluate.results import gain_text
from gace_core.evaluate.split import splits
from gace_core.ingest.stage import ingest
from gace_core.model.embedders.ad_effect import EffectHead
from gace_core.model.embedders.base import ENCODER_FILE
from gace_core.model.embedders.encoders import GaceEncoder
from gace_core.model.embedders.fit import store_embedder
from gace_core.model.embedders.losses import reconstruction_loss
from gace_core.model.embedders.neighbourhoods import MappedGraph, Neighbourhoods, Parts
from gace_core.model.embedders.objective import VgaeObjective
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.features.text_model import TextModel
from gace_core.model.graph.similarity import Block, indices_of, top_edges, weights_of
from gace_core.model.rankers.ad_embedding import FrozenEmbedding
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import map_by_ad
from gace_core.spark.session import start_spark
from gace_core.spark.shards import write_shards
from gace_core.training.encoder.shards import GraphShards
from gace_core.training.features.statistics import ad_statistics, base_rates
from gace_core.warehouse.scope import Scope


class Gace(ServedMethod):
    embedder: type[GaceEncoder] = GaceEncoder


@dataclass(frozen=True)
class ChangedShards(GraphShards):
    change: Callable[[MappedGraph], MappedGraph]

    def mapped(self) -> MappedGraph:
        return self.change(super().mapped())


class OtherInput(Gace):
    def change(self, graph: MappedGraph) -> MappedGraph:
        return graph

    def fit(self, process_group: ProcessGroup) -> History:
        given = {item.name: getattr(self.data.graph, item.name) for item in fields(GraphShards)}
        data = replace(self.data, graph=ChangedShards(**given, change=self.change))
        return Gace(self.name, data, self.folder).fit(process_group)


class SameAutoEncoder(OtherInput):
    """Saves the time of training it again, for a variant that would end with the same weights."""

    def fit(self, process_group: ProcessGroup) -> History:
        home, _, rest = self.folder.rpartition(f"/{self.name}-")
        trained = safetensors.torch.load_file(f"{home}/gace-{rest}/{ENCODER_FILE}")
        graph, config = self.change(self.data.graph.mapped()), self.data.config.vgae
        encoder = self.embedder(self.data.knowledge, config.width)
        own = {name: value for name, value in trained.items() if name.startswith("attention.")}
        encoder.load_state_dict(own, strict=False)
        encoder.eval().finish(Parts(graph), process_group)
        store_embedder(process_group, encoder, Parts(graph), self.folder)
        return History()


def zeroed(graph: MappedGraph, *columns: str) -> MappedGraph:
    zeros = {name: np.zeros_like(getattr(graph.nodes, name)) for name in columns}
    return replace(graph, nodes=replace(graph.nodes, **zeros))


class NoText(OtherInput):
    def change(self, graph: MappedGraph) -> MappedGraph:
        return replace(zeroed(graph, "semantic"), weights=0 * graph.weights)


class NoInteraction(SameAutoEncoder):
    def change(self, graph: MappedGraph) -> MappedGraph:
        return zeroed(graph, "counts")


class NoPage(OtherInput):
    def change(self, graph: MappedGraph) -> MappedGraph:
        nodes, k = zeroed(graph, "bookings").nodes, graph.weights.shape[1]
        flat = np.ones((len(nodes), 1), np.float32)
        ads, pool = (
            Block.of(nodes.ad_index[:end], nodes.semantic[:end], flat[:end], k)
            for end in (None, graph.pool)
        )
        keys = top_edges(ads, pool)[0]
        nodes = replace(nodes, cold_page=0 * nodes.page + nodes.page.mean(axis=0))
        return MappedGraph(nodes, indices_of(keys), weights_of(keys), graph.pool)


class NoGraph(OtherInput):
    def change(self, graph: MappedGraph) -> MappedGraph:
        return replace(graph, weights=0 * graph.weights)


class NoEdgeWeights(OtherInput):
    def change(self, graph: MappedGraph) -> MappedGraph:
        return replace(graph, weights=np.sign(graph.weights))


class NoPageAppeal(SameAutoEncoder):
    def prepare(self, spark: SparkSession) -> None:
        scope = self.data.scope
        training = scope.impressions(spark).where(scope.sees())
        counted = ad_statistics(training, base_rates(training, {}), scope.seed)
        counted = counted.join(self.data.nodes(spark), "ad_id").select("ad_index", "_counts")
        write_shards(counted, f"{self.folder}/counts")

    def change(self, graph: MappedGraph) -> MappedGraph:
        counts = map_by_ad(f"{self.folder}/counts", ["_counts"], len(graph.nodes))["_counts"]
        return replace(graph, nodes=replace(graph.nodes, counts=counts))


class MeanEffect(EffectHead):
    def attention(self, ads: Neighbourhoods, sharpness: Tensor, nobody: Tensor) -> Tensor:
        weights = torch.from_numpy(ads.weights)
        return weights / (1 + weights.sum(dim=1, keepdim=True))


class Unattending(GaceEncoder):
    """Both heads weigh neighbours by Θ alone."""

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        self.attention.attend.requires_grad_(False).zero_()
        self.effect = MeanEffect(knowledge)


class Deterministic(VgaeObjective):
    def latent(self, mean: Tensor, log_deviation: Tensor, noise: Tensor) -> Tensor:
        return mean

    def graph_loss(
        self, products: Tensor, target: Tensor, counted: Tensor, mean: Tensor, log_deviation: Tensor
    ) -> Tensor:
        return reconstruction_loss(products, target, counted)


class DeterministicEncoder(GaceEncoder):
    objective = Deterministic


def altered(change: Callable[[GaceEncoder], object]) -> type[Gace]:
    """`gace`, with its encoder changed once it has been fitted."""

    class Altered(GaceEncoder):
        def finish(self, graph: Parts, process_group: ProcessGroup) -> None:
            super().finish(graph, process_group)
            change(self)

    return type("Altered", (SameAutoEncoder,), {"embedder": Altered})


class Ridgeless(GaceEncoder):
    def finish(self, graph: Parts, process_group: ProcessGroup) -> None:
        nothing = self.effect.ridge.coefficients
        self.effect.ridge.fit = lambda graph, process_group: nothing  # type: ignore[method-assign]
        super().finish(graph, process_group)


VARIANTS: dict[str, type[Gace]] = {
    "no-text": NoText,
    "no-interaction": NoInteraction,
    "no-page": NoPage,
    "no-graph": NoGraph,
    "no-attention": type("NoAttention", (Gace,), {"embedder": Unattending}),
    "no-edge-weights": NoEdgeWeights,
    "no-variational-term": type("NotVariational", (Gace,), {"embedder": DeterministicEncoder}),
    "no-auto-encoder": altered(lambda encoder: encoder.content_scale.zero_()),
    "no-ridge": type("NoRidge", (SameAutoEncoder,), {"embedder": Ridgeless}),
    "no-cross-fitting": altered(lambda encoder: encoder.effect.ridge.fitted_ads.zero_()),
    "no-page-appeal": NoPageAppeal,
    "no-proportions": type("Standardised", (SameAutoEncoder,), {"embedding": FrozenEmbedding}),
}


def main() -> None:
    config = load_config(
        sys.argv[1], ["seed=10", "evaluation.seeds=5", "refresh.every=never", *sys.argv[2:]]
    )
    spark, text_model = start_spark(), TextModel.of(config)
    ingest(spark, config)
    scope, methods = Scope.production(config), {"gace": Gace} | VARIANTS
    backtests = [
        Backtest.plan(config, split, text_model, ["deepfm"], methods)
        for split in splits(scope.impressions(spark), config, scope.inputs)
    ]
    # `gace` comes first, since some variants start from its weights.
    Grid(config, [replace(one, arms=one.arms[:1]) for one in backtests], None, []).run(spark)
    grid = Grid(config, backtests, None, [])
    grid.run(spark)
    found = compare(
        by_age(grid.predictions(spark)).withColumn("groups", F.array_remove("groups", "all"))
    )
    lines = [
        [name, *(gain_text(found.gain("gace", embedding=name, ads=ads)) for ads in ("new", "old"))]
        for name in VARIANTS
    ]
    print(tabulate(lines, ["Variant", "New AUC minus gace's", "Old AUC minus gace's"], "github"))


if __name__ == "__main__":
    main()
