"""Chooses the cutoff of a refresh by how far the log's traffic has arrived."""

import numpy as np
from pyspark.sql import functions as F

from gace_core.ingest.stored_traffic import STEP, stored_traffic
from gace_core.model.arrays import to_numpy
from gace_core.model.labels import CLICK
from gace_core.model.live.clock import DAY, Schedule
from gace_core.spark.timeline import local_day
from gace_core.update.target import Target
from gace_core.warehouse.outages import in_any, of_pages, standing, stored_outages

# An interval has arrived with this share of a usual one's rows, wherever they lie in it.
WHOLE_SHARE = 0.5
# A quiet one has arrived with so many rows, and this share of the usual, in its second half.
FEWEST_LATE, LATE_SHARE = 2, 0.01


def cutoff_at(target: Target, until: int) -> int:
    """Return the cutoff of the last refresh before `until`, but none past the end of the traffic.

    Otherwise the sums would decay as if nobody had come, and rows that are still on their way would
    be too late to be measured.
    """
    schedule = Schedule.of(target.config)
    period = target.manifest.period
    zone = target.config.timezone
    due = int(schedule.cutoff(np.array([until]))[0])
    if due <= target.cutoff:
        return target.cutoff
    first, last = (local_day(end, zone) for end in (target.cutoff - period - DAY, due))
    known = F.unix_micros("time") + period
    traffic = stored_traffic(target.spark, target.warehouse, target.config.impressions, first)
    outages = standing(of_pages(stored_outages(target.warehouse), CLICK))
    steps = traffic.where((F.col("day") <= last) & ~in_any(outages)).groupBy(F.floor(known / STEP))
    _, times, rows = map(to_numpy, steps.agg(F.min(known), F.sum("rows")).toArrow().columns)
    return max(target.cutoff, min(due, last_arrived(schedule, times, rows)))


def last_arrived(schedule: Schedule, times: np.ndarray, rows: np.ndarray) -> int:
    """Return the cutoff of the last interval that has arrived, given so many rows at each time."""
    if not len(times):
        return 0
    cutoffs, interval = np.unique(schedule.next_cutoff(times), return_inverse=True)
    is_late = cutoffs[interval] - times <= (schedule.every or 0) / 2
    sizes, late = np.bincount(interval, rows), np.bincount(interval, rows * is_late)
    usual = np.quantile(sizes, 0.5, method="higher")
    has_arrived = (sizes >= WHOLE_SHARE * usual) | (
        late >= np.maximum(FEWEST_LATE, LATE_SHARE * usual)
    )
    return int(cutoffs[has_arrived][-1])
