"""Clusters of ads, as points [s, p].

Both parts have unit length, so half a squared distance is 2 - α - β, which is close to 1 - α β for
the near pairs that become edges.
"""

import math

import numpy as np
from scipy.sparse import csr_array

from gace_core.model.graph.products import products

ROUNDS = 6
# Centres are fitted to at most this many points each.
FITTED_POINTS = 64
# On this grid float32 sums of products are exact, so an ad ranks the centres alike in any batch.
GRID = 1024


def points_of(semantic: np.ndarray, page: np.ndarray) -> np.ndarray:
    points = np.hstack([semantic, page])
    points *= GRID
    return np.rint(points, out=points)


def nearness(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """[points, centres]; greater for a nearer centre."""
    near = products(points, centres)
    near -= 0.5 * np.einsum("ij,ij->i", centres, centres)
    return near


def clustered(points: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Centres with about `size` points each, and each point's. One with twice that is split."""
    count = min(len(points), math.ceil(len(points) / size))
    sample = points[np.random.default_rng(0).permutation(len(points))[: FITTED_POINTS * count]]
    centres = sample[:count]
    for _ in range(ROUNDS):
        centres, _ = _moved(centres, sample)
    centres, labels = _moved(centres, points)
    final_centres: list[np.ndarray] = []
    order = np.argsort(labels, kind="stable")
    clusters = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    for centre, members in zip(centres, clusters, strict=True):
        is_crowded = 2 * size < len(members) < len(points)
        parts, part_labels = clustered(points[members], size) if is_crowded else ([centre], 0)
        labels[members] = len(final_centres) + part_labels
        final_centres += list(parts)
    return np.array(final_centres), labels


def _moved(centres: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A round of k-means, which drops empty clusters. SciPy's takes several times as long."""
    nearest = nearness(points, centres).argmax(axis=1)
    _, labels, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
    members = csr_array((np.ones(len(points), np.float32), (labels, np.arange(len(points)))))
    return np.rint(members @ points / sizes[:, None].astype(np.float32)), labels
