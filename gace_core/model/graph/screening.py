"""The exact search between two blocks whose ads already have good edges.

Few pairs can then beat an ad's lightest edge. Products of 8-bit numbers, three times as fast as
float32 and off by at most a known margin, rule out the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from gace_core.model.graph.products import UNSIGNED_ZERO, products, whole_products
from gace_core.model.graph.similarity import ROUNDING, Block, Shortlist, tiles, weights_of

STEPS = 127
# If more of a tile's pairs pass, weighing them one by one takes longer than weighing all.
MOST_PASSING = 1 / 80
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
        """Round both sides to 8 bits. No vector may be longer than 1."""
        rounded_left, own_step, own_error = _rounded(left, STEPS)
        theirs, step, error = _rounded(right, _safe_steps())
        # x·y - x̂·ŷ = (x - x̂)·y + x̂·(y - ŷ)
        margin = own_error + (1 + own_error) * error + float(ROUNDING)
        unsigned = rounded_left.view(np.uint8) + np.uint8(UNSIGNED_ZERO)
        return cls(unsigned, theirs.T.copy(), own_step * step, margin)

    def passing(
        self, rows: slice, columns: slice, row_floors: np.ndarray, theirs: np.ndarray
    ) -> np.ndarray | None:
        """[2, pairs]: at least those whose α reaches either of their floors. None if many do."""
        products = whole_products(self.left[rows], self.right[:, columns])
        row_floors, theirs = (
            np.floor((floor.clip(max=2) - self.margin) / self.unit).astype(np.int32)
            for floor in (row_floors[rows], theirs[columns])
        )
        most = MOST_PASSING * products.size
        # One number for the whole tile is the quicker test, and nearly as strict.
        if np.count_nonzero(passes := products >= min(row_floors.min(), theirs.min())) > most:
            passes = (products >= row_floors[:, None]) | (products >= theirs)
            if np.count_nonzero(passes) > most:
                return None
        row, column = np.divmod(np.flatnonzero(passes), products.shape[1])
        passes = products[row, column] >= np.minimum(row_floors[row], theirs[column])
        return np.array([rows.start + row[passes], columns.start + column[passes]])


@cache
def _safe_steps() -> int:
    """Return a side's steps. Without VNNI, a CPU adds in 16 bits, so one side must have 7 bits."""
    left = np.full((64, 64), UNSIGNED_ZERO + STEPS, np.uint8)
    right = np.full((64, 64), STEPS, np.int8)
    return STEPS if (whole_products(left, right) == 64 * STEPS**2).all() else STEPS // 2


def _rounded(vectors: np.ndarray, steps: int) -> tuple[np.ndarray, float, float]:
    """Whole numbers up to `steps`, the size of a step, and the longest error of a vector."""
    step = float(max(vectors.max(), -vectors.min()) or 1) / steps
    whole, longest = np.empty(vectors.shape, np.int8), 0.0
    for rows in tiles(0, len(vectors), WEIGHED_AT_ONCE):
        errors = vectors[rows] / np.float32(step)
        whole[rows] = rounded = np.rint(errors)
        errors -= rounded
        longest = max(longest, float(np.einsum("ij,ij->i", errors, errors).max()))
    return whole, step, step * longest**0.5


def heavier_edges(left: Block, right: Block, known: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Do as `top_edges`, but perhaps without edges that are lighter than all k `known` ones.

    `known` holds the packed edges of left, and those of right if they are wanted too.
    """
    forward, *backward = map(_by_floor, (left, right), known)
    left, right = forward.block, backward[0].block if backward else right
    screen = Screen.of(left.semantic, right.semantic)
    floors = backward[0].least if backward else np.full(len(right.semantic), np.inf)
    for rows in tiles(0, len(left.semantic)):
        # From the highest floors down, since after one crowded tile the others would be too.
        waiting, pairs = tiles(0, len(right.semantic)), [np.empty((2, 0), int)]
        while waiting:
            if (passing := screen.passing(rows, waiting[-1], forward.least, floors)) is None:
                break
            pairs.append(passing)
            waiting.pop()
        left_rows, theirs = np.hstack(pairs)
        weights = _weights(left, right, left_rows, theirs)
        _keep(forward, left_rows, theirs, weights)
        for shortlist in backward:
            _keep(shortlist, theirs, left_rows, weights)
        for columns in waiting:
            alpha = products(left.semantic[rows], right.semantic[columns])
            forward.offer(alpha, rows, right, columns)
            for shortlist in backward:
                shortlist.offer(alpha.T, columns, left, rows)
    return [forward.edges_after(right), *(shortlist.edges_after(left) for shortlist in backward)]


def _by_floor(block: Block, known: np.ndarray) -> Shortlist:
    """Sort the vectors by their floors, so that one number serves a whole tile."""
    floor = np.full(len(block.semantic), np.inf, np.float32)
    np.minimum.at(floor, block.group, (weights_of(known[:, -1]) - ROUNDING).clip(min=0))
    order = np.argsort(floor)
    return Shortlist(block.reordered(order), floor[order])


def _weights(left: Block, right: Block, left_rows: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    alpha = np.empty(len(left_rows), np.float32)
    for some in tiles(0, len(left_rows), WEIGHED_AT_ONCE):
        vectors = (
            left.semantic.take(left_rows[some], axis=0),
            right.semantic.take(theirs[some], axis=0),
        )
        alpha[some] = np.einsum("ij,ij->i", *vectors)
    return alpha * np.einsum("ij,ij->i", left.page.take(left_rows, 0), right.page.take(theirs, 0))


def _keep(
    shortlist: Shortlist, left_rows: np.ndarray, theirs: np.ndarray, weights: np.ndarray
) -> None:
    beats = np.flatnonzero(weights > shortlist.floor[left_rows])
    beats = beats[np.argsort(left_rows[beats])]
    shortlist.keep(slice(0, None), left_rows[beats], theirs[beats], weights[beats])
