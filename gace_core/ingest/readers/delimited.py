"""Reads delimited text by RFC 4180, strictly: a stray quote must not swallow the rows after it."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gace_core.config import RECBOLE_TYPE, header_key
from gace_core.errors import InputError
from gace_core.ingest.headers import locate
from gace_core.ingest.rows import RawBatch
from gace_core.ingest.text_files import BATCH_ROWS, MAX_LINE_LENGTH, lines_of

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50


@dataclass(frozen=True)
class CsvPiece:
    """A whole file: quoted line breaks mean that it cannot be cut without reading it."""

    path: str
    encoding: str
    separator: str
    header_line: int
    header: list[str]
    positions: dict[str, int]

    def batches(self) -> Iterator[RawBatch]:
        with lines_of(self.path, self.encoding) as lines:
            rows = self._rows(itertools.islice(lines, self.header_line, None))
            while batch := self._batch(itertools.islice(rows, BATCH_ROWS)):
                yield batch

    def _rows(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        # RecBole's atomic files quote nothing, so a title there may begin with a quote.
        is_atomic = all(RECBOLE_TYPE.search(name) for name in self.header)
        quoting = csv.QUOTE_NONE if is_atomic else csv.QUOTE_MINIMAL
        reader = _reader(lines, self.separator, strict=True, quoting=quoting)
        line = self.header_line + 1
        try:
            for cells in reader:
                if "".join(cells).strip() and cells != self.header:
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path} line {line}: broken quoting ({error}). A field that starts with a "
                'quote must end with one, and a quote inside it is written twice: "".'
            ) from None

    def _batch(self, rows: Iterator[tuple[int, list[str]]]) -> RawBatch | None:
        width = max(index for index, name in enumerate(self.header) if name.strip()) + 1
        # One flat list: a list for each row would keep the garbage collector busy.
        flat: list[str] = []
        numbers: list[int] = []
        misaligned = {}
        for line, cells in rows:
            if len(cells) == width:
                flat += cells
            elif len(cells) < width or "".join(cells[len(self.header) :]).strip():
                cause = f"{len(cells)} fields where the header has {width}"
                misaligned[len(numbers)] = (cause, cells)
                flat += [""] * width
            else:
                flat += cells[:width]
            numbers.append(line)
        columns = {
            name: pa.array(flat[index::width], pa.string())
            for name, index in self.positions.items()
        }
        return RawBatch(columns, np.array(numbers), misaligned) if numbers else None


def csv_pieces(path: str, wanted: Sequence[str], encoding: str) -> list[CsvPiece]:
    line, separator, header = csv_header(path, wanted, encoding)
    if not header:
        return []
    return [CsvPiece(path, encoding, separator, line, header, locate(wanted, header, path))]


def csv_header(path: str, wanted: Sequence[str], encoding: str) -> tuple[int, str, list[str]]:
    """Line, separator and names of the first line that names the most wanted columns."""
    with lines_of(path, encoding) as lines:
        top = list(itertools.islice(lines, HEADER_WITHIN_LINES))
        if not any(map(str.strip, top)) and not any(map(str.strip, lines)):
            return 0, "", []
    keys = set(map(header_key, wanted))
    candidates: list[tuple[int, str, list[str]]] = [
        (number, separator, next(_reader([line], separator), []) or [""])
        for number, line in enumerate(top, start=1)
        for separator in SEPARATORS
    ]

    def fit(candidate: tuple[int, str, list[str]]) -> tuple[int, bool, int]:
        number, _, cells = candidate
        return len(keys & set(map(header_key, cells))), len(cells) > 1, -number

    return max(candidates, key=fit)


def _reader(lines: Any, separator: str, **dialect: Any) -> Any:
    csv.field_size_limit(MAX_LINE_LENGTH)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
