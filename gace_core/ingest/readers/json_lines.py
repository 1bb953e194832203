"""Reads JSON Lines. Numbers stay as they were typed, so that a long id keeps its digits."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from gace_core.config import header_key
from gace_core.errors import InputError
from gace_core.ingest.headers import locate
from gace_core.ingest.rows import RawBatch
from gace_core.ingest.text_files import BATCH_ROWS, lines_of

# An export may leave out the keys whose value is null.
KEYS_WITHIN_LINES = 10_000

_decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_key = lru_cache(maxsize=4096)(header_key)


@dataclass(frozen=True)
class JsonPiece:
    path: str
    encoding: str
    own_names: dict[str, str]

    def batches(self) -> Iterator[RawBatch]:
        with lines_of(self.path, self.encoding) as lines:
            filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
            while chunk := list(itertools.islice(filled, BATCH_ROWS)):
                yield self._batch(chunk)

    def _batch(self, chunk: list[tuple[int, str]]) -> RawBatch:
        records, misaligned = [], {}
        for position, (_, line) in enumerate(chunk):
            record = _record(line)
            if record is None:
                misaligned[position] = ("not one JSON object", [line.strip()])
            records.append(
                {_key(name): cell for name, cell in (record or {}).items()} | (record or {})
            )
        columns = {
            name: pa.array([row.get(own, row.get(_key(own))) for row in records], pa.string())
            for name, own in self.own_names.items()
        }
        return RawBatch(columns, np.array([number for number, _ in chunk]), misaligned)


def json_header(path: str, encoding: str) -> list[str]:
    with lines_of(path, encoding) as lines:
        top = list(itertools.islice(filter(str.strip, lines), KEYS_WITHIN_LINES))
    names = dict.fromkeys(name for line in top for name in _record(line) or {})
    if top and (not names or top[0].strip() == "{" or top[0].lstrip().startswith("[")):
        raise InputError(f"{path} is not JSON Lines, which has one whole object on each line")
    return list(names)


def json_pieces(path: str, wanted: Sequence[str], encoding: str) -> list[JsonPiece]:
    if not (header := json_header(path, encoding)):
        return []
    own_names = {name: header[at] for name, at in locate(wanted, header, path).items()}
    return [JsonPiece(path, encoding, own_names)]


def _record(line: str) -> dict[str, str | None] | None:
    try:
        record = _decoder.decode(line)
        return dict(_cells(record, "")) if isinstance(record, dict) else None
    except (ValueError, RecursionError):
        return None


def _cells(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    """A nested object's keys are named as in `user.id`."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{name}.")
        else:
            yield prefix + name, _text(value)


def _text(value: Any) -> str | None:
    if isinstance(value, list):
        return ", ".join(filter(None, map(_text, value)))
    if isinstance(value, str):
        # JSON can spell half of a surrogate pair, which is no text.
        return value if value.isascii() else value.encode(errors="replace").decode()
    return None if value is None else json.dumps(value)
