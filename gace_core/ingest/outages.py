"""Judges the click rates of the log as it would be with the arriving rows."""

from dataclasses import dataclass, field, replace
from datetime import date
from functools import reduce
from itertools import compress

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.ingest.ad_mix import allowing_for_mix
from gace_core.ingest.alarms import MOST_SHOWN, Alarm
from gace_core.ingest.log_change import no_change
from gace_core.ingest.stored_traffic import collected_traffic, stored_traffic, traffic_of
from gace_core.ingest.update import Arriving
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
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import local_day, midnight, on_days
from gace_core.spark.unions import union_with_nulls
from gace_core.warehouse.log_rows import is_excess, log_rows
from gace_core.warehouse.outages import (
    advice_on,
    in_any,
    in_order,
    in_words,
    of_pages,
    standing,
    store_outages,
    stored_outages,
    warning_of,
)
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse

# A file with this share of its rows in an outage is refused. Any other is stored for its good rows.
REFUSED_SHARE = 0.9
# A refused file leaves a mark only on stored rows that lack so many clicks.
FEWEST_MARKED = 2


@dataclass(frozen=True)
class Review:
    outages: list[Outage]
    """What the table `outages` is to hold once the arriving rows are stored."""
    if_refused: list[Outage]
    """What it is to hold if they are not."""
    met: list[Outage] = field(default_factory=list)
    """The standing outages in which arriving rows lie."""
    alarms: list[Alarm] = field(default_factory=list)
    named: list[Outage] = field(default_factory=list)
    """Those that the alarms name."""

    def conclude(self, spark: SparkSession, config: Config) -> list[str]:
        """Store the outages once the alarms have been accepted, and with them those they name."""
        outages = [
            replace(one, is_accepted=True) if one in self.named else one for one in self.outages
        ]
        store_outages(spark, Warehouse(config.warehouse), outages)
        return [warning_of(one, config.timezone) for one in self.met if one not in self.named]


def unaccepted_outages(warehouse: Warehouse, zone: str) -> list[str]:
    """Tell a user who has given --accept in vain how an outage is accepted."""
    return [
        f"--accept takes only refused inputs, so this stands: {in_words(outage, zone)}. "
        + advice_on(outage)
        for outage in standing(stored_outages(warehouse))[-MOST_SHOWN:]
    ]


def review_again(spark: SparkSession, config: Config, first_day: date) -> Summary:
    """Judge the stored rows from a day on as if they had just arrived."""
    warehouse = Warehouse(config.warehouse)
    known = of_pages(stored_outages(warehouse), CLICK)
    change = no_change(warehouse.table("impressions").read(spark), config.impressions)
    reviewed = review(spark, config, Arriving(change, [first_day], []))
    store_outages(spark, warehouse, reviewed.outages)
    newly_marked = [one for one in standing(reviewed.outages) if one not in known]
    return Summary(notes=[warning_of(outage, config.timezone) for outage in newly_marked])


def review(spark: SparkSession, config: Config, arriving: Arriving | None) -> Review:
    """Until a version is live, the log is judged as a whole by `review_first_log` instead."""
    warehouse = Warehouse(config.warehouse)
    zone = config.timezone
    factor = config.nightly.max_change
    known, live = of_pages(stored_outages(warehouse), CLICK), State.load(warehouse).live_version()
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

    def judge(traffic: Traffic) -> list[Outage]:
        return judged(traffic, known, since, live.trained_until + 1, factor)

    rows = traffic_of(change.rows.where(is_read), source).union(before.where(is_kept))
    outages = judge(collected_traffic(rows)[0])
    # One user's excess and the mix of ads each cost a shuffle, which an ordinary day need not pay.
    if outages != known:
        kept = warehouse.table("impressions").read(spark, first_day).where(is_kept)
        after = log_rows(union_with_nulls(change.rows.where(is_read), kept), source)
        after = after.where(~is_excess())
        outages = judge(collected_traffic(after)[0]) if config.has_users else outages
        outages = allowing_for_mix(after, outages, known, judge, factor)
    if not (suspect := [outage for outage in standing(outages) if outage.end > since]):
        return Review(outages, known)
    arrivals = change.rows.where(F.col("source").isin(arriving.checksums))
    counts = [F.count_if(in_any([outage])) for outage in suspect]
    met = set[Outage]()
    alarms = []
    named = []
    for path, size, marked, *by_outage in sorted(
        arrivals.groupBy("source_file")
        .agg(F.count("*"), F.count_if(in_any(suspect)), *counts)
        .collect()
    ):
        met.update(compress(suspect, by_outage))
        # Where clicks come in files of their own, a file of impressions is not to blame.
        if marked >= REFUSED_SHARE * size and not config.clicks:
            least = min(max(by_outage), (1 - REFUSED_SHARE) * size)
            causes = [one for one, rows in zip(suspect, by_outage, strict=True) if rows >= least]
            alarms.append(Alarm("; ".join(in_words(one, zone) for one in causes), file=path))
            named += causes
    stored, _ = collected_traffic(before)
    marks = [
        outage
        for outage in suspect
        if outage not in known and missed_clicks(stored, outage, factor) >= FEWEST_MARKED
    ]
    return Review(outages, reduce(joined, marks, known), in_order(met), alarms, named)
