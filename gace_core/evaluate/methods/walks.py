"""`deepwalk` (Perozzi et al. 2014) and `node2vec` (Grover and Leskovec 2016) on the ad graph.

PyTorch Geometric's walks need pyg-lib, which cannot be installed from the package index.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from gace_core.evaluate.methods.transductive import Transductive
from gace_core.model.arrays import record_batch, to_numpy
from gace_core.model.training.shards import map_by_ad
from gace_core.spark.tasks import map_batches

WALKS_PER_AD = 8
WALK_LENGTH = 20
WALKS_PER_CHUNK = 1024


def random_walks(
    targets: np.ndarray,  # [ads, most edges], -1 for none
    weights: np.ndarray,
    starts: np.ndarray,
    p: float,
    q: float,
    random: np.random.Generator,
) -> np.ndarray:
    """[starts, WALK_LENGTH]. A weight is divided by p to go back, and by q to go further."""
    walks = [starts]
    while len(walks) < WALK_LENGTH:
        options, odds = targets[walks[-1]], weights[walks[-1]]
        if len(walks) > 1 and (p, q) != (1, 1):
            before = walks[-2]
            is_near = (options[:, :, None] == targets[before][:, None, :]).any(axis=2)
            odds = odds / np.where(options == before[:, None], p, np.where(is_near, 1, q))
        reached = odds.cumsum(axis=1)
        choice = (reached < (1 - random.random((len(starts), 1))) * reached[:, -1:]).sum(axis=1)
        chosen = options[np.arange(len(starts)), choice]
        walks.append(np.where(chosen >= 0, chosen, walks[-1]))
    return np.stack(walks, axis=1)


class DeepWalk(Transductive):
    p, q = 1.0, 1.0

    def learn(self, spark: SparkSession) -> DataFrame:
        folder = self.data.graph.anchors_folder
        ads_with_history = self.data.graph_size.pool
        seed = self.data.seed
        p = self.p
        q = self.q
        walks = WALKS_PER_AD * ads_with_history

        def walk(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            graph = map_by_ad(folder, ["targets", "target_weights"], ads_with_history)
            for chunk in (chunk for batch in batches for chunk in to_numpy(batch["id"])):
                numbers = np.arange(
                    chunk * WALKS_PER_CHUNK, min((chunk + 1) * WALKS_PER_CHUNK, walks)
                )
                random = np.random.default_rng([seed, chunk])
                starts = (numbers % ads_with_history).astype(np.int32)
                ads = random_walks(graph["targets"], graph["target_weights"], starts, p, q, random)
                yield record_batch({"order": random.random(len(ads)), "ads": ads})

        chunks = spark.range(-(-walks // WALKS_PER_CHUNK))
        return self.skip_gram(map_batches(chunks, walk, "order double, ads array<int>"), passes=1)


class Node2Vec(DeepWalk):
    # The paper's setting for finding communities.
    p, q = 1.0, 0.5
