"""JSON Lines."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from gace_core.errors import InputError
from gace_core.readers.batches import RawBatch
from gace_core.readers.records import (
    KEYS_WITHIN_RECORDS,
    NO_KEYS,
    Record,
    columns_of_records,
    header_of_records,
    json_decoder,
    text_array,
)
from gace_core.readers.text import Span, TextFile


@dataclass(frozen=True)
class JsonLinesFile:
    file: TextFile
    header: list[str]

    @classmethod
    def of(cls, file: TextFile) -> Self:
        top = [line for line in file.top(KEYS_WITHIN_RECORDS) if line.strip()]
        header = header_of_records(filter(None, map(record_in, top)))
        if top and not header:
            raise InputError(
                f"{file.path} is neither one JSON document nor JSON Lines, which has one whole "
                "object on each line"
            )
        return cls(file, header)

    def parts(self) -> list[Span]:
        return self.file.spans(self.file.blocks(Span()))

    def batches(self, positions: Mapping[str, int], span: Span | None) -> Iterator[RawBatch]:
        for block in self.file.blocks(span or Span()):
            lines = {at: line for at, line in enumerate(block.lines(), block.line) if line.strip()}
            records = list(map(record_in, lines.values()))
            misaligned = {
                row: ("not one JSON object", [line.strip()])
                for row, line in enumerate(lines.values())
                if records[row] is None
            }
            columns = columns_of_records(
                [record or NO_KEYS for record in records], self.header, positions, text_array
            )
            yield RawBatch(columns, np.array(list(lines), int), misaligned, block.open_line)


def record_in(line: str) -> Record | None:
    try:
        record = json_decoder.decode(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None
