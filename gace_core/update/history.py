"""`embedding_history`, and the join that gives a row the vector known at its time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import reduce
from os import PathLike
from typing import Self

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql.types import TimestampType

from gace_core import storage
from gace_core.batch.embedding import with_trained_priors
from gace_core.errors import InputError, require_known
from gace_core.model.manifest import Manifest
from gace_core.spark.timeline import local_day, midnight
from gace_core.storage.delta_files import snapshot_of
from gace_core.warehouse.live import chosen_version
from gace_core.warehouse.state import Nights
from gace_core.warehouse.tables import Table, Warehouse, schema_of
from gace_core.warehouse.versions import trained_until

# A vector counts from the first whole minute at which it was valid.
SLOT_SECONDS = 60
# Of two rows with one time, the later kind wins.
COLD, REFRESH, DAILY = KINDS = "cold", "refresh", "daily"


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
        return cls(warehouse.table("embedding_history"), manifest.base_version, zone, start)

    def dawn(self, day: date) -> Column:
        return F.timestamp_micros(F.lit(midnight(day, self.zone)))

    def latest_cold(self, spark: SparkSession, before: date) -> DataFrame:
        """Each ad's cold row as the nights before a day left it."""
        return _latest(self._nightly(spark, COLD).where(F.col("night") < before), "night")

    def as_last_served(self, trained: DataFrame) -> DataFrame:
        """The version's rows of `embeddings` from training, with what its nights made of them."""
        spark = trained.sparkSession
        cold = self.latest_cold(spark, date.max).selectExpr("ad_id", "embedding AS prior")
        served = _latest(self._nightly(spark, None), "valid_from", "kind").join(cold, "ad_id")
        flags = {"is_active": F.lit(True), "is_warm": F.col("embedding") != F.col("prior")}
        # The rows may be those of its base version.
        served = served.drop("model_version").crossJoin(trained.select("model_version").limit(1))
        served = with_trained_priors(served.withColumns(flags), trained).select(*trained.columns)
        return trained.join(served, "ad_id", "anti").unionByName(served)

    def no_rows(self, spark: SparkSession) -> DataFrame:
        return spark.createDataFrame([], schema_of(self.table.name).ddl).limit(0)

    def cold_rows(self, rows: DataFrame, night: date, valid_from: Column) -> DataFrame:
        return self._labelled(rows, COLD, night, valid_from)

    def daily_rows(self, rows: DataFrame, night: date) -> DataFrame:
        rows = rows.withColumns({"neighbours": F.lit(None), "weights": F.lit(None)})
        return self._labelled(rows, DAILY, night, self.dawn(night + timedelta(1)))

    @property
    def has_refreshes(self) -> bool:
        folder = f"{self.table.path}/model_version={self.version}/kind={REFRESH}/"
        return self.table.exists() and any(
            path.startswith(folder) for path in snapshot_of(self.table.path).files
        )

    def edges(self, spark: SparkSession) -> DataFrame:
        """Of the ads that a night or a refresh has placed, by ad_id and content_hash."""
        rows = self._stored(spark).where(F.col("kind") != DAILY)
        return rows.select("ad_id", "content_hash", "neighbours", "weights").dropna()

    def add_refreshed(self, parts: Mapping[int, DataFrame]) -> None:
        """Rows by the time from which they are valid. What was written for a time stays."""
        labelled = [
            self._labelled(rows, REFRESH, local_day(at, self.zone), F.timestamp_micros(F.lit(at)))
            for at, rows in parts.items()
        ]
        rows = reduce(DataFrame.union, labelled)
        if self.has_refreshes:
            times = F.unix_micros("valid_from").isin(list(parts))
            written = self._stored(rows.sparkSession).where((F.col("kind") == REFRESH) & times)
            rows = rows.join(written, ["ad_id", "valid_from"], "anti")
        self.table.append(rows)

    def write(
        self, rows: DataFrame, night: date, kind: str | None, is_backfill: bool = False
    ) -> None:
        """In place of that night's rows of one kind, or cold and daily ones."""
        where = f"{self._own(kind, is_backfill)} AND night = DATE '{night}'"
        self.table.replace(rows, where=where)

    def _nightly(self, spark: SparkSession, kind: str | None) -> DataFrame:
        return self._stored(spark).where(self._own(kind, is_backfill=False))

    def _stored(self, spark: SparkSession) -> DataFrame:
        rows = self.table.read(spark) if self.table.exists() else self.no_rows(spark)
        return rows.where(F.col("model_version") == self.version)

    def _own(self, kind: str | None, is_backfill: bool) -> str:
        start = f"timestamp_micros({midnight(self.start, self.zone)})"
        side = "<" if is_backfill else ">="
        own = f"model_version = '{self.version}' AND valid_from {side} {start}"
        return f"{own} AND kind = '{kind}'" if kind else f"{own} AND kind != '{REFRESH}'"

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
    chosen, table = chosen_version(store, version), store.table("embedding_history")
    name, is_own = chosen.version, F.col("model_version") == chosen.base_version
    history = table.exists() and table.read(spark).where(is_own).withColumn(
        "model_version", F.lit(name)
    )
    begins = history and history.agg(F.unix_micros(F.min("valid_from"))).collect()[0][0]
    if not (history and begins):
        raise InputError(
            f"version {name} has no history: run `gace nightly`, `gace refresh` or `gace backfill`"
        )
    begins = max(begins, Nights.load(store).history_kept_from)
    first = rows.agg(F.unix_micros(F.min(rows[time]))).collect()[0][0]
    if first is not None and first < begins:
        zone = chosen.configuration["timezone"]
        raise InputError(
            f"the rows begin on {local_day(first, zone)}, and the history of version {name} on "
            f"{local_day(begins, zone)}. Run `gace backfill --from {local_day(first, zone)} "
            f"--version {name}`, or leave the earlier rows out."
        )

    def slotted(
        frame: DataFrame, ad: str, instant: str, rounded: Callable[..., Column]
    ) -> DataFrame:
        slot = rounded(F.unix_seconds(frame[instant]) / SLOT_SECONDS)
        return frame.withColumns({"_ad": frame[ad].cast("string"), "_slot": slot})

    # One pass in time order over each ad's slots: a range join would meet its every past day.
    keys, rows = ["_ad", "_slot"], slotted(rows, ad_id, time, F.floor)
    known = slotted(history, "ad_id", "valid_from", F.ceil).select(
        *keys, "kind", F.struct(*added).alias("_known")
    )
    events = known.unionByName(rows.select(*keys).distinct(), allowMissingColumns=True)
    in_order = Window.partitionBy("_ad").orderBy(
        "_slot",
        F.asc_nulls_last("_known.valid_from"),
        F.array_position(F.lit(list(KINDS)), F.col("kind")),
    )
    latest = F.last("_known", ignorenulls=True).over(in_order)
    found = events.withColumn("_known", latest).where(F.isnull("kind")).select(*keys, "_known.*")
    return rows.join(found, keys, "left").drop(*keys)
