"""Reads delimited text by RFC 4180, strictly: a stray quote must not swallow the rows after it."""

import codecs
import csv
import gzip
import io
import itertools
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gace_core import storage
from gace_core.config import header_key
from gace_core.errors import InputError
from gace_core.ingest.headers import locate
from gace_core.ingest.rows import RawBatch

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
MAX_LINE_LENGTH = 1_000_000
BATCH_ROWS = 50_000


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
        with _lines(self.path, self.encoding) as lines:
            rows = self._rows(itertools.islice(lines, self.header_line, None))
            while chunk := list(itertools.islice(rows, BATCH_ROWS)):
                yield self._batch(chunk)

    def _rows(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        reader = _reader(lines, self.separator, strict=True)
        line = self.header_line + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)) and cells != self.header:
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path} line {line}: broken quoting ({error}). A field that starts with a "
                'quote must end with one, and a quote inside it is written twice: "".'
            ) from None

    def _batch(self, chunk: list[tuple[int, list[str]]]) -> RawBatch:
        width = max(index for index, name in enumerate(self.header) if name.strip()) + 1
        rows, misaligned = [], {}
        for position, (_, cells) in enumerate(chunk):
            if len(cells) < width or any(map(str.strip, cells[len(self.header) :])):
                cause = f"{len(cells)} fields where the header has {width}"
                misaligned[position] = (cause, cells)
            rows.append([""] * width if position in misaligned else cells)
        columns = {
            name: pa.array([cells[index] for cells in rows], pa.string())
            for name, index in self.positions.items()
        }
        return RawBatch(columns, np.array([line for line, _ in chunk]), misaligned)


def csv_pieces(path: str, wanted: Sequence[str], encoding: str) -> list[CsvPiece]:
    """The header is the first line that, under some separator, names the configured columns."""
    with _lines(path, encoding) as lines:
        top = list(itertools.islice(lines, HEADER_WITHIN_LINES))
        if not any(map(str.strip, top)) and not any(map(str.strip, lines)):
            return []
    keys = set(map(header_key, wanted))
    candidates: list[tuple[int, str, list[str]]] = [
        (number, separator, next(_reader([line], separator, strict=False), []))
        for number, line in enumerate(top, start=1)
        for separator in SEPARATORS
    ]

    def fit(candidate: tuple[int, str, list[str]]) -> tuple[int, bool, int]:
        number, _, cells = candidate
        return len(keys & set(map(header_key, cells))), len(cells) > 1, -number

    number, separator, header = max(candidates, key=fit)
    return [CsvPiece(path, encoding, separator, number, header, locate(wanted, header, path))]


def _reader(lines: Any, separator: str, strict: bool) -> Any:
    csv.field_size_limit(MAX_LINE_LENGTH)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


@contextmanager
def _lines(path: str, encoding: str) -> Iterator[Iterator[str]]:
    def bounded(text: io.TextIOWrapper) -> Iterator[str]:
        while line := text.readline(MAX_LINE_LENGTH):
            if len(line) == MAX_LINE_LENGTH:
                raise InputError(f"{path}: a line reaches the limit of {len(line):,} characters")
            if "\0" in line:
                raise UnicodeError("it holds zero bytes")
            yield line

    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    try:
        with storage.open_bytes(path) as raw:
            content: Any = gzip.GzipFile(fileobj=raw) if path.lower().endswith(".gz") else raw
            yield bounded(io.TextIOWrapper(content, codec, newline=""))
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or set `encoding` for "
            "this input, such as cp1252, gbk or utf-16."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
