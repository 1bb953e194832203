"""Avro's container files, read by fastavro one block at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gace_core.errors import InputError
from gace_core.readers.batches import RawBatch, require_small_block
from gace_core.readers.records import (
    BATCH_RECORDS,
    KEYS_WITHIN_RECORDS,
    NO_KEYS,
    Record,
    columns_of_records,
    header_of_records,
    text_array,
)
from gace_core.readers.zipped import open_unzipped


@dataclass(frozen=True)
class AvroFile:
    path: str
    header: list[str]

    @classmethod
    def of(cls, path: str) -> Self:
        return cls(path, header_of_records(islice(_records(path), KEYS_WITHIN_RECORDS)))

    def parts(self) -> list[None]:
        return [None]

    def batches(self, positions: Mapping[str, int], part: None) -> Iterator[RawBatch]:
        remaining, first = _records(self.path), 1
        while records := list(islice(remaining, BATCH_RECORDS)):
            columns = columns_of_records(records, self.header, positions, _typed_array)
            yield RawBatch(columns, first + np.arange(len(records)))
            first += len(records)


def _records(path: str) -> Iterator[Record]:
    import fastavro

    first = 1
    with open_unzipped(path) as file:
        try:
            for block in fastavro.block_reader(file):
                unpacked = block.bytes_.getbuffer()  # type: ignore[attr-defined]
                require_small_block(unpacked.nbytes, path, first)
                yield from (row if isinstance(row, dict) else {"value": row} for row in block)
                first += block.num_records
        except InputError:
            raise
        # The library passes on whatever its codecs and its parser raise.
        except Exception as error:
            raise InputError(f"{path} cannot be read as Avro: {error!r}") from None


def _typed_array(cells: list[Any]) -> pa.Array:
    """A union of several types, or a UUID, becomes text."""
    cells = [None if cell is NO_KEYS else cell for cell in cells]
    try:
        return pa.array(cells)
    except (pa.ArrowException, OverflowError):
        return text_array(cells)
