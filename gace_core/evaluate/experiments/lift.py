"""Relative CTR lift between arms, with the user as the unit. Only sums reach the driver."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import stats

# With fewer, a variance is a guess.
FEWEST_CLICKING_USERS = 5


@dataclass(frozen=True)
class Rate:
    """One arm's clicks per impression in one group of rows."""

    users: int
    clicking_users: int
    impressions: float
    clicks: float
    squares: float
    """Σ over users of (clicks - rate × impressions)² / (1 - their share of the impressions)."""
    fourths: float
    """Σ of those terms' squares, which tells on how few users the variance rests."""

    @property
    def rate(self) -> float:
        return self.clicks / self.impressions


def rates(per_user: DataFrame, keys: Sequence[str]) -> dict[tuple, Rate]:
    """Return the rates by `keys` and arm, from each user's `impressions` and `clicks`."""
    groups, per_user = [*keys, "arm"], per_user.where("impressions > 0")
    totals = per_user.groupBy(*groups).agg(
        F.sum("impressions").alias("shown"), F.sum("clicks").alias("clicked")
    )
    share = F.col("impressions") / F.col("shown")
    # A heavy user pulls the rate towards their own, so the plain residual would be too small.
    square = (F.col("clicks") - share * F.col("clicked")) ** 2 / F.nullif(1 - share, F.lit(0))
    sums = [F.sum(term) for term in (F.col("impressions"), F.col("clicks"), square, square**2)]
    by_group = per_user.join(F.broadcast(totals), groups).groupBy(*groups)
    rows = by_group.agg(F.count("*"), F.count_if(F.col("clicks") > 0), *sums).collect()
    return {row[: len(groups)]: Rate(*row[len(groups) :]) for row in rows}


def relative_lift(control: Rate | None, treatment: Rate | None) -> dict[str, Any]:
    """treatment / control - 1, with a 95% interval and a two-sided p-value where they are defined.

    The delta method on the ratio's logarithm, with Satterthwaite's degrees of freedom.
    """
    figures: dict[str, Any] = dict.fromkeys(["lift", "low", "high", "p_value"])
    if not (control and treatment and control.clicks):
        return figures
    figures["lift"] = treatment.rate / control.rate - 1
    arms = (control, treatment)
    if min(arm.clicking_users for arm in arms) < FEWEST_CLICKING_USERS:
        return figures
    variance = sum(arm.squares / arm.clicks**2 for arm in arms)
    if not variance:
        return figures
    # A normal residual's fourth power is three times its variance squared, on average.
    freedom = 3 * variance**2 / sum(arm.fourths / arm.clicks**4 for arm in arms)
    freedom = min(freedom, control.users + treatment.users - 2)
    logarithm, error = math.log1p(figures["lift"]), math.sqrt(variance)
    margin = error * stats.t.ppf(0.975, freedom)
    return figures | {
        "low": math.expm1(logarithm - margin),
        "high": math.expm1(logarithm + margin),
        "p_value": float(2 * stats.t.sf(abs(logarithm) / error, freedom)),
    }
