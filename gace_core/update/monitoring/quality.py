"""Holds the served scores against the log as it is now, into `quality` and the calibration."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType
from scipy.special import expit, logit

from gace_core import storage
from gace_core.config import Config
from gace_core.model.arrays import to_numpy
from gace_core.model.live.calibration import Calibration
from gace_core.model.manifest import Manifest
from gace_core.model.measures import NO_GROUP, Scored, measure
from gace_core.model.stored_ranker import live_statistics_of
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import among_days, local_day
from gace_core.storage.formats import fingerprint
from gace_core.train.ctr.shards import row_identity
from gace_core.update.monitoring.alerts import alerts_in, recent_quality
from gace_core.update.monitoring.page import PAGE_FILE, render_page
from gace_core.warehouse.log_rows import read_log
from gace_core.warehouse.tables import Warehouse, schema_of
from gace_core.warehouse.versions import (
    base_versions,
    calibration_path,
    ctr_trained_until,
    finished_versions,
)

# For so long a late click still changes a day's figures, and the day tells in the calibration.
SETTLING = timedelta(3)
CELL = ["day", "page_id", "ads"]
# Over the uncorrected scores of the versions that share the live one's calibration.
RAW_SUMS = ("rows", "weight", "clicks", "predicted", "spread", "variance")


def update_quality(
    spark: SparkSession, config: Config, live: Manifest, start: int, end: int
) -> Summary:
    """For the days from `start` to `end`, and those that are still settling."""
    warehouse, summary = Warehouse(config.warehouse), Summary()
    table, stamp = warehouse.table("quality"), warehouse.stamp("quality")
    states = [warehouse.table(name).state() for name in ("served_scores", "impressions")]
    if not states[0] or storage.read_json(stamp) == fingerprint(states):
        return summary
    first = min(local_day(start, config.timezone), local_day(end - 1, config.timezone) - SETTLING)
    found = _cells(_scored_rows(spark, config, first), _related(warehouse, live)).toArrow()
    if len(found):
        cells, rows = found.to_pandas(), spark.createDataFrame(found)
        own = _raw_sums(cells)
        own = own[own["day"] >= cells["day"].max() - SETTLING]
        if config.impressions.negatives:
            rows = rows.withColumns(dict.fromkeys(["predicted", "calibration"], F.lit(None)))
        elif len(own) and live_statistics_of(live):
            calibration = Calibration.of(own)
            storage.write_json(calibration_path(warehouse, live), calibration.model_dump())
        table.replace(rows.coalesce(1), where=among_days(sorted(set(cells["day"]))))
        quality, page = recent_quality(warehouse), f"{warehouse.root}/{PAGE_FILE}"
        storage.write_bytes(page, render_page(quality).encode())
        summary.wrote(table.path, f"through {cells['day'].max()}, drawn in {page}")
        summary.notes += [f"WARNING: {alert.text} {alert.advice}" for alert in alerts_in(quality)]
    storage.write_json(stamp, fingerprint(states))
    return summary


def daily_shifts(spark: SparkSession, config: Config, live: Manifest) -> DataFrame | None:
    """day, page_id and the `shifts` that would have calibrated each day since the model's last.

    A warm start inherits the calibration. With these in its offsets, it does not learn them again.
    """
    warehouse = Warehouse(config.warehouse)
    if not storage.exists(calibration_path(warehouse, live)):
        return None
    first = local_day(ctr_trained_until(warehouse, live), config.timezone)
    cells = _cells(_scored_rows(spark, config, first), _related(warehouse, live)).toArrow()
    rows = [
        {"day": day, "page_id": page, "shifts": shifts}
        for day, own in _raw_sums(cells.to_pandas()).groupby("day")
        for page, shifts in Calibration.of(own).shifts.items()
    ]
    return F.broadcast(spark.createDataFrame(pa.Table.from_pylist(rows))) if rows else None


def _related(warehouse: Warehouse, live: Manifest) -> list[str]:
    base = live.base_version
    later = (name for name in finished_versions(warehouse) if name >= base)
    return [name for name in later if base_versions(warehouse, [name]) == {base}]


def _raw_sums(cells: pd.DataFrame) -> pd.DataFrame:
    names = {f"raw_{name}": name for name in RAW_SUMS}
    return cells[cells["raw_rows"] > 0].filter([*CELL, *names]).rename(columns=names)


def _scored_rows(spark: SparkSession, config: Config, first: date) -> DataFrame:
    scores, log = (
        Warehouse(config.warehouse).table("served_scores").read(spark),
        read_log(spark, config),
    )
    is_near = F.col("day") >= first
    rows = log.where(is_near).withColumn("identity", row_identity())
    return rows.join(scores.where(is_near).drop("day"), "identity").select(
        *("day", "page_id", "score", "shift", "click", "impressions", "weight", "model_version"),
        F.when(F.col("is_warm"), "old").otherwise("new").alias("ads"),
        F.xxhash64("user_id").alias("user"),
        F.xxhash64("ad_id").alias("ad"),
    )


def _cells(rows: DataFrame, related: list[str]) -> DataFrame:
    """The rows of `quality`, with the RAW_SUMS."""
    schema = ", ".join([schema_of("quality").ddl, *(f"raw_{name} double" for name in RAW_SUMS)])
    kinds = to_arrow_schema(StructType.fromDDL(schema))  # type: ignore[arg-type]

    def summed(part: pa.Table) -> pa.Table:
        names = ("score", "click", "impressions", "weight", "user", "ad")
        columns = {name: to_numpy(part[name]) for name in names}
        served = Scored(**columns, request=np.full(len(part), NO_GROUP))
        raw = replace(served, score=expit(logit(served.score) - to_numpy(part["shift"])))
        versions, sums = to_numpy(part["model_version"]), _sums(served)
        cell = {name: part[name][0].as_py() for name in CELL} | sums | measure(served)
        cell |= {"click_error": sums["variance"] ** 0.5, "model_version": versions.max()}
        cell |= {
            f"raw_{name}": own for name, own in _sums(raw.take(np.isin(versions, related))).items()
        }
        return pa.Table.from_pylist([cell], kinds)

    return rows.groupBy(*CELL).applyInArrow(summed, schema)


def _sums(rows: Scored) -> dict[str, float]:
    """The RAW_SUMS. Clicks vary more than coin tosses where a user's or an ad's go together."""
    weights = rows.weight * rows.impressions
    predicted, spread = weights * rows.score, weights * rows.score * (1 - rows.score)
    misses = rows.clicks - predicted * rows.clicks.sum() / (predicted.sum() or 1)
    together = (pd.Series(misses).groupby(key).sum().pow(2).sum() for key in (rows.user, rows.ad))
    totals = (rows.impressions, weights, rows.clicks, predicted, spread)
    found = [*(own.sum() for own in totals), max(rows.weight @ spread, *together)]
    return dict(zip(RAW_SUMS, map(float, found), strict=True))
