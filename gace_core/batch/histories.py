"""Users' click histories as of one moment, for the sequence models."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.model.arrays import record_batch, to_numpy
from gace_core.model.features.space import FeatureSpace
from gace_core.model.live.examples import past_of
from gace_core.model.live.statistics import hashed
from gace_core.spark.caching import ids_of, only
from gace_core.spark.tasks import Spread, map_tables
from gace_core.spark.visitors import is_identified


def with_histories(
    rows: DataFrame, log: DataFrame, ads: DataFrame, length: int, space: FeatureSpace, cutoff: int
) -> DataFrame:
    """Add each user's behaviour before `cutoff`, on these ads and with their `ad_index`."""
    users, kind = rows.select("user_id").distinct(), dict(ads.dtypes)["ad_index"]
    events = only(log.where(is_identified()), ids_of(users, "user_id"))
    events = events.join(ads.select("ad_id", "ad_index"), "ad_id")
    events = events.select(
        "user_id", "time", "ad_id", "ad_index", "impressions", "click", "clicked_at"
    )
    # A row of no impressions, so that a user without a past is there too.
    events = events.union(
        users.select(
            "user_id", F.timestamp_micros(F.lit(0)), F.lit(""), *map(F.lit, (-1, 0, 0, None))
        )
    )

    def gather(table: pa.Table) -> Iterator[pa.RecordBatch]:
        ids = to_numpy(table["user_id"].unique())
        past = past_of(table, space.live.period if space.live else 0)
        behaviour = past.before(hashed(ids), np.full(len(ids), cutoff), length, space.click_rate)
        yield record_batch({"user_id": ids} | behaviour)

    schema = f"user_id string, history array<{kind}>, gaps array<float>, activity array<float>"
    by_user = Spread.by_user(log.count(), has_users=True)
    return rows.join(map_tables(by_user(events), gather, schema), "user_id")
