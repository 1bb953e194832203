"""Reads a warehouse's Delta tables without Spark, for the commands that only look."""

from collections.abc import Iterator, Sequence
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable

from gace_core import storage


def data_files(table: str) -> list[str]:
    """Those of its newest snapshot. gace's tables have no deletion vectors."""
    options = _s3_options() if storage.is_remote(table) else None
    actions = DeltaTable(table, storage_options=options).get_add_actions()
    return [f"{table}/{unquote(path)}" for path in actions.column("path").to_pylist()]


def read_batches(table: str, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """With those of the columns that it has."""
    for path in data_files(table):
        with storage.open_parquet(path) as file:
            yield from file.iter_batches(
                columns=[c for c in columns if c in file.schema_arrow.names]
            )


def _s3_options() -> dict[str, str]:
    """The credentials and region that s3fs finds, so that both reach the same bucket."""
    import botocore.session

    session = botocore.session.get_session()
    keys = (found := session.get_credentials()) and found.get_frozen_credentials()
    options = {
        "aws_access_key_id": keys and keys.access_key,
        "aws_secret_access_key": keys and keys.secret_key,
        "aws_session_token": keys and keys.token,
        "aws_region": session.get_config_variable("region"),
        "aws_endpoint_url": storage.s3_endpoint(),
        "aws_allow_http": "true",
    }
    return {name: value for name, value in options.items() if value}
