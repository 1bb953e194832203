"""JSON Lines. Numbers stay as they were typed, so that the ids 1.1 and 1.10 stay apart."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gace_core.config.inputs import header_key
from gace_core.errors import InputError
from gace_core.readers.batches import RawBatch
from gace_core.readers.text import Span, TextFile

# An export may leave out the keys whose value is null.
KEYS_WITHIN_LINES = 10_000
NO_KEYS: dict[str, Any] = {}

_decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


@dataclass(frozen=True)
class JsonLinesFile:
    file: TextFile
    header: list[str]

    @classmethod
    def of(cls, file: TextFile) -> Self:
        top = [line.strip() for line in file.top(KEYS_WITHIN_LINES) if line.strip()]
        header = list(dict.fromkeys(name for line in top for name in _names(_record(line) or {})))
        if top and (not header or top[0] == "{" or top[0].startswith("[")):
            raise InputError(
                f"{file.path} is not JSON Lines, which has one whole object on each line"
            )
        return cls(file, header)

    def parts(self) -> list[Span]:
        return self.file.spans(self.file.blocks(Span()))

    def batches(self, positions: Mapping[str, int], span: Span | None) -> Iterator[RawBatch]:
        own_names = {name: self.header[position] for name, position in positions.items()}
        wanted = set(map(header_key, own_names.values()))
        for block in self.file.blocks(span or Span()):
            lines = {at: line for at, line in enumerate(block.lines(), block.line) if line.strip()}
            records = list(map(_record, lines.values()))
            misaligned = {
                row: ("not one JSON object", [line.strip()])
                for row, line in enumerate(lines.values())
                if records[row] is None
            }
            found = _columns([record or NO_KEYS for record in records], wanted)
            columns = {name: _column(found, own, len(lines)) for name, own in own_names.items()}
            yield RawBatch(columns, np.array(list(lines), int), misaligned, block.open_line)


def _column(found: dict[str, list[Any]], name: str, size: int) -> pa.Array:
    """A line may spell the key in another letter case."""
    cells = found.get(name, [NO_KEYS] * size)
    for other in found:
        if other != name and header_key(other) == header_key(name):
            pairs = zip(cells, found[other], strict=True)
            cells = [second if first is NO_KEYS else first for first, second in pairs]
    try:
        return pa.array(cells, pa.string())
    except (pa.ArrowException, UnicodeError):
        texts = [None if isinstance(cell, dict) else _text(cell) for cell in cells]
        return pa.array(texts, pa.string())


def _record(line: str) -> dict[str, Any] | None:
    try:
        record = _decoder.decode(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _names(record: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """A nested key is named as in `user.id`."""
    for key, value in record.items():
        yield from _names(value, f"{prefix}{key}.") if isinstance(value, dict) else [prefix + key]


def _columns(
    records: Sequence[dict[str, Any]], wanted: set[str], prefix: str = ""
) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(chain.from_iterable(records)):
        name = prefix + key
        if header_key(name) in wanted:
            columns[name] = [record.get(key, NO_KEYS) for record in records]
        if any(own.startswith(f"{header_key(name)}.") for own in wanted):
            inner = (record.get(key) for record in records)
            nested = [value if isinstance(value, dict) else NO_KEYS for value in inner]
            columns |= _columns(nested, wanted, f"{name}.")
    return columns


def _text(value: Any) -> str | None:
    if isinstance(value, list):
        return ", ".join(filter(None, map(_text, value)))
    if isinstance(value, str):
        # JSON can spell half of a surrogate pair, which is no text.
        return value.encode(errors="replace").decode()
    return None if value is None else json.dumps(value)
