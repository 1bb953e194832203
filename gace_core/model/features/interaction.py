"""The interaction vector u, from counts that are kept per fold of users."""

from enum import IntEnum

import numpy as np
from pydantic import BaseModel

FOLDS = 5
# Rates are shrunk as if the ad had had this many further clicks at the prior rate.
PRIOR_CLICKS = 4.0
APPEAL_ROUNDS = 30
STATISTICS = ("log_impressions", "log_users", "click_rate", "user_click_rate")


class Count(IntEnum):
    """Folds divide users, so each of these adds up over folds."""

    IMPRESSIONS = 0
    CLICKS = 1
    USERS = 2
    CLICKING_USERS = 3
    EXPECTED_CLICKS = 4


class Priors(BaseModel, frozen=True):
    click_rate: float
    user_click_rate: float


def by_fold(counts: np.ndarray) -> np.ndarray:
    """The stored [ads, FOLDS × counts] as [ads, FOLDS, counts]."""
    return counts.reshape(len(counts), FOLDS, len(Count))


def shrunk_rate(hits: np.ndarray, trials: np.ndarray, prior: float | np.ndarray) -> np.ndarray:
    return (hits + PRIOR_CLICKS) / (trials + PRIOR_CLICKS / prior)


def interaction_vectors(totals: np.ndarray, priors: Priors) -> np.ndarray:
    """Turn [ads, counts] into [ads, 5]: the STATISTICS, and whether the ad has history."""
    impressions, users = totals[:, Count.IMPRESSIONS], totals[:, Count.USERS]
    columns = [
        np.log1p(impressions),
        np.log1p(users),
        shrunk_rate(totals[:, Count.CLICKS], impressions, priors.click_rate),
        shrunk_rate(totals[:, Count.CLICKING_USERS], users, priors.user_click_rate),
        impressions > 0,
    ]
    return np.stack(columns, axis=1).astype(np.float32)


def page_appeal(
    ads: np.ndarray, pages: np.ndarray, impressions: np.ndarray, clicks: np.ndarray
) -> np.ndarray:
    """Fits click rate = the page's factor × the ad's, and gives each page its ads' mean factor.

    One entry per pair of ad and page, both counted from 0. Ads on several pages tell them apart.
    """
    factors = np.ones(ads.max() + 1)
    for _ in range(APPEAL_ROUNDS):
        rates = np.bincount(pages, clicks) / np.bincount(pages, impressions * factors[ads])
        expected = np.bincount(ads, impressions * rates[pages])
        factors = (np.bincount(ads, clicks) + PRIOR_CLICKS) / (expected + PRIOR_CLICKS)
    return np.bincount(pages, impressions * factors[ads]) / np.bincount(pages, impressions)


def ad_effect(totals: np.ndarray) -> np.ndarray:
    """ln(clicks / those of an average ad on its pages), shrunk towards 0."""
    clicks, expected = totals[:, Count.CLICKS], totals[:, Count.EXPECTED_CLICKS]
    return np.log((clicks + PRIOR_CLICKS) / (expected + PRIOR_CLICKS))


def click_counts(counts: np.ndarray) -> np.ndarray:
    """The stored [ads, FOLDS × counts] as [ads, 3]: impressions, clicks and expected clicks."""
    return by_fold(counts).sum(axis=1)[:, [Count.IMPRESSIONS, Count.CLICKS, Count.EXPECTED_CLICKS]]
