"""Cuts a large graph into parts of bounded size, each of which brings its ads' neighbours along.

Neighbours mostly share a part, so that few have to be brought. A part holds many small, random
communities, so that the first can stand for the whole graph in training.
"""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import VgaeConfig
from gace_core.model.arrays import to_bytes, to_numpy
from gace_core.model.embedders.base import Embedder, Training
from gace_core.model.embedders.fit import fit_embedder
from gace_core.model.embedders.neighbourhoods import MappedGraph, Parts
from gace_core.model.features.knowledge import Nodes
from gace_core.model.training.checkpoint import Checkpoint
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import map_rows, stored_batches
from gace_core.spark.caching import cached
from gace_core.spark.parquet import read_parquet
from gace_core.spark.shards import write_shards
from gace_core.spark.tasks import map_batches
from gace_core.training.encoder.shards import GraphShards

# Ads form a community if the same ad has the lowest hash within so many edges of each.
HOPS = 3
FEWEST_COMMUNITIES_PER_PART = 64


@dataclass(frozen=True)
class PartShards:
    whole: GraphShards
    folder: str
    size: int

    @property
    def is_cut(self) -> bool:
        return self.whole.graph.graph_size.ads > self.size

    @property
    def first(self) -> GraphShards:
        """Return the shards whose anchors name ads by their row in the first part."""
        first_part = replace(self.whole, anchors_folder=f"{self.folder}/anchors")
        return first_part if self.is_cut else self.whole

    def opened(self) -> Parts:
        if not self.is_cut:
            return Parts(self.whole.mapped())
        files = storage.files_under(f"{self.folder}/nodes")
        folders = sorted({path.rpartition("/")[0] for path in files})
        first, *others = (
            partial(_mapped, path, self.whole.graph.graph_size.pool) for path in folders
        )
        return Parts(first(), others)

    def fit(
        self,
        process_group: ProcessGroup,
        kind: type[Embedder],
        config: VgaeConfig,
        seed: int,
        folder: str,
        checkpoint: Checkpoint | None = None,
    ) -> History:
        """A worker's job: an embedder on these shards, stored in `folder` with its vectors."""
        anchors, held_out = self.first.anchors(held_out=False), self.first.anchors(held_out=True)
        training = Training(self.opened(), anchors, held_out, config, seed, checkpoint)
        return fit_embedder(process_group, kind, self.whole.graph.knowledge, training, folder)

    def write(self, spark: SparkSession, seed: int, workers: int) -> None:
        """Cut the whole graph's node shards into parts, and write those."""
        nodes, edges = read_parquet(spark, self.whole.nodes_folder), self.whole.edges(spark)
        with ExitStack() as cleanup:
            members = cached(self._members(nodes, edges, seed, cleanup), cleanup)
            theirs = edges.join(members, "ad_index").selectExpr("other AS ad_index", "part", "true")
            held = members.withColumn("is_halo", F.lit(False)).union(theirs)
            held = held.groupBy("ad_index", "part").agg(F.min("is_halo").alias("is_halo"))
            rows = _packed(nodes.select(*Nodes.columns(), "neighbours", "weights"))
            write_shards(rows.join(held, "ad_index"), f"{self.folder}/nodes", by=["part"])

            row = F.row_number().over(Window.partitionBy("part").orderBy("ad_index")) - 1
            first = members.where("part = 0").withColumn("row", row)
            inner = (
                edges.join(first, "ad_index")
                .join(first.selectExpr("ad_index AS other", "row AS other_row"), "other")
                .selectExpr("row AS ad_index", "other_row AS other", "weight")
            )
            self.first.write_anchors(inner, first.count(), seed, workers)

    def _members(
        self, nodes: DataFrame, edges: DataFrame, seed: int, cleanup: ExitStack
    ) -> DataFrame:
        """ad_index and part. Ads with history fill the first parts, and the others the rest."""
        graph_size, index = self.whole.graph.graph_size, F.col("ad_index")
        links = edges.select("ad_index", "other").union(nodes.select("ad_index", "ad_index"))
        lowest = links.withColumn("community", F.xxhash64(F.lit(seed), "other"))
        for _ in range(HOPS):
            ads = cached(
                lowest.groupBy("ad_index").agg(F.min("community").alias("community")), cleanup
            )
            lowest = links.join(ads.withColumnRenamed("ad_index", "other"), "other")
        # Copies of one ad are a community of any size.
        crowd = F.count("*").over(Window.partitionBy("community"))
        piece = F.pmod(F.xxhash64(index), F.ceil(crowd * FEWEST_COMMUNITIES_PER_PART / self.size))
        old, new = (
            math.ceil(count / self.size)
            for count in (graph_size.pool, graph_size.ads - graph_size.pool)
        )
        drawn = F.xxhash64("community", piece)
        part = F.when(index < graph_size.pool, F.pmod(drawn, old)).otherwise(
            old + F.pmod(drawn, new)
        )
        return ads.select("ad_index", part.alias("part"))


def _packed(nodes: DataFrame) -> DataFrame:
    """Pack the nodes' vectors as bytes, since many parts may each get a copy of an ad."""
    kinds = {name: "binary" if kind == "array<float>" else kind for name, kind in nodes.dtypes}

    def pack(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = zip(batch.columns, kinds.values(), strict=True)
        packed = [
            to_bytes(to_numpy(column)) if kind == "binary" else column for column, kind in columns
        ]
        return pa.record_batch(packed, list(kinds))

    schema = ", ".join(f"{name} {kind}" for name, kind in kinds.items())
    return map_batches(nodes, lambda batches: map(pack, batches), schema)


def _mapped(folder: str, ads_with_history: int) -> MappedGraph:
    listed = pa.Table.from_batches(stored_batches(folder, ["ad_index", "is_halo"]))
    index, is_halo = to_numpy(listed["ad_index"]), to_numpy(listed["is_halo"])
    ascending = np.sort(index)
    rows = np.argsort(np.lexsort((index, is_halo)))[np.argsort(index)]

    def rows_of(ads: np.ndarray) -> np.ndarray:
        return np.where(ads < 0, -1, rows[np.searchsorted(ascending, ads)])

    arrays = map_rows(folder, [*Nodes.columns(), "neighbours", "weights"], len(index), rows_of)
    members = index[~is_halo]
    neighbours, weights = (arrays.pop(name)[: len(members)] for name in ("neighbours", "weights"))
    return MappedGraph(
        Nodes(**arrays), rows_of(neighbours), weights, int((members < ads_with_history).sum())
    )
