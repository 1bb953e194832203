"""Appends a stream of impressions to the Delta table that `gace refresh --follow` reads.

    spark-submit examples/streaming.py BROKERS TOPIC TABLE

Give TABLE as `impressions.path`. Spark needs its Kafka connector and Delta's extension.
"""

import sys

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.streaming import DataStreamWriter

# gace reads `true` as well as `1`, and times in any unit. So each value is kept as it was written.
EVENT = "user_id string, ad_id string, page_id string, time string, click string"


def appending(messages: DataFrame) -> DataStreamWriter:
    """Each message's `value` is one impression as JSON."""
    events = messages.select(F.from_json(F.col("value").cast("string"), EVENT).alias("event"))
    rows = events.select("event.*").withColumn("arrival_day", F.current_date())
    return rows.writeStream.format("delta").partitionBy("arrival_day")


if __name__ == "__main__":
    brokers, topic, table = sys.argv[1:]
    kafka = SparkSession.builder.getOrCreate().readStream.format("kafka")
    kafka = kafka.option("kafka.bootstrap.servers", brokers).option("subscribe", topic)
    # The first start takes in all that the topic still holds.
    stream = kafka.option("startingOffsets", "earliest").load()
    # With its checkpoint, the stream writes each message once, also after a restart.
    writer = appending(stream).option("checkpointLocation", f"{table}/_checkpoint")
    writer.trigger(processingTime="1 minute").start(table).awaitTermination()
