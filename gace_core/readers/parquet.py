"""Parquet, read file by file, so that files may differ in their column types."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gace_core.errors import InputError
from gace_core.readers.batches import RawBatch
from gace_core.readers.zipped import open_unzipped

PART_ROWS = 1_000_000
BATCH_ROWS = 100_000
BATCH_BYTES = 32 * 2**20
# Equal values take no room until they are read, so a file's first rows show how large rows are.
PROBE_ROWS = 64
ARROW_SCHEMA = b"ARROW:schema"


@dataclass(frozen=True)
class ParquetFile:
    path: str
    header: list[str]
    """Empty for a file without rows."""
    group_rows: list[int]

    @classmethod
    def of(cls, path: str) -> Self:
        with _opened(path) as file:
            sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
            names = flattened(file.schema_arrow.empty_table()).column_names
        return cls(path, names if sum(sizes) else [], sizes)

    def parts(self) -> list[list[int]]:
        part_of = (np.cumsum(self.group_rows) - self.group_rows) // PART_ROWS
        return [np.flatnonzero(part_of == part).tolist() for part in np.unique(part_of)]

    def batches(self, positions: Mapping[str, int], groups: list[int] | None) -> Iterator[RawBatch]:
        groups = groups or list(range(len(self.group_rows)))
        stored = sorted({self.header[position] for position in positions.values()})
        first = sum(self.group_rows[: groups[0]]) + 1
        with _opened(self.path) as file:
            instants = _unmarked_instants(file)
            probe = next(file.iter_batches(PROBE_ROWS, groups, stored), None)
            rows = BATCH_BYTES * len(probe) // max(probe.nbytes, 1) if probe else 1
            for batch in file.iter_batches(min(max(rows, 1), BATCH_ROWS), groups, stored):
                flat = flattened(pa.Table.from_batches([batch]))
                columns = {
                    name: flat[self.header[position]].combine_chunks()
                    for name, position in positions.items()
                }
                for name, position in positions.items():
                    if self.header[position] in instants:
                        columns[name] = columns[name].cast(pa.timestamp("us", "UTC"))
                yield RawBatch(columns, np.arange(first, first + len(batch)))
                first += len(batch)


def _unmarked_instants(file: pq.ParquetFile) -> set[str]:
    """Return the INT96 columns that hold instants in UTC, as those of Spark and Hive do.

    That type names no zone. Impala writes clock times in it, and Arrow notes which it has written.
    """
    if (file.metadata.created_by or "").startswith("impala"):
        return set()
    names = {column.path for column in file.schema if column.physical_type == "INT96"}
    if names and (noted := (file.metadata.metadata or {}).get(ARROW_SCHEMA)):
        written = flattened(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(noted))).empty_table())
        names &= {field.name for field in written.schema if getattr(field.type, "tz", None)}
    return names & set(flattened(file.schema_arrow.empty_table()).column_names)


def flattened(table: pa.Table) -> pa.Table:
    """A struct's fields become columns, named as in `user.id`."""
    return flattened(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table


@contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    try:
        with (
            open_unzipped(path) as source,
            pq.ParquetFile(source, coerce_int96_timestamp_unit="us") as file,
        ):
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
