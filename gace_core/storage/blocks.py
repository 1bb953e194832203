"""Rows that are found by a 64-bit key, in Arrow files that are mapped instead of read."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from gace_core import storage

KEY = "_key"
# What is left of a value that was added and taken away again.
ROUNDING = 1e-6


@dataclass(frozen=True)
class Block:
    """Rows in the order of their KEY. A key may have several."""

    rows: pa.RecordBatch

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        """Sort one or more rows. Those of one key keep their order."""
        order = np.argsort(rows[KEY].to_numpy(), kind="stable")
        return cls(rows.take(order).combine_chunks().to_batches()[0])

    @classmethod
    def mapped(cls, path: str) -> Self:
        """The mapping outlives the file."""
        with storage.local_copy(path) as file:
            return cls(pa.ipc.open_file(pa.memory_map(str(file))).get_batch(0))

    def write_into(self, folder: str) -> str:
        """Return the file's path. A task that is tried again writes under another name."""
        path = f"{folder}/{uuid.uuid4().hex}.arrow"
        storage.write_batch(path, self.rows)
        return path

    @cached_property
    def keys(self) -> np.ndarray:
        return self.rows[KEY].to_numpy()

    def places_of(self, wanted: np.ndarray) -> np.ndarray:
        """Return the places of all rows that have one of these distinct keys."""
        starts = self.keys.searchsorted(wanted)
        starts = starts[self.keys.take(starts, mode="clip") == wanted]
        sizes = self.keys.searchsorted(self.keys[starts], "right") - starts
        return np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())


def blocks_in(folder: str) -> list[Block]:
    return list(map(Block.mapped, storage.files_under(folder)))


def rows_with_keys(blocks: Sequence[Block], wanted: np.ndarray) -> Iterator[pa.RecordBatch]:
    """Yield all rows that have one of the keys."""
    # In order, the searches find most of what they read in the cache.
    wanted = np.unique(wanted)
    for block in blocks:
        if len(places := block.places_of(wanted)):
            yield block.rows.take(places)


@dataclass(frozen=True)
class Locations:
    """The first block that has each of some keys, and its place there."""

    block: np.ndarray
    """It is -1 where no block has the key."""
    place: np.ndarray

    @classmethod
    def among(cls, blocks: Sequence[Block], wanted: np.ndarray) -> Self:
        locations = cls(np.full(len(wanted), -1), np.zeros(len(wanted), int))
        for number, block in reversed(list(enumerate(blocks))):
            places = block.keys.searchsorted(wanted)
            (present,) = (block.keys.take(places, mode="clip") == wanted).nonzero()
            locations.block[present], locations.place[present] = number, places[present]
        return locations

    @property
    def is_known(self) -> np.ndarray:
        return self.block >= 0

    def take(self, rows: np.ndarray | list[int]) -> Self:
        return type(self)(self.block[rows], self.place[rows])

    def by_block(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each block's number, the keys that it has, and their places in it."""
        for number in np.flatnonzero(np.bincount(self.block + 1)[1:]).tolist():
            (rows,) = (self.block == number).nonzero()
            yield number, rows, self.place[rows]


def added_up(entries: pa.Table, values: Sequence[str]) -> pa.Table:
    """Sum the values of the entries that are equal in all other columns, and drop empty sums."""
    columns = {name: entries[name].to_numpy() for name in entries.column_names}
    labels = [column for name, column in columns.items() if name not in values]
    order = np.lexsort(labels[::-1])
    is_start = np.ones(len(order), bool)
    is_start[1:] = np.any([column[order[1:]] != column[order[:-1]] for column in labels], axis=0)
    starts = np.flatnonzero(is_start)
    sums = {name: np.add.reduceat(columns[name][order], starts) for name in values}
    is_kept = np.any([abs(total) > ROUNDING for total in sums.values()], axis=0)
    firsts = order[starts[is_kept]]
    return pa.table(
        {n: sums[n][is_kept] if n in sums else column[firsts] for n, column in columns.items()}
    )


def newest_only(entries: pa.Table) -> pa.Table:
    """Keep the first entry of each key."""
    return entries.take(np.unique(entries[KEY].to_numpy(), return_index=True)[1])
