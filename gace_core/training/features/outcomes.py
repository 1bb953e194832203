"""Spark's aggregates for the effect of position, and for the terms and counts of conversions."""

from dataclasses import dataclass

import pandas as pd
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.model.features.interaction import PRIOR_CLICKS, Count
from gace_core.model.live.conversions import ConversionTerms
from gace_core.model.live.delays import Delay
from gace_core.model.live.order_values import Values, capped_in_sql
from gace_core.model.positions import PositionEffect
from gace_core.spark.timeline import last_instant, period_of
from gace_core.warehouse.outcome_rows import fit_delay, known_before, window_of
from gace_core.warehouse.scope import Scope

POSITION_SAMPLE = 500_000
# A click gets the fewest of these chances that leave at most this share of conversions beyond them.
CHANCES, MOST_SURPLUS = (1, 2, 4, 8, 16, 64, 256), 0.02
# In totals, the rate of a good ad may pass 1 although none has so far.
FEWEST_CHANCES_OF_TOTALS = 4
# A conversion counts as at most so many times the value that one in a hundred exceeds.
MOST_VALUE_FACTOR = 5


def position_effect(training: DataFrame) -> PositionEffect | None:
    """Beside a baseline score, it is what that score misses."""
    cells = position_cells(training)
    return None if cells is None else PositionEffect.fit(cells)


def position_cells(training: DataFrame) -> pd.DataFrame | None:
    """Return the cells of a sample of whole ads, unless it has no click."""
    expected = F.expr("sum(weight * impressions * coalesce(baseline_score, 1))")
    by_slot = training.dropna(subset="position").groupBy("ad_id", "page_id", F.round("position"))
    cells = by_slot.agg(expected, F.expr("sum(weight * click)"))
    cells = cells.toDF("ad", "page", "position", "shown", "clicks")
    sample = cells.orderBy(F.xxhash64("ad"), "page", "position").limit(POSITION_SAMPLE)
    rows = sample.toArrow().to_pandas()
    if not rows["clicks"].any():
        return None
    of_page = rows.groupby("page")[["clicks", "shown"]].transform("sum")
    usual = rows["clicks"].sum() / rows["shown"].sum()
    rates = (of_page["clicks"] + PRIOR_CLICKS) / (of_page["shown"] + PRIOR_CLICKS / usual)
    return rows.assign(expected=rows["shown"] * rates)


@dataclass(frozen=True)
class TrainingOutcomes:
    terms: ConversionTerms
    counts: DataFrame
    """ad_id and `_conversions`: each ad's totals, in the order of `Count`."""


def training_outcomes(spark: SparkSession, config: Config, scope: Scope) -> TrainingOutcomes | None:
    """Return None if the training part has no conversion to learn from."""
    log = scope.impressions(spark)
    period = period_of(log.where(scope.sees())) - 1 if config.impressions.has_totals else 0
    end = scope.cutoff or last_instant(log) + period + 1
    clicks = scope.outcomes(spark, config).where(scope.sees())
    if not (terms := conversion_terms(clicks, config, end, period)):
        return None
    terms_of_cell = (f"sum(weight * {name})" for name in ("impressions * exposure", "click"))
    by_page = known_before(clicks, end, terms).groupBy("ad_id", "page_id")
    cells = by_page.agg(*map(F.expr, terms_of_cell)).toDF("ad_id", "page_id", "trials", "hits")
    trials, hits = cells.agg(F.sum("trials"), F.sum("hits")).collect()[0]
    page = Window.partitionBy("page_id")
    rate = (F.sum("hits").over(page) + PRIOR_CLICKS) / (
        F.sum("trials").over(page) + PRIOR_CLICKS * trials / hits
    )
    totals = dict.fromkeys(Count, F.lit(0.0)) | {
        Count.IMPRESSIONS: F.greatest(F.sum("trials"), F.sum("hits")),
        Count.CLICKS: F.sum("hits"),
        Count.EXPECTED_CLICKS: F.sum(F.col("trials") * F.col("rate")),
    }
    # Rounded, they do not depend on the order in which Spark adds.
    listed = F.array(*(F.round(total, 3) for total in totals.values())).cast("array<float>")
    counts = cells.withColumn("rate", rate).groupBy("ad_id").agg(listed.alias("_conversions"))
    return TrainingOutcomes(terms, counts)


def conversion_terms(
    clicks: DataFrame, config: Config, end: int, period: int
) -> ConversionTerms | None:
    """Learn them from the conversions that were known before `end`, if there are any."""
    prompt = ConversionTerms(delay=Delay(window=window_of(config)), period=period)
    rows = known_before(clicks, end, prompt).where("exposure > 0")
    surplus = (f"sum(weight * greatest(click - clicks * {chances}, 0))" for chances in CHANCES)
    sums = ["sum(weight * click)", "percentile_approx(value, 0.99)", *surplus]
    conversions, high_value, *beyond = rows.selectExpr(*sums).collect()[0]
    if not conversions:
        return None
    delay = fit_delay(rows, config)
    trials = rows.selectExpr(f"sum(weight * clicks * {delay.maturity_in_sql('lag')})").collect()[0][
        0
    ]
    fewest = FEWEST_CHANCES_OF_TOTALS if config.impressions.has_totals else 1
    enough = [
        chances
        for chances, left in zip(CHANCES, beyond, strict=True)
        if chances >= fewest
        and left <= MOST_SURPLUS * conversions
        and conversions < 0.9 * chances * trials
    ]
    values = _values(rows, MOST_VALUE_FACTOR * high_value) if (high_value or 0) > 0 else None
    chances = min(enough, default=CHANCES[-1])
    return ConversionTerms(delay=delay, period=period, chances=chances, values=values)


def _values(rows: DataFrame, most: float) -> Values:
    """The conversion model's training fits the rest, once it knows the attributes."""
    valued = rows.where("click > 0 AND value IS NOT NULL")
    total = f"sum(weight * click * {capped_in_sql(most)})"
    usual = valued.selectExpr(f"{total} / sum(weight * click)").collect()[0][0]
    return Values(usual=float(f"{usual:.6g}"), most=float(f"{most:.6g}"), steps=[])
