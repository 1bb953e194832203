"""Checks an input as a whole: repeated rows, conflicts, and the share of rejects."""

from pyspark.sql import DataFrame, Row, Window
from pyspark.sql import functions as F

from gace_core.config import ImpressionsInput, Input, InputWithFeatures
from gace_core.errors import InputError
from gace_core.ingest.ledger import Plan
from gace_core.ingest.staging import Staged

MAX_REASONS_SHOWN = 5
MAX_EXAMPLE_LENGTH = 200
# Of rows with one impression_id, the greatest in this order wins.
RECENCY = ("time", "source_file", "source_row", "click")


def keeps_equal_rows(source: Input) -> bool:
    """A user may well see an ad twice in a second, and only an id tells that from a repeat."""
    return isinstance(source, ImpressionsInput) and not source.columns.impression_id


def mark_repeats(rows: DataFrame, work: Plan) -> DataFrame:
    """Add `repeat`, true for all but one of equal rows, and reject rows in conflict over a key."""
    source = work.validator.source
    names = [field.name for field in work.validator.fields]
    if keeps_equal_rows(source):
        return rows.withColumn("repeat", F.lit(False))
    if isinstance(source, ImpressionsInput):
        key, order = ["impression_id"], [F.desc(name) for name in RECENCY]
        # One file is one partition, which Spark would sort on one core.
        rows = rows.repartition(*key)
    else:
        key = names[:1] if isinstance(source, InputWithFeatures) else names
        order = [F.asc("source_file"), F.asc("source_row")]
    peers = Window.partitionBy(*key, "reason").orderBy(*order)
    marks = {"repeat": F.row_number().over(peers) > 1}
    if isinstance(source, InputWithFeatures) and not isinstance(source, ImpressionsInput):
        content = F.struct(*names)
        everyone = peers.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
        conflict = F.col("reason").isNull() & (
            F.min(content).over(everyone) != F.max(content).over(everyone)
        )
        cause = f"column {work.validator.fields[0].column!r}: rows with this id differ"
        return rows.withColumns(marks | {"conflict": conflict}).withColumns(
            {
                "reason": F.when(F.col("conflict"), cause).otherwise(F.col("reason")),
                "record": F.when(F.col("conflict"), F.to_json(content)).otherwise(F.col("record")),
            }
        )
    return rows.withColumns(marks)


def audit(staged: Staged, rows: DataFrame, work: Plan, max_rejects: float) -> list[str]:
    """Refuse an input that is too faulty; otherwise say what became of its rows."""
    source, total = work.validator.source, staged.total.rows
    rejected, repeats = staged.total.rejected, 0
    if not keeps_equal_rows(source):
        is_repeat = F.isnull("reason") & F.col("repeat")
        rejected, repeats = rows.agg(F.count("reason"), F.count_if(is_repeat)).collect()[0]
    reasons = [
        f"{count:,} × {reason}. First: {path} row {number}: {record}"
        for reason, count, (path, number, record) in (_faults(rows) if rejected else [])
    ]
    if rejected > max_rejects * total:
        limit = f", more than {100 * max_rejects:g}% (ingest.max_rejects)" if max_rejects else ""
        raise InputError(
            f"{work.table}: {rejected:,} of {total:,} rows are unusable{limit}. "
            "Nothing was changed.\n  " + "\n  ".join(reasons)
        )
    if not total and work.replaced is None:
        raise InputError(f"{work.table}: {source.path} holds no rows. Nothing was changed.")
    require_one_currency(staged)
    fate = "repeated rows collapsed"
    if isinstance(source, ImpressionsInput):
        _refuse_emptied_files(staged, work)
        fate = "replaced by a later row"
    counts = {
        fate: repeats,
        "file(s) skipped as copies": work.copies,
        "earlier file(s) no longer at the path, whose rows stay": work.gone,
    }
    notes = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    return [f"{total:,} rows read, {rejected:,} rejected{notes}", *reasons]


def require_one_currency(staged: Staged) -> None:
    seen: dict[str, tuple[str, str]] = {}
    for file, tally in staged.tallies.items():
        for column, currency in sorted(tally.currencies):
            first, path = seen.setdefault(column, (currency, file.path))
            if currency != first:
                raise InputError(
                    f"column {column!r} has amounts in {first} ({path}) and in {currency} "
                    f"({file.path}). Convert them to one currency. Nothing was changed."
                )


def _faults(rows: DataFrame) -> list[Row]:
    """The commonest reasons, each with its count and its first row."""
    example = F.struct("source_file", "source_row", F.left("record", F.lit(MAX_EXAMPLE_LENGTH)))
    groups = rows.where(F.isnotnull("reason")).groupBy("reason")
    counted = groups.agg(F.count("*").alias("rows"), F.min(example))
    return counted.orderBy(F.desc("rows"), "reason").head(MAX_REASONS_SHOWN)


def _refuse_emptied_files(staged: Staged, work: Plan) -> None:
    """A failed export leaves an empty file, which must not wipe out the rows it once had."""
    for file in work.rewritten:
        if not staged.tallies[file].rows:
            raise InputError(
                f"{file.path} has been rewritten without rows. Export it again, or delete it "
                "to keep its earlier rows. Nothing was changed."
            )
