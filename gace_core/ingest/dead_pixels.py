"""Marks the ads of an advertiser, or of another attribute's value, while they lack a pixel."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.model.arrays import to_numpy
from gace_core.model.labels import CONVERSION
from gace_core.model.live.clock import DAY, HOUR
from gace_core.model.live.delays import Delay
from gace_core.model.live.outages import SHOWN_PER_EXPECTED, SILENCE, Outage
from gace_core.model.live.silences import FEWEST_AFTER, FEWEST_EARLIER, silences, silences_at_start
from gace_core.warehouse.outages import standing
from gace_core.warehouse.tables import Warehouse

# The values with the most conversions are judged, as far as their hours stay within this number.
MOST_CELLS = 2_000_000
# A stray time must not stretch the arrays.
MOST_HOURS = 400 * 24


def dead_pixels(
    arrivals: DataFrame,
    config: Config,
    delay: Delay,
    period: tuple[int, int],
    of_log: Sequence[Outage],
) -> list[Outage]:
    """Return the silences within a period, leaving out the outages of the whole log.

    `arrivals` has ad_id, time, the conversions that `came` then, those that are `expected` of its
    clicks in the end, and those that they have `brought` so far.
    """
    if not (attributes := config.ads.features("categorical")):
        return []
    ads = Warehouse(config.warehouse).table("ads").read(arrivals.sparkSession)
    attributes = {name: column for name, column in attributes.items() if name in ads.columns}
    if not attributes:
        return []
    subjects = [
        F.struct(F.lit(name).alias("name"), F.col(name).alias("value")) for name in attributes
    ]
    members = ads.select("ad_id", F.inline(F.array(*subjects))).dropna(subset="value")
    last = period[1] // HOUR
    hour = F.floor(F.unix_micros("time") / HOUR)
    hourly = arrivals.select("ad_id", hour.alias("hour"), "expected", "came", "brought")
    hourly = hourly.where(F.col("hour").between(last - MOST_HOURS, last))
    whole = hourly.groupBy("hour").sum("expected", "came").toArrow()
    if not len(whole):
        return []
    first = int(to_numpy(whole["hour"]).min())
    times = np.arange(first, last + 1) * HOUR
    is_judged = times >= period[0]
    for outage in standing(of_log):
        is_judged &= (times + HOUR <= outage.start) | (outage.end <= times)

    def by_hour(hours: np.ndarray, due: np.ndarray, came: np.ndarray) -> list[np.ndarray]:
        due, came = (np.bincount(hours - first, of, len(times)) for of in (due, came))
        due = due if config.impressions.has_totals else delay.arrivals(due, HOUR)
        return [due.clip(min=0) * is_judged, came * is_judged]

    rows = hourly.join(members, "ad_id")
    sizes = rows.groupBy("name", "value").agg(F.sum("came").alias("size"))
    sizes = sizes.where(F.col("size") >= FEWEST_EARLIER).orderBy(F.desc("size"), "name", "value")
    cells = rows.join(sizes.limit(MOST_CELLS // len(times)), ["name", "value"])
    totals = (F.sum(column).alias(column) for column in ("expected", "came", "brought"))
    table = cells.groupBy("name", "value", "hour").agg(*totals).toArrow().to_pandas()
    of_all, silent = by_hour(*map(to_numpy, whole.columns)), []
    for (name, value), of_value in table.groupby(["name", "value"]):
        hours = of_value["hour"].to_numpy()
        sums = by_hour(hours, of_value["expected"].to_numpy(), of_value["came"].to_numpy())
        stretches = list(silences(*sums, *of_all))
        if hours.min() * HOUR > period[0]:  # Their first clicks have been read.
            by_click = (np.bincount(hours - first, of_value[n]) for n in ("expected", "brought"))
            stretches += silences_at_start([*sums, *of_all], *by_click)
        for silence in stretches:
            theirs = members.where((F.col("name") == name) & (F.col("value") == value))
            outage = Outage(
                page_id=None,
                start=int(times[silence.hours][0]),
                end=int(times[-1 if silence.is_ongoing else silence.hours.stop - 1]) + HOUR,
                click_rate=silence.came / silence.expected / SHOWN_PER_EXPECTED,
                usual_rate=1 / SHOWN_PER_EXPECTED,
                label=CONVERSION,
                cause=SILENCE,
                subject=f"ads with {attributes[name]} {value[:60]!r}",
                is_ongoing=silence.is_ongoing,
            )
            silent.append((silence.expected, _held(outage, delay), theirs))
    return list(_distinct(silent, hourly))


def _held(outage: Outage, delay: Delay) -> Outage:
    """Hold the scores for one window, or whoever removed a pixel would win auctions for free."""
    end = min(outage.end, outage.start + delay.window) if outage.is_ongoing else outage.end
    return replace(outage, end=end)


def _distinct(
    silent: Sequence[tuple[float, Outage, DataFrame]], clicked: DataFrame
) -> Iterator[Outage]:
    """Name the ads, the largest silence first. An advertiser's explains those of its campaigns."""
    named: list[Outage] = []
    for _, outage, members in sorted(silent, key=lambda one: -one[0]):
        ads = {row.ad_id for row in members.join(clicked, "ad_id", "semi").collect()}
        others = (one for one in named if one.start < outage.end and outage.start < one.end)
        if len(ads.difference(*(one.ad_ids for one in others))) > len(ads) / 2:
            named.append(replace(outage, ad_ids=tuple(sorted(ads))))
            yield named[-1]


def is_still_silent(outage: Outage, arrivals: DataFrame, end: int) -> bool:
    """Tell this of a silence that began too long ago to be judged again."""
    is_lately = F.unix_micros("time") > max(outage.start, end - 7 * DAY)
    theirs = arrivals.where(F.col("ad_id").isin(*outage.ad_ids) & is_lately)
    clicks, came = theirs.agg(F.count_if(F.col("came") == 0), F.sum("came")).collect()[0]
    return bool(clicks) and came < FEWEST_AFTER
