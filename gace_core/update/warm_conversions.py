"""Finds what is new to a conversion model: the delays of late, and what clicks have told since."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.model.live.conversions import ConversionStatistics, ConversionTerms
from gace_core.warehouse.outcome_rows import fit_delay, known_before


def with_recent_delays(
    statistics: ConversionStatistics, clicks: DataFrame, config: Config, until: int
) -> ConversionStatistics:
    """Fit the delays again, to the clicks of `outcome_rows` up to a time."""
    terms = statistics.terms
    known = known_before(clicks, until + terms.period + 1, terms).where("exposure > 0")
    if known.where(F.size("seen") > 0).isEmpty():
        return statistics
    delay = fit_delay(known, config)
    return statistics.model_copy(update={"terms": terms.model_copy(update={"delay": delay})})


def with_new_shares(clicks: DataFrame, terms: ConversionTerms, since: int, until: int) -> DataFrame:
    """Return the clicks as `known_before`, with the `new_share` of what is known of each.

    A click that was young at the last training has told more since. It is learnt from again with
    that share of its weight, so that all trainings together count it once.
    """
    known = known_before(clicks, until + terms.period + 1, terms).where("exposure > 0")
    known = known.withColumn("_lag_then", F.expr(f"least(lag, {since} - unix_micros(time))"))
    exposure_then = f"if(_lag_then < 0, 0, {terms.delay.maturity_in_sql('_lag_then')})"
    return known.withColumn("new_share", F.expr(f"1 - {exposure_then} / exposure")).drop(
        "_lag_then"
    )
