"""The join that gives each row the vector that was known at its time."""

from collections.abc import Callable
from os import PathLike

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import TimestampType

from gace_core import storage
from gace_core.batch.priors import COLD
from gace_core.batch.statistics_as_of import VISIT, statistics_as_of, statistics_names
from gace_core.errors import InputError, require_known
from gace_core.model.manifest import Manifest
from gace_core.readers.values import NO_USER, ONLY_PAGE
from gace_core.spark.timeline import local_day
from gace_core.spark.unions import union_with_nulls
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse

# A vector counts from the first whole minute at which it was valid.
SLOT_SECONDS = 60
REFRESH, DAILY = "refresh", "daily"


def kind_rank() -> Column:
    """Order rows of `embedding_history` that have one time. The greatest is in force."""
    return F.array_position(F.lit([COLD, REFRESH, DAILY]), F.col("kind"))


def join_as_of(
    rows: DataFrame,
    warehouse: str | PathLike[str],
    version: str | None = None,
    ad_id: str = "ad_id",
    time: str = "time",
    statistics: bool = False,
    user_id: str = "user_id",
    page_id: str = "page_id",
) -> DataFrame:
    """Add `embedding`, `valid_from` and `model_version`: each row's vector as known at its time.

    `version` is a name, "candidate", or by default the live one. All three are null for an ad that
    the version does not know. Rows from before its history are refused.
    With `statistics`, it also adds the columns of `Ranker.features`, as of the last refresh before
    each row. Those are computed at once, by a replay of the stored log.
    """
    if not isinstance(rows, DataFrame):
        raise InputError(
            "join_as_of takes a Spark DataFrame, as from gace_core.start_spark().createDataFrame"
        )
    spark, store = rows.sparkSession, Warehouse(storage.canonical(warehouse))
    given, added = rows, ["embedding", "valid_from", "model_version"]
    for name in set(added) & {name.lower() for name in rows.columns}:
        raise InputError(f"the rows already have a column {name!r}: rename it")
    require_known("time", [time], rows.columns)
    require_known("ad_id", [ad_id], rows.columns)
    if not isinstance(rows.schema[time].dataType, TimestampType):
        raise InputError(f"column {time!r} must be a timestamp, so that its zone is beyond doubt")
    state, table = State.load(store), store.table("embedding_history")
    chosen = state.chosen_version(version)
    name, is_own = chosen.version, F.col("model_version") == chosen.base_version
    history = table.exists() and table.read(spark).where(is_own).withColumn(
        "model_version", F.lit(name)
    )
    begins = history and history.agg(F.unix_micros(F.min("valid_from"))).collect()[0][0]
    if not (history and begins):
        raise InputError(
            f"version {name} has no history: run `gace nightly`, `gace refresh` or `gace backfill`"
        )
    begins = max(begins, state.history_kept_from)
    first = rows.agg(F.unix_micros(F.min(rows[time]))).collect()[0][0]
    if first is not None and first < begins:
        zone = chosen.configuration.timezone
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
    events = union_with_nulls(known, rows.select(*keys).distinct())
    in_order = Window.partitionBy("_ad").orderBy(
        "_slot",
        F.asc_nulls_last("_known.valid_from"),
        kind_rank(),
    )
    latest = F.last("_known", ignorenulls=True).over(in_order)
    vectors = events.withColumn("_known", latest).where(F.isnull("kind")).select(*keys, "_known.*")
    rows = rows.join(vectors, keys, "left").drop(*keys)
    if not statistics:
        return rows
    names = {"user_id": user_id, "ad_id": ad_id, "page_id": page_id, "time": time}
    return _with_statistics(rows, given, names, store, chosen)


def _with_statistics(
    rows: DataFrame, given: DataFrame, names: dict[str, str], store: Warehouse, manifest: Manifest
) -> DataFrame:
    """`given` are the rows without their vectors, and `names` their columns for each of VISIT."""
    for name in {name.lower() for name in statistics_names(manifest)} & {
        *map(str.lower, rows.columns)
    }:
        raise InputError(f"the rows already have a column {name!r}: rename it")
    named, keys = manifest.configuration.impressions.columns, {}
    for role, name in names.items():
        if getattr(named, role):
            require_known(role, [name], rows.columns)
            column = F.col(f"`{name.replace('`', '``')}`")
            column = column if role == "time" else column.cast("string")
            keys[f"_{role}"] = F.coalesce(column, F.lit(NO_USER)) if role == "user_id" else column
        else:
            keys[f"_{role}"] = F.lit(NO_USER if role == "user_id" else ONLY_PAGE)
    statistics = statistics_as_of(given.select(*keys.values()).toDF(*VISIT), store, manifest)
    statistics = statistics.withColumnsRenamed(dict(zip(VISIT, keys, strict=True)))
    return rows.withColumns(keys).join(statistics, list(keys), "left").drop(*keys)
