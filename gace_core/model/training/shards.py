"""Parquet shards as a stream of batches. Over all workers, each row comes once per epoch."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from gace_core import storage
from gace_core.model.arrays import to_numpy

if TYPE_CHECKING:  # Reading a version's files needs no torch.
    from gace_core.model.training.process_group import ProcessGroup

Batch = dict[str, np.ndarray]


def shard_files(folder: str) -> list[str]:
    if storage.exists(f"{folder}/_delta_log"):
        raise ValueError(f"{folder} is a Delta table, whose files include deleted rows")
    return storage.files_under(folder)


@dataclass(frozen=True)
class Shards:
    folder: str
    columns: Sequence[str]
    reader: str = "arrow"
    keeps_order: bool = False
    """Shuffle only the row groups, not the rows in them."""

    def row_groups(self) -> list[tuple[str, int, int]]:
        """File, position and rows of each row group."""
        groups = []
        for path in shard_files(self.folder):
            with storage.open_parquet(path) as file:
                sizes = [file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)]
            groups += [(path, group, size) for group, size in enumerate(sizes) if size]
        return groups

    def rows(self) -> int:
        return sum(size for _, _, size in self.row_groups())

    def batches(
        self, process_group: "ProcessGroup", size: int, seed: int | None = None
    ) -> Iterator[Batch]:
        """This worker's rows, shuffled if there is a seed. Only the last batch may be short."""
        random = None if seed is None else np.random.default_rng([seed, process_group.rank])
        left: Batch = {}
        for chunk in self._chunks(process_group, random):
            if random and not self.keeps_order:
                order = random.permutation(rows_in(chunk))
                chunk = {name: column[order] for name, column in chunk.items()}
            if left:
                chunk = {name: np.concatenate([left[name], chunk[name]]) for name in chunk}
            whole = rows_in(chunk) // size * size
            for start in range(0, whole, size):
                yield {name: column[start : start + size] for name, column in chunk.items()}
            left = {name: column[whole:] for name, column in chunk.items()}
        if left and rows_in(left):
            yield left

    def _chunks(
        self, process_group: "ProcessGroup", random: np.random.Generator | None
    ) -> Iterator[Batch]:
        groups = self.row_groups()
        if self.reader == "petastorm":
            from gace_core.model.training.petastorm_reader import read_row_groups

            files = list(dict.fromkeys(path for path, _, _ in groups))
            yield from read_row_groups(files, len(groups), self.columns, process_group, random)
            return
        mine = groups[process_group.rank :: process_group.size]
        for position in random.permutation(len(mine)) if random else range(len(mine)):
            path, group, _ = mine[position]
            with storage.open_parquet(path) as file:
                table = file.read_row_group(group, self.columns, use_threads=False)
            yield {name: to_numpy(table[name]) for name in self.columns}


def rows_in(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def stored_batches(folder: str, columns: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
    for path in shard_files(folder):
        with storage.open_parquet(path) as file:
            yield from file.iter_batches(10_000, columns=columns)


def map_by_ad(folder: str, columns: Sequence[str], ads: int) -> Batch:
    """The rows with ad_index below `ads`, in that order."""
    return map_rows(folder, columns, ads, lambda index: index)


def map_rows(
    folder: str, columns: Sequence[str], size: int, rows_of: Callable[[np.ndarray], np.ndarray]
) -> Batch:
    """Temporary memory-mapped files of `size` rows, with each ad where `rows_of` puts its index."""
    mapped: Batch = {}
    for batch in stored_batches(folder, list({"ad_index", *columns})):
        rows = rows_of(to_numpy(batch["ad_index"]))
        for name in columns:
            values = to_numpy(batch[name])
            if name not in mapped:
                with tempfile.TemporaryFile() as file:
                    shape = (size, *values.shape[1:])
                    mapped[name] = np.asarray(np.memmap(file, values.dtype, "w+", shape=shape))
            mapped[name][rows[rows < size]] = values[rows < size]
    return mapped
