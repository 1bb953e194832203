"""Methods that learn a vector for each ad they see, and by themselves have none for a new one."""

import numpy as np
from pyspark.ml.feature import Word2Vec
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.evaluate.methods.base import FrozenMethod
from gace_core.model.embedders.vectors import write_vectors
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import map_by_ad
from gace_core.spark.shards import write_shards

WINDOW = 5


class Transductive(FrozenMethod):
    """An ad without a vector, like one in the cold view, gets its neighbours' weighted mean."""

    hides_own_vector = True

    def learn(self, spark: SparkSession) -> DataFrame:
        """ad_index and `vector`."""
        raise NotImplementedError

    def prepare(self, spark: SparkSession) -> None:
        self.keep(self.learn(spark))

    def keep(self, vectors: DataFrame) -> None:
        write_shards(vectors, f"{self.folder}/learnt")

    def fit(self, process_group: ProcessGroup) -> None:
        graph, ads = self.data.graph.mapped(), self.data.graph_size.ads
        learnt = map_by_ad(f"{self.folder}/learnt", ["vector"], ads).get("vector")
        vectors = np.zeros((ads, 1), np.float32) if learnt is None else learnt

        def warm_and_cold(index: np.ndarray) -> np.ndarray:
            theirs = vectors[graph.neighbours[index]]  # [ads, k, width]
            weights = (graph.weights[index] * theirs.any(axis=2))[..., None]
            cold = (weights * theirs).sum(axis=1) / weights.sum(axis=1).clip(min=1e-12)
            learnt = vectors[index]
            warm = np.where(learnt.any(axis=1, keepdims=True), learnt, cold)
            return np.stack([warm, cold] if self.hides_own_vector else [warm], axis=1)

        write_vectors(process_group, self.folder, ads, warm_and_cold)

    def skip_gram(self, sentences: DataFrame, passes: int) -> DataFrame:
        """Spark ML's Word2Vec over the lists of ad indices in `ads`, in the order of `order`."""
        # One ordered partition: Word2Vec is repeatable only so.
        words = sentences.repartition(1).sortWithinPartitions("order")
        words = words.select(F.col("ads").cast("array<string>")).persist()
        if words.isEmpty():
            return words.unpersist().selectExpr("0 AS ad_index", "array(float(0)) AS vector")
        model = Word2Vec(
            vectorSize=self.data.config.vgae.width,
            minCount=1,
            windowSize=WINDOW,
            maxIter=passes,
            seed=self.data.seed,
            inputCol="ads",
        ).fit(words)
        words.unpersist()
        return model.getVectors().select(
            F.col("word").cast("int").alias("ad_index"),
            vector_to_array(F.col("vector"), "float32").alias("vector"),
        )
