"""Checks an input as a whole: repeated rows, conflicts, and the share of rejects."""

from pyspark.sql import DataFrame, Row, Window
from pyspark.sql import functions as F

from gace_core.config import ImpressionsInput, Input, InputWithFeatures
from gace_core.errors import InputError
from gace_core.ingest.ledger import Plan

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


def audit(rows: DataFrame, work: Plan, max_rejects: float, is_stored: bool = True) -> list[str]:
    """Refuse an input that is too faulty; otherwise say what became of its rows."""
    is_usable = F.isnull("reason")
    total, rejected, repeats = rows.agg(
        F.count("*"), F.count("reason"), F.count_if(is_usable & F.col("repeat"))
    ).collect()[0]
    faults = _faults(rows.where(~is_usable)) if rejected else []
    if faults and faults[0].fatal:
        raise InputError(faults[0].reason)
    reasons = [
        f"{count:,} × {reason}. First: {path} row {number}: {record}"
        for reason, _, count, (path, number, record) in faults
    ]
    source = work.validator.source
    if rejected > max_rejects * total:
        limit = f", more than {100 * max_rejects:g}% (ingest.max_rejects)" if max_rejects else ""
        raise InputError(
            f"{work.table}: {rejected:,} of {total:,} rows are unusable{limit}. "
            "Nothing was changed.\n  " + "\n  ".join(reasons)
        )
    if not total and work.replaced is None:
        raise InputError(f"{work.table}: {source.path} holds no rows. Nothing was changed.")
    fate = "repeated rows collapsed"
    if isinstance(source, ImpressionsInput):
        _refuse_emptied_files(rows, work)
        fate = "replaced by a later row"
    # This count costs a shuffle, which is paid once for a log that is stored.
    if is_stored and keeps_equal_rows(source):
        values = rows.where(is_usable).select(*(field.name for field in work.validator.fields))
        fate, repeats = "equal rows kept", total - rejected - values.distinct().count()
    counts = {
        fate: repeats,
        "file(s) skipped as copies": work.copies,
        "earlier file(s) no longer at the path, whose rows stay": work.gone,
    }
    notes = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    return [f"{total:,} rows read, {rejected:,} rejected{notes}", *reasons]


def _faults(rejects: DataFrame) -> list[Row]:
    """The commonest reasons, each with its count and its first row."""
    example = F.struct("source_file", "source_row", F.left("record", F.lit(MAX_EXAMPLE_LENGTH)))
    groups = rejects.groupBy("reason", "fatal").agg(F.count("*").alias("rows"), F.min(example))
    return groups.orderBy(F.desc("fatal"), F.desc("rows"), "reason").head(MAX_REASONS_SHOWN)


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
