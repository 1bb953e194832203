"""Reads Parquet file by file, so that files may differ in their column types."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from gace_core import storage
from gace_core.config import header_key
from gace_core.errors import InputError
from gace_core.ingest.headers import locate
from gace_core.ingest.rows import RawBatch

PIECE_ROWS = 2_000_000
BATCH_ROWS = 100_000


@dataclass(frozen=True)
class ParquetPiece:
    path: str
    row_groups: list[int]
    rows_before: int
    own_names: dict[str, str]
    partition: dict[str, str]

    def batches(self) -> Iterator[RawBatch]:
        stored = sorted(set(self.own_names.values()) - set(self.partition))
        first = self.rows_before + 1
        with _naming(self.path), storage.open_parquet(self.path) as file:
            for batch in file.iter_batches(BATCH_ROWS, self.row_groups, stored):
                cells = {own: pa.repeat(text, len(batch)) for own, text in self.partition.items()}
                cells |= {own: batch.column(own) for own in stored}
                columns = {name: cells[own] for name, own in self.own_names.items()}
                yield RawBatch(columns, np.arange(first, first + len(batch)))
                first += len(batch)


def partition_values(path: str, wanted: Sequence[str] | None = None) -> dict[str, str]:
    """The columns, or the wanted ones, that folders such as `page=home` stand for."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        name: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
        for name, equals, value in folders
        if equals and (wanted is None or header_key(name) in map(header_key, wanted))
    }


def parquet_header(path: str) -> list[str]:
    with _naming(path), storage.open_parquet(path) as file:
        return list(dict.fromkeys([*file.schema_arrow.names, *partition_values(path)]))


def parquet_pieces(path: str, wanted: Sequence[str]) -> list[ParquetPiece]:
    with _naming(path), storage.open_parquet(path) as file:
        stored = file.schema_arrow.names
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    if not sum(sizes):
        return []
    partition = {k: v for k, v in partition_values(path, wanted).items() if k not in stored}
    header = [*stored, *partition]
    own_names = {name: header[index] for name, index in locate(wanted, header, path).items()}
    pieces: list[ParquetPiece] = []
    rows = 0
    for group, size in enumerate(sizes):
        if not pieces or rows - pieces[-1].rows_before >= PIECE_ROWS:
            pieces.append(ParquetPiece(path, [], rows, own_names, partition))
        pieces[-1].row_groups.append(group)
        rows += size
    return pieces


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
