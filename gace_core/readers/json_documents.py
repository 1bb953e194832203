"""A JSON array of rows, or an API's replies with their rows under a key such as `data`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gace_core.errors import InputError
from gace_core.readers import platforms
from gace_core.readers.batches import RawBatch
from gace_core.readers.headers import named_among
from gace_core.readers.json_lines import record_in
from gace_core.readers.records import (
    BATCH_RECORDS,
    KEYS_WITHIN_RECORDS,
    Record,
    columns_of_records,
    decoder_with,
    header_of_records,
    text_array,
)
from gace_core.readers.selectors import fields_of
from gace_core.readers.text import MAX_LINE_LENGTH, TextFile

# A document is parsed whole, which takes up to 25 times its size in memory.
MOST_CHARACTERS = 50_000_000
DEEPEST_ROWS = 4
START = re.compile(r'\s*(\[\s*(\{\s*["}]|\]\s*$)|\{\s*")')
SPACE = re.compile(r"\s*")

Keys = tuple[str, ...]


def _with_whole_date(record: Record) -> Record | str:
    """Some APIs give a date as an object of its three parts."""
    if record.keys() != {"year", "month", "day"}:
        return record
    return "{year}-{month:0>2}-{day:0>2}".format(**{key: str(part) for key, part in record.items()})


_DECODER = decoder_with(_with_whole_date)


@dataclass(frozen=True)
class JsonDocument:
    file: TextFile
    keys: Keys
    """The keys that lead from the top to the rows."""
    header: list[str]

    @classmethod
    def of(cls, file: TextFile, likely: Sequence[str]) -> Self:
        documents = _documents(file)
        keys = _keys_of_rows(documents, likely)
        return cls(file, keys, header_of_records(_rows(documents, keys)[:KEYS_WITHIN_RECORDS]))

    def parts(self) -> list[None]:
        return [None]

    def batches(self, positions: Mapping[str, int], part: None) -> Iterator[RawBatch]:
        documents = _documents(self.file)
        rows, next_page = _rows(documents, self.keys), _next_page(documents) if self.keys else None
        for start in range(0, len(rows), BATCH_RECORDS):
            records = rows[start : start + BATCH_RECORDS]
            columns = columns_of_records(records, self.header, positions, text_array)
            yield RawBatch(columns, start + 1 + np.arange(len(records)), next_page=next_page)


def is_json_document(file: TextFile, likely: Sequence[str]) -> bool:
    """Tell a document from JSON Lines, whose first line is one whole row."""
    beginning = file.beginning(MAX_LINE_LENGTH).lstrip()
    if not START.match(beginning):
        return False
    first_line, *rest = re.split(r"[\r\n]", beginning, maxsplit=1)
    if (record := record_in(first_line)) is not None:
        return bool(_keys_of_rows([record], likely))
    return not rest or first_line.startswith("[") or first_line.rstrip().endswith(tuple("[{,"))


def _documents(file: TextFile) -> list[Any]:
    """The pages of a reply may follow each other in one file."""
    text = file.beginning(MOST_CHARACTERS + 1)
    documents = []
    end = 0
    if len(text) > MOST_CHARACTERS:
        raise InputError(
            f"{file.path} is a JSON document of more than {MOST_CHARACTERS:,} characters, which is "
            "the limit. Save it as JSON Lines, with one row on each line."
        )
    try:
        while (start := SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            document, end = _DECODER.raw_decode(text, start)
            documents.append(document)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{file.path} is not valid JSON: {error}") from None
    return documents


def _next_page(documents: list[Any]) -> str | None:
    """Return the key by which the last reply points to a further one."""
    last = _rows(documents, ())[-1:]
    fields = dict(fields_of(last[0])) if last else {}
    for name in platforms.usual("next_page", fields):
        if fields[name] not in ("", "null"):
            return name
    pages, totals = (platforms.usual(kind, fields) for kind in ("page_number", "page_count"))
    is_early = pages and totals and fields[totals[0]] not in ("0", fields[pages[0]])
    return totals[0] if is_early else None


def _keys_of_rows(documents: list[Any], likely: Sequence[str]) -> Keys:
    """The rows are the objects that name the most likely columns, or else the most numerous."""

    def fit(keys: Keys) -> tuple[int, int, int]:
        rows = _rows(documents, keys)
        names = header_of_records(rows[:100])
        if named := named_among(likely, [name.rpartition(".")[2] for name in names] + names):
            return named, 0, -len(keys)
        return 0, bool(keys), len(rows)

    return max([(), *_lists_in(_rows(documents, ())[:100], ())], key=fit)


def _lists_in(records: list[Record], above: Keys) -> Iterator[Keys]:
    """Yield the keys of every list of objects. An empty one may be a reply without rows."""
    for key in dict.fromkeys(key for record in records for key in record):
        inner = _rows(records, (key,))[:100]
        is_empty_reply = key in ("data", "results") and any(
            record.get(key) == [] for record in records
        )
        if is_empty_reply or (
            inner and any(isinstance(record.get(key), list) for record in records)
        ):
            yield (*above, key)
        if len(above) + 1 < DEEPEST_ROWS:
            yield from _lists_in(inner, (*above, key))


def _rows(values: list[Any], keys: Keys) -> list[Record]:
    """Return the objects under these keys, through whatever lists lie on the way."""
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    records = [item for item in items if isinstance(item, dict)]
    if keys and keys[0] in platforms.spellings("rows_by_time"):
        # Such a row does not repeat the ad that the object around it names.
        records = [{keys[0]: _with_fields_of(record, keys[0])} for record in records]
    return _rows([record.get(keys[0]) for record in records], keys[1:]) if keys else records


def _with_fields_of(record: Record, key: str) -> list[Record]:
    around = {name: value for name, value in record.items() if name != key}
    return [around | row for row in _rows([record.get(key)], ())]
