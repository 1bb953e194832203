"""Reads a warehouse's Delta tables without Spark."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, Self
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from gace_core import storage
from gace_core.storage.delta_commits import (
    Action,
    Commit,
    actions_of,
    commit_path,
    last_version,
    later_versions,
)

EARLIEST, LATEST = -(2**63), 2**63 - 1
# Delta's statistics cut a time off after its milliseconds.
MILLISECOND = 1000
# So many commits are read one by one. For more, Delta's checkpoint is quicker.
MOST_REPLAYED = 50


class DataFile(NamedTuple):
    path: str
    size: int
    rows: int = 0
    first: int = EARLIEST
    """No row's `time` lies before this or after `last`. Both are in microseconds."""
    last: int = LATEST

    @classmethod
    def of(
        cls, path: str, size: int, rows: int | None, first: datetime | None, last: datetime | None
    ) -> Self:
        if not (isinstance(first, datetime) and isinstance(last, datetime) and first.tzinfo):
            return cls(path, size, rows or 0)
        start, end = (round(moment.timestamp() * 1000) * MILLISECOND for moment in (first, last))
        return cls(path, size, rows or 0, start, end + MILLISECOND - 1)


@dataclass(frozen=True)
class Snapshot:
    data_files: tuple[DataFile, ...]
    """In the order of their paths."""
    schema: str
    """As JSON."""
    is_plain: bool
    """Its files hold its rows as they are: no deletion vectors, column mapping or prefixes."""

    @cached_property
    def files(self) -> tuple[str, ...]:
        return tuple(file.path for file in self.data_files)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.data_files)

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.data_files)

    @property
    def column_names(self) -> list[str]:
        return [column["name"] for column in json.loads(self.schema)["fields"]]

    @cached_property
    def has_times(self) -> bool:
        """A source's column `time` may also hold numbers or text."""
        columns = json.loads(self.schema)["fields"]
        return any((column["name"], column["type"]) == ("time", "timestamp") for column in columns)

    def where(self, is_wanted: Callable[[DataFile], object]) -> Self:
        return replace(self, data_files=tuple(filter(is_wanted, self.data_files)))

    def without(self, other: Self) -> Self:
        left_out = set(other.files)
        return self.where(lambda file: file.path not in left_out)

    def between(self, start: int, end: int | None) -> Self:
        """Return it with the files that may have a `time` from `start` until before `end`."""
        return self.where(lambda file: file.last >= start and (end is None or file.first < end))

    def of_files(self, paths: Iterable[str]) -> Self:
        """Return it with only these files, which may also be former ones of the table."""
        known = {file.path: file for file in self.data_files}
        files = (known.get(path) or DataFile(path, storage.size(path)) for path in sorted(paths))
        return replace(self, data_files=tuple(files))


# The snapshot that this process has last read of each table.
_last_read: dict[str, tuple[Commit, Snapshot]] = {}


def open_table(table: str, version: int | None = None) -> DeltaTable:
    return DeltaTable(table, version, storage_options=storage_options(table))


def storage_options(table: str) -> dict[str, str] | None:
    """Return what delta-rs needs to reach the table."""
    if not storage.is_remote(table):
        return None
    options = storage.bucket_of(table).delta_options()
    return {name: value for name, value in options.items() if value}


def snapshot_of(table: str, version: int | None = None) -> Snapshot:
    """Return a version's snapshot, by default the newest. It goes on from the last one read."""
    version = last_version(table) if version is None else version
    if version is None or not storage.exists(commit_path(table, version)):
        return _opened_snapshot(table, version)
    commit, snapshot = Commit.of(table, version), None
    if earlier := _last_read.get(table):
        snapshot = earlier[1] if earlier[0] == commit else _replayed(table, *earlier, version)
    snapshot = snapshot or _opened_snapshot(table, version)
    _last_read[table] = commit, snapshot
    return snapshot


def _opened_snapshot(table: str, version: int | None) -> Snapshot:
    opened = open_table(table, version)
    added = opened.get_add_actions(flatten=True)
    columns = [
        added.column(name).to_pylist() if name in added.schema.names else [None] * added.num_rows
        for name in ("path", "size_bytes", "num_records", "min.time", "max.time")
    ]
    files = (
        DataFile.of(f"{table}/{unquote(path)}", *facts)
        for path, *facts in zip(*columns, strict=True)
    )
    has_folders = not opened.metadata().partition_columns or all("=" in str(p) for p in columns[0])
    is_plain = has_folders and opened.protocol().min_reader_version == 1
    return Snapshot(tuple(sorted(files)), opened.schema().to_json(), is_plain)


def _replayed(table: str, earlier: Commit, snapshot: Snapshot, version: int) -> Snapshot | None:
    """Return None unless a few later commits have only added and removed files."""
    is_near = snapshot.is_plain and version - earlier.version <= MOST_REPLAYED
    if not (versions := is_near and later_versions(table, earlier, version)):
        return None
    files = {file.path: file for file in snapshot.data_files}
    for kind, action in (pair for number in versions for pair in actions_of(table, number)):
        if kind in ("metaData", "protocol"):
            return None
        if kind == "remove":
            files.pop(f"{table}/{unquote(action['path'])}", None)
        elif kind == "add":
            added = _added_file(table, action, snapshot.has_times)
            files[added.path] = added
    return replace(snapshot, data_files=tuple(sorted(files.values())))


def _added_file(table: str, action: Action, has_times: bool) -> DataFile:
    statistics = json.loads(action.get("stats") or "{}")
    ends = ((statistics.get(end) or {}).get("time") for end in ("minValues", "maxValues"))
    first, last = (datetime.fromisoformat(text) if has_times and text else None for text in ends)
    path = f"{table}/{unquote(action['path'])}"
    return DataFile.of(path, action["size"], statistics.get("numRecords"), first, last)


def read_batches(
    table: str, columns: Sequence[str], version: int | None = None
) -> Iterator[pa.RecordBatch]:
    """Give those of the columns that it has."""
    if not (snapshot := snapshot_of(table, version)).is_plain:
        yield from _queried(open_table(table, version), columns)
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
