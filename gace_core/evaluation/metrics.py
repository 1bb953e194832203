"""Has Spark measure scored rows, one arm to a task. Only the figures reach the driver.

The rows have the columns of `predictions`, and `groups`: the names of the slices that each is in.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import NormalDist

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from gace_core.evaluation.measures import Scored, influences, measure
from gace_core.evaluation.results import Comparison, Record
from gace_core.model.arrays import to_numpy
from gace_core.spark.caching import cached

ARM = ["model", "embedding", "seed"]
NEW_TO_PAGE = "new-to-page"
Z_95 = NormalDist().inv_cdf(0.975)
# With fewer ads an interval would be far too narrow, so none is given.
FEWEST_ADS = 10
FIGURES = pa.schema(
    {"page": pa.string(), "rows": pa.int64()}
    | dict.fromkeys(["auc", "gauc", "log_loss", "calibration"], pa.float64())
)
INFLUENCES = pa.schema({"ad": pa.list_(pa.int64()), "influence": pa.list_(pa.float64())})
CALIBRATION_BINS_PER_LOGIT = 4


def by_age(rows: DataFrame) -> DataFrame:
    groups = F.array(
        F.lit("all"),
        F.when(F.col("is_new"), "new").otherwise("old"),
        F.when(F.col("is_new_to_page"), NEW_TO_PAGE),
    )
    return rows.withColumn("groups", F.array_compact(groups))


def compare(rows: DataFrame, per_page: bool = False, paired: bool = True) -> Comparison:
    """Metrics for each arm and group of `ads`: overall, with `page` null, and if asked per page."""
    with ExitStack() as cleanup:
        slices = cached(_per_slice(rows, partial(_figures, per_page=per_page)), cleanup)
        measured = [row.asDict() for row in slices.drop(*INFLUENCES.names).collect()]
        measured.sort(key=lambda row: (*map(row.get, ARM), row["ads"], row["page"] or ""))
        return Comparison(metrics=measured, gains=_gains(slices) if paired else [])


def _figures(scored: Scored, pages: pa.ChunkedArray, per_page: bool) -> list[Record]:
    found: list[Record] = [measure(scored)]
    if influential := influences(scored):
        found[0] |= dict(zip(INFLUENCES.names, influential, strict=True))
    if per_page:
        encoded = pages.combine_chunks().dictionary_encode()
        codes = to_numpy(encoded.indices)
        members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        for page, member in zip(encoded.dictionary.to_pylist(), members, strict=True):
            found.append({"page": page, **measure(scored.take(member))})
    return found


def _gains(slices: DataFrame) -> list[Record]:
    """For each model, group of ads and pair of embeddings: the AUC gain, as a mean over seeds.

    Its 95% interval resamples ads, in the closed form of the infinitesimal jackknife. An ad is one
    unit however many seeds test it.
    """
    per_seed = slices.where(F.isnotnull("ad"))
    arm = ["model", "ads", "embedding"]
    means = {
        row[:3]: row[3:] for row in per_seed.groupBy(*arm).agg(F.avg("auc"), F.count("*")).collect()
    }
    found = per_seed.select(*arm, F.inline(F.arrays_zip(*INFLUENCES.names)))
    summed = found.groupBy(*arm, "ad").agg(F.sum("influence").alias("influence"))
    rival = summed.withColumnsRenamed({"embedding": "versus", "influence": "theirs"})
    paired = summed.join(rival, ["model", "ads", "ad"]).where("embedding != versus")
    spread = F.expr("sqrt(sum(pow(influence - theirs, 2)))")
    pairs = sorted(paired.groupBy(*arm, "versus").agg(spread, F.count("*")).collect())
    records = []
    for model, ads, embedding, versus, deviation, units in pairs:
        mean, seeds = means[model, ads, embedding]
        gain, margin = mean - means[model, ads, versus][0], Z_95 * deviation / seeds
        low, high = (gain - margin, gain + margin) if units >= FEWEST_ADS else (None, None)
        records.append(
            {"model": model, "ads": ads, "embedding": embedding, "versus": versus}
            | {"gain": gain, "low": low, "high": high, "distinct_ads": units}
        )
    return records


def calibration(rows: DataFrame) -> list[Record]:
    """Predicted and real click rate in bins of the score, over all seeds."""
    logit = F.log(F.col("score") + 1e-9) - F.log(1 + 1e-9 - F.col("score"))
    bins = rows.where("weight > 0").groupBy(
        "model",
        "embedding",
        F.when(F.col("is_new"), "new").otherwise("old").alias("ads"),
        F.floor(logit * CALIBRATION_BINS_PER_LOGIT).alias("bin"),
    )
    means = {"predicted": "score", "real": "click"}
    found = bins.agg(
        F.count("*").alias("rows"),
        *(
            F.expr(f"sum(weight * {column}) / sum(weight) AS {name}")
            for name, column in means.items()
        ),
    )
    return [row.asDict() for row in sorted(found.collect())]


def _per_slice(
    rows: DataFrame, compute: Callable[[Scored, pa.ChunkedArray], list[Record]]
) -> DataFrame:
    keys = pa.schema(
        {"model": pa.string(), "embedding": pa.string(), "seed": pa.int32(), "ads": pa.string()}
    )
    schema = pa.unify_schemas([keys, FIGURES, INFLUENCES])

    def apply(part: pa.Table) -> pa.Table:
        scored = Scored(
            *(to_numpy(part[name]) for name in ("score", "click", "weight", "user", "ad"))
        )
        labels = {name: part[name][0].as_py() for name in keys.names}
        return pa.Table.from_pylist(
            [labels | row for row in compute(scored, part["page_id"])], schema
        )

    slim = rows.select(
        *(*ARM, "page_id", "score", "click", "weight"),
        F.xxhash64("user_id").alias("user"),
        F.xxhash64("ad_id").alias("ad"),
        F.explode("groups").alias("ads"),
    )
    return slim.groupBy(*keys.names).applyInArrow(apply, from_arrow_schema(schema))
