"""Reads row groups with Petastorm. No other module imports it."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gace_core import storage
from gace_core.model.arrays import to_numpy
from gace_core.model.training.process_group import ProcessGroup


def read_row_groups(
    files: Sequence[str],
    row_groups: int,
    columns: Sequence[str],
    process_group: ProcessGroup,
    random: np.random.Generator | None,
) -> Iterator[dict[str, np.ndarray]]:
    # Petastorm fails if a shard is empty, so workers beyond the row groups read nothing.
    shards = min(process_group.size, row_groups)
    if process_group.rank >= shards:
        return
    # It calls parts of Arrow that warn of their deprecation, at every row group.
    warnings.filterwarnings("ignore", category=FutureWarning, module="petastorm")
    from petastorm import make_batch_reader
    from pyarrow.filesystem import S3FSWrapper

    # Petastorm works only on Arrow's old file systems, and does not wrap S3 in one itself.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        store = S3FSWrapper(storage.filesystem(files[0])) if storage.is_remote(files[0]) else None

    with make_batch_reader(
        [storage.url(file) for file in files],
        schema_fields=list(columns),
        cur_shard=process_group.rank,
        shard_count=shards,
        shuffle_row_groups=random is not None,
        seed=int(random.integers(2**31)) if random else None,
        reader_pool_type="dummy",
        filesystem=store,
    ) as reader:
        for chunk in reader:
            yield {name: _array(column) for name, column in chunk._asdict().items()}


def _array(column: np.ndarray) -> np.ndarray:
    return to_numpy(pa.array(column)) if column.dtype == object else column
