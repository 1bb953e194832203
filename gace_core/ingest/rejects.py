"""An input's unusable rows: too many refuse it, and the others are kept with their reasons."""

from collections.abc import Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from gace_core.errors import InputError
from gace_core.storage.delta_files import read_batches
from gace_core.warehouse.tables import Warehouse

MAX_REASONS_SHOWN = 5
MAX_EXAMPLE_LENGTH = 200


def require_few(table: str, rows: DataFrame, total: int, rejected: int, most: float) -> list[str]:
    """Returns the commonest reasons in words."""
    reasons = [
        f"{count:,} × {reason}. First: {path} row {number}: {record}"
        for reason, count, (path, number, record) in (_faults(rows) if rejected else [])
    ]
    if rejected > most * total:
        limit = f", more than {100 * most:g}% (ingest.max_rejects)" if most else ""
        raise InputError(
            f"{table}: {rejected:,} of {total:,} rows are unusable{limit}. "
            "Nothing was changed.\n  " + "\n  ".join(reasons)
        )
    return reasons


def _faults(rows: DataFrame) -> list[Row]:
    """Each reason with its count and its first row."""
    example = F.struct("source_file", "source_row", F.substring("record", 1, MAX_EXAMPLE_LENGTH))
    groups = rows.where(F.isnotnull("reason")).groupBy("reason")
    counted = groups.agg(F.count("*").alias("rows"), F.min(example))
    return counted.orderBy(F.desc("rows"), "reason").head(MAX_REASONS_SHOWN)


def rejects_of(table: str, rows: DataFrame) -> DataFrame:
    return rows.where(F.isnotnull("reason")).select(
        "record",
        "reason",
        F.col("source_file").alias("source"),
        F.col("source_row").alias("row"),
        F.lit(table).alias("input"),
        F.col("source").alias("checksum"),
    )


def of_files(table: str, checksums: Sequence[str] | None) -> str:
    """The condition for an input's rejects from these files, or from all."""
    listed = ", ".join(map(repr, checksums or [""]))
    return f"(input = '{table}' AND {'true' if checksums is None else f'checksum IN ({listed})'})"


def has_rejects(warehouse: Warehouse, table: str, checksums: Sequence[str] | None = None) -> bool:
    """Tell without Spark whether `rejects` has any row that `of_files` would select."""
    rejects, is_of_input = warehouse.table("rejects"), pc.field("input") == table
    if checksums is not None:
        is_of_input &= pc.field("checksum").isin(pa.array(checksums, pa.string()))
    batches = read_batches(rejects.path, ["input", "checksum"]) if rejects.exists() else []
    return any(len(pa.Table.from_batches([batch]).filter(is_of_input)) for batch in batches)


def write_rejects(warehouse: Warehouse, rows: Sequence[DataFrame], outdated: Sequence[str]) -> None:
    together = reduce(DataFrame.union, rows).coalesce(1)
    warehouse.table("rejects").replace(together, where=" OR ".join(outdated))
