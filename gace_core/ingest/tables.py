"""Inputs that Spark itself reads: Delta tables, and the tables and views of its catalogue."""

from collections.abc import Iterator, Sequence

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StructType

from gace_core import storage
from gace_core.errors import InputError
from gace_core.readers.headers import locate
from gace_core.storage import TABLE_PREFIX
from gace_core.storage.formats import fingerprint
from gace_core.warehouse.tables import last_commit


def is_table(path: str) -> bool:
    return path.startswith(TABLE_PREFIX) or last_commit(path) is not None


def open_source(spark: SparkSession, path: str, version: int | None = None) -> DataFrame:
    if not path.startswith(TABLE_PREFIX):
        return spark.read.format("delta").load(storage.url(path), versionAsOf=version)
    try:
        return spark.table(path.removeprefix(TABLE_PREFIX).strip())
    except AnalysisException as error:
        raise InputError(f"{path}: {str(error).strip().splitlines()[0]}") from None


def chosen_columns(rows: DataFrame, path: str, wanted: Sequence[str]) -> DataFrame:
    """The wanted columns in their order, under names that need no quoting."""
    names, columns = zip(*_flattened(rows), strict=True)
    positions = locate(wanted, names, path).values()
    plain = rows.toDF(*(f"c{index}" for index in range(len(rows.columns))))
    return plain.select(*(columns[index].alias(f"w{at}") for at, index in enumerate(positions)))


def table_header(rows: DataFrame) -> list[str]:
    return [name for name, _ in _flattened(rows)]


def _flattened(rows: DataFrame) -> Iterator[tuple[str, Column]]:
    """Each column by its position. A struct's fields are named as in `user.id`."""

    def leaves(name: str, column: Column, kind: DataType) -> Iterator[tuple[str, Column]]:
        if not isinstance(kind, StructType):
            yield name, column
            return
        for field in kind:
            yield from leaves(f"{name}.{field.name}", column[field.name], field.dataType)

    for index, field in enumerate(rows.schema):
        yield from leaves(field.name, F.col(f"c{index}"), field.dataType)


def table_checksum(path: str, wanted: Sequence[str]) -> str:
    """A catalogue table keeps no log of its changes, so its rows are hashed."""
    # As JSON, since a plain hash passes over nulls and so misses a value that changes column.
    hashed = F.xxhash64(F.to_json(F.struct("*"))).cast("decimal(20)")
    rows = chosen_columns(open_source(SparkSession.active(), path), path, wanted)
    count, total = rows.agg(F.count("*"), F.sum(hashed)).collect()[0]
    return fingerprint(count, str(total))
