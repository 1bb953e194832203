"""Spark's aggregates over the training part: per ad, per page and per numeric column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from gace_core.config.inputs import ONLY_CLICKS
from gace_core.errors import InputError
from gace_core.model.arrays import to_numpy, unit_length
from gace_core.model.features.interaction import (
    FOLDS,
    STATISTICS,
    Count,
    Priors,
    by_fold,
    interaction_vectors,
    page_appeal,
)
from gace_core.readers.values import NO_USER
from gace_core.spark.local_rows import from_arrow
from gace_core.spark.tasks import map_batches
from gace_core.warehouse.scope import draw

COUNTED_COLUMNS = ("user_id", "ad_id", "page_id", "time", "day", "click", "impressions", "exposure")
MAX_PAGES = 100_000
APPEAL_SAMPLE, VECTOR_SAMPLE = 200_000, 5000
SMALLEST_DEVIATION = 1e-5
# A page's rate in one week is shrunk to its usual one, by so many clicks' worth.
WEEK_PRIOR_CLICKS = 100
# Expected clicks are summed as whole numbers, so that the order of rows cannot change them.
FIXED_POINT = 2**24
# Rates are rounded to steps of 1%, so that a late row seldom changes other ads' expected clicks.
RATE_STEP = 0.01


def user_fold(seed: int) -> Column:
    """All of a user's rows share a fold, so the other folds hold none of that user's labels.

    Without users, the rows of one ad, page and time do.
    """
    return F.floor(draw(seed, F.lit("fold"), _viewer()) * FOLDS).cast("int")


def _viewer() -> Column:
    moment = F.xxhash64("ad_id", "page_id", "time").cast("string")
    return F.when(F.col("user_id") == NO_USER, moment).otherwise(F.col("user_id"))


def appeal_of_pages(training: DataFrame) -> dict[str, float]:
    """`page_appeal` from a sample of whole ads."""
    cells = training.groupBy("ad_id", "page_id").agg(F.sum(_exposed()), F.sum("click"))
    sample = cells.orderBy(F.xxhash64("ad_id"), "page_id").limit(APPEAL_SAMPLE).toArrow()
    if not len(sample):
        return {}
    ads, pages, impressions, clicks = map(to_numpy, sample.columns)
    names, pages = np.unique(pages, return_inverse=True)
    appeal = page_appeal(np.unique(ads, return_inverse=True)[1], pages, impressions, clicks)
    return dict(zip(names, appeal.round(6).tolist(), strict=True))


def base_rates(training: DataFrame, appeal: Mapping[str, float], ad_variance: float) -> DataFrame:
    """Return page_id, week, and the click `rate` of an average ad there and then, in FIXED_POINT.

    Ads' effects differ by `ad_variance`, so the largest ad is still one witness of its week.
    Otherwise a huge, poor ad would make all others of its week look good.
    """
    known = pa.table(
        {
            "page_id": pa.array(appeal.keys(), pa.string()),
            "appeal": pa.array(appeal.values(), pa.float64()),
        }
    )
    cells = training.groupBy("page_id", _week(), "ad_id").agg(
        F.sum("click").alias("click"), F.sum(_exposed()).alias("impressions")
    )
    usual = (F.sum("click") / F.sum("impressions")).alias("usual")
    cells = cells.join(F.broadcast(cells.groupBy("page_id").agg(usual)), "page_id")
    weight = 1 / (1 + ad_variance * F.col("usual") * F.col("impressions"))
    weeks = cells.groupBy("page_id", "week", "usual").agg(
        *(F.sum(weight * F.col(name)).alias(name) for name in ("click", "impressions"))
    )
    page = Window.partitionBy("page_id")
    clicks, shown = (F.sum(name).over(page) for name in ("click", "impressions"))
    share = WEEK_PRIOR_CLICKS / F.greatest(clicks, F.lit(1))
    shrunk = (F.col("click") + share * clicks) / (F.col("impressions") + share * shown)
    over_usual = shrunk * shown / F.nullif(clicks, F.lit(0.0))
    rates = weeks.withColumn("rate", F.col("usual") * F.coalesce(over_usual, F.lit(1.0)))
    rates = rates.join(F.broadcast(from_arrow(training.sparkSession, known)), "page_id", "left")
    rate = F.least(F.col("rate") / F.coalesce("appeal", F.lit(1)), F.lit(1))
    rate = F.coalesce(F.exp(F.round(F.log(rate) / RATE_STEP) * RATE_STEP), F.lit(0))
    return rates.select("page_id", "week", F.round(rate * FIXED_POINT).cast("bigint").alias("rate"))


def _exposed() -> Column:
    """Return how many impressions in the top slot a row is worth."""
    return F.expr("impressions * exposure")


def _week() -> Column:
    return F.trunc("day", "week").alias("week")


def ad_statistics(impressions: DataFrame, rates: DataFrame, seed: int) -> DataFrame:
    """ad_id, `_counts`, `_shown_on` and `_first_shown` for every ad, given `base_rates`."""
    rows = impressions.select("*", _week()).join(F.broadcast(rates), ["page_id", "week"], "left")
    # A page that training never saw gives no reason to expect other clicks than there were.
    own_clicks = F.col("click").cast("bigint") * FIXED_POINT
    expected = F.coalesce(F.round(F.col("rate") * _exposed()).cast("bigint"), own_clicks)
    per_user = rows.groupBy("ad_id", "user_id", user_fold(seed).alias("fold")).agg(
        F.sum("impressions").alias("impressions"),
        F.sum("click").alias("clicks"),
        F.sum(expected).alias("expected"),
    )
    terms = {
        Count.IMPRESSIONS: "impressions",
        Count.CLICKS: "clicks",
        # Without users, each impression counts as one.
        Count.USERS: f"if(user_id = '{NO_USER}', impressions, 1)",
        Count.CLICKING_USERS: f"if(user_id = '{NO_USER}', clicks, int(clicks > 0))",
        Count.EXPECTED_CLICKS: f"expected / {FIXED_POINT}",
    }
    sums = [f"sum(if(fold = {fold}, {terms[c]}, 0))" for fold in range(FOLDS) for c in Count]
    counts = per_user.groupBy("ad_id").agg(
        F.expr(f"array({', '.join(sums)})").cast("array<float>").alias("_counts")
    )
    # In two steps, since Spark sorts all the rows from which it collects lists.
    pages = impressions.groupBy("ad_id", "page_id").agg(F.min("time").alias("time"))
    shown_on = F.array_sort(F.collect_list("page_id")).alias("_shown_on")
    return counts.join(
        pages.groupBy("ad_id").agg(shown_on, F.min("time").alias("_first_shown")), "ad_id"
    )


def total_of(count: Count) -> Column:
    """Over the folds in `_counts`."""
    return F.expr(" + ".join(f"double(_counts[{f * len(Count) + count}])" for f in range(FOLDS)))


def require_unclicked(impressions: float, clicks: float) -> None:
    if impressions == clicks:
        raise InputError(f"impressions: all {impressions:,.0f} rows are clicks. {ONLY_CLICKS}.")


def priors_of(statistics: DataFrame) -> Priors:
    totals = statistics.agg(*(F.sum(total_of(count)) for count in Count)).collect()[0]
    if totals[Count.IMPRESSIONS] is None:
        raise InputError("the training part holds no impressions")
    require_unclicked(totals[Count.IMPRESSIONS], totals[Count.CLICKS])
    # Smoothed, so that a log without clicks still has a rate to divide by.
    return Priors(
        click_rate=(totals[Count.CLICKS] + 1) / (totals[Count.IMPRESSIONS] + 2),
        user_click_rate=(totals[Count.CLICKING_USERS] + 1) / (totals[Count.USERS] + 2),
    )


def page_statistics(statistics: DataFrame, priors: Priors) -> DataFrame:
    """The rows of `page_stats`."""

    def with_interaction(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            u = interaction_vectors(by_fold(to_numpy(batch["_counts"])).sum(axis=1), priors)
            columns = {name: u[:, index].astype(float) for index, name in enumerate(STATISTICS)}
            yield pa.RecordBatch.from_pydict({"pages": batch["_shown_on"], **columns})

    schema = ", ".join(["pages array<string>", *(f"{name} double" for name in STATISTICS)])
    ads = map_batches(statistics.select("_counts", "_shown_on"), with_interaction, schema)
    means = [F.avg(name).alias(name) for name in STATISTICS]
    shown = ads.withColumn("page_id", F.explode("pages"))
    return shown.groupBy("page_id").agg(F.count("*").alias("ads"), *means)


def page_features(page_stats: DataFrame) -> dict[str, list[float]]:
    rows = page_stats.select("page_id", "ads", *STATISTICS).limit(MAX_PAGES + 1).collect()
    if len(rows) > MAX_PAGES:
        raise InputError(
            f"impressions.columns.page_id has more than {MAX_PAGES:,} values. It should name the "
            "slot or kind of page, not an address."
        )
    return {page: [round(float(value), 10) for value in rest] for page, *rest in sorted(rows)}


def vector_means(ads: DataFrame, columns: Sequence[str]) -> dict[str, list[float]]:
    """Return the mean direction of each column that has vectors, from a sample of ads."""
    means = {}
    for name in columns:
        sample = ads.dropna(subset=name).orderBy(F.xxhash64("ad_id")).limit(VECTOR_SAMPLE)
        if len(vectors := to_numpy(sample.select(name).toArrow()[name])):
            # One more vector of zeros keeps a lone ad's from vanishing.
            means[name] = (
                (unit_length(vectors.astype(float)).sum(axis=0) / (len(vectors) + 1))
                .round(5)
                .tolist()
            )
    return means


def scalers_of(
    rows: DataFrame, columns: Sequence[str], weight: str = "1"
) -> dict[str, tuple[float, float]]:
    """Return each column's mean and deviation on the logarithmic scale of `standardize`."""
    if not columns:
        return {}

    def moments_of(name: str) -> Column:
        log = F.signum(name) * F.log1p(F.abs(name))
        total = F.sum(F.when(log.isNotNull(), F.expr(weight)))
        mean, square = (F.sum(F.expr(weight) * log**power) / total for power in (1, 2))
        return F.array(mean, F.sqrt(F.greatest(square - mean**2, F.lit(0))))

    moments = rows.agg(*map(moments_of, columns)).collect()[0]
    return {
        name: (round(mean or 0, 10), round(spread, 10) if (spread or 0) > SMALLEST_DEVIATION else 1)
        for name, (mean, spread) in sorted(zip(columns, moments, strict=True))
    }
