"""Inputs that Spark itself reads: Delta tables, and the tables and views of its catalogue."""

from collections.abc import Sequence

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import TABLE_PREFIX
from gace_core.errors import InputError
from gace_core.ingest.headers import locate
from gace_core.warehouse import fingerprint, last_commit


def is_table(path: str) -> bool:
    return path.startswith(TABLE_PREFIX) or last_commit(path) is not None


def open_table(path: str) -> DataFrame:
    spark = SparkSession.active()
    if not path.startswith(TABLE_PREFIX):
        return spark.read.format("delta").load(path)
    try:
        return spark.table(path.removeprefix(TABLE_PREFIX).strip())
    except AnalysisException as error:
        raise InputError(f"{path}: {str(error).strip().splitlines()[0]}") from None


def chosen_columns(path: str, wanted: Sequence[str]) -> DataFrame:
    """The wanted columns in their order, under names that need no quoting."""
    rows = open_table(path)
    positions = locate(wanted, rows.columns, path)
    plain = rows.toDF(*(f"c{index}" for index in range(len(rows.columns))))
    return plain.select(
        *(F.col(f"c{index}").alias(f"w{at}") for at, index in enumerate(positions.values()))
    )


def table_checksum(path: str, wanted: Sequence[str]) -> str:
    """A catalogue table keeps no log of its changes, so its rows are hashed."""
    if not path.startswith(TABLE_PREFIX):
        return storage.checksum(str(last_commit(path)))
    # As JSON, since a plain hash passes over nulls and so misses a value that changes column.
    hashed = F.xxhash64(F.to_json(F.struct("*"))).cast("decimal(20)")
    count, total = chosen_columns(path, wanted).agg(F.count("*"), F.sum(hashed)).collect()[0]
    return fingerprint(count, str(total))
