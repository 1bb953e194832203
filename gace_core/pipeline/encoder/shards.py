"""The graph as training input: shards of ad indices, and the node arrays that they point into."""

from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core.model.embedders.neighbourhoods import MappedGraph
from gace_core.model.features.knowledge import Nodes
from gace_core.model.training.shards import Shards, map_by_ad
from gace_core.pipeline.graph.stage import Graph
from gace_core.spark.scope import Scope, draw
from gace_core.spark.shards import padded, write_shards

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
        return spark.read.parquet(self.nodes_folder).select("ad_index", pairs).where("other >= 0")

    def write_nodes(self, spark: SparkSession, scope: Scope) -> None:
        k, nodes = self.graph.neighbours, scope.output.table("nodes").read(spark)
        edges = (
            scope.output.table("edges")
            .read(spark)
            .join(nodes.selectExpr("ad_id AS src", "ad_index"), "src")
            .join(nodes.selectExpr("ad_id AS dst", "ad_index AS other"), "dst")
            .select("ad_index", "other", "weight")
        )
        write_shards(_with_edge_lists(nodes, edges, k, "neighbours", "weights"), self.nodes_folder)

    def write_anchors(self, edges: DataFrame, pool: int, seed: int, workers: int) -> None:
        """The ads below `pool`, with what the auto-encoder is to reconstruct of each."""
        within = edges.where(F.col("ad_index") < pool)
        mirrored = within.union(within.select("other", "ad_index", "weight"))
        symmetric = mirrored.groupBy("ad_index", "other").agg(F.max("weight").alias("weight"))
        anchors = edges.sparkSession.range(pool).selectExpr("int(id) AS ad_index")
        length = TARGETS_PER_NEIGHBOUR * self.graph.neighbours
        anchors = _with_edge_lists(
            anchors, symmetric, length, "targets", "target_weights"
        ).persist()
        share = min(HELD_OUT_SHARE, MOST_HELD_OUT / pool) if pool >= FEWEST_TO_HOLD_OUT else 0
        is_held_out = draw(seed, F.lit("anchor"), "ad_index") < share
        for held_out in (False, True):
            part = anchors.where(is_held_out == held_out)
            part = part.repartition(workers * (1 + pool // (workers * ADS_PER_SHARD)), "ad_index")
            write_shards(part.sortWithinPartitions("ad_index"), self.anchors(held_out).folder)
        anchors.unpersist()


def _with_edge_lists(
    ads: DataFrame, edges: DataFrame, length: int, indices: str, weights: str
) -> DataFrame:
    """Add each ad's heaviest edges as two lists of one length, padded with -1 and 0."""
    rank = F.row_number().over(Window.partitionBy("ad_index").orderBy(F.desc("weight"), "other"))
    ranked = edges.withColumn("rank", rank).where(F.col("rank") <= length)
    in_order = F.sort_array(F.collect_list(F.struct("rank", "other", "weight"))).alias("edges")
    listed = ads.join(ranked.groupBy("ad_index").agg(in_order), "ad_index", "left")
    lists = {
        indices: padded(F.col("edges.other"), F.lit(-1), length),
        weights: padded(F.col("edges.weight"), F.lit(0).cast("float"), length),
    }
    return listed.withColumns(lists).drop("edges")
