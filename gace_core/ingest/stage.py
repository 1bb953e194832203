"""`ingest`: validates every stale input first, and only then writes."""

from collections.abc import Sequence
from contextlib import ExitStack

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.caching import cached
from gace_core.config import Config, ImpressionsInput, Input
from gace_core.ingest.audit import audit, keeps_equal_rows, mark_repeats
from gace_core.ingest.ledger import Ledger, Plan, plan
from gace_core.ingest.rows import Validator
from gace_core.ingest.sources import list_files
from gace_core.ingest.spellings import Spellings
from gace_core.ingest.staging import stage, staging_folder
from gace_core.ingest.writing import write_tables
from gace_core.migrations import writing
from gace_core.progress import Summary, step
from gace_core.warehouse import Warehouse


def ingest(spark: SparkSession, config: Config, inputs: Sequence[Input] | None = None) -> Summary:
    """Bring the tables of `inputs`, by default all, up to date with their files."""
    warehouse = Warehouse(config.warehouse)
    summary = Summary()
    with writing(spark, warehouse), ExitStack() as cleanup:
        sources = config.inputs() if inputs is None else inputs
        plans = [
            plan(warehouse, Validator(source, config.timezone, Spellings.of(warehouse)))
            for source in sources
        ]
        staged = []
        for work in (work for work in plans if work.has_work):
            with step(f"Reading {work.table}: {len(work.read)} file(s)"):
                read = stage(spark, work.read, work.validator, staging_folder(warehouse, cleanup))
                rows = mark_repeats(read.rows, work)
                rows = rows if keeps_equal_rows(work.validator.source) else cached(rows, cleanup)
                lines = audit(read, rows, work, config.ingest.max_rejects)
                summary.wrote(warehouse.table(work.table).path, *lines)
            staged.append((work, rows))
        if staged:
            with step("Writing the input tables"):
                write_tables(warehouse, staged)
            summary.wrote(warehouse.table("rejects").path, "unusable rows, with their reasons")
        for work in plans:
            work.after.save(warehouse, work.table)
    return summary


def read_once(
    spark: SparkSession, config: Config, source: Input, max_rejects: float, cleanup: ExitStack
) -> tuple[DataFrame, list[str]]:
    """The usable rows of an input that is not stored, and what became of all its rows."""
    warehouse = Warehouse(config.warehouse)
    validator = Validator(source, config.timezone, Spellings.of(warehouse))
    work = Plan.of_all(validator, Ledger(), Ledger(files=list_files(validator, {})))
    read = stage(spark, work.read, validator, staging_folder(warehouse, cleanup))
    rows = read.rows
    is_log = isinstance(source, ImpressionsInput)
    rows = cached(
        mark_repeats(rows, work) if is_log else rows.withColumn("repeat", F.lit(False)), cleanup
    )
    lines = audit(read, rows, work, max_rejects)
    return rows.where("reason IS NULL AND NOT repeat"), lines
