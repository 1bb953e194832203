"""Holds rows in a file for the embedded engine, which has no cache and no tasks of its own."""

import os
import uuid
import weakref
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from gace_core import storage
from gace_core.spark.engines import is_embedded, scratch_folder

MOST_ROWS = 2**31 - 1


def as_struct(spark: SparkSession, schema: StructType | str) -> StructType:
    return spark._parse_ddl(schema) if isinstance(schema, str) else schema  # type: ignore[return-value]


def local_rows(
    spark: SparkSession, batches: Iterable[pa.RecordBatch], schema: StructType | str
) -> DataFrame:
    """The batches' columns count by their places. The file lasts while a query may read it."""
    struct = as_struct(spark, schema).toNullable()
    path = f"{scratch_folder()}/{uuid.uuid4()}.parquet"
    # Parquet tells no two columns of one name apart.
    numbered = StructType()
    for at, field in enumerate(struct):
        numbered.add(f"c{at}", field.dataType)
    types = to_arrow_schema(numbered)
    try:
        with pq.ParquetWriter(path, types, compression="none", use_dictionary=False) as writer:
            for batch in filter(len, batches):
                writer.write(pa.Table.from_arrays(batch.columns, types.names).cast(types))
    except BaseException:
        _remove(path)
        raise
    rows = spark.read.parquet(storage.url(path))
    weakref.finalize(rows._plan, _remove, path)
    return shielded(rows).toDF(*struct.names)


def collected(rows: DataFrame) -> pa.Table:
    """Any column may hold nulls. `toArrow` would trust the engine's word that some cannot."""
    table = rows._to_table()[0]  # type: ignore[operator]
    return table.cast(to_arrow_schema(from_arrow_schema(table.schema).toNullable()))


def planned_apart(rows: DataFrame) -> DataFrame:
    """Have the embedded engine work the rows out now. On Spark, return them as they are.

    That engine fails on some queries which it would plan together with what follows them.
    """
    if not is_embedded(rows.sparkSession):
        return rows
    table = collected(rows).combine_chunks()
    return local_rows(rows.sparkSession, table.to_batches(), from_arrow_schema(table.schema))


def from_arrow(spark: SparkSession, table: pa.Table) -> DataFrame:
    """Spark Connect takes no types from a table without rows."""
    return spark.createDataFrame(table, from_arrow_schema(table.schema))


def shielded(scan: DataFrame) -> DataFrame:
    """The engine fails on a condition with a lambda if that reaches a scan. A limit stops it."""
    return scan.limit(MOST_ROWS)


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)
