"""The exact search between two blocks whose ads already have good edges.

Few pairs can then beat an ad's lightest edge. Products of 8-bit numbers, three times as fast as
float32 and off by at most a known margin, rule out the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gace_core.model.graph.products import UNSIGNED_ZERO, products, whole_products
from gace_core.model.graph.similarity import ROUNDING, Block, Shortlist, tiles, weights_of

# Without VNNI, a CPU adds two products of bytes in 16 bits. With 7 bits on one side they fit.
LEFT_STEPS, RIGHT_STEPS = 127, 63
# If more of a tile's pairs pass, weighing them one by one takes longer than weighing all.
MOST_PASSING = 1 / 100
WEIGHED_AT_ONCE = 256


@dataclass(frozen=True)
class Screen:
    left: np.ndarray
    right: np.ndarray
    """Transposed."""
    unit: float
    margin: float

    @classmethod
    def of(cls, left: np.ndarray, right: np.ndarray) -> Self:
        """For vectors no longer than 1."""
        own, own_step, own_error = _rounded(left, LEFT_STEPS)
        theirs, step, error = _rounded(right, RIGHT_STEPS)
        # x·y - x̂·ŷ = (x - x̂)·y + x̂·(y - ŷ)
        margin = own_error + (1 + own_error) * error + float(ROUNDING)
        own += UNSIGNED_ZERO
        return cls(own.astype(np.uint8), theirs.astype(np.int8).T.copy(), own_step * step, margin)

    def passing(self, rows: slice, columns: slice, floor: float) -> np.ndarray | None:
        """[2, pairs]: at least those whose α is above `floor`. None if they are many."""
        found = whole_products(self.left[rows], self.right[:, columns])
        places = np.flatnonzero(found >= int((floor - self.margin) // self.unit))
        if len(places) > MOST_PASSING * found.size:
            return None
        return np.array(np.divmod(places, found.shape[1])) + np.c_[[rows.start, columns.start]]


def _rounded(vectors: np.ndarray, steps: int) -> tuple[np.ndarray, float, float]:
    """Whole numbers up to `steps`, the size of a step, and the longest error of a vector."""
    step = float(max(vectors.max(), -vectors.min()) or 1) / steps
    errors = vectors / np.float32(step)
    whole = np.rint(errors)
    errors -= whole
    return whole, step, step * float(np.einsum("ij,ij->i", errors, errors).max()) ** 0.5


def heavier_edges(left: Block, right: Block, known: Sequence[np.ndarray]) -> list[np.ndarray]:
    """As `top_edges`, but it may leave out edges that are lighter than all k `known` ones.

    `known` holds the packed edges of left, and those of right if they are wanted too.
    """
    forward, *backward = map(_by_floor, (left, right), known)
    left, right = forward.block, backward[0].block if backward else right
    screen = Screen.of(left.semantic, right.semantic)
    for rows in tiles(0, len(left.semantic)):
        # From the highest floors down, so that after one crowded tile all others would be too.
        waiting, pairs = tiles(0, len(right.semantic)), [np.empty((2, 0), int)]
        while waiting:
            floors = [
                forward.least[rows.start],
                *(own.least[waiting[-1].start] for own in backward),
            ]
            if (passing := screen.passing(rows, waiting[-1], float(min(floors)))) is None:
                break
            pairs.append(passing)
            waiting.pop()
        own, theirs = np.hstack(pairs)
        weights = _weights(left, right, own, theirs)
        _keep(forward, own, theirs, weights)
        for shortlist in backward:
            _keep(shortlist, theirs, own, weights)
        for columns in waiting:
            alpha = products(left.semantic[rows], right.semantic[columns])
            forward.offer(alpha, rows, right, columns)
            for shortlist in backward:
                shortlist.offer(alpha.T, columns, left, rows)
    return [forward.edges_after(right), *(shortlist.edges_after(left) for shortlist in backward)]


def _by_floor(block: Block, known: np.ndarray) -> Shortlist:
    """With the vectors in the order of their floors, so that one number serves a whole tile."""
    floor = np.full(len(block.semantic), np.inf, np.float32)
    np.minimum.at(floor, block.group, (weights_of(known[:, -1]) - ROUNDING).clip(min=0))
    order = np.argsort(floor)
    return Shortlist(block.reordered(order), floor[order])


def _weights(left: Block, right: Block, own: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    alpha = np.empty(len(own), np.float32)
    for some in tiles(0, len(own), WEIGHED_AT_ONCE):
        vectors = left.semantic.take(own[some], axis=0), right.semantic.take(theirs[some], axis=0)
        alpha[some] = np.einsum("ij,ij->i", *vectors)
    return alpha * np.einsum("ij,ij->i", left.page.take(own, 0), right.page.take(theirs, 0))


def _keep(shortlist: Shortlist, own: np.ndarray, theirs: np.ndarray, weights: np.ndarray) -> None:
    beats = np.flatnonzero(weights > shortlist.floor[own])
    beats = beats[np.argsort(own[beats])]
    shortlist.keep(slice(0, None), own[beats], theirs[beats], weights[beats])
