"""Plain Parquet in Spark. It would look for a path without a scheme on `fs.defaultFS`."""

import json
import shutil
import weakref

import pyarrow as pa
import pyarrow.dataset
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from gace_core import storage
from gace_core.spark.engines import is_embedded
from gace_core.spark.local_files import downloaded, local_data_files, local_table, new_folder
from gace_core.spark.local_rows import local_rows, shielded
from gace_core.storage.delta_files import Snapshot

# The embedded engine reads one file faster than many, so it gets a copy of fewer bytes than this.
MOST_COPIED_BYTES = 2**20


def read_parquet(
    spark: SparkSession, *paths: str, schema: StructType | str | None = None
) -> DataFrame:
    if schema and is_embedded(spark) and not paths:  # That engine needs at least one path.
        return local_rows(spark, [], schema)
    if not is_embedded(spark):
        reader = spark.read.schema(schema) if schema else spark.read
        return reader.parquet(*map(storage.url, paths))
    reader = spark.read.schema(_without_metadata(schema)) if schema else spark.read
    if not any(map(storage.is_remote, paths)):
        return shielded(reader.parquet(*map(storage.url, paths)))
    folder = new_folder()
    copies = [downloaded(path, f"{folder}/{number}") for number, path in enumerate(paths)]
    return _removing_at_last(folder, read_parquet(spark, *copies, schema=schema))


def _removing_at_last(folder: str, rows: DataFrame) -> DataFrame:
    """Return the rows. The folder goes once no query can read them."""
    weakref.finalize(rows._plan, shutil.rmtree, folder, ignore_errors=True)
    return rows


def _without_metadata(schema: StructType | str) -> str:
    """The embedded engine cannot group a union of which only one part notes metadata, even none."""
    if isinstance(schema, str):
        return schema

    def plain(entries: dict[str, object]) -> dict[str, object]:
        return {key: value for key, value in entries.items() if key != "metadata"}

    return json.dumps(json.loads(schema.json(), object_hook=plain))


def read_snapshot(spark: SparkSession, table: str, snapshot: Snapshot) -> DataFrame:
    """Read the files of a plain Delta table. The folders below it name partitions."""
    schema = StructType.fromJson(json.loads(snapshot.schema))
    if not snapshot.files:
        return read_parquet(spark, schema=schema)
    if not is_embedded(spark):
        reader = spark.read.schema(schema).option("basePath", storage.url(table))
        return reader.parquet(*map(storage.url, snapshot.files)).select(*schema.names)
    if snapshot.size < MOST_COPIED_BYTES:
        batches = arrow_table_of(table, snapshot).combine_chunks().to_batches()
        return local_rows(spark, batches, schema)
    # That engine finds partitions only in a whole folder.
    folder = local_table(table, snapshot.files)
    rows = _removing_at_last(folder, read_parquet(spark, folder, schema=schema))
    return rows.select(*schema.names)


def arrow_table_of(table: str, snapshot: Snapshot) -> pa.Table:
    schema = to_arrow_schema(StructType.fromJson(json.loads(snapshot.schema)))
    home, files = local_data_files(table, snapshot.files)
    dataset = pyarrow.dataset.dataset(files, schema, partitioning="hive", partition_base_dir=home)
    return dataset.to_table()
