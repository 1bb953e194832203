"""Finds the days whose impressions or clicks are unlike those of the week before."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gace_core.ingest.alarms import BEYOND_CHANCE, Alarm, count_is_off, is_far

WEEK = 7
# From which some hours of a day are judged.
FEWEST_DAYS = 3
# Smaller pages are judged only as part of their day, which also bounds what the driver collects.
SMALLEST_PAGE = 0.05


@dataclass(frozen=True)
class Traffic:
    impressions: int = 0
    clicks: int = 0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(self.impressions + other.impressions, self.clicks + other.clicks)

    @property
    def click_rate(self) -> float:
        return self.clicks / self.impressions


# For each day, that of each large page, and under None that of the others.
Days = Mapping[date, Mapping[str | None, Traffic]]


def with_week_before(days: Iterable[date]) -> list[date]:
    return sorted({day - timedelta(back) for day in days for back in range(WEEK + 1)})


def daily_traffic(rows: DataFrame, replaced: Iterable[date] = ()) -> tuple[Days, Days]:
    """Before and after the rows with `is_stored` of the `replaced` days give way to the others."""
    counted = rows.groupBy("is_stored", "day", "page_id").agg(
        F.sum("impressions").alias("rows"), F.sum("click").alias("clicks")
    )
    page, whole = (F.sum("rows").over(Window.partitionBy(*key)) for key in (["page_id"], []))
    counted = counted.withColumn("page_id", F.when(page >= SMALLEST_PAGE * whole, F.col("page_id")))
    sums = counted.groupBy("is_stored", "day", "page_id").sum("rows", "clicks").collect()
    before: dict[date, dict[str | None, Traffic]] = defaultdict(lambda: defaultdict(Traffic))
    after: dict[date, dict[str | None, Traffic]] = defaultdict(lambda: defaultdict(Traffic))
    replaced = set(replaced)
    for is_stored, day, page_id, *counts in sums:
        if is_stored:
            before[day][page_id] += Traffic(*counts)
        if not (is_stored and day in replaced):
            after[day][page_id] += Traffic(*counts)
    return before, after


def traffic_alarms(
    days: Days, day: date, is_over: bool, factor: float, hours: str | None = None
) -> Iterator[Alarm]:
    """A day is off if it is unlike the day before, that weekday a week ago and the week's median.

    So neither a weekend nor the day after an accepted change raises an alarm. An empty day is
    never a reference, and a day that is not over may still be short of rows.

    Where `days` holds the same `hours` of each day, they must be unlike those of every day, and by
    the factor's square in volume: an hour varies far more than a day.
    """
    pages = days.get(day, {})
    week = [days[past] for past in with_week_before([day])[:-1] if days.get(past)]
    today, totals = sum(pages.values(), Traffic()), [sum(p.values(), Traffic()) for p in week]
    references = partial(_references, is_every=bool(hours))
    usual, shown = references(totals, lambda past: past.impressions), today.impressions
    title = f"{day} {hours}" if hours else str(day)
    if hours and len(week) < FEWEST_DAYS:
        return
    if not usual:
        if is_over and not shown:
            yield Alarm(f"{day} has no impressions, like the week before it", f"{day} few")
        return
    is_few = shown < usual[0].impressions
    is_off = all(
        count_is_off(shown, past.impressions, factor ** (1 + bool(hours))) for past in usual
    )
    if is_off and (is_over or not is_few):
        text = f"{title} has {shown:,} impressions (usually {usual[0].impressions:,})"
        yield Alarm(text, f"{title} {'few' if is_few else 'many'}")
    if not shown:
        return
    yield from _rate_alarm(title, today, totals, factor, references)
    for page in sorted({page for past in week for page in past if page is not None}):
        own, name = [past.get(page, Traffic()) for past in week], f"page {page[:60]!r} on {title}"
        if page in pages and len(pages) > 1:
            yield from _rate_alarm(name, pages[page], own, factor, references)
        least = min(a.impressions / b.impressions for a, b in zip(own, totals, strict=True))
        if is_over and page not in pages and count_is_off(0, round(least * shown), factor):
            yield Alarm(f"{name} has no impressions (usually {least:.0%} or more)", f"{name} few")


def _rate_alarm(
    name: str,
    today: Traffic,
    week: list[Traffic],
    factor: float,
    references: Callable[..., list[Traffic]],
) -> Iterator[Alarm]:
    usual = references([past for past in week if past.impressions], lambda past: past.click_rate)
    if usual and all(_rate_is_off(today, past, factor) for past in usual):
        rate, usual_rate = today.click_rate, usual[0].click_rate
        text = f"{name} has a CTR of {rate:.3%} (usually {usual_rate:.3%})"
        yield Alarm(text, f"{name} {'low' if rate < usual_rate else 'high'} CTR")


def _rate_is_off(new: Traffic, usual: Traffic, factor: float) -> bool:
    pooled = (new + usual).click_rate
    error = math.sqrt(pooled * (1 - pooled) * (1 / new.impressions + 1 / usual.impressions))
    rates = new.click_rate, usual.click_rate
    return is_far(*rates, factor) and abs(rates[0] - rates[1]) > BEYOND_CHANCE * error


def _references(
    week: list[Traffic], measure: Callable[[Traffic], float], is_every: bool
) -> list[Traffic]:
    """The median day first."""
    if not week:
        return []
    return [
        sorted(week, key=measure)[len(week) // 2],
        *(week if is_every else [week[-1], *week[-WEEK : 1 - WEEK]]),
    ]
