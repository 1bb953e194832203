"""Clusters of ads, as points [s, p].

Both parts have unit length, so half a squared distance is 2 - α - β, which is close to 1 - α β for
the near pairs that become edges.
"""

import math
import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

ROUNDS = 8
# On this grid float32 sums of products are exact, so an ad ranks the centres alike in any batch.
GRID = 1024


def points_of(semantic: np.ndarray, page: np.ndarray) -> np.ndarray:
    return np.rint(GRID * np.hstack([semantic, page]))


def nearness(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """[points, centres]; greater for a nearer centre."""
    products = points @ centres.T
    products -= 0.5 * np.square(centres).sum(axis=1)
    return products


def clustered(points: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Centres with about `size` points each, and each point's. One with twice that is split."""
    count = min(len(points), math.ceil(len(points) / size))
    starts = points[np.random.default_rng(0).choice(len(points), count, replace=False)]
    with warnings.catch_warnings(action="ignore"):  # Of empty clusters, which are dropped.
        _, labels = kmeans2(points, starts, ROUNDS, minit="matrix", check_finite=False)
    found: list[np.ndarray] = []
    order = np.argsort(labels, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if 2 * size < len(members) < len(points):
            centres, own = clustered(points[members], size)
        else:
            centres, own = np.rint(points[members].mean(axis=0, keepdims=True)), np.zeros(1, int)
        labels[members] = len(found) + own
        found += list(centres)
    return np.array(found), labels
