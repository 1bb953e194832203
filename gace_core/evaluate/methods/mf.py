"""`mf`: item factors of the user × ad click matrix, by Spark ML's implicit ALS."""

from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.evaluate.methods.transductive import Transductive
from gace_core.spark.engines import cores_of

ITERATIONS = 8
REGULARISATION = 0.1
CONFIDENCE = 10.0


class MatrixFactorisation(Transductive):
    needs_users = True

    def learn(self, spark: SparkSession) -> DataFrame:
        clicks = self.data.training_clicks(spark)
        counts = clicks.groupBy(F.hash("user_id").alias("user"), "ad_index").count()
        blocks = cores_of(spark)
        model = ALS(
            rank=self.data.config.vgae.width,
            maxIter=ITERATIONS,
            regParam=REGULARISATION,
            implicitPrefs=True,
            alpha=CONFIDENCE,
            itemCol="ad_index",
            ratingCol="count",
            numUserBlocks=blocks,
            numItemBlocks=blocks,
            seed=self.data.seed,
        ).fit(counts.repartition(blocks, "user").sortWithinPartitions("user", "ad_index"))
        return model.itemFactors.toDF("ad_index", "vector")
