"""Gives a backtest's scores the correction of calibration that each refresh would have made."""

from dataclasses import fields

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.special import expit, logit

from gace_core.model.arrays import distinct_values, to_numpy
from gace_core.model.live.calibration import replayed_shifts
from gace_core.model.measures import NO_GROUP, Scored
from gace_core.spark.tasks import map_groups
from gace_core.spark.visitors import user_group

SCORES = "row bigint, score double, model string, embedding string"
SERVED_ROWS = (
    "row bigint, user_id string, ad_id string, page_id string, day date, click int, "
    "impressions int, sample_weight float, is_warm boolean, cutoff bigint, counted_from bigint, "
    "click_counted_from bigint, exposure float"
)


def corrected(scores: DataFrame, rows: DataFrame) -> DataFrame:
    """Correct the SCORES of the SERVED_ROWS that have `is_wanted`. One task replays an arm."""

    def replay(arm: pa.Table) -> pa.Table:
        # In one order, the sums come out the same to the last digit.
        arm = arm.sort_by("row")
        scored = Scored(*(to_numpy(arm[field.name]) for field in fields(Scored)))
        days, pages = to_numpy(arm["day"].cast(pa.int32())), distinct_values(arm["page_id"])[1]
        cells = np.column_stack([days - days.min(), pages, to_numpy(arm["is_warm"])])
        times = (to_numpy(arm[name]) for name in ("counted_from", "click_counted_from", "cutoff"))
        shifts = replayed_shifts(scored, cells, *times)
        scores = np.where(shifts == 0, scored.score, expit(logit(scored.score) + shifts))
        result = arm.select(["row", "model", "embedding"]).add_column(1, "score", [scores])
        return result.filter(arm["is_wanted"])

    keys = {"user": user_group(), "ad": F.xxhash64("ad_id"), "request": F.lit(NO_GROUP)}
    # One user's excess has no sample weight, and production leaves it out too.
    keys["weight"] = F.col("sample_weight") / F.col("impressions")
    rows = rows.withColumns(keys).drop("user_id", "ad_id")
    return map_groups(scores.join(rows, "row"), ["model", "embedding"], replay, SCORES)
