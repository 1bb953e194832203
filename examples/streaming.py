"""Appends a stream of impressions to the Delta table that `gace refresh --follow` reads.

    spark-submit examples/streaming.py BROKERS TOPIC TABLE

Give TABLE as `impressions.path`. Spark needs its Kafka connector and Delta's extension.
"""

import sys

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.streaming import DataStreamWriter

EVENT = "user_id string, ad_id string, page_id string, time timestamp, click int"


def appending(messages: DataFrame) -> DataStreamWriter:
    """Each message's `value` is one impression as JSON."""
    events = messages.select(F.from_json(F.col("value").cast("string"), EVENT).alias("event"))
    rows = events.select("event.*").withColumn("day", F.to_date("time"))
    return rows.writeStream.format("delta").partitionBy("day")


if __name__ == "__main__":
    brokers, topic, table = sys.argv[1:]
    kafka = SparkSession.builder.getOrCreate().readStream.format("kafka")
    stream = kafka.option("kafka.bootstrap.servers", brokers).option("subscribe", topic).load()
    # With its checkpoint, the stream writes each message once, also after a restart.
    writer = appending(stream).option("checkpointLocation", f"{table}/_checkpoint")
    writer.trigger(processingTime="1 minute").start(table).awaitTermination()
