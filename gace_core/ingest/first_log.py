"""Marks the outages of the log that trains the first version. None of it is refused."""

import math
from collections.abc import Sequence
from datetime import date
from typing import Self

from pydantic import BaseModel
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.config.inputs import DATAFRAME_VIEW
from gace_core.ingest.conversion_outages import review_conversions
from gace_core.ingest.ledger import Ledger
from gace_core.ingest.stored_traffic import collected_traffic
from gace_core.model.features.interaction import PRIOR_CLICKS
from gace_core.model.labels import CLICK
from gace_core.model.live.outages import SLOT, Outage
from gace_core.model.live.past_outages import past_outages
from gace_core.model.manifest import Manifest
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import last_instant
from gace_core.storage.formats import fingerprint
from gace_core.warehouse.log_rows import is_excess, log_rows
from gace_core.warehouse.outages import in_any, of_pages, store_outages, stored_outages, warning_of
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse, day_of
from gace_core.warehouse.versions import finished_versions

# A longer log gets longer slots, which bounds what the driver collects.
DAYS_OF_SHORT_SLOTS = 60
# With so many expected clicks outside the suspect periods, those tell half of an ad's appeal.
HALF_KNOWN_CLICKS = 10


class FirstLog(BaseModel):
    """Names the log that was last judged."""

    settings: str = ""
    """Those with which the log was read."""
    rows: str = ""
    """A fingerprint of its table, and of the factor from which a rate is off."""
    end: int = 0
    """The moment after its last row. Later rows are judged as they arrive."""

    @classmethod
    def load(cls, warehouse: Warehouse) -> Self:
        return cls.model_validate(storage.read_json(warehouse.stamp("first-log")) or {})


def review_first_log(spark: SparkSession, config: Config) -> Summary:
    """Judge the log until a version is live, and afterwards only if it has been read anew."""
    warehouse, source = Warehouse(config.warehouse), config.impressions
    table, before = warehouse.table("impressions"), FirstLog.load(warehouse)
    settings = Ledger.load(warehouse, "impressions").settings
    rows = fingerprint(table.state(), config.nightly.max_change)
    # A caller's DataFrame replaces the last one, and so is always a first log.
    is_first = source.path.startswith(DATAFRAME_VIEW) or not State.load(warehouse).live
    if before.settings == settings and (before.rows == rows or not is_first):
        return Summary()
    log, known = table.read(spark), of_pages(stored_outages(warehouse), CLICK)
    with step("Looking for outages in the log"):
        if is_first:
            end, kept = last_instant(log) + 1, [outage for outage in known if outage.is_accepted]
        else:
            end = before.end or _end_of_first_training(warehouse)
            kept = [one for one in known if one.is_accepted or one.end > end + SLOT]
        days = len(set(map(day_of, table.files())))
        marked = outages_in(log.where(F.unix_micros("time") < end), days, kept, config)
    store_outages(spark, warehouse, [*kept, *marked])
    summary = Summary(notes=[warning_of(outage, config.timezone) for outage in marked])
    if {*kept, *marked} != {*known} and config.has_conversions:
        summary += review_conversions(spark, config, date.min)
    after = FirstLog(settings=settings, rows=rows, end=end)
    storage.write_json(warehouse.stamp("first-log"), after.model_dump())
    return summary


def outages_in(
    stored: DataFrame, days: int, known: Sequence[Outage], config: Config
) -> list[Outage]:
    """Return the further outages of a log of so many days. Made-up negatives have no click rate."""
    if config.impressions.negatives:
        return []
    rows, factor = log_rows(stored, config.impressions), config.nightly.max_change
    slot = SLOT * max(1, math.ceil(days / DAYS_OF_SHORT_SLOTS))
    traffic, worth = collected_traffic(rows, slot)
    # The mix of ads and one user's excess each cost a shuffle, which a sound log need not pay.
    if not (suspects := past_outages(traffic, worth, known, slot, factor)):
        return []
    rows = _with_appeal(rows.where(~is_excess()), in_any(suspects))
    traffic, worth = collected_traffic(rows, slot, "impressions * appeal")
    return past_outages(traffic, worth, known, slot, factor)


def _with_appeal(rows: DataFrame, is_suspect: Column) -> DataFrame:
    """Add `appeal`: an ad's clicks on a page, over those that an average ad gets there.

    It is measured outside the suspect periods, as far as the ad has run there.
    """
    pairs = rows.groupBy("ad_id", "page_id", is_suspect.alias("is_suspect")).agg(
        F.sum("click").alias("clicks"), F.sum("impressions").alias("shown")
    )
    clicks, shown = (
        F.sum(F.expr(f"if(is_suspect, 0D, {name})")).over(Window.partitionBy("page_id"))
        for name in ("clicks", "shown")
    )
    pairs = pairs.withColumn("expected", F.col("shown") * (clicks + 1) / (shown + 2))
    overall = f"(sum(clicks) + {PRIOR_CLICKS}) / (sum(expected) + {PRIOR_CLICKS})"
    appeal = (
        f"(sum(if(is_suspect, 0D, clicks)) + {HALF_KNOWN_CLICKS} * {overall}) "
        f"/ (sum(if(is_suspect, 0D, expected)) + {HALF_KNOWN_CLICKS}) AS appeal"
    )
    return rows.join(pairs.groupBy("ad_id", "page_id").agg(F.expr(appeal)), ["ad_id", "page_id"])


def _end_of_first_training(warehouse: Warehouse) -> int:
    """Return the first log's end in a warehouse of a release that did not judge it."""
    return Manifest.load(warehouse.model(finished_versions(warehouse)[0])).trained_until + 1
