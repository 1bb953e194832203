"""A few numbers for each user, such that users who click the same ads get like numbers.

They are the user's row in an SVD of the clicks that the page, the ad and the user do not explain.
The ads' side of that SVD is fitted on a sample of users. Every user's row is then a sum over their
own impressions, so it spreads over any number of machines.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds

from gace_core.model.arrays import unit_length
from gace_core.model.features.interaction import PRIOR_CLICKS

NUMBERS = 16
# So many clicks are added to each user's and ad's, so that one with few has little say.
DAMPING = 20
# A user with so many clicks has numbers of half the full variance.
HALF_KNOWN_CLICKS = 10


def ad_factors(
    user: np.ndarray, ad: np.ndarray, clicks: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    """Return [ads, NUMBERS + 1]: each ad's direction, and its clicks over the expected ones.

    The arguments have one entry for each row. Users and ads count from 0.
    """
    of_ad, of_user = np.bincount(ad, clicks), np.bincount(user, clicks)
    appeal = _shrunk_ratio(of_ad, np.bincount(ad, expected))
    expected = expected * appeal[ad]
    unexplained = clicks - expected * _shrunk_ratio(of_user, np.bincount(user, expected))[user]
    ad_scale = (of_ad + DAMPING) ** -0.25
    scaled = unexplained * (of_user + DAMPING)[user] ** -0.5 * ad_scale[ad]
    matrix = csr_array((scaled, (user, ad)))
    directions = np.empty((0, len(appeal)))
    # With a handful of users or ads, there is nothing to find.
    if (count := min(NUMBERS, min(matrix.shape) // 2)) and matrix.count_nonzero():
        start = np.random.default_rng(0).random(min(matrix.shape))
        _, strengths, singular_vectors = svds(matrix, count, v0=start, tol=1e-3)
        directions = singular_vectors[np.argsort(-strengths)]
    factors = np.zeros((len(appeal), NUMBERS + 1))
    factors[:, : len(directions)], factors[:, -1] = directions.T * ad_scale[:, None], appeal
    return factors


def added_by_rows(factors: np.ndarray, clicks: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return what each row adds to its user's sums, given its ad's factors."""
    directions = np.column_stack([factors[:, :-1], np.ones(len(factors))])
    # An ad that the sample lacks has only zeros.
    expected = expected * np.where(factors[:, -1] > 0, factors[:, -1], 1)
    return np.hstack([directions * clicks[:, None], directions * expected[:, None]])


def numbers_of(sums: np.ndarray) -> np.ndarray:
    """Return [users, NUMBERS] from each user's sum of `added_by_rows`."""
    clicked, expected = np.hsplit(sums, 2)
    clicks = clicked[:, -1:].clip(min=0)
    unexplained = clicked[:, :-1] - _shrunk_ratio(clicks, expected[:, -1:]) * expected[:, :-1]
    return unit_length(unexplained) * np.sqrt(clicks / (clicks + HALF_KNOWN_CLICKS))


def _shrunk_ratio(clicks: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return (clicks + PRIOR_CLICKS) / (expected + PRIOR_CLICKS)
