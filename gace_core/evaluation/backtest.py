"""One seed of the backtest: its graph and shards, then every arm in one launch of the workers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.arrays import record_batch
from gace_core.config import Config
from gace_core.ctr.examples import examples, feature_space
from gace_core.ctr.fit import EncoderVectors, build_network, fit_network
from gace_core.ctr.network import ClickNetwork
from gace_core.ctr.shards import ClickShards
from gace_core.embedding.encoders import ENCODERS
from gace_core.embedding.fit import fit_encoder
from gace_core.embedding.shards import GraphShards
from gace_core.evaluation.split import Split
from gace_core.graph.stage import Graph, build_graph
from gace_core.progress import log, step
from gace_core.training.launch import launch
from gace_core.training.team import Team

EMBEDDINGS = ["id", *ENCODERS]
TEST_COLUMNS = [
    "user_id",
    "ad_id",
    "page_id",
    "time",
    "is_new",
    "is_new_to_page",
    "click",
    "weight",
]
SCORING_BATCH = 8192


@dataclass(frozen=True)
class Arms:
    """The workers' job."""

    config: Config
    seed: int
    folder: str
    graph: GraphShards
    clicks: ClickShards

    def scores(self, model: str, embedding: str) -> str:
        return f"{self.folder}/scores/{model}/{embedding}"

    def __call__(self, team: Team) -> None:
        config, reader = self.config, self.config.training.reader
        training, validation = (
            self.clicks.part(name, reader) for name in ("training", "validation")
        )
        for embedding in config.evaluation.embeddings:
            vectors = None
            if embedding in ENCODERS:
                vgae = config.vgae.model_copy(update={"method": embedding})
                folder = f"{self.folder}/encoders/{embedding}"
                history = fit_encoder(team, self.graph, vgae, reader, self.seed, folder)
                log.info("  %s encoder: %s", embedding, history)
                vectors = EncoderVectors(folder, self.graph.graph.census.ads, vgae.width)
            for model in config.evaluation.models:
                settings = config.ctr.model_copy(update={"model": model})
                network = build_network(self.clicks.space, vectors, settings, self.seed)
                history = fit_network(team, network, training, validation)
                log.info("  %s with %s: %s", model, embedding, history)
                part = f"{self.scores(model, embedding)}/part-{team.rank}.parquet"
                storage.write_parquet(part, self._scored(team, network))

    def _scored(self, team: Team, network: ClickNetwork) -> Iterator[pa.RecordBatch]:
        test = self.clicks.part("test", self.config.training.reader, extra=["row"])
        for batch in test.batches(team, SCORING_BATCH):
            yield record_batch({"row": batch["row"], "score": network.score(batch)})


def backtest(spark: SparkSession, config: Config, split: Split, seed: int) -> DataFrame:
    """The rows of `predictions` for one seed."""
    scope, workers = split.scope, config.training.workers
    build_graph(spark, config, scope)
    graph = Graph.load(scope)
    folder = scope.output.scratch(f"seed-{seed}")
    storage.remove_folder(folder)
    with step("Writing training shards"):
        graph_shards = GraphShards(graph, f"{folder}/nodes", f"{folder}/anchors")
        graph_shards.write(spark, scope, seed, workers)
        whole = examples(spark, config, scope)
        rows = whole.rows.persist()
        training = replace(whole, rows=rows.where(split.training))
        space = feature_space(training, graph.census.pool, config.ctr.max_user_buckets)
        clicks = ClickShards(f"{folder}/clicks", space)
        clicks.write("training", training.rows, workers)
        clicks.write("validation", rows.where(split.validation), workers)
        clicks.write("test", rows.where(split.test), workers, keep=TEST_COLUMNS)
        rows.unpersist()
    arms = Arms(config, seed, folder, graph_shards, clicks)
    with step("Training the arms"):
        launch(spark, config.training, arms)
    scores = [
        spark.read.schema("row bigint, score double")
        .parquet(arms.scores(model, embedding))
        .withColumns({"model": F.lit(model), "embedding": F.lit(embedding), "seed": F.lit(seed)})
        for model in config.evaluation.models
        for embedding in config.evaluation.embeddings
    ]
    test = spark.read.parquet(clicks.part("test", "arrow").folder).select("row", *TEST_COLUMNS)
    return test.join(reduce(DataFrame.union, scores), "row")
