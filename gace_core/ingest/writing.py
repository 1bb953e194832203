"""Commits validated rows and rejects, in a way that a rerun after a crash repairs."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core.config import ImpressionsInput
from gace_core.ingest.audit import RECENCY, keeps_equal_rows
from gace_core.ingest.ledger import Plan
from gace_core.ingest.negatives import sampled_negatives
from gace_core.warehouse import Table, Warehouse


def write_tables(warehouse: Warehouse, staged: list[tuple[Plan, DataFrame]]) -> None:
    rejects, outdated = [], []
    for work, rows in staged:
        # Noted first, so that a rerun after a crash knows whose rows may be in the table.
        begun = work.replaced or [file.checksum for file in work.read]
        settings = "" if work.replaced is None else work.before.settings
        noted = work.before.model_copy(update={"settings": settings, "unfinished": begun})
        noted.save(warehouse, work.table)
        _write_usable(warehouse.table(work.table), work, rows.where(F.col("reason").isNull()))
        rejects.append(
            rows.where(F.col("reason").isNotNull()).select(
                "record",
                "reason",
                F.col("source_file").alias("source"),
                F.col("source_row").alias("row"),
                F.lit(work.table).alias("input"),
                F.col("source").alias("checksum"),
            )
        )
        outdated.append(f"(input = '{work.table}' AND {_among('checksum', work.replaced)})")
    all_rejects = rejects[0]
    for more in rejects[1:]:
        all_rejects = all_rejects.union(more)
    warehouse.table("rejects").replace(all_rejects.coalesce(1), where=" OR ".join(outdated))


def _write_usable(table: Table, work: Plan, rows: DataFrame) -> None:
    source = work.validator.source
    features = list(source.features("text", "categorical", "numeric"))
    rows = rows.where(~F.col("repeat"))
    if isinstance(source, ImpressionsInput) and source.negatives:
        stored = None
        if work.replaced is not None:
            stored = table.snapshot(rows.sparkSession).where(
                f"NOT {_among('source', work.replaced)}"
            )
        rows = rows.unionByName(sampled_negatives(rows, stored, source.negatives))
    if work.replaced is None:
        table.replace(rows, features)
    elif keeps_equal_rows(source):
        table.replace(rows, features, where=_among("source", work.replaced))
    else:
        outdated = F.expr(_among("old.source", work.replaced))
        (
            table.delta(rows.sparkSession)
            .alias("old")
            .merge(
                table.conform(rows, features).alias("new"), "old.impression_id = new.impression_id"
            )
            .whenMatchedUpdateAll(outdated | (_recency("new") > _recency("old")))
            .whenNotMatchedInsertAll()
            .whenNotMatchedBySourceDelete(outdated)
            .execute()
        )


def _recency(side: str) -> Column:
    return F.struct(*(f"{side}.{name}" for name in RECENCY))


def _among(column: str, checksums: list[str] | None) -> str:
    return "true" if checksums is None else f"{column} IN ({', '.join(map(repr, checksums))})"
