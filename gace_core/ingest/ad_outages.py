"""Marks the days of single ads whose clicks have no views, or come from a farm."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from typing import Any, Self

import pyarrow as pa
from pydantic import BaseModel
from pyspark.sql import Column, DataFrame, Row, SparkSession, Window
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.ingest.rematching import FileChanges
from gace_core.model.features.interaction import PRIOR_CLICKS
from gace_core.model.labels import CLICK
from gace_core.model.live.corrections import EPOCH
from gace_core.model.live.outages import JUMP, Outage
from gace_core.model.live.suspect_ads import EARLIER_DAYS, SUMS, is_still_high, suspect_days
from gace_core.spark.caching import cached
from gace_core.spark.progress import Summary, step
from gace_core.spark.tasks import Spread, map_tables
from gace_core.spark.timeline import midnight
from gace_core.spark.visitors import is_identified
from gace_core.warehouse.log_rows import log_rows
from gace_core.warehouse.outages import (
    in_any,
    of_ads,
    of_pages,
    standing,
    store_outages,
    stored_outages,
    warning_of,
)
from gace_core.warehouse.tables import Warehouse, day_of

# Judging reads over a week of the log. So a frequent refresh does it only once those rows have
# grown by a share, which depends on how many they are. It leaves more than the most to the night.
LEAST_GROWTH_UP_TO = {250_000: 0.001, 4_000_000: 0.02}
# No day of an ad with fewer clicks, and fewer views by strangers, can be beyond chance.
FEWEST_CLICKS, FEWEST_VIEWS = 3, 20
# With so many clicks, a page's day tells half of its own rate.
HALF_KNOWN_CLICKS = 10
# Strangers are taken to click at most so many times more or less than all visitors. Where real ones
# are few, several farms would otherwise vouch for each other.
MOST_EAGERNESS = 1.5
# Each mark is a condition on every reading of the log. Those that do the most harm are kept.
MOST_MARKED_DAYS = 1000
COUNTS = ("strange_clicks", "strange_views", "known_clicks", "known_views")
SUSPECT_DAYS = "ad_id string, day int, cause string, rows double, clicks double, due double"


class Reviewed(BaseModel):
    """The log when its ads were last judged."""

    files: list[str] = []
    rows: int = 0

    @classmethod
    def load(cls, warehouse: Warehouse) -> Self:
        return cls.model_validate(storage.read_json(warehouse.stamp("ads-reviewed")) or {})

    def save(self, warehouse: Warehouse) -> None:
        storage.write_json(warehouse.stamp("ads-reviewed"), self.model_dump())


def review_ads(spark: SparkSession, config: Config, can_wait: bool = False) -> Summary:
    """Judge the days that have changed. The caller holds the lock for commits."""
    warehouse = Warehouse(config.warehouse)
    table, before = warehouse.table("impressions"), Reviewed.load(warehouse)
    if not (changed := FileChanges(table, before.files).days):
        return Summary()
    log, first = table.snapshot(), changed[0] - timedelta(EARLIER_DAYS)
    count = log.where(lambda file: day_of(file.path) >= first).rows
    growth = abs(log.rows - before.rows) / max(count, 1)
    is_due = any(count <= most and growth >= least for most, least in LEAST_GROWTH_UP_TO.items())
    if can_wait and not is_due:
        return Summary()
    stored = stored_outages(warehouse)
    known, since = of_ads(stored, CLICK), midnight(changed[0], config.timezone)
    with step("Looking for click farms"):
        suspect = ad_outages_in(table.read(spark, first), count, stored, config, changed[0])
    earlier = [
        outage if outage.is_accepted else replace(outage, end=min(outage.end, since))
        for outage in known
        if outage.is_accepted or outage.start < since
    ]
    outages = _with_ongoing(spark, config, _joined([*earlier, *suspect]), first)
    store_outages(spark, warehouse, outages, replacing=known)
    Reviewed(files=table.files(), rows=log.rows).save(warehouse)
    had = {(outage.ad_ids, outage.end) for outage in known}
    news = [outage for outage in standing(outages) if (outage.ad_ids, outage.end) not in had]
    return Summary(notes=[warning_of(outage, config.timezone) for outage in news])


def _with_ongoing(
    spark: SparkSession, config: Config, outages: Sequence[Outage], first_day: date
) -> list[Outage]:
    """Set `is_ongoing` for the jumps that have outlasted their marks, so that their alerts stay."""
    since = midnight(first_day, config.timezone)
    last_of_ad = {outage.ad_ids: outage for outage in outages}
    jumps = {
        outage.ad_ids[0]: outage
        for outage in standing(last_of_ad.values())
        if outage.cause == JUMP and (outage.is_ongoing or outage.end > since)
    }
    ongoing = {
        jumps[ad]
        for ad, clicks, rows in _latest_counts(spark, config, list(jumps.values()))
        if is_still_high(jumps[ad], clicks, rows, config.nightly.max_change)
    }
    return [replace(outage, is_ongoing=outage in ongoing) for outage in outages]


def _latest_counts(spark: SparkSession, config: Config, outages: Sequence[Outage]) -> list[Row]:
    """Return ad_id, clicks and impressions of the log's last two days, after each ad's outage."""
    warehouse = Warehouse(config.warehouse)
    table = warehouse.table("impressions")
    if not (outages and (files := table.files())):
        return []
    # The newest day may have only just begun.
    stored = table.read(spark, max(map(day_of, files)) - timedelta(1))
    rows = log_rows(stored, config.impressions, of_pages(stored_outages(warehouse), CLICK))
    ads = [ad for outage in outages for ad in outage.ad_ids]
    rows = rows.where(F.col("ad_id").isin(*ads) & ~in_any([replace(o, start=0) for o in outages]))
    return rows.groupBy("ad_id").sum("click", "impressions").collect()


def ad_outages_in(
    stored: DataFrame, count: int, known: Sequence[Outage], config: Config, since: date = date.min
) -> list[Outage]:
    """Return those of a log of so many rows, from a day on. Made-up negatives have none."""
    source, zone = config.impressions, config.timezone
    if source.negatives:
        return []
    # A platform's totals are free of invalid clicks, and change with each new bid.
    judges_jumps = not (config.has_users or source.has_totals)
    judge = partial(_judged, config.nightly.max_change, judges_jumps, since.toordinal() - EPOCH)
    with ExitStack() as cleanup:
        rows = log_rows(stored, source, of_pages(known, CLICK))
        rows = rows.withColumn("is_marked", in_any(standing(of_ads(known, CLICK))))
        cells = cached(_cells(rows, config.has_users and not source.has_totals), cleanup)
        days = Spread.by_ad(count // 4)(_days_of_ads(cells))
        suspects = map_tables(days, judge, SUSPECT_DAYS)
        harm = F.abs(F.col("clicks") - F.col("due")).desc()
        worst = suspects.orderBy(harm, "ad_id", "day").limit(MOST_MARKED_DAYS).collect()
    return _joined([_as_outage(suspect, zone) for suspect in worst])


def _judged(
    factor: float, judges_jumps: bool, since: int, days: pa.Table
) -> Iterator[pa.RecordBatch]:
    suspects = suspect_days(days.to_pandas(), factor, judges_jumps, since)
    if len(suspects):
        yield pa.RecordBatch.from_pandas(suspects, preserve_index=False)


def _cells(rows: DataFrame, has_users: bool) -> DataFrame:
    """Return the COUNTS of each ad, page and day, for each sense of a stranger (`is_wide`).

    A user's repeats count once, as elsewhere.
    """
    cell = ["ad_id", "page_id", "day", "is_marked"]
    rows = rows.selectExpr(
        *cell, "user_id", "double(click) clicks", "double(impressions - click) views"
    )
    senses = {False: F.lit(True)}
    if has_users:
        rows = rows.groupBy(*cell, "user_id").agg(
            *(
                F.when(is_identified(), F.max(name)).otherwise(F.sum(name)).alias(name)
                for name in ("clicks", "views")
            )
        )
        rows = _with_habits(rows)
        senses = {
            False: F.col("has_one_ad") | ~is_identified(),
            True: F.col("sees_ad_each_day") | ~is_identified(),
        }
    counts = (
        F.struct(F.lit(is_wide).alias("is_wide"), *_counts(is_stranger))
        for is_wide, is_stranger in senses.items()
    )
    cells = rows.groupBy(*cell).agg(F.array(*counts).alias("senses"))
    return cells.select(*cell, F.inline("senses"))


def _with_habits(rows: DataFrame) -> DataFrame:
    """Add whether a row's user `has_one_ad`, and `sees_ad_each_day` on which they come."""
    ad, days = F.xxhash64("ad_id"), F.count_distinct("day")
    users = rows.groupBy("user_id").agg(
        (F.min(ad) == F.max(ad)).alias("has_one_ad"), days.alias("days")
    )
    pairs = rows.groupBy("user_id", "ad_id").agg(days.alias("days_with_ad"))
    rows = rows.join(users, "user_id").join(pairs, ["user_id", "ad_id"])
    return rows.withColumn("sees_ad_each_day", F.col("days_with_ad") == F.col("days"))


def _counts(is_stranger: Column) -> Iterator[Column]:
    for who, is_theirs in (("strange", is_stranger), ("known", ~is_stranger)):
        for kind in ("clicks", "views"):
            yield F.sum(F.when(is_theirs, F.col(kind)).otherwise(0.0)).alias(f"{who}_{kind}")


def _days_of_ads(cells: DataFrame) -> DataFrame:
    """Return ad_id, is_wide, day, is_marked and the SUMS. A page's other ads say what is usual."""
    clicks = F.sum(F.expr("strange_clicks + known_clicks")).alias("clicks")
    strange_views = F.sum("strange_views").alias("views")
    ads = cells.where(~F.col("is_wide")).groupBy("ad_id").agg(clicks, strange_views)
    ads = ads.where(f"clicks >= {FEWEST_CLICKS} OR views >= {FEWEST_VIEWS}")
    rows = cells.join(ads.select("ad_id"), "ad_id", "semi")
    # A farm that has been found must not make the next one look usual.
    sound = {name: F.sum(F.when(F.col("is_marked"), 0.0).otherwise(F.col(name))) for name in COUNTS}
    page = ["is_wide", "page_id"]
    for prefix, keys in (("page", page), ("day", [*page, "day"])):
        totals = cells.groupBy(*keys).agg(*(sound[n].alias(f"{prefix}_{n}") for n in COUNTS))
        rows = rows.join(totals, keys)
        of_ad = Window.partitionBy("ad_id", *keys)
        rows = rows.withColumns(
            {f"{prefix}_{n}": F.col(f"{prefix}_{n}") - sound[n].over(of_ad) for n in COUNTS}
        )
    sums = (F.sum(term).alias(name) for name, term in zip(SUMS, _terms(), strict=True))
    day = F.unix_date("day").alias("day")
    return rows.groupBy("ad_id", "is_wide", day).agg(F.max("is_marked").alias("is_marked"), *sums)


def _terms() -> Iterator[Column]:
    """Yield what a cell adds to each of the SUMS, given the other ads' counts on its page."""

    def count(prefix: str, who: Sequence[str], kinds: Sequence[str]) -> Column:
        return sum((F.col(f"{prefix}{one}_{kind}") for one in who for kind in kinds), F.lit(0.0))

    everyone, both = ("strange", "known"), ("clicks", "views")
    rate = (count("page_", everyone, ["clicks"]) + 1) / (count("page_", everyone, both) + 2)
    rate_of_day = (count("day_", everyone, ["clicks"]) + HALF_KNOWN_CLICKS) / (
        count("day_", everyone, both) + HALF_KNOWN_CLICKS / rate
    )
    for who in everyone:
        eagerness = (count("page_", [who], ["clicks"]) + PRIOR_CLICKS) / (
            count("page_", [who], both) * rate + PRIOR_CLICKS
        )
        eagerness = F.greatest(F.least(eagerness, F.lit(MOST_EAGERNESS)), F.lit(1 / MOST_EAGERNESS))
        yield from (F.col(f"{who}_{kind}") for kind in both)
        yield count("", [who], both) * F.least(rate_of_day * eagerness, F.lit(1.0))
    for kind in both:
        share = (count("page_", ["strange"], [kind]) + 1) / (count("page_", everyone, [kind]) + 2)
        yield count("", everyone, [kind]) * share


def _as_outage(suspect: Any, zone: str) -> Outage:
    day = date.fromordinal(EPOCH + suspect.day)
    return Outage(
        page_id=None,
        start=midnight(day, zone),
        end=midnight(day + timedelta(1), zone),
        click_rate=suspect.clicks / suspect.rows,
        usual_rate=suspect.due / suspect.rows,
        cause=suspect.cause,
        subject=f"ad {suspect.ad_id[:60]!r}",
        ad_ids=(suspect.ad_id,),
    )


def _joined(outages: Sequence[Outage]) -> list[Outage]:
    """Join each ad's days that follow each other. Those that touch an accepted one are accepted."""
    joined: list[Outage] = []
    for outage in sorted(outages, key=lambda one: (one.ad_ids, one.start, not one.is_accepted)):
        if joined and joined[-1].ad_ids == outage.ad_ids and outage.start <= joined[-1].end:
            end = max(joined[-1].end, outage.end)
            is_accepted = joined[-1].is_accepted or outage.is_accepted
            joined[-1] = replace(joined[-1], end=end, is_accepted=is_accepted)
        else:
            joined.append(outage)
    return joined
