"""Weighs the delays that are usual in advertising against what an account's reports show.

In each of them, some conversions come within their click's day, and the others some days later.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import kl_div, softmax, xlogy

from gace_core.model.live.clock import DAY

# Before the account shows otherwise, so many conversions come within their click's day, and the
# others so many days later on average. Each has its standard deviation, the second as a factor.
USUAL_PROMPT, PROMPT_SPREAD = 0.6, 0.25
USUAL_DAYS, DAYS_SPREAD = 2.5, 2.0
PROMPT_SHARES, MEAN_DAYS = (
    grid.ravel()
    for grid in np.meshgrid(np.linspace(0.05, 1, 20), [0.5, 1, 1.5, 2.5, 4, 6, 10], indexing="ij")
)
LOG_PRIORS = (
    -np.square((PROMPT_SHARES - USUAL_PROMPT) / PROMPT_SPREAD) / 2
    - np.square(np.log(MEAN_DAYS / USUAL_DAYS) / np.log(DAYS_SPREAD)) / 2
)
# The conversion rate of a whole account has at least this variance from day to day.
LEAST_DAILY_VARIANCE = 0.08**2
# A platform also restates its figures for other reasons, which may add this share.
RESTATED_SHARE = 0.002


class Pairs(NamedTuple):
    """Both are [pairs, 2]: how long two reports had watched some clicks, and what they showed."""

    lags: np.ndarray
    conversions: np.ndarray


class Latest(NamedTuple):
    """Holds what the latest report shows for some ads, by how long it has watched their clicks."""

    ad: np.ndarray
    lag: np.ndarray
    clicks: np.ndarray
    conversions: np.ndarray


def maturities(lags: np.ndarray, window: int) -> np.ndarray:
    """Return [delays, lags]: the share of the window's conversions that has come by each lag."""
    days = MEAN_DAYS[:, None] * DAY
    later = np.expm1(-np.clip(lags, 0, window) / days) / np.expm1(-window / days)
    return PROMPT_SHARES[:, None] + (1 - PROMPT_SHARES[:, None]) * later


def chances_of_delays(window: int, pairs: Pairs, latest: Latest) -> np.ndarray:
    early, late = (maturities(lags, window) for lags in pairs.lags.T)
    shares = (early / late).clip(max=1 - RESTATED_SHARE)
    added = np.diff(pairs.conversions)[:, 0].clip(min=0)
    of_pairs = xlogy(pairs.conversions[:, 0], shares) + xlogy(added, 1 - shares)
    return softmax(LOG_PRIORS + of_pairs.sum(axis=1) + _fit_of_last_days(window, latest))


def _fit_of_last_days(window: int, latest: Latest) -> np.ndarray | float:
    """Even one report shows a delay, since the same ads seem to convert less on its last days."""
    if not latest.conversions.any():
        return 0
    ad, day = (np.unique(key, return_inverse=True)[1] for key in (latest.ad, latest.lag // DAY))
    real, of_ads = (np.bincount(key, latest.conversions) for key in (day, ad))
    expected = np.array(
        [
            np.bincount(day, trials * (of_ads / np.bincount(ad, trials))[ad])
            for trials in latest.clicks * maturities(latest.lag, window)
        ]
    )
    likeliest = expected[kl_div(real, expected).sum(axis=1).argmin()]
    excess = (np.square(real - likeliest) - likeliest).sum() / np.square(likeliest).sum()
    scatter = 1 + max(excess, LEAST_DAILY_VARIANCE) * likeliest
    return -(kl_div(real, expected) / scatter).sum(axis=1)
