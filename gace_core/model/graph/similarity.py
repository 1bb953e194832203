"""Exact top-k of A = ReLU(α β) between blocks of ads, in cache-sized tiles.

Float32 products only shortlist. Their last digit depends on where in a tile a pair falls, so the
finalists are weighed again in float64: an ad then gets the same edges in any block or batch.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from gace_core.model.graph.products import products

TILE = 1024
# Finalists beyond k, for pairs that float32 puts in the wrong order.
SLACK = 4
# More than a float32 product of unit vectors is ever off.
ROUNDING = np.float32(1e-5)
SETTLED_AT_ONCE = 128
INDEX_BITS = 32
INDEX_MASK = 2**INDEX_BITS - 1
NO_EDGE = 0


def pack(weights: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """One int64 per edge, greater for a heavier edge and, among equals, for a lower index."""
    # The bits of positive floats sort as the floats do.
    bits = np.ascontiguousarray(weights, np.float32).view(np.int32).astype(np.int64)
    keys = (bits << INDEX_BITS) | (INDEX_MASK - indices.astype(np.int64))
    return np.where((weights > 0) & (indices >= 0), keys, NO_EDGE)


def weights_of(keys: np.ndarray) -> np.ndarray:
    return (keys >> INDEX_BITS).astype(np.int32).view(np.float32)


def indices_of(keys: np.ndarray) -> np.ndarray:
    """-1 where there is no edge."""
    return np.where(keys == NO_EDGE, -1, INDEX_MASK - (keys & INDEX_MASK))


@dataclass(frozen=True)
class Block:
    """Ads whose equal vectors are held once, so that copies cost nothing and always tie."""

    index: np.ndarray  # [ads]
    group: np.ndarray  # [ads], into the two below
    semantic: np.ndarray  # [distinct, width]
    page: np.ndarray  # [distinct, page features]
    k: int

    @classmethod
    def of(cls, index: np.ndarray, semantic: np.ndarray, page: np.ndarray, k: int) -> "Block":
        groups: dict[bytes, int] = {}
        rows = zip(semantic, page, strict=True)
        group = np.array(
            [groups.setdefault(s.tobytes() + p.tobytes(), len(groups)) for s, p in rows], int
        )
        _, first = np.unique(group, return_index=True)
        return cls(index, group, semantic[first], page[first], k)

    def reordered(self, order: np.ndarray) -> "Block":
        """The same ads, with the distinct vectors in that order."""
        group = np.argsort(order)[self.group]
        return Block(self.index, group, self.semantic[order], self.page[order], self.k)

    @cached_property
    def members(self) -> np.ndarray:
        """[distinct, at most k + 1]: each vector's lowest indices. No later copy is ever chosen."""
        order = np.lexsort((self.index, self.group))
        rank = _rank_within_runs(self.group[order])
        order, rank = order[rank <= self.k], rank[rank <= self.k]
        members = np.full((len(self.semantic), rank.max(initial=0) + 1), -1)
        members[self.group[order], rank] = self.index[order]
        return members


def top_edges(left: Block, right: Block, both_ways: bool = False) -> list[np.ndarray]:
    """Packed edges [ads, k], heaviest first, of left to right and, if asked, of right to left.

    A pair is multiplied once and serves both directions, also where `left is right`.
    """
    forward = Shortlist(left)
    backward: Shortlist | None = forward
    if left is not right:
        backward = Shortlist(right) if both_ways else None
    # A tile of a few ads can be so much wider.
    width = TILE if backward else TILE * max(1, TILE // max(1, len(left.semantic)))
    for rows in tiles(0, len(left.semantic)):
        for columns in tiles(rows.start if left is right else 0, len(right.semantic), width):
            alpha = products(left.semantic[rows], right.semantic[columns])
            forward.offer(alpha, rows, right, columns)
            if backward and not (left is right and rows == columns):
                backward.offer(alpha.T, columns, left, rows)
    edges = [forward.edges_after(right)]
    if backward and left is not right:
        edges.append(backward.edges_after(left))
    return edges


def heaviest_of(lists: Iterable[np.ndarray]) -> np.ndarray:
    """Packed edges [ads, k], heaviest first, from several such lists that share no edge."""
    return np.sort(reduce(_heaviest, lists), axis=1)[:, ::-1]


def heaviest_by_ad(
    ads: np.ndarray, others: np.ndarray, weights: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct `ads`, and each one's k heaviest edges to distinct others, packed."""
    index, row = np.unique(ads, return_inverse=True)
    pairs, pair = np.unique(
        (row << INDEX_BITS) | (others.astype(np.int64) & INDEX_MASK), return_inverse=True
    )
    keys = np.full(len(pairs), NO_EDGE)
    np.maximum.at(keys, pair, pack(weights, others))
    order = np.argsort(-keys)
    order = order[np.argsort(pairs[order] >> INDEX_BITS, kind="stable")]
    rank = _rank_within_runs(row := pairs[order] >> INDEX_BITS)
    lists = np.full((len(index), k), NO_EDGE)
    lists[row[rank < k], rank[rank < k]] = keys[order][rank < k]
    return index, lists


def tiles(start: int, end: int, width: int | None = None) -> list[slice]:
    width = width or TILE
    return [slice(first, min(first + width, end)) for first in range(start, end, width)]


class Shortlist:
    """The best edges so far of a block's distinct vectors, which meet one other block at a time."""

    def __init__(self, block: Block, floor: np.ndarray | None = None) -> None:
        """An edge must be heavier than its vector's `floor`."""
        self.block, self.size = block, block.k + 1 + SLACK
        self.least = np.zeros(len(block.semantic), np.float32) if floor is None else floor
        # Both ascend. The first holds rows of the block being met, the second ads weighed exactly.
        self.candidates = np.full((len(block.semantic), self.size), NO_EDGE, np.int64)
        self.settled = np.full((len(block.semantic), block.k + 1), NO_EDGE, np.int64)
        self.floor = self.least.copy()

    def offer(
        self, alpha: np.ndarray, rows: slice | np.ndarray, other: Block, columns: slice
    ) -> None:
        """`alpha` is α of this block's `rows` with the other's `columns`."""
        own_pages = self.block.page[rows]
        pages = other.page[columns]
        floor = self.floor[rows, None]
        many = 4 * self.size * len(alpha)
        # β is at most 1, so α alone rules out nearly every pair, without a product or a sort.
        beats = alpha > floor
        if np.count_nonzero(beats) <= many:
            at, column = _true_cells(beats)
            beta = np.einsum("ij,ij->i", own_pages[at], pages[column])
            weights = alpha[at, column] * beta
        else:
            tile = np.multiply(alpha, own_pages @ pages.T, order="C")
            if np.count_nonzero(beats := tile > floor) > many:
                beats &= tile >= _bar(tile, self.size)
            at, column = _true_cells(beats)
            weights = tile[at, column]
        self.keep(rows, at, column + columns.start, weights)

    def keep(
        self, rows: slice | np.ndarray, at: np.ndarray, theirs: np.ndarray, weights: np.ndarray
    ) -> None:
        """Pairs of a place among `rows`, ascending, and a row of the block being met."""
        changed, keys = _by_row(at, pack(weights, theirs))
        changed = changed + rows.start if isinstance(rows, slice) else rows[changed]
        kept = self.candidates[changed] = _heaviest(self.candidates[changed], keys)
        self.floor[changed] = np.maximum(self.floor[changed], weights_of(kept[:, 0]))

    def settle(self, other: Block) -> None:
        """Weigh the candidates from that block exactly, and expand them to their copies."""
        this_block = self.block
        for first in range(0, len(self.candidates), SETTLED_AT_ONCE):
            rows = slice(first, first + SETTLED_AT_ONCE)
            at, slot = _true_cells(self.candidates[rows] != NO_EDGE)
            if not len(at):
                continue
            theirs = indices_of(self.candidates[rows][at, slot])
            alpha, beta = (
                np.einsum("ij,ij->i", mine[rows][at], yours[theirs], dtype=float)
                for mine, yours in (
                    (this_block.semantic, other.semantic),
                    (this_block.page, other.page),
                )
            )
            members = other.members[theirs]
            pair, copy = _true_cells(members >= 0)
            keys = pack((alpha * beta).astype(np.float32)[pair], members[pair, copy])
            changed, keys = _by_row(at[pair], keys)
            self.settled[first + changed] = _heaviest(self.settled[first + changed], keys)
        self.candidates[:] = NO_EDGE
        self.floor = (weights_of(self.settled[:, 0]) - ROUNDING).clip(min=self.least)

    def edges(self) -> np.ndarray:
        """[ads, k], heaviest first, without each ad's edge to itself."""
        per_ad = self.settled[self.block.group]
        per_ad[indices_of(per_ad) == self.block.index[:, None]] = NO_EDGE
        return np.sort(per_ad, axis=1)[:, :0:-1]

    def edges_after(self, other: Block) -> np.ndarray:
        self.settle(other)
        return self.edges()


def greatest_cells(matrix: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of each row's n greatest values, and of those that tie with the last."""
    rows, columns = _true_cells(matrix >= _bar(matrix, n))
    values = matrix[rows, columns]
    last = np.sort(_by_row(rows, values, filler=-np.inf)[1], axis=1)[:, -n]
    return rows[values >= last[rows]], columns[values >= last[rows]]


def _bar(matrix: np.ndarray, n: int) -> np.ndarray:
    """[rows, 1]: each row's nth greatest value or a little less, from maxima of sets of columns."""
    sets = min(4 * n, matrix.shape[1])
    whole = matrix[:, : matrix.shape[1] // sets * sets]
    maxima = whole.reshape(len(matrix), -1, sets).max(axis=1)
    return np.partition(maxima, -n, axis=1)[:, -n, None]


def _heaviest(kept: np.ndarray, offered: np.ndarray) -> np.ndarray:
    return np.sort(np.hstack([offered, kept]), axis=1)[:, -kept.shape[1] :]


def _by_row(
    rows: np.ndarray, keys: np.ndarray, filler: float = NO_EDGE
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ones of ascending `rows`, and a matrix with each one's keys."""
    occurs, rank = np.bincount(rows) > 0, _rank_within_runs(rows)
    matrix = np.full((occurs.sum(), rank.max(initial=-1) + 1), filler, keys.dtype)
    matrix[np.cumsum(occurs)[rows] - 1, rank] = keys
    return np.flatnonzero(occurs), matrix


def _true_cells(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.nonzero`, but scanning in memory order, which is many times faster."""
    if cells.flags.c_contiguous:
        return np.divmod(np.flatnonzero(cells), cells.shape[1])
    columns, rows = np.divmod(np.flatnonzero(cells.T), cells.shape[0])
    order = np.argsort(rows.astype(np.uint16), kind="stable")
    return rows[order], columns[order]


def _rank_within_runs(ordered: np.ndarray) -> np.ndarray:
    sizes = np.bincount(ordered)
    return np.arange(len(ordered)) - (np.cumsum(sizes) - sizes)[ordered]
