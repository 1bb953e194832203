"""Shifts each group's budget to its better ads, as far as the evidence for those goes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gace_core.advice.forecast import CLICKS, CONVERSIONS, IMPRESSIONS, Forecast, maturity_of
from gace_core.advice.groups import sum_by_group, total_of_own_group
from gace_core.advice.rates import DRAWS, Rates

# For each deviation by which an ad is ahead or behind, its budget moves by up to e^(1 / this).
CAUTION = 0.6
# Returns are taken to fall faster than it seems, by so many deviations.
WARINESS = 1.5
# However well two ads are measured, a difference of this share moves a budget by e at most.
LEAST_RESISTANCE = 0.03
# An ad may get so many times its budget: the first at once, and towards the second as its results
# show that it can take more. With so many of them, it is halfway.
FIRST_GROWTH = 2
MOST_GROWTH = 5
HALFWAY_RESULTS = 50
# A greater cut is a pause. It needs this chance that the ad is worse than those that get the money.
PAUSING_CUT, SURELY = 0.9, 0.95
# An ad keeps this share of its budget until it has run long enough for so many results.
UNTESTED_SHARE, FEWEST_EXPECTED = 0.5, 3
# A change is not worth making if it is under these shares of the ad's budget and of all that moves.
SMALL_CHANGE, SMALL_PART = 0.1, 0.2
# Nor is any in a group that would gain less than this share.
LEAST_GAIN = 0.01
BISECTIONS = 50


class Plan(NamedTuple):
    ads: pd.DataFrame
    """The running ads, with their `advised_budget` and what it rests on."""
    merits: Rates
    gains: pd.DataFrame
    """For each group, draws of how much more of its goal a week brings."""


def plan_budgets(forecast: Forecast, trust: np.ndarray | float = 1, widening: float = 1) -> Plan:
    """Plan as if only the share `trust` of each difference within a group were real."""
    is_running = forecast.ads["is_running"].to_numpy()
    ads = forecast.ads.assign(is_tested=_is_tested(forecast), trust=trust)[is_running]
    stated = forecast.merits.take(is_running).widened(widening)
    market = _Market(pd.factorize(ads["group"])[0], ads["weekly_budget"].to_numpy())
    usual = market.mean(stated.centre, market.today)
    # Past picks fail where ads wear out, which is a poor reason to doubt that one has.
    believed = (ads["trust"].to_numpy() * (1 + stated.is_wearing_out)).clip(max=1)
    merits = stated.moved(usual + believed * (stated.centre - usual))
    rates = np.exp(merits.draws)
    against_group = merits.draws - np.log(market.mean(rates, market.today))
    saturation = merits.saturation.clip(min=0)
    # Both doubts hold a budget back: how good the ad is, and how fast its returns fall.
    doubt = np.hypot(CAUTION * against_group.std(axis=1), WARINESS * merits.saturation_deviation)
    resistance = np.maximum(saturation + doubt, LEAST_RESISTANCE)

    least = np.where(ads["is_tested"], 0, UNTESTED_SHARE)
    if not forecast.evidence.has_groups:
        # The ads may sell different things, so only one that is surely below par gives up money.
        least[(against_group < 0).mean(axis=1) < SURELY] = 1
    counts = ads[CLICKS].where(ads["goal"] == CLICKS, ads[CONVERSIONS]).fillna(0).to_numpy()
    most = FIRST_GROWTH + (MOST_GROWTH - FIRST_GROWTH) * counts / (counts + HALFWAY_RESULTS)
    worth = np.log(merits.expected)
    factors = market.factors(worth, resistance, least, most)

    takers = market.mean(rates, market.today * (factors - 1).clip(min=0))
    is_deep = factors < 1 - PAUSING_CUT
    is_paused = is_deep & ((rates < takers).mean(axis=1) >= SURELY)
    least = np.where(is_paused, 0, np.maximum(least, 2 * (1 - PAUSING_CUT)))
    most[is_paused] = 0
    factors = market.factors(worth, resistance, least, most)

    changes = abs(factors - 1)
    moved = market.total(market.today * changes) / 2
    is_small = (changes < SMALL_CHANGE) & (market.today * changes <= SMALL_PART * moved)
    least[is_small] = most[is_small] = 1
    factors = market.factors(worth, resistance, least, most)

    # An ad's lever, times its merit, is what its new budget adds to its results.
    levers = market.today * (factors ** (1 - saturation) - 1)
    gain = market.total(levers * merits.expected)
    results = market.total(market.today * merits.expected)
    # What the others cannot take within their limits would be lost.
    is_balanced = np.isclose(market.mean(factors, market.today), 1, atol=1e-4)
    is_left_alone = ~is_balanced | (gain <= LEAST_GAIN * results)
    factors[is_left_alone] = 1
    levers[is_left_alone] = 0

    errors = merits.saturation_deviation[:, None] * forecast.random.standard_normal(DRAWS)
    powers = 1 - (merits.saturation[:, None] + errors).clip(0, 0.9)
    gains = market.today[:, None] * rates * (factors[:, None] ** powers - 1)
    taken = market.today * (factors - 1).clip(min=0)
    ads = ads.assign(
        advised_budget=market.today * factors,
        results=counts,
        merit=stated.expected,
        lever=levers,
        givers_merit=market.mean(stated.expected, market.today * (1 - factors).clip(min=0)),
        takers_merit=market.mean(stated.expected, taken),
    )
    return Plan(ads, stated, pd.DataFrame(gains).groupby(ads["group"].to_numpy()).sum())


class _Market:
    """Holds the running ads, which are sorted by group, and their budgets of `today`."""

    def __init__(self, group: np.ndarray, today: np.ndarray) -> None:
        self.group, self.today = group, today

    def total(self, amounts: np.ndarray) -> np.ndarray:
        """Return for each ad the sum over its group."""
        return sum_by_group(self.group, amounts)[self.group]

    def mean(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A group without any weight gets its plain mean."""
        weights = np.where(self.total(weights) > 0, weights, 1)
        shares = (weights / self.total(weights)).astype(values.dtype)
        return self.total((values.T * shares).T)

    def factors(
        self, worth: np.ndarray, resistance: np.ndarray, least: np.ndarray, most: np.ndarray
    ) -> np.ndarray:
        """Return the factors of the budgets, within their limits, that keep each group's sum.

        Each group has a par. Ads above it grow, and those below it shrink.
        """
        middle, whole = self.mean(worth, self.today), self.total(self.today)
        low, high = middle - 20, middle + 20
        for _ in range(BISECTIONS):
            par = (low + high) / 2
            steps = ((worth - par) / resistance).clip(max=np.log(MOST_GROWTH))
            factors = np.exp(steps).clip(least, most)
            is_too_much = self.total(self.today * factors) > whole
            low, high = np.where(is_too_much, par, low), np.where(is_too_much, high, par)
        return np.where(self.today > 0, factors, 1)


def _is_tested(forecast: Forecast) -> np.ndarray:
    """Tell the ads whose budget so far would have brought a few results at their group's rate."""
    ads, is_paid = forecast.ads, forecast.is_paid
    spent = np.where(is_paid, ads["cost"].fillna(0), ads[IMPRESSIONS].fillna(0))
    share = spent / total_of_own_group(forecast.group, spent).clip(min=1e-9)
    conversions = maturity_of(ads) * forecast.of_group(CONVERSIONS)
    due = share * np.where(ads["goal"] == CLICKS, forecast.of_group(CLICKS), conversions)
    return due >= FEWEST_EXPECTED
