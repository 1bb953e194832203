"""Lists an input's files, and has Spark read and validate them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath

import numpy as np
import pyarrow as pa
from pydantic import BaseModel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from gace_core import storage
from gace_core.config import TABLE_PREFIX
from gace_core.errors import InputError
from gace_core.ingest.csv_files import CsvPiece, csv_header, csv_pieces
from gace_core.ingest.json_files import JsonPiece, json_header, json_pieces
from gace_core.ingest.parquet_files import (
    ParquetPiece,
    parquet_header,
    parquet_pieces,
    partition_values,
)
from gace_core.ingest.rows import RawBatch, Validator
from gace_core.ingest.tables import chosen_columns, is_table, open_table, table_checksum
from gace_core.warehouse import fingerprint, last_commit

JSON_FORMATS = {".jsonl", ".ndjson", ".json"}
OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".zip", ".avro", ".orc", ".bz2", ".zst"}


class SourceFile(BaseModel, frozen=True):
    """A file, or a whole table."""

    path: str
    marker: str
    checksum: str


def list_files(validator: Validator, known: Mapping[str, SourceFile]) -> list[SourceFile]:
    """The input's files. One whose marker is as in `known` is not read again for its checksum."""
    source = validator.source
    files = []
    try:
        for match in _matches(source.path):
            if is_table(match):
                checksum = table_checksum(match, validator.columns)
                files.append(SourceFile(path=match, marker="", checksum=checksum))
                continue
            paths = storage.files_under(match)
            files += [_identify(path, known.get(path), validator.columns) for path in paths]
    except OSError as error:
        raise InputError(f"{source.table}.path: {error}") from None
    if not files:
        raise InputError(f"{source.table}.path: no file at {source.path}")
    return sorted(set(files), key=lambda file: file.path)


def _matches(path: str) -> list[str]:
    return [path] if path.startswith(TABLE_PREFIX) else storage.matches(path)


def _identify(path: str, known: SourceFile | None, columns: Sequence[str]) -> SourceFile:
    marker = storage.change_marker(path)
    if known and known.marker == marker:
        return known
    for folder in storage.parents(path):
        if last_commit(folder):
            raise InputError(
                f"{path} is part of the Delta table {folder}, whose files include deleted rows. "
                "Give the table's folder as the path."
            )
    checksum = fingerprint(storage.checksum(path), partition_values(path, columns))
    return SourceFile(path=path, marker=marker, checksum=checksum)


def pieces_of(
    path: str, wanted: Sequence[str], encoding: str
) -> Sequence[CsvPiece | JsonPiece | ParquetPiece]:
    kind = _format_of(path)
    if kind == "parquet":
        return parquet_pieces(path, wanted)
    return (json_pieces if kind == "json" else csv_pieces)(path, wanted, encoding)


def header_of(file: str, likely: Sequence[str], encoding: str) -> list[str]:
    """A file's column names. The `likely` ones tell a CSV file's header from a title."""
    kind = _format_of(file)
    if kind == "parquet":
        return parquet_header(file)
    return json_header(file, encoding) if kind == "json" else csv_header(file, likely, encoding)[2]


def first_header(path: str, likely: Sequence[str], encoding: str) -> list[str]:
    """That of an input's first file or table, if it has one."""
    for match in _matches(path):
        if is_table(match):
            return open_table(match).columns
        for file in storage.files_under(match):
            return header_of(file, likely, encoding)
    return []


def _format_of(path: str) -> str:
    suffix = PurePath(path.lower().removesuffix(".gz")).suffix
    if suffix in OTHER_FORMATS:
        raise InputError(f"{path}: {suffix} files are not read. Export it as CSV or Parquet.")
    with storage.open_bytes(path) as file:
        if file.read(4) == b"PAR1" or suffix == ".parquet":
            return "parquet"
    return "json" if suffix in JSON_FORMATS else "csv"


def read_files(spark: SparkSession, files: Sequence[SourceFile], validator: Validator) -> DataFrame:
    """Every row of the files, usable or not, in the validator's schema."""
    tables = [file for file in files if is_table(file.path)]
    work = [
        (piece, file.checksum)
        for file in files
        if file not in tables
        for piece in pieces_of(file.path, validator.columns, validator.source.encoding)
    ]

    def validate(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in (number for batch in batches for number in batch["id"].to_pylist()):
            piece, checksum = work[number]
            yield from _checked(validator, piece.batches(), piece.path, checksum)

    tasks = max(1, min(len(work), 8 * spark.sparkContext.defaultParallelism))
    rows = spark.range(len(work), numPartitions=tasks)
    rows = rows.mapInArrow(validate, from_arrow_schema(validator.schema))
    for table in tables:
        rows = rows.unionByName(_read_table(table, validator))
    return rows


def _read_table(table: SourceFile, validator: Validator) -> DataFrame:
    def validate(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        raw = (
            RawBatch(
                dict(zip(validator.columns, batch.columns, strict=True)), np.zeros(len(batch), int)
            )
            for batch in batches
        )
        return _checked(validator, raw, table.path, table.checksum)

    rows = chosen_columns(table.path, validator.columns)
    return rows.mapInArrow(validate, from_arrow_schema(validator.schema))


def _checked(
    validator: Validator, batches: Iterator[RawBatch], path: str, checksum: str
) -> Iterator[pa.RecordBatch]:
    try:
        for batch in batches:
            yield validator.check(batch, path, checksum)
    except InputError as error:
        yield validator.refusal(error)
