"""Has Spark measure scored rows, one arm to a task. Only the figures reach the driver.

The rows have the columns of `predictions`, and `groups`: the names of the slices that each is in.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from scipy.special import stdtrit

from gace_core.evaluate.results import MODEL, TREES, Comparison, Record
from gace_core.model.arrays import to_numpy
from gace_core.model.measures import NO_GROUP, Scored, influences, measure
from gace_core.spark.caching import cached
from gace_core.spark.tasks import map_groups
from gace_core.spark.visitors import user_group

ARM = ["model", "embedding", "seed"]
NEW_TO_PAGE = "new-to-page"
# By the most impressions that the ad has had, as far as the last refresh knew.
SO_FAR = {"none": 0, "1-5": 5, "6-20": 20, "21-100": 100, "more": math.inf}
# With fewer ads an interval would be far too narrow, so none is given.
FEWEST_ADS = 10
FIGURES = pa.schema(
    {"page": pa.string(), "rows": pa.int64(), "requests": pa.int64()}
    | dict.fromkeys(
        ["clicks", "auc", "gauc", "request_auc", "log_loss", "normalised_entropy", "calibration"],
        pa.float64(),
    )
)
INFLUENCES = pa.schema(
    {
        "ad": pa.list_(pa.int64()),
        "influence": pa.list_(pa.float64()),
        "share": pa.list_(pa.float64()),
    }
)
CALIBRATION_BINS_PER_LOGIT = 4


def by_age(rows: DataFrame, so_far: bool = False) -> DataFrame:
    slices = (F.when(F.col("ad_impressions") <= most, name) for name, most in SO_FAR.items())
    groups = F.array(
        F.lit("all"),
        F.when(F.col("is_new"), "new").otherwise("old"),
        F.when(F.col("is_new_to_page"), NEW_TO_PAGE),
        *([F.coalesce(*slices)] if so_far else []),
    )
    return rows.withColumn("groups", F.array_compact(groups))


def compare(rows: DataFrame, per_page: bool = False, paired: bool = True) -> Comparison:
    """Metrics for each arm and group of `ads`: overall, with `page` null, and if asked per page."""
    with ExitStack() as cleanup:
        slices = cached(_per_slice(rows, partial(_figures, per_page=per_page)), cleanup)
        measured = [row.asDict() for row in slices.drop(*INFLUENCES.names).collect()]
        measured.sort(key=lambda row: (*map(row.get, ARM), row["ads"], row["page"] or ""))
        return Comparison(metrics=measured, gains=_gains(slices) if paired else [])


def _figures(scored: Scored, pages: pa.ChunkedArray, ads: str, per_page: bool) -> list[Record]:
    records: list[Record] = [measure(scored)]
    if influential := influences(scored):
        records[0] |= dict(zip(INFLUENCES.names, influential, strict=True))
    if per_page and ads not in SO_FAR:
        encoded = pages.combine_chunks().dictionary_encode()
        codes = to_numpy(encoded.indices)
        members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        for page, member in zip(encoded.dictionary.to_pylist(), members, strict=True):
            records.append({"page": page, **measure(scored.take(member))})
    return records


def _gains(slices: DataFrame) -> list[Record]:
    """The AUC gain, as a mean over seeds, over each embedding of the same model and over counters.

    Its 95% interval leaves out one ad at a time, in the closed form of the jackknife. An ad is one
    unit however many seeds test it. Where a few ads have most rows, few degrees of freedom remain.
    """
    per_seed = slices.where(F.isnotnull("ad"))
    arm = ["model", "ads", "embedding"]
    means = {
        row[:3]: row[3:] for row in per_seed.groupBy(*arm).agg(F.avg("auc"), F.count("*")).collect()
    }
    influences = per_seed.select(*arm, F.inline(F.arrays_zip(*INFLUENCES.names)))
    summed = influences.groupBy(*arm, "ad").agg(
        F.sum("influence").alias("influence"),
        F.avg("share").alias("share"),
        F.sum("share").alias("part"),
    )
    models = F.lit(sorted({model for model, _, _ in means})).cast("array<string>")
    paired_with = F.when(F.col("embedding").isin(*TREES), models).otherwise(F.array("model"))
    other = summed.select(
        F.explode(paired_with).alias("model"),
        "ads",
        "ad",
        F.col("embedding").alias("versus"),
        F.col("influence").alias("theirs"),
    )
    paired = summed.join(other, ["model", "ads", "ad"]).where("embedding != versus")
    spread = F.expr("sqrt(sum(pow((influence - theirs) / nullif(1 - share, 0), 2)))")
    effective = F.expr("pow(sum(part), 2) / sum(pow(part, 2))")
    pairs = sorted(paired.groupBy(*arm, "versus").agg(spread, effective, F.count("*")).collect())
    records = []
    for model, ads, embedding, versus, deviation, even_ads, units in pairs:
        mean, seeds = means[model, ads, embedding]
        gain = mean - means[MODEL if versus in TREES else model, ads, versus][0]
        low = high = None
        if units >= FEWEST_ADS and deviation is not None:
            margin = float(stdtrit(max(1, even_ads - 1), 0.975)) * deviation / seeds
            low, high = gain - margin, gain + margin
        records.append(
            {"model": model, "ads": ads, "embedding": embedding, "versus": versus}
            | {"gain": gain, "low": low, "high": high, "distinct_ads": units}
        )
    return records


def calibration(rows: DataFrame) -> list[Record]:
    """Predicted and real click rate in bins of the score, over all seeds."""
    chance = F.expr("least(score * exposure, 1)")
    logit = F.log(chance + 1e-9) - F.log(1 + 1e-9 - chance)
    bins = rows.where("weight > 0").groupBy(
        "model",
        "embedding",
        F.when(F.col("is_new"), "new").otherwise("old").alias("ads"),
        F.floor(logit * CALIBRATION_BINS_PER_LOGIT).alias("bin"),
    )
    means = {"predicted": "least(score * exposure, 1) * impressions", "real": "click"}
    by_bin = bins.agg(
        F.sum("impressions").alias("rows"),
        *(
            F.expr(f"sum(weight * {column}) / sum(weight * impressions) AS {name}")
            for name, column in means.items()
        ),
    )
    return [row.asDict() for row in sorted(by_bin.collect())]


def _per_slice(
    rows: DataFrame, compute: Callable[[Scored, pa.ChunkedArray, str], list[Record]]
) -> DataFrame:
    keys = pa.schema(
        {"model": pa.string(), "embedding": pa.string(), "seed": pa.int32(), "ads": pa.string()}
    )
    schema = pa.unify_schemas([keys, FIGURES, INFLUENCES])

    def apply(part: pa.Table) -> pa.Table:
        scored = Scored.of(part)
        labels = {name: part[name][0].as_py() for name in keys.names}
        return pa.Table.from_pylist(
            [labels | row for row in compute(scored, part["page_id"], labels["ads"])], schema
        )

    slim = rows.select(
        *ARM,
        "page_id",
        "score",
        "click",
        "impressions",
        "weight",
        "exposure",
        user_group().alias("user"),
        F.coalesce("request", F.lit(NO_GROUP)).alias("request"),
        F.xxhash64("ad_id").alias("ad"),
        F.explode("groups").alias("ads"),
    )
    return map_groups(slim, keys.names, apply, from_arrow_schema(schema))
