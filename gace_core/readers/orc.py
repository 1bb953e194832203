"""ORC, read by Arrow a few rows at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.dataset

from gace_core.errors import InputError
from gace_core.readers.batches import RawBatch, require_small_block
from gace_core.readers.parquet import flattened
from gace_core.readers.zipped import open_unzipped

BATCH_ROWS = 10_000


@dataclass(frozen=True)
class OrcFile:
    path: str
    header: list[str]
    """Empty for a file without rows."""

    @classmethod
    def of(cls, path: str) -> Self:
        with _opened(path) as file:
            names = flattened(file.physical_schema.empty_table()).column_names
            return cls(path, names if file.count_rows() else [])

    def parts(self) -> list[None]:
        return [None]

    def batches(self, positions: Mapping[str, int], part: None) -> Iterator[RawBatch]:
        own_names, first = {name: self.header[at] for name, at in positions.items()}, 1
        with _opened(self.path) as file:
            stored = [
                field
                for field in file.physical_schema.names
                if any(f"{path}.".startswith(f"{field}.") for path in own_names.values())
            ]
            for batch in file.to_batches(
                columns=stored, batch_size=BATCH_ROWS, batch_readahead=0, use_threads=False
            ):
                require_small_block(batch.nbytes, self.path, first)
                flat = flattened(pa.Table.from_batches([batch]))
                columns = {name: flat[path].combine_chunks() for name, path in own_names.items()}
                yield RawBatch(columns, np.arange(first, first + len(batch)))
                first += len(batch)


@contextmanager
def _opened(path: str) -> Iterator[pyarrow.dataset.Fragment]:
    try:
        with open_unzipped(path) as file:
            yield pyarrow.dataset.OrcFileFormat().make_fragment(pa.PythonFile(file, "r"))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as ORC: {error}") from None
