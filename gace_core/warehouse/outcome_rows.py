"""The clicks in the shape of the log, so that all that reads a log also reads their conversions."""

from collections.abc import Sequence

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.config.sections import seconds_in
from gace_core.model.arrays import to_numpy
from gace_core.model.labels import CONVERSION
from gace_core.model.live.clock import DAY, SECOND
from gace_core.model.live.conversions import ConversionTerms
from gace_core.model.live.delays import Delay, place_in_sql
from gace_core.model.live.outages import Outage
from gace_core.model.live.usual_delays import Latest, Pairs
from gace_core.warehouse.log_rows import MOST_CLICKS
from gace_core.warehouse.outages import in_any, is_subject_of, of_label, standing, stored_outages
from gace_core.warehouse.tables import Warehouse, schema_of

READINGS = schema_of("outcomes").columns["readings"][0]
# The SQL for the time of a click or of its last reading.
LAST_NEWS = "greatest(time, clicked_at, try_element_at(readings, -1)['time'])"
# The last days of a report are held against so many before the window, for so many ads.
SETTLED_DAYS, TELLING_ADS = 14, 300
# The SQL for a click's conversions so far, and for what they were worth. A refund counts as 0.
CONVERSIONS_SO_FAR = "coalesce(try_element_at(readings, -1)['conversions'], 0D)"
VALUE_SO_FAR = f"{CONVERSIONS_SO_FAR} * greatest(try_element_at(readings, -1)['value'], 0D)"


def window_of(config: Config) -> int:
    return seconds_in(config.conversion_window) * SECOND


def longest_lag(config: Config) -> int:
    """Return the most microseconds from an impression to its conversion."""
    return window_of(config) + (seconds_in(config.clicks.window) * SECOND if config.clicks else 0)


def outcome_rows(stored: DataFrame, config: Config, outages: Sequence[Outage]) -> DataFrame:
    """Return the clicks that count: none in a standing outage, and none beyond a user's cap.

    A click that was still waiting when the conversions' tracking broke is watched until then.
    """
    rows, marked = stored.where(F.col("repeat") < MOST_CLICKS), standing(outages)
    if marked:
        rows = rows.where(~in_any(marked))
    if of_conversions := of_label(marked, CONVERSION):
        lags = (
            F.when(is_subject_of(one), one.start - F.unix_micros("time")) for one in of_conversions
        )
        waits = [F.when(lag.between(0, longest_lag(config)), lag) for lag in lags]
        kept = "filter(readings, one -> unix_micros(one.time) - unix_micros(time) < _watched)"
        last = f"try_element_at({kept}, -1)"
        closing = (
            "struct(timestamp_micros(unix_micros(time) + _watched) AS time, "
            f"coalesce({last}['conversions'], 0) AS conversions, {last}['value'] AS value, "
            "_watched AS watched)"
        )
        # A report's reading already says how long it has watched.
        closed = f"concat({kept}, CAST(array({closing}) AS {READINGS}))"
        cut = kept if config.impressions.has_totals else closed
        rows = rows.withColumn("_watched", F.least(*waits) if waits[1:] else waits[0])
        rows = rows.withColumn("readings", F.expr(f"if(isnull(_watched), readings, {cut})"))
    return rows.drop("repeat", "impression_id", "_watched").selectExpr(
        "*", "0 AS repeat", "bigint(null) AS request", "double(null) AS baseline_score"
    )


def read_outcomes(spark: SparkSession, config: Config, warehouse: Warehouse) -> DataFrame:
    stored = warehouse.table("outcomes").read(spark)
    return outcome_rows(stored, config, stored_outages(warehouse))


def known_before(rows: DataFrame, end: int | str, terms: ConversionTerms) -> DataFrame:
    """Give the clicks the label that they had before a time, which may be SQL for each row's.

    `click` is their conversions, `impressions` their chances to convert, and `exposure` the share
    of those that they have had. It is 0 for a click that was not known yet.
    """
    latest = f"(({end}) - {terms.period + 1})"
    is_known = (
        f"unix_micros(time) <= {latest} AND coalesce(unix_micros(clicked_at) < ({end}), true)"
    )
    seen = f"filter(readings, one -> {is_known} AND unix_micros(one.time) <= {latest})"
    last = "try_element_at(seen, -1)"
    label = {
        "impressions": f"clicks * {terms.chances}",
        "click": f"coalesce({last}['conversions'], 0)",
        "value": f"{last}['value']",
        "watched": f"{last}['watched']",
        "lag": f"coalesce({last}['watched'], {latest} - unix_micros(time))",
    }
    rows = rows.withColumn("seen", F.expr(seen))
    rows = rows.withColumns({name: F.expr(column) for name, column in label.items()})
    maturity = terms.delay.maturity_in_sql("lag")
    return rows.withColumn("exposure", F.expr(f"if({is_known}, {maturity}, 0)"))


def end_of_outcomes(rows: DataFrame) -> int:
    """Return the time of the last click or reading."""
    return rows.agg(F.unix_micros(F.max(F.expr(LAST_NEWS)))).collect()[0][0] or 0


def fit_delay_of_all(rows: DataFrame, config: Config, end: int) -> Delay:
    """Fit the delays to all outcomes up to `end`, with no favour for the newest days."""
    prompt = ConversionTerms(delay=Delay(window=window_of(config)))
    return fit_delay(known_before(rows, end + 1, prompt), config, of_late=False)


def fit_delay(rows: DataFrame, config: Config, of_late: bool = True) -> Delay:
    """Fit the delays to rows of `known_before`. What is collected grows with bins and days."""
    window, before = window_of(config), "get(seen, at - 1)"
    steps = rows.select("time", "lag", "weight", "seen", F.posexplode("seen").alias("at", "one"))

    def cells_of(pairs: DataFrame, keys: Sequence[str], sums: Sequence[str]) -> np.ndarray:
        summed = pairs.groupBy(*map(F.expr, keys)).agg(*map(F.expr, sums))
        cells = np.column_stack(list(map(to_numpy, summed.toArrow().columns))).astype(float)
        return cells[np.lexsort(cells.T[::-1])]

    day = f"floor(unix_micros(time) / {DAY}) * {int(of_late)}"
    if config.impressions.has_totals:
        keys = [day, f"{before}['watched']", "one.watched"]
        sums = [f"sum(weight * {one}['conversions'])" for one in (before, "one")]
        cells = cells_of(steps.where("at > 0"), keys, sums)
        recent = rows.where(f"lag < {window + SETTLED_DAYS * DAY} AND size(seen) > 0")
        sizes = recent.groupBy("ad_id").agg(F.sum("click").alias("size"))
        largest = sizes.orderBy(F.desc("size"), "ad_id").limit(TELLING_ADS)
        keys = ["double(xxhash64(ad_id))", "lag"]
        sums = ["sum(weight * clicks)", "sum(weight * greatest(click, 0))"]
        latest = cells_of(recent.join(largest, "ad_id", "semi"), keys, sums)
        pairs = Pairs(cells[:, 1:3], cells[:, 3:])
        return Delay.of_reports(window, cells[:, 0], pairs, Latest(*latest[latest[:, 2] > 0].T))
    arrived = place_in_sql("unix_micros(one.time) - unix_micros(time)", window)
    keys = [day, f"ceil({arrived})", f"floor({place_in_sql('lag', window)})"]
    added = f"sum(weight * (one.conversions - coalesce({before}['conversions'], 0)))"
    return Delay.of_events(window, *cells_of(steps, keys, [added]).T)
