"""`item2vec` (Barkan and Koenigstein 2016): skip-gram over each user's clicks."""

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core.evaluate.methods.transductive import Transductive

CLICKS_PER_USER = 200
PASSES = 10


class Item2Vec(Transductive):
    needs_users = True

    def learn(self, spark: SparkSession) -> DataFrame:
        shuffled = F.xxhash64("user_id", "ad_index")
        newest_first = Window.partitionBy("user_id").orderBy(F.desc("time"), shuffled)
        clicks = self.data.training_clicks(spark).withColumn(
            "age", F.row_number().over(newest_first)
        )
        in_order = F.sort_array(F.collect_list(F.struct("age", "ad_index"))).getField("ad_index")
        sentences = (
            clicks.where(F.col("age") <= CLICKS_PER_USER)
            .groupBy("user_id")
            .agg(in_order.alias("ads"))
            .where(F.size("ads") > 1)
        )
        return self.skip_gram(sentences.withColumn("order", F.xxhash64("user_id")), PASSES)
