"""Judges whether conversions came at the rate that the clicks before them let expect."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.ingest.dead_pixels import dead_pixels, is_still_silent
from gace_core.model.arrays import to_numpy
from gace_core.model.features.interaction import PRIOR_CLICKS
from gace_core.model.labels import CLICK, CONVERSION
from gace_core.model.live.clock import DAY, now
from gace_core.model.live.conversions import ConversionTerms
from gace_core.model.live.delays import Delay
from gace_core.model.live.outages import (
    LONGEST_RUN,
    SHOWN_PER_EXPECTED,
    SLOT,
    WEEK,
    Outage,
    Traffic,
    judged,
)
from gace_core.model.live.past_outages import late_start
from gace_core.readers.times import local_days
from gace_core.spark.caching import cached
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import local_day, midnight
from gace_core.warehouse.outages import (
    of_ads,
    of_label,
    of_pages,
    standing,
    store_outages,
    stored_outages,
    warning_of,
)
from gace_core.warehouse.outcome_rows import (
    LAST_NEWS,
    end_of_outcomes,
    fit_delay_of_all,
    known_before,
    longest_lag,
    outcome_rows,
)
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse

# Sales swing more than clicks do, so they must be off by so many times `nightly.max_change`.
TOLERANCE = 1.5
MOST_STRAYS = 10
# An ongoing silence is judged again for so long. After that, only its end is looked for.
LONGEST_SILENCE = 4 * WEEK


def review_conversions(spark: SparkSession, config: Config, first_changed: date) -> Summary:
    """Mark the outages that show from a day on. The log that trains the first version has them too.

    They are never refused, since a file that is missing cannot be.
    """
    if first_changed == date.max:
        return Summary()
    warehouse, zone = Warehouse(config.warehouse), config.timezone
    stored = stored_outages(warehouse)
    known = of_label(stored, CONVERSION)
    since = 0 if first_changed == date.min else midnight(first_changed, zone)
    starts = (
        outage.start
        for outage in standing(known)
        if outage.end > since or (outage.is_ongoing and outage.start > since - LONGEST_SILENCE)
    )
    first = min([since, *starts])
    read_from = local_day(max(0, first - LONGEST_RUN - WEEK - longest_lag(config)), zone)
    table = warehouse.table("outcomes").read(spark, read_from)
    rows = outcome_rows(table, config, of_label(stored, CLICK))
    # Until the clicks of a whole window have been read, too few conversions are expected.
    period = midnight(read_from, zone) + longest_lag(config), _watched_until(rows, config)
    if not period[1]:
        return Summary()
    with ExitStack() as cleanup:
        learnt = _live_delay(warehouse)
        # The newest days are those in doubt, so they must not decide what is usual.
        delay = learnt or fit_delay_of_all(rows, config, period[1])
        rows = known_before(rows, period[1] + 1, ConversionTerms(delay=delay))
        if not (arrivals := _arrivals(rows, config.impressions.has_totals, cleanup)):
            return Summary()
        of_log = of_pages(known, CONVERSION)
        if traffic := _traffic(arrivals, config, delay, period):
            factor = TOLERANCE * config.nightly.max_change
            recorded = next((one for one in of_log if traffic.within(one)[0]), None)
            # Once a version has learnt a rate of conversions, a rise from it is a flood.
            tracked_from = recorded.end if recorded else 0
            late = late_start(traffic, factor**2, tracked_from if learnt else math.inf)
            if _has_start_moved(late, recorded, since):
                if since:  # Only the whole log tells whether there were conversions before.
                    return review_conversions(spark, config, date.min)
                # The other outages were found against a usual rate that no longer holds.
                of_log = [one for one in of_log if one.is_accepted] + ([late] if late else [])
            # The first day's conversions are too few to hold its own hours against.
            earliest = (late.end if late else int(traffic.time[0])) + DAY
            detected = judged(traffic, of_log, since, earliest, factor)
            of_log = [replace(outage, label=CONVERSION) for outage in detected]
        settled = [
            replace(one, is_ongoing=one.is_ongoing and is_still_silent(one, arrivals, period[1]))
            for one in of_ads(known, CONVERSION)
            if one.is_accepted or one.start < first
        ]
        silent = dead_pixels(arrivals, config, delay, period, of_log)
    outages = [*of_log, *settled, *(one for one in silent if not _is_among(one, settled))]
    store_outages(spark, warehouse, outages, replacing=known)
    news = [one for one in standing(outages) if one not in known and one not in settled]
    return Summary(notes=[warning_of(one, zone) for one in news])


def _has_start_moved(late: Outage | None, recorded: Outage | None, since: int) -> bool:
    """Tell whether the conversions now begin at another time than was recorded."""
    if recorded and (recorded.is_accepted or recorded.end <= since):
        return False
    return (late.end if late else None) != (recorded.end if recorded else None)


def _is_among(silence: Outage, others: Sequence[Outage]) -> bool:
    return any(
        other.subject == silence.subject
        and other.start < silence.end
        and (other.is_ongoing or silence.start < other.end)
        for other in others
    )


def _watched_until(rows: DataFrame, config: Config) -> int:
    """A few rows with a wrong time must not make the hours before them look silent."""
    if config.impressions.has_totals:
        return end_of_outcomes(rows)
    times = rows.select(F.unix_micros(F.expr(LAST_NEWS)).alias("at")).where(F.col("at") <= now())
    return times.orderBy(F.desc("at")).limit(MOST_STRAYS + 1).agg(F.min("at")).collect()[0][0] or 0


def _live_delay(warehouse: Warehouse) -> Delay | None:
    live = State.load(warehouse).live_version()
    return (live.delay or terms.delay) if live and (terms := live.knowledge.conversions) else None


def _arrivals(rows: DataFrame, has_totals: bool, cleanup: ExitStack) -> DataFrame | None:
    """Return the rows that `dead_pixels` describes: one for each click and for each conversion."""
    trials = "weight * clicks * exposure"
    clicks = rows.selectExpr(
        "ad_id",
        "time",
        "weight * click AS conversions",
        f"{trials} AS trials",
        f"{trials if has_totals else 'weight * clicks'} AS chances",
    )
    clicks = cached(clicks, cleanup)
    total, all_trials = clicks.agg(F.sum("conversions"), F.sum("trials")).collect()[0]
    if not total:
        return None
    # With each ad's own rate, the pause of a campaign that sells well is no outage.
    prior_trials = PRIOR_CLICKS * all_trials / total
    rate = (F.sum("conversions") + PRIOR_CLICKS) / (F.sum("trials") + prior_trials)
    rated = clicks.join(clicks.groupBy("ad_id").agg(rate.alias("rate")), "ad_id")
    due = rated.selectExpr(
        "ad_id", "time", "0D AS came", "rate * chances AS expected", "conversions AS brought"
    )
    came = clicks.selectExpr("ad_id", "time", "conversions AS came")
    if not has_totals:
        each = F.posexplode("seen").alias("at", "one")
        readings = rows.where(F.size("readings") > 0).select("ad_id", "weight", "seen", each)
        added = "weight * (one.conversions - coalesce(get(seen, at - 1)['conversions'], 0))"
        came = readings.selectExpr("ad_id", "one.time", f"{added} AS came")
    return cached(due.union(came.selectExpr("*", "0D AS expected", "0D AS brought")), cleanup)


def _traffic(
    arrivals: DataFrame, config: Config, delay: Delay, period: tuple[int, int]
) -> Traffic | None:
    """Return for each slot of a period the conversions that came, and those that were expected."""
    complete_from, end = period
    by_slot = arrivals.groupBy(F.floor(F.unix_micros("time") / SLOT)).sum("expected", "came")
    slots, due, arrived = map(to_numpy, by_slot.toArrow().columns)
    # A stray time must not stretch the arrays.
    first = max(slots.min(), (end - 3660 * DAY) // SLOT)
    is_in = (first <= slots) & (slots <= end // SLOT)
    due, arrived = (np.bincount(slots[is_in] - first, of[is_in]) for of in (due, arrived))
    due = due if config.impressions.has_totals else delay.arrivals(due, SLOT)
    times = (first + np.arange(len(due))) * SLOT
    is_judged = ((due > 1e-9) | (arrived > 0)) & (times >= complete_from)
    if not is_judged.any():
        return None
    times = times[is_judged]
    due = due[is_judged]
    arrived = arrived[is_judged]
    days = local_days(pa.array(times, pa.timestamp("us", "UTC")), config.timezone)
    shown = np.maximum(SHOWN_PER_EXPECTED * due, 2 * arrived)
    return Traffic(
        np.full(len(times), None), times, to_numpy(days.cast(pa.int32())), shown, arrived
    )
