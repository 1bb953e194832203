"""Opens a file by its content, whatever its name, and cuts it into the pieces that tasks read."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from gace_core.config.inputs import ConversionsInput, Input, header_key
from gace_core.errors import InputError
from gace_core.readers import platforms
from gace_core.readers.avro import AvroFile
from gace_core.readers.batches import RawBatch
from gace_core.readers.delimited import DelimitedFile
from gace_core.readers.headers import HEADER_WITHIN_LINES, NAME_COLUMNS, locate, usual_breakdowns
from gace_core.readers.json_documents import JsonDocument, is_json_document
from gace_core.readers.json_lines import JsonLinesFile
from gace_core.readers.orc import OrcFile
from gace_core.readers.parquet import ParquetFile
from gace_core.readers.periods import end_column
from gace_core.readers.text import DECOMPRESSORS, HEAD_BYTES, TextFile, kind_of
from gace_core.readers.workbooks import Workbook
from gace_core.readers.zipped import ZIP_MARK, head_of

Reader = DelimitedFile | JsonLinesFile | JsonDocument | ParquetFile | AvroFile | OrcFile | Workbook
# From the first line, or from the second if the first was cut.
JSON_START = re.compile(r'\s*(?:.*\n\s*)?\[?\s*\{\s*"[^"]')
JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
OTHER_DOCUMENTS = ("ods", "odt", "docx", "pptx")


@dataclass(frozen=True)
class Piece:
    reader: Reader
    positions: dict[str, int]
    constants: dict[str, str]
    """The columns that come from the names of its folders."""
    part: Any = None
    """One of the reader's parts, if not the whole file."""
    path: str = ""

    def batches(self) -> Iterator[RawBatch]:
        """A download may repeat a column, which is one only if all its cells are the same."""
        header = self.reader.header
        twins = {
            f"{name}\0{other}": (name, other)
            for name, at in self.positions.items()
            for other in range(at + 1, len(header))
            if header[other] == header[at]
        }
        positions = self.positions | {twin: at for twin, (_, at) in twins.items()}
        for batch in self.reader.batches(positions, self.part):
            for twin, (name, _) in twins.items():
                if not batch.columns.pop(twin).equals(batch.columns[name]):
                    raise InputError(
                        f"{self.path}: several columns are named {name!r}, and differ; rename one"
                    )
            if size := len(batch.row_numbers):
                batch.columns |= {name: pa.repeat(t, size) for name, t in self.constants.items()}
                yield batch


def open_file(path: str, likely: Sequence[str], reading: Input) -> Reader:
    """The `likely` columns tell a header from a title above it."""
    head = head_of(path, HEAD_BYTES)
    kind = "arrow" if head.startswith(b"ARROW1") else kind_of(head)
    if head.startswith(b"PAR1"):
        return ParquetFile.of(path)
    if head.startswith(b"Obj\x01"):
        return AvroFile.of(path)
    # Some marks are a few letters, with which a header may begin too.
    is_binary = b"\0" in head
    if head.startswith(b"ORC") and is_binary:
        return OrcFile.of(path)
    if head.startswith(ZIP_MARK) and kind not in OTHER_DOCUMENTS:
        return Workbook.of(path, likely, reading)
    if kind and kind not in DECOMPRESSORS and is_binary:
        raise InputError(f"{path}: .{kind} files are not read. Export it as CSV or Parquet.")
    file = TextFile(path, reading.encoding)
    if is_json_document(file, likely):
        return JsonDocument.of(file, likely)
    top = "\n".join(map(str.strip, file.top(HEADER_WITHIN_LINES)))
    if JSON_START.match(top) or (JSON_NAME.search(path) and re.search(r"(?m)^\s*[{\[]", top)):
        return JsonLinesFile.of(file)
    return DelimitedFile.of(file, likely, reading.header)


def partition_values(path: str, wanted: Sequence[str] | None = None) -> dict[str, str]:
    """The columns, or the wanted ones, that folders such as `page=home` stand for."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        name: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
        for name, equals, value in folders
        if equals and (wanted is None or header_key(name) in map(header_key, wanted))
    }


def header_of(path: str, reader: Reader) -> list[str]:
    """The file's own columns, then those of its folders."""
    in_file = set(map(header_key, reader.header))
    return reader.header + [
        name for name in partition_values(path) if header_key(name) not in in_file
    ]


def _without_twins(header: list[str], reader: Reader) -> list[str]:
    """Blank a sheet's later columns of one name. A piece holds them against the first."""
    is_sheet = isinstance(reader, DelimitedFile | Workbook)
    return ["" if is_sheet and name in header[:at] else name for at, name in enumerate(header)]


def whole_file(path: str, reader: Reader, wanted: Sequence[str]) -> Piece:
    header = header_of(path, reader)
    width = len(reader.header)
    partition = partition_values(path)
    located = locate(
        wanted, _without_twins(header, reader), path, isinstance(reader, DelimitedFile)
    )
    positions = {name: at for name, at in located.items() if at < width}
    constants = {name: partition[header[at]] for name, at in located.items() if at >= width}
    return Piece(reader, positions, constants, path=path)


def columns_to_read(wanted: Sequence[str], header: Sequence[str], reading: Input) -> list[str]:
    """Return `wanted` and the columns that tell totals apart or show a wrong reading."""
    named, further = set(map(header_key, wanted)), []
    if reading.has_totals:
        end = end_column(str(reading.roles["time"]), header)
        further = [*usual_breakdowns(header), *filter(None, [end])]
    kinds = ["repeating", "ctr", "cpc", "cpm"] * reading.has_totals
    kinds += ["order_status"] * isinstance(reading, ConversionsInput)
    single = [name for name in header if header.count(name) == 1]
    further += [name for kind in kinds for name in platforms.usual(kind, single)]
    return [*wanted, *(name for name in further if header_key(name) not in named)]


def pieces_of(path: str, wanted: Sequence[str], reading: Input) -> list[Piece]:
    """The first of the `wanted` columns is an id."""
    reader = open_file(path, wanted, reading)
    if not any(map(str.strip, reader.header)):
        return []
    whole = whole_file(path, reader, columns_to_read(wanted, header_of(path, reader), reading))
    key = whole.positions.get(wanted[0])
    if isinstance(reader, DelimitedFile) and key is not None and reader.is_value(key):
        raise InputError(f"{path} has no header row, as {wanted[0]!r} is a value: {NAME_COLUMNS}")
    return [replace(whole, part=part) for part in reader.parts()]
