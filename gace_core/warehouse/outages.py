"""The table `outages`, and the rows of the log that it covers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields

import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.outages import SLOT, Outage
from gace_core.spark.timeline import local_time
from gace_core.storage.delta_files import read_batches
from gace_core.storage.formats import fingerprint
from gace_core.warehouse.tables import Warehouse, schema_of

COLUMNS = [field.name for field in fields(Outage)]
TIMES = ("start", "end")


def stored_outages(warehouse: Warehouse) -> list[Outage]:
    """Read the table without Spark."""
    table, outages = warehouse.table("outages"), []
    for batch in read_batches(table.path, COLUMNS, table.pinned) if table.exists() else []:
        times = {name: batch[name].cast(pa.timestamp("us")).cast(pa.int64()) for name in TIMES}
        rows = pa.table({name: batch[name] for name in COLUMNS} | times).to_pylist()
        outages += [Outage(**row) for row in rows]
    return in_order(outages)


def store_outages(
    spark: SparkSession, warehouse: Warehouse, outages: Sequence[Outage], label: Label = CLICK
) -> None:
    """Replace the outages of one label."""
    stored = stored_outages(warehouse)
    outages = [*outages, *(outage for outage in stored if outage.label != label)]
    if in_order(outages) != stored:
        schema = schema_of("outages").ddl.replace("timestamp", "bigint")
        rows = spark.createDataFrame(list(map(astuple, outages)), schema).coalesce(1)
        warehouse.table("outages").replace(
            rows.withColumns({n: F.timestamp_micros(n) for n in TIMES})
        )


def in_order(outages: Iterable[Outage]) -> list[Outage]:
    return sorted(outages, key=lambda outage: (outage.start, outage.page_id or "", outage.label))


def standing(outages: Iterable[Outage]) -> list[Outage]:
    return [outage for outage in outages if not outage.is_accepted]


def of_label(outages: Iterable[Outage], label: Label) -> list[Outage]:
    return [outage for outage in outages if outage.label == label]


def in_any(outages: Sequence[Outage]) -> Column:
    """Tell whether a row of the log lies in one of these periods."""
    if len(outages) != 1:
        # Halving keeps the condition shallow, however many outages there are.
        half = len(outages) // 2
        return in_any(outages[:half]) | in_any(outages[half:]) if outages else F.lit(False)
    (outage,) = outages
    is_during = F.expr(f"unix_micros(time) BETWEEN {outage.start} AND {outage.end - 1}")
    return is_during if outage.page_id is None else is_during & (F.col("page_id") == outage.page_id)


def name_of(outage: Outage) -> str:
    """Return the name by which `gace accept` takes it."""
    return fingerprint(outage.label, outage.page_id, outage.start)[:6]


def warning_of(outage: Outage, zone: str) -> str:
    return f"WARNING: {in_words(outage, zone)}. {advice_on(outage)}"


def advice_on(outage: Outage) -> str:
    way = f"or if the change is real, run `gace accept CONFIG {name_of(outage)}`."
    if outage.label == CLICK:
        return f"Its rows are not learnt. Mend them, {way}"
    return (
        "The clicks that were waiting then count only until it began. Deliver or mend the "
        f"conversions, {way}"
    )


def in_words(outage: Outage, zone: str) -> str:
    pages = "the log" if outage.page_id is None else f"page {outage.page_id[:60]!r}"
    start, end = (local_time(at, zone)[:16] for at in (outage.start, outage.end))
    # A day's totals all lie in its first slot.
    if outage.end - outage.start == SLOT:
        period = f"at {start}"
    elif start.endswith("00:00") and end.endswith("00:05"):
        period = f"from {start[:10]} through {end[:10]}"
    else:
        period = f"from {start} to {end}"
    if outage.label == CONVERSION:
        share = outage.click_rate / outage.usual_rate if outage.usual_rate else math.inf
        rate = f"conversions came at {share:.0%} of their usual rate"
    else:
        rate = f"{pages} has a CTR of {outage.click_rate:.3%} (usually {outage.usual_rate:.3%})"
    return f"{period}, {rate} [outage {name_of(outage)}]"
