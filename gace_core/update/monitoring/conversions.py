"""Holds the served conversion scores against the conversions so far, into `conversion_quality`."""

import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from gace_core.model.arrays import to_numpy
from gace_core.model.measures import NO_GROUP, Scored, measure
from gace_core.spark.progress import Summary
from gace_core.spark.tasks import map_groups
from gace_core.update.job import Job
from gace_core.update.monitoring.quality import CELL
from gace_core.update.monitoring.served import scored_clicks
from gace_core.warehouse.tables import schema_of


def reads(job: Job) -> object:
    tables = job.target.warehouse.states(
        "served_scores", "outcomes", "outages", "conversion_quality"
    )
    return [job.target.conversions_until, tables, job.target.manifest.delay]


def update_conversion_quality(job: Job) -> Summary:
    """Measure all days that still have their scores, since each refresh lets their clicks mature.

    A click counts as the share of a trial that it has been, so the figures need not wait for it.
    """
    target = job.target
    spark = target.spark
    warehouse = target.warehouse
    summary = Summary()
    table, served = warehouse.table("conversion_quality"), warehouse.table("served_scores")
    if not (target.manifest.conversions and served.exists()):
        return summary
    first = served.read(spark).agg(F.min("day")).collect()[0][0]
    if not (first and (clicks := scored_clicks(target, first))):
        return summary
    terms = target.manifest.require_conversions().terms
    rows = clicks.select(
        "day",
        "page_id",
        "click",
        "clicks",
        "weight",
        "score",
        F.when(F.col("is_warm"), "old").otherwise("new").alias("ads"),
        F.expr("impressions * exposure AS impressions"),
        F.lit(1.0).alias("exposure"),
        *(F.lit(NO_GROUP).alias(name) for name in ("user", "request", "ad")),
    )
    schema = schema_of(table.name).ddl
    types = to_arrow_schema(StructType.fromDDL(schema))  # type: ignore[arg-type]

    def measured(part: pa.Table) -> pa.Table:
        scored = Scored.of(part)
        clicked = scored.weight @ to_numpy(part["clicks"])
        trials = scored.weight * scored.impressions
        cell = {name: part[name][0].as_py() for name in CELL} | measure(scored)
        cell |= {
            "clicks": clicked,
            "conversions": cell["clicks"],
            "predicted": trials @ scored.score,
        }
        cell["maturity"] = trials.sum() / (clicked * terms.chances) if clicked else None
        return pa.Table.from_pylist([cell], types)

    cells = map_groups(rows, CELL, measured, schema)
    table.replace(cells.repartition(1), where=f"day >= DATE '{first}'")
    summary.wrote(table.path, f"from {first}")
    return summary
