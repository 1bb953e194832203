"""The table `outages`, and the rows of the log that it covers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.outages import JUMP, NO_VIEWS, SLOT, STRANGERS, Outage
from gace_core.spark.timeline import local_time
from gace_core.storage.delta_files import read_batches
from gace_core.storage.formats import fingerprint
from gace_core.warehouse.tables import Warehouse, schema_of

COLUMNS = [field.name for field in fields(Outage)]
TIMES = ("start", "end")
FINDINGS = {
    NO_VIEWS: "has clicks without views",
    STRANGERS: "has a crowd of visitors who never come without it and click otherwise than others",
    JUMP: "has several times the clicks that its own past lets expect",
}


def stored_outages(warehouse: Warehouse) -> list[Outage]:
    """Read the table without Spark."""
    table, outages = warehouse.table("outages"), []
    for batch in read_batches(table.path, COLUMNS, table.pinned) if table.exists() else []:
        times = {name: batch[name].cast(pa.timestamp("us")).cast(pa.int64()) for name in TIMES}
        for row in pa.table(
            dict(zip(batch.schema.names, batch.columns, strict=True)) | times
        ).to_pylist():
            # The rows of earlier formats lack the columns that have a default.
            given: dict[str, Any] = {
                name: cell for name, cell in row.items() if cell is not None or name == "page_id"
            }
            given["ad_ids"] = tuple(row.get("ad_ids") or ())
            outages.append(Outage(**given))
    return in_order(outages)


def store_outages(
    spark: SparkSession,
    warehouse: Warehouse,
    outages: Sequence[Outage],
    replacing: Sequence[Outage] | None = None,
) -> None:
    """Put outages in place of others, by default of those of the pages' clicks."""
    stored = stored_outages(warehouse)
    replaced = of_pages(stored, CLICK) if replacing is None else replacing
    outages = [*outages, *(outage for outage in stored if outage not in replaced)]
    if in_order(outages) != stored:
        schema = schema_of("outages").ddl.replace("timestamp", "bigint")
        cells = [asdict(outage) | {"ad_ids": list(outage.ad_ids)} for outage in outages]
        rows = spark.createDataFrame([tuple(row.values()) for row in cells], schema).coalesce(1)
        warehouse.table("outages").replace(
            rows.withColumns({n: F.timestamp_micros(n) for n in TIMES})
        )


def in_order(outages: Iterable[Outage]) -> list[Outage]:
    return sorted(outages, key=lambda one: (one.start, one.page_id or "", one.label, one.ad_ids))


def standing(outages: Iterable[Outage]) -> list[Outage]:
    return [outage for outage in outages if not outage.is_accepted]


def of_label(outages: Iterable[Outage], label: Label) -> list[Outage]:
    return [outage for outage in outages if outage.label == label]


def of_pages(outages: Iterable[Outage], label: Label) -> list[Outage]:
    """Return those that cover all ads of a page or of the log."""
    return [outage for outage in of_label(outages, label) if not outage.ad_ids]


def of_ads(outages: Iterable[Outage], label: Label) -> list[Outage]:
    return [outage for outage in of_label(outages, label) if outage.ad_ids]


def in_any(outages: Sequence[Outage]) -> Column:
    """Tell whether a row of the log lies in one of these periods."""
    if len(outages) != 1:
        # Halving keeps the condition shallow, however many outages there are.
        half = len(outages) // 2
        return in_any(outages[:half]) | in_any(outages[half:]) if outages else F.lit(False)
    (outage,) = outages
    return F.unix_micros("time").between(outage.start, outage.end - 1) & is_subject_of(outage)


def is_subject_of(outage: Outage) -> Column:
    """Tell whether a row is of the outage's page or ads, whatever its time."""
    if outage.ad_ids:
        return F.col("ad_id").isin(*outage.ad_ids)
    return F.lit(True) if outage.page_id is None else F.col("page_id") == outage.page_id


def name_of(outage: Outage) -> str:
    """Return the name by which `gace accept` takes it."""
    return fingerprint(outage.label, outage.subject or outage.page_id, outage.start)[:6]


def warning_of(outage: Outage, zone: str) -> str:
    return f"WARNING: {in_words(outage, zone)}. {advice_on(outage)}"


def is_silent(outage: Outage) -> bool:
    """Tell whether an outage is of conversions that have stopped and not come back."""
    return outage.is_ongoing and outage.label != CLICK


def advice_on(outage: Outage) -> str:
    way = f"or if the change is real, run `gace accept CONFIG {name_of(outage)}`."
    if is_silent(outage):
        return (
            "Their scores are held for one conversion window, and then follow the evidence. Mend "
            f"the pixel or deliver the conversions, {way}"
        )
    if outage.is_ongoing:
        return f"Its rate has stayed high, and now raises its score. Mend its rows, {way}"
    if outage.label == CLICK:
        return f"Its rows are not learnt. Mend them, {way}"
    return (
        "The clicks that were waiting then count only until it began. Deliver or mend the "
        f"conversions, {way}"
    )


def in_words(outage: Outage, zone: str) -> str:
    start, end = (local_time(at, zone)[:16] for at in (outage.start, outage.end))
    # A day's totals all lie in its first slot.
    if outage.end - outage.start == SLOT:
        period = f"at {start}"
    elif start.endswith("00:00") and end.endswith("00:05"):
        period = f"from {start[:10]} through {end[:10]}"
    else:
        period = f"from {start} to {end}"
    period = f"from {start} on" if outage.is_ongoing else period
    return f"{period}, {_finding(outage)} [outage {name_of(outage)}]"


def _finding(outage: Outage) -> str:
    if outage.label == CONVERSION:
        share = outage.click_rate / outage.usual_rate if outage.usual_rate else math.inf
        whose = f"the conversions of {outage.subject}" if outage.subject else "conversions"
        return f"{whose} came at {share:.0%} of their usual rate"
    rate, usual = f"a CTR of {outage.click_rate:.3%}", f"{outage.usual_rate:.3%}"
    if outage.ad_ids:
        return f"{outage.subject} {FINDINGS[outage.cause]}, for {rate} on the first day"
    pages = "the log" if outage.page_id is None else f"page {outage.page_id[:60]!r}"
    return f"{pages} has {rate} (usually {usual})"
