"""Finds the changes that are more likely a broken export than the world."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.timeline import days_from

# Standard errors. Chance goes so far on one night in 15,000.
BEYOND_CHANCE = 4
WEEK = 7


@dataclass(frozen=True)
class Traffic:
    impressions: int = 0
    clicks: int = 0

    @property
    def click_rate(self) -> float:
        return self.clicks / self.impressions


def _is_far(new: float, usual: float, factor: float) -> bool:
    return max(new, usual) >= factor * min(new, usual)


def count_is_off(new: int, usual: int, factor: float) -> bool:
    return _is_far(new, usual, factor) and abs(new - usual) > BEYOND_CHANCE * math.sqrt(new + usual)


def rate_is_off(new: Traffic, usual: Traffic, factor: float) -> bool:
    pooled = (new.clicks + usual.clicks) / (new.impressions + usual.impressions)
    error = math.sqrt(pooled * (1 - pooled) * (1 / new.impressions + 1 / usual.impressions))
    rates = new.click_rate, usual.click_rate
    return _is_far(*rates, factor) and abs(rates[0] - rates[1]) > BEYOND_CHANCE * error


def daily_traffic(impressions: DataFrame, first: date, last: date) -> dict[date, Traffic]:
    """From the week before `first`."""
    rows = impressions.where(F.col("day").between(first - timedelta(WEEK), last))
    counted = rows.groupBy("day").agg(F.count("*"), F.sum("click")).collect()
    return {day: Traffic(shown, clicks) for day, shown, clicks in counted}


def traffic_alarms(
    traffic: Mapping[date, Traffic], first: date, last: date, factor: float
) -> Iterator[str]:
    """A day is off if it is unlike the day before, that weekday a week ago and the week's median.

    So neither a weekend nor the day after an accepted change raises an alarm.
    """
    for day in days_from(first, last):
        today = traffic.get(day, Traffic())
        begun = max(day - timedelta(WEEK), min(traffic, default=day))
        week = [traffic.get(past, Traffic()) for past in days_from(begun, day - timedelta(1))]
        usual = _references(week, lambda past: past.impressions)
        if usual and all(
            count_is_off(today.impressions, past.impressions, factor) for past in usual
        ):
            yield f"{day} has {today.impressions:,} impressions (usually {usual[0].impressions:,})"
        usual = _references(
            [past for past in week if past.impressions], lambda past: past.click_rate
        )
        if today.impressions and usual and all(rate_is_off(today, past, factor) for past in usual):
            yield f"{day} has a CTR of {today.click_rate:.3%} (usually {usual[0].click_rate:.3%})"


def _references(week: list[Traffic], measure: Callable[[Traffic], float]) -> list[Traffic]:
    """The median day first."""
    if not week:
        return []
    return [sorted(week, key=measure)[len(week) // 2], week[-1], *week[-WEEK : 1 - WEEK]]
