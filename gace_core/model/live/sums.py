"""Sums that decay with time, by key. They add up over rows, machines and refreshes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array

from gace_core import storage
from gace_core.model.arrays import record_batch, to_numpy

# Impressions, clicks, and the clicks that an average ad would have had.
COUNTS = 3
# A key's top bits say which part of a layer holds it.
PART_SHIFT = np.uint64(48)
NOT_SEEN = np.iinfo(np.int64).max


def decayed(values: np.ndarray, elapsed: np.ndarray, half_lives: np.ndarray) -> np.ndarray:
    """[entries, half-lives × counts], after so many microseconds. One time may stand for all."""
    if min(half_lives.tolist()) == np.inf:
        return values
    shares = np.exp2(-elapsed[:, None] / half_lives).astype(values.dtype, copy=False)
    factors = shares.repeat(values.shape[1] // len(half_lives), axis=1)
    return np.multiply(values, factors, out=factors if len(factors) == len(values) else None)


def last_before(
    keys: np.ndarray, times: np.ndarray, wanted: np.ndarray, cutoffs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find where each wanted key starts, and ends before a cutoff, in sorted entries."""
    starts = np.searchsorted(keys, wanted)
    if not len(keys):
        return starts, starts
    # Most keys have one entry, and need no second search.
    low, high = starts.copy(), starts + (keys.take(starts, mode="clip") == wanted)
    several = keys.take(high, mode="clip") == wanted
    high[several] = np.searchsorted(keys, wanted[several], "right")
    while len(open_ := np.flatnonzero(low < high)):
        middle = (low[open_] + high[open_]) // 2
        is_before = times[middle] < cutoffs[open_]
        low[open_[is_before]], high[open_[~is_before]] = middle[is_before] + 1, middle[~is_before]
    return starts, low


def _differs_from_last(ordered: np.ndarray) -> np.ndarray:
    differs = np.ones(len(ordered), bool)
    differs[1:] = ordered[1:] != ordered[:-1]
    return differs


@dataclass(frozen=True)
class Sums:
    """Entries in the order of `key` and `at`."""

    key: np.ndarray
    at: np.ndarray
    """The cutoff from which an entry counts, and to which its values have decayed."""
    first: np.ndarray
    """The time of its first impression."""
    values: np.ndarray  # [entries, half-lives × counts]

    @classmethod
    def added(cls, parts: Sequence[Self]) -> Self:
        """One entry for each key and cutoff, from entries in any order."""
        key, at, first, values = (
            np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])
        )
        return cls.of_rows(key, np.arange(len(key)), at, first, values)

    @classmethod
    def of_rows(
        cls, key: np.ndarray, row: np.ndarray, at: np.ndarray, first: np.ndarray, values: np.ndarray
    ) -> Self:
        """Each `key` gets what the last three hold in its `row`."""
        order = np.argsort(key)
        key, row = key[order], row[order]
        is_start = _differs_from_last(key)
        step, cutoffs = pd.factorize(at, sort=True)
        if len(cutoffs) > 1:
            # These are nearly in order already, which the stable sort makes use of.
            codes = is_start.cumsum() * len(cutoffs) + step[row]
            order = np.argsort(codes, kind="stable")
            row, is_start = row[order], _differs_from_last(codes[order])
        starts = np.flatnonzero(is_start)
        members = csr_array(
            (np.ones(len(row), values.dtype), row, np.r_[starts, len(row)]), (len(starts), len(at))
        )
        firsts = np.minimum.reduceat(first[row], starts)
        return cls(key[starts], at[row[starts]], firsts, members @ values)

    def __len__(self) -> int:
        return len(self.key)

    def take(self, entries: np.ndarray | slice) -> Self:
        return type(self)(*(column[entries] for column in vars(self).values()))

    def decayed_to(self, cutoff: int, half_lives: np.ndarray) -> Self:
        values = decayed(self.values, cutoff - self.at, half_lives)
        return type(self)(self.key, np.full_like(self.at, cutoff), self.first, values)

    def running(self, half_lives: np.ndarray) -> Self:
        """Each entry with all earlier ones of its key added, in passes that double their reach."""
        values = self.values.copy()
        first = self.first.copy()
        reach = 1
        later = np.arange(len(self))
        while len(later := later[later >= reach]):
            later = later[self.key[later] == self.key[later - reach]]
            earlier, reach = later - reach, 2 * reach
            values[later] += decayed(values[earlier], self.at[later] - self.at[earlier], half_lives)
            first[later] = np.minimum(first[later], first[earlier])
        return type(self)(self.key, self.at, first, values)

    def read(
        self, keys: np.ndarray, cutoffs: np.ndarray, half_lives: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which of the keys have an entry at their cutoff, and its values and `first`.

        One cutoff may stand for all.
        """
        cutoffs = np.broadcast_to(cutoffs, keys.shape)
        # In order, the searches find most of what they read in the cache.
        order = np.argsort(keys)
        starts, ends = last_before(self.key, self.at, keys[order], cutoffs[order] + 1)
        present, entries = order[ends > starts], ends[ends > starts] - 1
        values = decayed(self.values[entries], cutoffs[present] - self.at[entries], half_lives)
        return present, values, self.first[entries]

    def read_once(
        self, keys: np.ndarray, cutoffs: np.ndarray, half_lives: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Do as `read`, where all entries have one cutoff and no wanted one is before it."""
        entries = self.key.searchsorted(keys)
        (present,) = (self.key.take(entries, mode="clip") == keys).nonzero()
        entries = entries[present]
        values = self.values.take(entries, axis=0)
        elapsed = (cutoffs if len(cutoffs) == 1 else cutoffs[present]) - self.at[0]
        if len(present) and np.count_nonzero(elapsed):
            values = decayed(values, elapsed, half_lives)
        return present, values, self.first[entries]

    def in_parts(self, parts: int) -> Iterator[Self]:
        """Yield the entries of each part of a layer, also of the empty ones."""
        places = places_by_part(self.key, parts)
        return (self.take(places.get(part, slice(0))) for part in range(parts))

    def to_batch(self) -> pa.RecordBatch:
        return record_batch(vars(self) | {"values": self.values.astype(np.float32, copy=False)})

    @classmethod
    def of(cls, stored: pa.RecordBatch) -> Self:
        """Take the sums of `to_batch` without copying them."""
        return cls(*map(to_numpy, stored.columns))


def places_by_part(keys: np.ndarray, parts: int) -> dict[int, np.ndarray]:
    """Return the places of the keys for each part of a layer that holds any."""
    part = ((keys >> PART_SHIFT).astype(np.int64) % parts).astype(np.uint16)
    # All keys of one user lie in one part.
    if len(part) and not np.count_nonzero(part != part[0]):
        return {int(part[0]): np.arange(len(part))}
    order, sizes = np.argsort(part, kind="stable"), np.bincount(part)
    bounds = [0, *sizes.cumsum().tolist()]
    return {at: order[bounds[at] : bounds[at + 1]] for at in np.flatnonzero(sizes).tolist()}


@dataclass(frozen=True)
class Layer:
    """Sums in a folder of memory-mapped files, which never change."""

    folder: str
    parts: int
    is_of_one_refresh: bool = False

    def path(self, part: int) -> str:
        return f"{self.folder}/{part}.arrow"

    @cached_property
    def mapped(self) -> dict[int, Sums]:
        names = set(storage.names_in(self.folder))
        present = (part for part in range(self.parts) if f"{part}.arrow" in names)
        return {part: mapped_sums(self.path(part)) for part in present}

    def read(
        self, keys: np.ndarray, cutoffs: np.ndarray, half_lives: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Read the keys from their parts, as `Sums.read` does from one."""
        read = Sums.read_once if self.is_of_one_refresh else Sums.read
        if self.parts == len(self.mapped) == 1:
            return read(self.mapped[0], keys, cutoffs, half_lives)
        by_part = []
        for number, asked in places_by_part(keys, self.parts).items():
            if sums := self.mapped.get(number):
                own_cutoffs = cutoffs if len(cutoffs) == 1 else cutoffs[asked]
                rows, values, first = read(sums, keys[asked], own_cutoffs, half_lives)
                by_part.append((asked[rows], values, first))
        if len(by_part) == 1:
            return by_part[0]
        if not by_part:
            return np.empty(0, int), np.empty((0, 1)), np.empty(0, int)
        rows, values, first = map(np.concatenate, zip(*by_part, strict=True))
        return rows, values, first


def looked_up(
    stores: Sequence[Layer | Sums],
    keys: np.ndarray,
    cutoffs: np.ndarray,
    half_lives: np.ndarray,
    width: int,
    first: np.ndarray | None = None,
) -> np.ndarray:
    """Return [keys, width]: the sums over all stores. One cutoff may stand for all.

    Each key's number in `first` is lowered to the time of its first impression.
    """
    values = np.zeros((len(keys), width), np.float32)
    # NumPy places whole rows several times faster if it takes each for one item.
    whole_row = _item_of(values.itemsize * width)
    # In order, the searches take half the time. Those for several cutoffs do their own sorting.
    order = keys.argsort() if len(cutoffs) == 1 < len(keys) else np.arange(len(keys))
    keys, is_blank = keys[order], True
    for store in stores:
        present, sums, firsts = store.read(keys, cutoffs, half_lives)
        if not len(present):
            continue
        present = order[present]
        if not is_blank:
            sums = values.take(present, axis=0) + sums
        rows = np.ascontiguousarray(sums, np.float32)
        values.view(whole_row)[:, 0][present] = rows.view(whole_row)[:, 0]
        is_blank = False
        if first is not None:
            first[present] = np.minimum(first[present], firsts)
    return values


@cache
def _item_of(size: int) -> np.dtype:
    return np.dtype((np.void, size))


def keys_near(stores: Sequence[Layer | Sums], key: np.uint64) -> np.ndarray:
    """Return the stored keys that have the top bits of this one, as all keys of its user do."""
    lowest, near = key >> PART_SHIFT << PART_SHIFT, [np.empty(0, np.uint64)]
    highest = lowest | ((np.uint64(1) << PART_SHIFT) - np.uint64(1))
    for store in stores:
        part = int(key >> PART_SHIFT)
        sums = store.mapped.get(part % store.parts) if isinstance(store, Layer) else store
        if sums:
            start = sums.key.searchsorted(lowest)
            near.append(sums.key[start : sums.key.searchsorted(highest, "right")])
    return np.concatenate(near)


def mapped_sums(path: str) -> Sums:
    """The mapping outlives the file."""
    with storage.local_copy(path) as file:
        return Sums.of(pa.ipc.open_file(pa.memory_map(str(file))).get_batch(0))
