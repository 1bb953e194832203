"""Replays the stored log, to give any rows the live statistics of their own time."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.priors import last_edit, with_priors
from gace_core.model.arrays import to_numpy
from gace_core.model.labels import CLICK, Label
from gace_core.model.live.clock import NOT_KNOWN, Replay, Schedule, now
from gace_core.model.live.columns import column_names, named_columns
from gace_core.model.live.examples import DRAWS, Replayer
from gace_core.model.manifest import FACTORS_FOLDER, Manifest
from gace_core.spark.parquet import read_parquet
from gace_core.spark.shards import write_shards
from gace_core.spark.unions import union_with_nulls
from gace_core.training.ctr.examples import with_fields
from gace_core.training.ctr.replay import LogReplay
from gace_core.training.ctr.shards import ROWS_PER_GROUP
from gace_core.warehouse.log_rows import as_trained, read_log, with_exposure
from gace_core.warehouse.outcome_rows import known_before, read_outcomes
from gace_core.warehouse.tables import Warehouse

VISIT = ["user_id", "ad_id", "page_id", "time"]


def statistics_names(manifest: Manifest) -> list[str]:
    manifest.require_statistics()
    statistics = filter(None, map(manifest.statistics_of, manifest.labels))
    return [name for live in statistics for name in column_names(live)]


def statistics_as_of(visits: DataFrame, warehouse: Warehouse, manifest: Manifest) -> DataFrame:
    """Return the distinct rows of VISIT with their statistics. They lie in the scratch folder."""
    folder = warehouse.scratch(f"as-of-{uuid.uuid4().hex}")
    visits = visits.dropna().distinct()
    for label in manifest.labels:
        with ExitStack() as cleanup:
            cleanup.callback(storage.remove_folder, f"{folder}/sums")
            rows = _replayed(visits.select(*VISIT), warehouse, manifest, label, f"{folder}/sums")
            write_shards(rows, f"{folder}/{label}")
        rows = read_parquet(visits.sparkSession, f"{folder}/{label}", schema=rows.schema)
        visits = rows if label == CLICK else visits.join(rows, VISIT)
    return visits


def _replayed(
    visits: DataFrame, warehouse: Warehouse, manifest: Manifest, label: Label, folder: str
) -> DataFrame:
    spark = visits.sparkSession
    config = manifest.configuration
    space = manifest.space_of(label)
    live = space.live
    assert live
    if space.conversions:
        log = known_before(read_outcomes(spark, config, warehouse), now(), space.conversions.terms)
    else:
        log = with_exposure(read_log(spark, config, warehouse), manifest.knowledge.positions)
    # The visits have no weight, and so read the sums without adding to them.
    zeros = dict.fromkeys(["click", "impressions", "weight", "repeat", "exposure"], F.lit(0))
    asked = visits.withColumns(zeros | {"identity": F.xxhash64(*VISIT), "is_asked": F.lit(True)})
    log = as_trained(log, config.impressions).drop("seen")
    rows = union_with_nulls(log, asked)
    rows = with_fields(rows, warehouse.table("ads").read(spark), config.ads, "ad_id")
    rows = with_priors(rows, warehouse, manifest, last_edit(spark, warehouse, manifest))
    # With the highest draw, no row gets older statistics than production had.
    rows = rows.withColumn("request", F.lit(DRAWS - 1))

    def named(table: pa.Table, replayer: Replayer) -> Iterator[pa.RecordBatch]:
        wanted, inputs_of = table.filter(table["is_asked"]), replayer.on(table)
        for start in range(0, len(wanted), ROWS_PER_GROUP):
            some = wanted[start : start + ROWS_PER_GROUP].combine_chunks()
            columns = named_columns(live, inputs_of(some), to_numpy(some["prior"]))
            keys = {name: some[name].chunk(0) for name in VISIT}
            yield pa.RecordBatch.from_pydict(keys | columns)

    replay = Replay(Schedule.of(config), manifest.trained_until + live.period + 1, NOT_KNOWN)
    factors = f"{warehouse.model(manifest.version)}/{FACTORS_FOLDER}"
    schema = ", ".join(
        ["user_id string, ad_id string, page_id string, time timestamp"]
        + [f"`{name}` float" for name in column_names(live)]
    )
    return LogReplay(space, replay, 0, config, factors=factors).mapped(
        rows, 1, folder, named, schema
    )
