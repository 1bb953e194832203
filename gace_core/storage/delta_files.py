"""Reads a warehouse's Delta tables without Spark."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from deltalake import DeltaTable

from gace_core import storage


@dataclass(frozen=True)
class Snapshot:
    files: list[str]
    schema: str
    """As JSON."""
    is_plain: bool
    """Its files hold its rows as they are, with no deletion vectors and no column mapping."""


def snapshot_of(table: str, version: int | None = None) -> Snapshot:
    options = _s3_options() if storage.is_remote(table) else None
    opened = DeltaTable(table, version, storage_options=options)
    paths = opened.get_add_actions().column("path").to_pylist()
    files = sorted(f"{table}/{unquote(path)}" for path in paths)
    return Snapshot(files, opened.schema().to_json(), opened.protocol().min_reader_version == 1)


def read_batches(
    table: str, columns: Sequence[str], version: int | None = None
) -> Iterator[pa.RecordBatch]:
    """With those of the columns that it has."""
    for path in snapshot_of(table, version).files:
        with storage.open_parquet(path) as file:
            yield from file.iter_batches(
                columns=[c for c in columns if c in file.schema_arrow.names]
            )


def as_frame(batches: Iterable[pa.RecordBatch]) -> pd.DataFrame:
    """A file that is older than one of its table's columns lacks it, and gets nulls."""
    tables = [pa.Table.from_batches([batch]) for batch in batches]
    return pa.concat_tables(tables, promote_options="default").to_pandas()


def label_of(table: str, column: str) -> str | None:
    """Return the value of a column that is the same in all rows, if the table has any."""
    batches = read_batches(table, [column]) if storage.exists(f"{table}/_delta_log") else []
    return next((batch[column][0].as_py() for batch in batches if len(batch)), None)


def _s3_options() -> dict[str, str]:
    """The credentials and region that s3fs finds, so that both reach the same bucket."""
    import botocore.session

    session = botocore.session.get_session()
    keys = (found := session.get_credentials()) and found.get_frozen_credentials()
    options = {
        "aws_access_key_id": keys and keys.access_key,
        "aws_secret_access_key": keys and keys.secret_key,
        "aws_session_token": keys and keys.token,
        "aws_region": storage.s3_region(),
        "aws_endpoint_url": storage.s3_endpoint(),
        "aws_allow_http": "true",
    }
    return {name: value for name, value in options.items() if value}
