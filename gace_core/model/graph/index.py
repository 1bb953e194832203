"""The stored index of an approximate search: blocks of like ads, each sorted into small cells.

An ad is compared with those of its nearest cells alone. A search holds one stored block at a time.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from gace_core import storage
from gace_core.model.graph.clusters import clustered, nearness, points_of
from gace_core.model.graph.products import products
from gace_core.model.graph.similarity import (
    Block,
    Shortlist,
    greatest_cells,
    heaviest_of,
    tiles,
    top_edges,
)

CELLS_FILE, PROBING_FILE = "cells.safetensors", "probing.json"
# Standard errors by which the sample's recall must clear the target.
MARGIN = 2
EVERY_CELL = 0


class Probing(BaseModel):
    probes: int
    """EVERY_CELL for an exact search."""
    cells: int
    recall: float

    def __str__(self) -> str:
        if self.probes == EVERY_CELL:
            return "exact, as an index would have saved too little"
        return (
            f"from each ad's nearest {self.probes:,} of {self.cells:,} cells, "
            f"which hold {self.recall:.1%} of a sample's exact edges"
        )

    @classmethod
    def reaching(cls, target: float, ranks: np.ndarray, cells: int) -> Self:
        """`ranks` is [ads, k]: how many cells are nearer than each exact edge's; -1 for no edge."""
        edges = (ranks >= 0).sum(axis=1)
        probes, recall = 1, 1.0
        for probes in np.unique(1 + ranks[ranks >= 0]).tolist():
            edges_reached = ((ranks >= 0) & (ranks < probes)).sum(axis=1)
            recall = edges_reached.sum() / edges.sum()
            error = np.linalg.norm(edges_reached - recall * edges) / edges.sum()
            if recall - MARGIN * error >= target:
                break
        return cls(probes=probes, cells=cells, recall=recall)


def save_arrays(path: str, arrays: dict[str, np.ndarray]) -> None:
    whole = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    storage.write_bytes(path, safetensors.numpy.save(whole))


def block_path(folder: str, number: int) -> str:
    return f"{folder}/block-{number}.safetensors"


def save_block(path: str, block: Block) -> None:
    names = ("index", "group", "semantic", "page")
    save_arrays(path, {name: getattr(block, name) for name in names})


def load_block(path: str, k: int) -> Block:
    return Block(**safetensors.numpy.load(storage.read_bytes(path)), k=k)


def sorted_into_cells(block: Block, size: float) -> tuple[Block, dict[str, np.ndarray]]:
    """The block in the order of its cells, and each cell's `centre` and its `start` and `end`."""
    centres, labels = clustered(points_of(block.semantic, block.page), size)
    ends = np.cumsum(np.bincount(labels))
    cells = {"centre": centres, "start": np.r_[0, ends[:-1]], "end": ends}
    return block.reordered(np.argsort(labels, kind="stable")), cells


@dataclass(frozen=True)
class CellIndex:
    folder: str
    probes: int = 1
    held: Mapping[int, Block] = field(default_factory=dict, compare=False)
    """The blocks that need not be read for each search."""

    @classmethod
    def stored_in(cls, folder: str) -> Self | None:
        probing = storage.read_json(f"{folder}/{PROBING_FILE}")
        return cls(folder, probing["probes"]) if probing else None

    @cached_property
    def cells(self) -> dict[str, np.ndarray]:
        """`block`, `centre`, `start` and `end` of each cell, ordered by block and start."""
        return safetensors.numpy.load(storage.read_bytes(f"{self.folder}/{CELLS_FILE}"))

    @property
    def blocks(self) -> list[int]:
        return np.unique(self.cells["block"]).tolist()

    def _block(self, number: int, k: int) -> Block:
        return self.held.get(number) or load_block(block_path(self.folder, number), k)

    def in_memory(self, k: int) -> Self:
        index = replace(self, held={number: self._block(number, k) for number in self.blocks})
        vars(index)["cells"] = self.cells
        return index

    def cell_of(self, number: int, rows: np.ndarray) -> np.ndarray:
        """The cells of some distinct vectors of that block."""
        block_cells = np.flatnonzero(self.cells["block"] == number)
        return block_cells[np.searchsorted(self.cells["end"][block_cells], rows, side="right")]

    def nearness(self, semantic: np.ndarray, page: np.ndarray) -> np.ndarray:
        return nearness(points_of(semantic, page), self.cells["centre"])

    def search(self, ads: Block) -> np.ndarray:
        """Packed edges [ads, k], heaviest first."""
        if self.probes == EVERY_CELL:
            edges_by_block = (
                top_edges(ads, self._block(number, ads.k))[0] for number in self.blocks
            )
            return heaviest_of(edges_by_block)
        cells, shortlist = self.cells, Shortlist(ads)
        rows, probed, is_nearest = self._probed(ads)
        starts = np.searchsorted(probed, np.arange(len(cells["block"]) + 1))
        # Good edges come first, so that most later pairs are ruled out at a glance.
        numbers, askers = np.unique(cells["block"][probed], return_counts=True)
        for number in numbers[np.argsort(-askers, kind="stable")]:
            block = self._block(number, ads.k)
            for wanted in (True, False):
                for cell in np.flatnonzero((cells["block"] == number) & (np.diff(starts) > 0)):
                    span = slice(starts[cell], starts[cell + 1])
                    asking = rows[span][is_nearest[span] == wanted]
                    columns = slice(cells["start"][cell], cells["end"][cell])
                    for some in tiles(0, len(asking)):
                        alpha = products(ads.semantic[asking[some]], block.semantic[columns])
                        shortlist.offer(alpha, asking[some], block, columns)
            shortlist.settle(block)
        return shortlist.edges()

    def _probed(self, ads: Block) -> list[np.ndarray]:
        """Pairs of a vector and a cell that it probes, by cell; and whether it is the nearest."""
        vectors = []
        cells = []
        is_nearest = []
        for rows in tiles(0, len(ads.semantic)):
            near = self.nearness(ads.semantic[rows], ads.page[rows])
            at, probed = greatest_cells(near, self.probes)
            vectors.append((rows.start + at).astype(np.int32))
            # NumPy sorts 16-bit numbers in linear time.
            cells.append(probed.astype(np.min_scalar_type(near.shape[1])))
            is_nearest.append(probed == near.argmax(axis=1)[at])
        order = np.argsort(np.concatenate(cells), kind="stable")
        return [np.concatenate(parts)[order] for parts in (vectors, cells, is_nearest)]
