"""Judges the click rates of the log as it would be with the arriving rows."""

from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import compress

import numpy as np
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.ingest.alarms import Alarm
from gace_core.ingest.stored_traffic import by_slot, stored_traffic, traffic_of
from gace_core.ingest.update import Arriving
from gace_core.model.arrays import to_numpy
from gace_core.model.labels import CLICK
from gace_core.model.live.outages import (
    LONGEST_RUN,
    WEEK,
    Outage,
    Traffic,
    joined,
    judged,
    missed_clicks,
)
from gace_core.spark.timeline import local_day, midnight, on_days
from gace_core.warehouse.log_rows import is_excess, log_rows
from gace_core.warehouse.outages import (
    in_any,
    in_order,
    in_words,
    of_label,
    standing,
    store_outages,
    stored_outages,
)
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse

# Smaller pages are judged only together, which bounds what the driver collects.
MOST_PAGES = 200
# A file with this share of its rows in an outage is refused. Any other is stored for its good rows.
REFUSED_SHARE = 0.9
# A refused file leaves a mark only on stored rows that lack so many clicks.
FEWEST_MARKED = 2
ADVICE = (
    "Its rows are not learnt. Mend them, or if the change is real, run `gace refresh --accept`."
)


@dataclass(frozen=True)
class Review:
    outages: list[Outage]
    """What the table `outages` is to hold once the arriving rows are stored."""
    if_refused: list[Outage]
    """What it is to hold if they are not."""
    met: list[Outage] = field(default_factory=list)
    """The standing outages in which arriving rows lie."""
    alarms: list[Alarm] = field(default_factory=list)

    def conclude(
        self, spark: SparkSession, config: Config, accept: bool, has_alarms: bool
    ) -> list[str]:
        """Store the outages. `accept` covers earlier ones only if nothing that arrives needs it."""
        accepted = (
            (self.met if self.met or has_alarms else standing(self.outages)) if accept else []
        )
        outages = [
            replace(one, is_accepted=True) if one in accepted else one for one in self.outages
        ]
        store_outages(spark, Warehouse(config.warehouse), outages)
        if accept:
            return [f"Accepted: {in_words(outage, config.timezone)}." for outage in accepted]
        return [f"WARNING: {in_words(outage, config.timezone)}. {ADVICE}" for outage in self.met]


def review(spark: SparkSession, config: Config, arriving: Arriving | None) -> Review:
    """Nothing is judged before a version is live, since all of the log is then its history."""
    warehouse, zone, factor = (
        Warehouse(config.warehouse),
        config.timezone,
        config.nightly.max_change,
    )
    known, live = of_label(stored_outages(warehouse), CLICK), State.load(warehouse).live_version()
    if not (arriving and arriving.days and live) or config.impressions.negatives:
        return Review(known, known)
    change, since = arriving.change, midnight(min(arriving.days), zone)
    first = min([since, *(outage.start for outage in standing(known) if outage.end > since)])
    first_day = local_day(first - LONGEST_RUN - WEEK, zone)
    source, is_read = config.impressions, F.col("day") >= first_day
    is_kept = F.lit(False) if change.replaced is None else ~on_days(change.replaced)
    before = stored_traffic(spark, warehouse, source, first_day)
    # A whole log that is read anew has been judged before, as far as the live version has seen it.
    since = max(since, live.trained_until) if change.replaced is None else since

    def judge(rows: DataFrame) -> list[Outage]:
        return judged(_traffic(rows), known, since, live.trained_until + 1, factor)

    outages = judge(traffic_of(change.rows.where(is_read), source).union(before.where(is_kept)))
    # Telling one user's excess costs a shuffle, which an ordinary day need not pay.
    if config.has_users and outages != known:
        kept = warehouse.table("impressions").read(spark, first_day).where(is_kept)
        after = change.rows.where(is_read).unionByName(kept, allowMissingColumns=True)
        outages = judge(log_rows(after, source).where(~is_excess()))
    if not (suspect := [outage for outage in standing(outages) if outage.end > since]):
        return Review(outages, known)
    arrivals = change.rows.where(F.col("source").isin(arriving.checksums))
    counts = [F.count_if(in_any([outage])) for outage in suspect]
    met, alarms = set[Outage](), []
    for path, size, marked, *by_outage in sorted(
        arrivals.groupBy("source_file")
        .agg(F.count("*"), F.count_if(in_any(suspect)), *counts)
        .collect()
    ):
        met.update(compress(suspect, by_outage))
        # Where clicks come in files of their own, a file of impressions is not to blame.
        if marked >= REFUSED_SHARE * size and not config.clicks:
            alarms.append(Alarm(in_words(suspect[np.argmax(by_outage)], zone), file=path))
    stored = _traffic(before)
    marks = [
        outage
        for outage in suspect
        if outage not in known and missed_clicks(stored, outage, factor) >= FEWEST_MARKED
    ]
    return Review(outages, reduce(joined, marks, known), in_order(met), alarms)


def _traffic(rows: DataFrame) -> Traffic:
    cells = by_slot(rows).withColumn("slot", F.unix_micros("time"))
    cells = cells.withColumn("size", F.sum("impressions").over(Window.partitionBy("page_id")))
    largest = (
        cells.select("page_id", "size")
        .distinct()
        .orderBy(F.desc("size"), "page_id")
        .limit(MOST_PAGES)
    )
    cells = cells.join(
        F.broadcast(largest.selectExpr("page_id", "page_id AS page")), "page_id", "left"
    )
    table = cells.groupBy("page", "slot", F.unix_date("day")).sum("impressions", "click").toArrow()
    return Traffic(*map(to_numpy, table.sort_by("slot").columns))
