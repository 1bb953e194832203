"""`ingest`: validates every stale input first, and only then writes."""

from collections.abc import Sequence
from contextlib import ExitStack

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.caching import cached
from gace_core.config import Config, ImpressionsInput, Input, InputWithFeatures
from gace_core.errors import InputError
from gace_core.ingest.ledger import Plan, plan
from gace_core.ingest.rows import Validator
from gace_core.ingest.sources import read_files
from gace_core.progress import Summary, step
from gace_core.warehouse import Table, Warehouse

MAX_REASONS_SHOWN = 5
MAX_EXAMPLE_LENGTH = 200
# Of rows with one impression_id, the greatest in this order wins.
RECENCY = ("time", "source_file", "source_row", "click")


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
                    _mark_repeats(read_files(spark, work.read, work.validator), work), cleanup
                )
                lines = _audit(rows, work, config.ingest.max_rejects)
                summary.wrote(warehouse.table(work.table).path, *lines)
            staged.append((work, rows))
        if staged:
            with step("Writing the input tables"):
                _write(warehouse, staged)
            summary.wrote(warehouse.table("rejects").path, "unusable rows, with their reasons")
        for work in plans:
            work.after.save(warehouse, work.table)
    return summary


def _mark_repeats(rows: DataFrame, work: Plan) -> DataFrame:
    """Add `repeat`, true for all but one of equal rows, and reject rows in conflict over a key."""
    source = work.validator.source
    names = [field.name for field in work.validator.fields]
    key = names
    if isinstance(source, ImpressionsInput):
        key = ["impression_id"] if source.columns.impression_id else names
        order = [F.desc(name) for name in RECENCY]
    else:
        order = [F.asc("source_file"), F.asc("source_row")]
    if isinstance(source, InputWithFeatures) and not isinstance(source, ImpressionsInput):
        peers = Window.partitionBy(names[0], "reason")
        content = F.struct(*names)
        conflict = F.col("reason").isNull() & (
            F.min(content).over(peers) != F.max(content).over(peers)
        )
        cause = f"column {work.validator.fields[0].column!r}: rows with this id differ"
        rows = rows.withColumn("conflict", conflict).withColumns(
            {
                "reason": F.when(F.col("conflict"), cause).otherwise(F.col("reason")),
                "record": F.when(F.col("conflict"), F.to_json(content)).otherwise(F.col("record")),
            }
        )
    rank = F.row_number().over(Window.partitionBy(*key, "reason").orderBy(*order))
    return rows.withColumn("repeat", rank > 1)


def _audit(rows: DataFrame, work: Plan, max_rejects: float) -> list[str]:
    """Refuse an input that is too faulty; otherwise say what became of its rows."""
    example = F.struct("source_file", "source_row", F.left("record", F.lit(MAX_EXAMPLE_LENGTH)))
    groups = (
        rows.groupBy("reason", "fatal")
        .agg(F.count("*").alias("rows"), F.count_if("repeat").alias("repeats"), F.min(example))
        .orderBy(F.desc("fatal"), F.col("reason").isNotNull(), F.desc("rows"), "reason")
        .limit(1000)
        .collect()
    )
    if groups and groups[0].fatal:
        raise InputError(groups[0].reason)
    total = sum(group.rows for group in groups)
    faults = [group for group in groups if group.reason]
    rejected = sum(group.rows for group in faults)
    repeats = sum(group.repeats for group in groups if not group.reason)
    reasons = [
        f"{count:,} × {reason}. First: {path} row {number}: {record}"
        for reason, _, count, _, (path, number, record) in faults[:MAX_REASONS_SHOWN]
    ]
    source = work.validator.source
    if rejected > max_rejects * total:
        raise InputError(
            f"{work.table}: {rejected:,} of {total:,} rows are unusable, more than "
            f"{100 * max_rejects:g}% (ingest.max_rejects). Nothing was changed.\n  "
            + "\n  ".join(reasons)
        )
    if not total and work.replaced is None:
        raise InputError(f"{work.table}: {source.path} holds no rows. Nothing was changed.")
    if isinstance(source, ImpressionsInput):
        _refuse_emptied_files(rows, work)
    fate = "repeated rows collapsed"
    if isinstance(source, ImpressionsInput):
        fate = "replaced by a later row" if source.columns.impression_id else "equal rows kept"
    counts = {
        fate: repeats,
        "file(s) skipped as copies": work.copies,
        "earlier file(s) no longer at the path, whose rows stay": work.gone,
    }
    notes = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    return [f"{total:,} rows read, {rejected:,} rejected{notes}", *reasons]


def _refuse_emptied_files(rows: DataFrame, work: Plan) -> None:
    """A failed export leaves an empty file, which must not wipe out the rows it once had."""
    if work.rewritten:
        filled = {row.source for row in rows.select("source").distinct().collect()}
        for file in work.rewritten:
            if file.checksum not in filled:
                raise InputError(
                    f"{file.path} has been rewritten without rows. Export it again, or delete it "
                    "to keep its earlier rows. Nothing was changed."
                )


def _write(warehouse: Warehouse, staged: list[tuple[Plan, DataFrame]]) -> None:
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
    keeps_repeats = isinstance(source, ImpressionsInput) and not source.columns.impression_id
    if not keeps_repeats:
        rows = rows.where(~F.col("repeat"))
    if work.replaced is None:
        table.replace(rows, features)
    elif keeps_repeats:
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
