"""`ingest`: validates every stale input first, and only then writes."""

from collections.abc import Sequence
from contextlib import ExitStack

from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.caching import cached
from gace_core.config import Config, Input
from gace_core.ingest.audit import audit, mark_repeats
from gace_core.ingest.ledger import plan
from gace_core.ingest.rows import Validator
from gace_core.ingest.sources import read_files
from gace_core.ingest.writing import write_tables
from gace_core.progress import Summary, step
from gace_core.warehouse import Warehouse


def ingest(spark: SparkSession, config: Config, inputs: Sequence[Input] | None = None) -> Summary:
    """Bring the tables of `inputs`, by default all, up to date with their files."""
    warehouse = Warehouse(config.warehouse)
    summary = Summary()
    with storage.sole_writer(warehouse.root), ExitStack() as cleanup:
        sources = config.inputs() if inputs is None else inputs
        plans = [plan(warehouse, Validator(source, config.timezone)) for source in sources]
        staged = []
        for work in (work for work in plans if work.has_work):
            with step(f"Reading {work.table}: {len(work.read)} file(s)"):
                rows = cached(
                    mark_repeats(read_files(spark, work.read, work.validator), work), cleanup
                )
                lines = audit(rows, work, config.ingest.max_rejects)
                summary.wrote(warehouse.table(work.table).path, *lines)
            staged.append((work, rows))
        if staged:
            with step("Writing the input tables"):
                write_tables(warehouse, staged)
            summary.wrote(warehouse.table("rejects").path, "unusable rows, with their reasons")
        for work in plans:
            work.after.save(warehouse, work.table)
    return summary
