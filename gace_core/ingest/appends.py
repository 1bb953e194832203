"""Finds and reads the rows that have been appended to a Delta table since an earlier commit."""

import json
from collections import defaultdict
from functools import reduce
from typing import Any
from urllib.parse import unquote

from deltalake.exceptions import DeltaError
from pydantic import BaseModel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from gace_core import storage
from gace_core.spark.parquet import read_parquet
from gace_core.storage.delta_commits import Commit, actions_of, later_versions
from gace_core.storage.delta_files import open_table

NO_ROWS_CHANGE = {"commitInfo", "txn", "domainMetadata"}

# Opening a table lists its whole log, and appends leave its schema as it was at the last commit.
_last_described: dict[str, tuple[Commit, str]] = {}


class Appended(BaseModel, frozen=True):
    columns: str
    """The table's schema, as JSON."""
    files: tuple[tuple[str, str], ...]
    """Each file's path, and its partition's values as JSON."""

    def rows(self, spark: SparkSession) -> DataFrame:
        schema = StructType.fromJson(json.loads(self.columns, object_hook=_without_void_fields))
        by_partition = defaultdict(list)
        for path, partition in self.files:
            by_partition[partition].append(path)

        def read(partition: str) -> DataFrame:
            values = json.loads(partition)
            stored = StructType([field for field in schema if field.name not in values])
            constants = (
                F.lit(value or None).cast(schema[name].dataType).alias(name)
                for name, value in values.items()
            )
            rows = read_parquet(spark, *by_partition[partition], schema=stored)
            return rows.select("*", *constants)

        rows = reduce(DataFrame.union, map(read, by_partition))
        fields = json.loads(self.columns)["fields"]
        voids = [F.lit(None).alias(field["name"]) for field in fields if field["type"] == "void"]
        return rows.select("*", *voids)


def _without_void_fields(part: dict[str, Any]) -> dict[str, Any]:
    """A column that has only ever been null has no type, and Parquet cannot be asked for it."""
    if part.get("type") != "struct":
        return part
    return part | {"fields": [field for field in part["fields"] if field["type"] != "void"]}


def appended_between(table: str, earlier: Commit, version: int) -> Appended | None:
    """Return None if the table has changed in any other way, or if its log no longer tells.

    A compaction changes no row, and so is passed over.
    """
    if (versions := later_versions(table, earlier, version)) is None:
        return None
    files = []
    for kind, action in (pair for number in versions for pair in actions_of(table, number)):
        if kind in NO_ROWS_CHANGE or not action.get("dataChange", True):
            continue
        if kind != "add" or action.get("deletionVector"):
            return None
        partition = json.dumps(action["partitionValues"], sort_keys=True)
        files.append((f"{table}/{unquote(action['path'])}", partition))
    commit, columns = _last_described.get(table, (None, None))
    columns = columns if commit == earlier else _columns_of(table, version)
    if columns is None or not all(storage.exists(path) for path, _ in files):
        return None
    _last_described[table] = Commit.of(table, version), columns
    return Appended(columns=columns, files=tuple(files))


def _columns_of(table: str, version: int) -> str | None:
    """Return the table's schema, unless its files name their columns otherwise."""
    try:
        opened = open_table(table, version)
    except DeltaError:  # Spark reads tables with features that delta-rs does not know.
        return None
    is_renamed = opened.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
    return None if is_renamed else opened.schema().to_json()
