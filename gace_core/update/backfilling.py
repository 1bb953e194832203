"""Extends a version's history back over the days that it was trained on."""

import uuid
from contextlib import ExitStack
from dataclasses import replace
from datetime import date, timedelta

from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.as_of import DAILY
from gace_core.batch.embedding import NO_STATISTICS, version_nodes
from gace_core.spark.caching import cached
from gace_core.spark.parquet import read_parquet
from gace_core.spark.progress import step
from gace_core.spark.shards import write_shards
from gace_core.spark.timeline import days_from, in_windows, local_day, midnight
from gace_core.update.changed_vectors import changed_vectors
from gace_core.update.history import VectorHistory
from gace_core.update.target import Target
from gace_core.update.window import window_statistics


def backfill_history(target: Target, first: date) -> None:
    """Write the vectors of each midnight from `first` on, in one commit.

    An ad's neighbours, too, have only the clicks from before each day.
    """
    spark = target.spark
    warehouse = target.warehouse
    manifest = target.manifest
    zone = target.config.timezone
    history, scratch = VectorHistory.of(target), warehouse.scratch(f"backfill-{uuid.uuid4().hex}")
    indices = version_nodes(spark, warehouse, manifest).select("ad_id", "ad_index")
    every_ad = history.in_force().select("ad_id")
    nights = days_from(first, local_day(manifest.trained_until, zone))
    before = history.in_force().withColumn("statistics_hash", F.lit(NO_STATISTICS))
    with ExitStack() as cleanup:
        cleanup.callback(storage.remove_folder, scratch)
        for day in nights:
            with step(f"Backfilling {day}"), ExitStack() as of_day:
                eve, folder = day - timedelta(1), f"{scratch}/counts-{day}"
                dawn = midnight(day, zone)
                then = replace(history, target=replace(target, night=eve, cutoff=dawn))
                statistics = cached(window_statistics(then.target), of_day)
                counts = statistics.join(indices, "ad_id").withColumnRenamed("_counts", "counts")
                write_shards(counts, folder)
                # An ad also needs a row on its first day, and when it leaves the window.
                shown = target.log().where(
                    in_windows(eve - timedelta(1), day, target.config.nightly.window_days)
                )
                ads = every_ad if day == first else shown.select("ad_id").distinct()
                statistics = statistics.join(ads, "ad_id", "full")
                rows = changed_vectors(
                    then, before, statistics, of_day, neighbours_counts=folder
                ).rows
                rows = rows.where("_has_moved")
                written = then.changed_rows(
                    rows.where(F.col("is_warm") | F.lit(day != first)), DAILY, dawn
                )
                written = written.union(then.cold_rows(rows, dawn)) if day == first else written
                write_shards(written, f"{scratch}/rows-{day}")
        ends = (f"timestamp_micros({at})" for at in (midnight(first, zone), manifest.trained_until))
        period = f"valid_from BETWEEN {' AND '.join(ends)}"
        warehouse.table("embedding_history").replace(
            read_parquet(spark, *(f"{scratch}/rows-{day}" for day in nights)),
            where=f"model_version = '{manifest.base_version}' AND {period}",
        )
