"""Exact top-k of A = ReLU(α β) between blocks of ads, in cache-sized tiles.

Float32 products only shortlist. Their last digit depends on where in a tile a pair falls, so the
finalists are weighed again in float64: an ad then gets the same edges in any block or batch.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

TILE = 1024
# Finalists beyond k, for pairs that float32 puts in the wrong order.
SLACK = 4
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

    @cached_property
    def members(self) -> np.ndarray:
        """[distinct, at most k + 1]: each vector's lowest indices. No later copy is ever chosen."""
        order = np.lexsort((self.index, self.group))
        rank = _rank_within_runs(self.group[order])
        order, rank = order[rank <= self.k], rank[rank <= self.k]
        members = np.full((len(self.semantic), rank.max(initial=0) + 1), -1)
        members[self.group[order], rank] = self.index[order]
        return members


def edge_weights(left: Block, rows: slice, right: Block, columns: slice) -> np.ndarray:
    """α β for a tile of pairs."""
    weights = left.semantic[rows] @ right.semantic[columns].T
    weights *= left.page[rows] @ right.page[columns].T
    return weights


def top_edges(left: Block, right: Block, both_ways: bool = False) -> list[np.ndarray]:
    """Packed edges [ads, k], heaviest first, of left to right and, if asked, of right to left.

    A pair is multiplied once and serves both directions, also where `left is right`.
    """
    forward = _Shortlist(left)
    backward = forward if left is right else _Shortlist(right) if both_ways else None
    for row in range(0, len(left.semantic), TILE):
        for column in range(row if left is right else 0, len(right.semantic), TILE):
            tile = edge_weights(left, slice(row, row + TILE), right, slice(column, column + TILE))
            forward.offer(tile, row, column)
            if backward and not (left is right and row == column):
                backward.offer(tile.T, column, row)
    edges = [_settle(forward.keys, left, right)]
    if backward and left is not right:
        edges.append(_settle(backward.keys, right, left))
    return edges


class _Shortlist:
    """The running best candidates of each distinct vector. One of them may be the vector itself."""

    def __init__(self, block: Block) -> None:
        self.size = block.k + 1 + SLACK
        self.keys = np.full((len(block.semantic), self.size), NO_EDGE, np.int64)  # ascending

    def offer(self, tile: np.ndarray, first_row: int, first_column: int) -> None:
        kept = self.keys[first_row : first_row + len(tile)]
        # Comparing with the lightest kept edge discards nearly every pair without sorting it.
        beats = tile > weights_of(kept[:, :1])
        if np.count_nonzero(beats) > 4 * kept.size:
            best = np.argpartition(tile, -self.size, axis=1)[:, -self.size :]
            offered = pack(np.take_along_axis(tile, best, axis=1), best + first_column)
        else:
            rows, columns = _true_cells(beats)
            rank = _rank_within_runs(rows)
            offered = np.full((len(tile), rank.max(initial=-1) + 1), NO_EDGE, np.int64)
            offered[rows, rank] = pack(tile[rows, columns], columns + first_column)
        kept[:] = np.sort(np.hstack([offered, kept]), axis=1)[:, -self.size :]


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


def _settle(shortlist: np.ndarray, left: Block, right: Block) -> np.ndarray:
    """Weigh the finalists exactly, expand them to their copies, and drop each ad's self edge."""
    k = left.k
    if not len(right.index):
        return np.full((len(left.index), k), NO_EDGE, np.int64)
    best = np.empty((len(shortlist), k + 1), np.int64)
    for start in range(0, len(shortlist), 64):
        rows = slice(start, start + 64)
        finalists = indices_of(shortlist[rows])
        alpha = right.semantic[finalists].astype(float) @ left.semantic[rows, :, None].astype(float)
        beta = right.page[finalists].astype(float) @ left.page[rows, :, None].astype(float)
        members = np.where(finalists[..., None] >= 0, right.members[finalists], -1)
        keys = pack((alpha * beta).astype(np.float32), members).reshape(len(finalists), -1)
        best[rows] = np.sort(keys, axis=1)[:, -k - 1 :]
    per_ad = best[left.group]
    per_ad[indices_of(per_ad) == left.index[:, None]] = NO_EDGE
    return np.sort(per_ad, axis=1)[:, :0:-1]
