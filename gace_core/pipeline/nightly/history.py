"""`embedding_history`, and the join that gives a row the vector known at its time."""

from dataclasses import dataclass
from datetime import date, timedelta
from os import PathLike
from typing import Self

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql.types import TimestampType

from gace_core import storage
from gace_core.errors import InputError, require_known
from gace_core.model.manifest import Manifest
from gace_core.pipeline.nightly.ledger import Nights
from gace_core.registry.live import chosen_version
from gace_core.registry.versions import trained_until
from gace_core.spark.timeline import local_day, midnight
from gace_core.storage.warehouse import Table, Warehouse, schema_of

# Midnight falls on a quarter of an hour in every zone.
SLOT_SECONDS = 900


@dataclass(frozen=True)
class VersionHistory:
    """One version's rows. Nights write those valid from `start` on, and a backfill those before."""

    table: Table
    version: str
    zone: str
    start: date
    """The first day of which the encoder has seen nothing."""

    @classmethod
    def of(cls, warehouse: Warehouse, manifest: Manifest, zone: str) -> Self:
        start = local_day(trained_until(warehouse, manifest), zone) + timedelta(1)
        return cls(warehouse.table("embedding_history"), manifest.version, zone, start)

    def dawn(self, day: date) -> Column:
        return F.timestamp_micros(F.lit(midnight(day, self.zone)))

    def latest_cold(self, spark: SparkSession, before: date) -> DataFrame:
        """Each ad's cold row as the nights before a day left it."""
        return _latest(self._nightly(spark, "cold").where(F.col("night") < before), "night")

    def as_last_served(self, trained: DataFrame) -> DataFrame:
        """The version's rows of `embeddings` from training, with what its nights made of them."""
        spark = trained.sparkSession
        cold = self.latest_cold(spark, date.max).selectExpr("ad_id", "embedding AS _cold")
        served = _latest(self._nightly(spark, None), "valid_from", "kind").join(cold, "ad_id")
        flags = {"is_active": F.lit(True), "is_warm": F.col("embedding") != F.col("_cold")}
        served = served.withColumns(flags).select(*trained.columns)
        return trained.join(served, "ad_id", "anti").unionByName(served)

    def no_rows(self, spark: SparkSession) -> DataFrame:
        return spark.createDataFrame([], schema_of(self.table.name).ddl).limit(0)

    def cold_rows(self, rows: DataFrame, night: date, valid_from: Column) -> DataFrame:
        return self._labelled(rows, "cold", night, valid_from)

    def daily_rows(self, rows: DataFrame, night: date) -> DataFrame:
        rows = rows.withColumns({"neighbours": F.lit(None), "weights": F.lit(None)})
        return self._labelled(rows, "daily", night, self.dawn(night + timedelta(1)))

    def write(
        self, rows: DataFrame, night: date, kind: str | None, is_backfill: bool = False
    ) -> None:
        """In place of that night's rows of one kind, or of both."""
        where = f"{self._own(kind, is_backfill)} AND night = DATE '{night}'"
        self.table.replace(rows, where=where)

    def _nightly(self, spark: SparkSession, kind: str | None) -> DataFrame:
        rows = self.table.snapshot(spark) if self.table.exists() else self.no_rows(spark)
        return rows.where(self._own(kind, is_backfill=False))

    def _own(self, kind: str | None, is_backfill: bool) -> str:
        start = f"timestamp_micros({midnight(self.start, self.zone)})"
        side = "<" if is_backfill else ">="
        own = f"model_version = '{self.version}' AND valid_from {side} {start}"
        return f"{own} AND kind = '{kind}'" if kind else own

    def _labelled(self, rows: DataFrame, kind: str, night: date, valid_from: Column) -> DataFrame:
        labels = {"model_version": self.version, "kind": kind, "night": night}
        columns = {name: F.lit(label) for name, label in labels.items()}
        return self.table.conform(rows.withColumns(columns | {"valid_from": valid_from}))


def _latest(rows: DataFrame, *order: str) -> DataFrame:
    rank = F.row_number().over(Window.partitionBy("ad_id").orderBy(*map(F.desc, order)))
    return rows.withColumn("rank", rank).where("rank = 1")


def join_as_of(
    rows: DataFrame,
    warehouse: str | PathLike[str],
    version: str | None = None,
    ad_id: str = "ad_id",
    time: str = "time",
) -> DataFrame:
    """Add `embedding`, `valid_from` and `model_version`: each row's vector as known at its time.

    `version` is a name, "candidate", or by default the live one. All three are null for an ad that
    the version does not know. Rows from before its history are refused.
    """
    spark, store = rows.sparkSession, Warehouse(storage.canonical(warehouse))
    added = ["embedding", "valid_from", "model_version"]
    for name in set(added) & {name.lower() for name in rows.columns}:
        raise InputError(f"the rows already have a column {name!r}: rename it")
    require_known("time", [time], rows.columns)
    require_known("ad_id", [ad_id], rows.columns)
    if not isinstance(rows.schema[time].dataType, TimestampType):
        raise InputError(f"column {time!r} must be a timestamp, so that its zone is beyond doubt")
    name, table = chosen_version(store, version).version, store.table("embedding_history")
    history = table.exists() and table.snapshot(spark).where(F.col("model_version") == name)
    begins = history and history.agg(F.unix_micros(F.min("valid_from"))).collect()[0][0]
    if not (history and begins):
        raise InputError(f"version {name} has no history: run `gace nightly` or `gace backfill`")
    begins = max(begins, Nights.load(store).history_kept_from)
    first = rows.agg(F.unix_micros(F.min(rows[time]))).collect()[0][0]
    if first is not None and first < begins:
        zone = Manifest.load(store.model(name)).configuration["timezone"]
        raise InputError(
            f"the rows begin on {local_day(first, zone)}, and the history of version {name} on "
            f"{local_day(begins, zone)}. Run `gace backfill --from {local_day(first, zone)} "
            f"--version {name}`, or leave the earlier rows out."
        )

    def slotted(frame: DataFrame, ad: str, instant: str) -> DataFrame:
        slot = F.floor(F.unix_seconds(frame[instant]) / SLOT_SECONDS)
        return frame.withColumns({"_ad": frame[ad].cast("string"), "_slot": slot})

    # One pass in time order over each ad's slots: a range join would meet its every past day.
    keys, rows = ["_ad", "_slot"], slotted(rows, ad_id, time)
    known = slotted(history, "ad_id", "valid_from").select(
        *keys, "kind", F.struct(*added).alias("_known")
    )
    events = known.unionByName(rows.select(*keys).distinct(), allowMissingColumns=True)
    in_order = Window.partitionBy("_ad").orderBy("_slot", F.asc_nulls_last("kind"))
    latest = F.last("_known", ignorenulls=True).over(in_order)
    found = events.withColumn("_known", latest).where(F.isnull("kind")).select(*keys, "_known.*")
    return rows.join(found, keys, "left").drop(*keys)
