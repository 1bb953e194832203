"""The graph as training input: shards of ad indices, and the node arrays that they point into."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.model.arrays import to_numpy
from gace_core.model.embedders.neighbourhoods import MappedGraph
from gace_core.model.features.knowledge import Nodes
from gace_core.model.graph.similarity import heaviest_by_ad
from gace_core.model.training.shards import Shards, map_by_ad
from gace_core.spark.caching import cached, for_joining
from gace_core.spark.parquet import read_parquet
from gace_core.spark.shards import write_shards
from gace_core.spark.tasks import map_tables
from gace_core.training.graph.edges import FOUND, found_rows
from gace_core.training.graph.stage import Graph
from gace_core.warehouse.scope import Scope, draw

# A hub's row of the symmetric target is cut to this many times k of its heaviest edges.
TARGETS_PER_NEIGHBOUR = 3
HELD_OUT_SHARE = 0.15
MOST_HELD_OUT = 2000
# With fewer ads, a held-out loss is noise, and all of them train.
FEWEST_TO_HOLD_OUT = 50
ADS_PER_SHARD = 50_000


@dataclass(frozen=True)
class GraphShards:
    graph: Graph
    nodes_folder: str
    anchors_folder: str
    reader: str

    def mapped(self) -> MappedGraph:
        graph_size = self.graph.graph_size
        arrays = map_by_ad(
            self.nodes_folder, [*Nodes.columns(), "neighbours", "weights"], graph_size.ads
        )
        neighbours, weights = arrays.pop("neighbours"), arrays.pop("weights")
        return MappedGraph(Nodes(**arrays), neighbours, weights, graph_size.pool)

    def anchors(self, held_out: bool) -> Shards:
        folder = f"{self.anchors_folder}/{'validation' if held_out else 'training'}"
        return Shards(folder, ["ad_index", "targets", "target_weights"], self.reader)

    def write(self, spark: SparkSession, scope: Scope, seed: int, workers: int) -> None:
        self.write_nodes(spark, scope)
        self.write_anchors(self.edges(spark), self.graph.graph_size.pool, seed, workers)

    def edges(self, spark: SparkSession) -> DataFrame:
        """ad_index, other and weight, from the node shards."""
        pairs = F.inline(F.arrays_zip("neighbours", "weights")).alias("other", "weight")
        return read_parquet(spark, self.nodes_folder).select("ad_index", pairs).where("other >= 0")

    def write_nodes(self, spark: SparkSession, scope: Scope) -> None:
        ads, nodes = self.graph.graph_size.ads, scope.output.table("nodes").read(spark)
        ids = for_joining(nodes.select("ad_id", "ad_index"), ads)
        edges = scope.output.table("edges").read(spark)
        edges = edges.join(ids.toDF("src", "ad_index"), "src").join(ids.toDF("dst", "other"), "dst")
        lists = _edge_lists(edges, ads, self.graph.neighbours, "neighbours", "weights")
        write_shards(nodes.join(lists.hint("shuffle_hash"), "ad_index"), self.nodes_folder)

    def write_anchors(
        self, edges: DataFrame, ads_with_history: int, seed: int, workers: int
    ) -> None:
        """The ads below `pool`, with what the auto-encoder is to reconstruct of each."""
        within = edges.where(F.col("ad_index") < ads_with_history)
        mirrored = within.union(within.select("other", "ad_index", "weight"))
        length = TARGETS_PER_NEIGHBOUR * self.graph.neighbours
        anchors = _edge_lists(mirrored, ads_with_history, length, "targets", "target_weights")
        share = (
            min(HELD_OUT_SHARE, MOST_HELD_OUT / ads_with_history)
            if ads_with_history >= FEWEST_TO_HOLD_OUT
            else 0
        )
        is_held_out = draw(seed, F.lit("anchor"), "ad_index") < share
        shards = workers * (1 + ads_with_history // (workers * ADS_PER_SHARD))
        with ExitStack() as cleanup:
            anchors = cached(anchors, cleanup)
            for held_out in (False, True):
                part = anchors.where(is_held_out == held_out).repartition(shards, "ad_index")
                write_shards(part.sortWithinPartitions("ad_index"), self.anchors(held_out).folder)


def _edge_lists(edges: DataFrame, ads: int, length: int, indices: str, weights: str) -> DataFrame:
    """Return the heaviest edges of each index below `ads` as two lists, padded with -1 and 0.

    An edge that is given twice counts once, with its greater weight.
    """
    spark = edges.sparkSession
    none = spark.range(ads).selectExpr("int(id)", "-1", "float(0)")

    def listed(table: pa.Table) -> Iterator[pa.RecordBatch]:
        source, other, weight = map(to_numpy, table.columns)
        yield found_rows(*heaviest_by_ad(source, other, weight, length))

    rows = edges.select("ad_index", "other", "weight").union(none)
    rows = rows.repartition(math.ceil(ads / ADS_PER_SHARD), "ad_index")
    return map_tables(rows, listed, FOUND).toDF("ad_index", indices, weights)
