"""Keeps the cost of training from growing with the log."""

from dataclasses import replace
from itertools import accumulate

from pyspark.sql import SparkSession

from gace_core.config import Config
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import last_full_day
from gace_core.warehouse.scope import Scope


def within_budget(spark: SparkSession, config: Config, scope: Scope, summary: Summary) -> Scope:
    """The newest whole days that fit, and at least one. The summary is told what is left out."""
    stored = scope.inputs.table("impressions").read(spark)
    rows = dict(map(tuple, stored.groupBy("day").count().collect()))
    days, most = sorted(rows, reverse=True), config.training.max_rows
    totals = zip(days, accumulate(rows[day] for day in days), strict=True)
    left_out = [day for day, total in totals if total > most and day < last_full_day(rows)]
    if not left_out:
        return scope
    summary.notes.append(
        f"Training leaves out the oldest {sum(map(rows.__getitem__, left_out)):,} rows, from "
        f"{left_out[-1]} to {left_out[0]}, because training.max_rows is {most:,}."
    )
    return replace(scope, after=left_out[0])
