"""Reads a warehouse's Delta tables without Spark."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from gace_core import storage


@dataclass(frozen=True)
class Snapshot:
    files: tuple[str, ...]
    sizes: tuple[int, ...]
    """Each file's bytes."""
    schema: str
    """As JSON."""
    is_plain: bool
    """Its files hold its rows as they are: no deletion vectors, column mapping or prefixes."""

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def of_files(self, paths: Iterable[str]) -> Self:
        """Return it with only these files, which may also be former ones of the table."""
        files, known = tuple(sorted(paths)), dict(zip(self.files, self.sizes, strict=True))
        sizes = tuple(known.get(file) or storage.size(file) for file in files)
        return replace(self, files=files, sizes=sizes)


def open_table(table: str, version: int | None = None) -> DeltaTable:
    options = _s3_options(table) if storage.is_remote(table) else None
    return DeltaTable(table, version, storage_options=options)


def snapshot_of(table: str, version: int | None = None) -> Snapshot:
    return _snapshot(table, open_table(table, version))


def row_count(table: str) -> int:
    """Return it as the table's log has it, without reading a file."""
    counts = open_table(table).get_add_actions().column("num_records").to_pylist()
    return sum(filter(None, counts))


def _snapshot(table: str, opened: DeltaTable) -> Snapshot:
    added = opened.get_add_actions()
    paths, sizes = (added.column(name).to_pylist() for name in ("path", "size_bytes"))
    by_file = dict(sorted(zip((f"{table}/{unquote(path)}" for path in paths), sizes, strict=True)))
    has_folders = not opened.metadata().partition_columns or all("=" in path for path in paths)
    is_plain = has_folders and opened.protocol().min_reader_version == 1
    return Snapshot(tuple(by_file), tuple(by_file.values()), opened.schema().to_json(), is_plain)


def read_batches(
    table: str, columns: Sequence[str], version: int | None = None
) -> Iterator[pa.RecordBatch]:
    """Give those of the columns that it has."""
    opened = open_table(table, version)
    if not (snapshot := _snapshot(table, opened)).is_plain:
        yield from _queried(opened, columns)
        return
    for path in snapshot.files:
        with storage.open_parquet(path) as file:
            yield from file.iter_batches(
                columns=[c for c in columns if c in file.schema_arrow.names]
            )


def _queried(opened: DeltaTable, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The query engine of delta-rs is slower to start, but leaves out the rows marked deleted."""
    schema = pa.schema(opened.schema().to_arrow())
    wanted = pa.schema([schema.field(name) for name in columns if name in schema.names])
    listed = ", ".join('"' + name.replace('"', '""') + '"' for name in wanted.names)
    for batch in QueryBuilder().register("rows", opened).execute(f'SELECT {listed} FROM "rows"'):
        # It gives text as views, which earlier releases of pyarrow cannot take.
        cells = [pa.array(batch[field.name].cast(field.type)) for field in wanted]
        yield pa.RecordBatch.from_arrays(cells, schema=wanted)


def as_frame(batches: Iterable[pa.RecordBatch]) -> pd.DataFrame:
    """A file that is older than one of its table's columns lacks it, and gets nulls."""
    tables = [pa.Table.from_batches([batch]) for batch in batches]
    return pa.concat_tables(tables, promote_options="default").to_pandas()


def label_of(table: str, column: str) -> str | None:
    """Return the value of a column that is the same in all rows, if the table has any."""
    batches = read_batches(table, [column]) if storage.exists(f"{table}/_delta_log") else []
    return next((batch[column][0].as_py() for batch in batches if len(batch)), None)


def _s3_options(table: str) -> dict[str, str]:
    """Return what s3fs finds, so that both reach the same bucket. delta-rs follows no redirect."""
    import botocore.session

    session = botocore.session.get_session()
    keys = (credentials := session.get_credentials()) and credentials.get_frozen_credentials()
    options = {
        "aws_access_key_id": keys and keys.access_key,
        "aws_secret_access_key": keys and keys.secret_key,
        "aws_session_token": keys and keys.token,
        "aws_region": storage.bucket_region(table.removeprefix(storage.S3).partition("/")[0]),
        "aws_endpoint_url": storage.s3_endpoint(),
        "aws_allow_http": "true",
    }
    return {name: value for name, value in options.items() if value}
