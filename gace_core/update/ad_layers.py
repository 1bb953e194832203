"""Writes the ads as `Ranker` maps them, and lets a job's tasks read them there too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.embedding import of_warm_ads, stored_statistics, with_ad_index
from gace_core.config.inputs import BID_COLUMNS, AdsInput
from gace_core.model.arrays import to_arrow
from gace_core.model.features.space import UNKNOWN, field_columns
from gace_core.model.live.creatives import CREATIVE, creative_columns, creatives_of
from gace_core.model.live.layers import BlockLayer
from gace_core.model.live.statistics import AD, LiveStatistics
from gace_core.serve.encoded_blocks import keys_of
from gace_core.serve.known_ads import OF_VECTORS, AdBlock, KnownAds, ad_entries
from gace_core.spark.progress import step
from gace_core.update.block_layers import layer_of
from gace_core.update.changed_vectors import catalogue_of
from gace_core.update.job import Job
from gace_core.update.swaps import Swaps
from gace_core.update.target import Target
from gace_core.update.vectors import exported_vectors

# With these, a refresh can tell which ads have changed without reading `embeddings`.
HASHES = ("content_hash", "statistics_hash")


@dataclass(frozen=True)
class AdFiles:
    """Names the files of some layers of ads, and so can be sent to tasks."""

    files: Sequence[str]
    """The newest first."""
    source: AdsInput

    @classmethod
    def of(cls, layers: Sequence[BlockLayer], target: Target) -> Self:
        folders = (f"{target.layers_folder}/{layer.name}" for layer in layers[::-1])
        files = [file for folder in folders for file in storage.files_under(folder)]
        return cls(files, target.manifest.configuration.ads)

    def load(self) -> KnownAds:
        return KnownAds(list(map(AdBlock.mapped, self.files)), self.source)


def with_ad_columns(rows: pa.Table, ads: KnownAds, live: LiveStatistics) -> pa.Table:
    """Add what the statistics read of each row's ad. One without a prior gets zeros."""
    if not (live.described_by or live.reads_content):
        return rows
    locations, fields = ads.described(keys_of(rows[AD])), field_columns(ads.source)
    for field in live.attributes:
        rows = rows.append_column(field, ads.content_at(locations, [fields[field]])[0])
    if live.pools_copies:
        # Many rows are of one ad, whose text is read once.
        _, firsts, ad = np.unique(keys_of(rows[AD]), return_index=True, return_inverse=True)
        content = ads.content_at(locations.take(firsts), creative_columns(ads.source))
        rows = rows.append_column(CREATIVE, creatives_of(content, ads.source).take(ad))
    if live.reads_content:
        rows = rows.append_column("prior", to_arrow(ads.inputs_at(locations, ["prior"])["prior"]))
    return rows


def reads(job: Job) -> object:
    warehouse, config = job.target.warehouse, job.target.config
    tables = [warehouse.states("ads", "placements", "ad_stats"), warehouse.vector_tables()]
    return [job.is_live, tables, config.nightly.warm_after]


def export_all_ads(job: Job) -> None:
    target = job.target
    counts = stored_statistics(target.spark, target.warehouse, target.manifest)
    vectors = with_ad_rows(exported_vectors(job), target)
    vectors = vectors.join(of_warm_ads(counts, target.config), "ad_id", "left")
    with step("Exporting all ads"):
        job.served.ads = layer_of_ads(vectors, job, among=None)


def with_ad_rows(vectors: DataFrame, target: Target) -> DataFrame:
    """Add `ad_row`: the row of the CTR model's table that holds what it has learnt of an id."""
    ad_row = F.coalesce(F.col("ad_index") + 1, F.lit(UNKNOWN)).cast("bigint")
    rows = with_ad_index(vectors, target.warehouse, target.manifest)
    return rows.withColumn("ad_row", ad_row).drop("ad_index")


def layer_of_ads(vectors: DataFrame, job: Job, among: DataFrame | None) -> list[BlockLayer]:
    """Write rows of `embeddings` that also have `ad_row`, `_counts` and `_shown_on`.

    A layer of all ads also gets the ended ones that have a description and no vector.
    """
    target = job.target
    columns = [*target.manifest.configuration.ads.features(), *BID_COLUMNS]
    wanted = vectors.select("ad_id")
    if among is None:
        wanted = wanted.union(target.warehouse.table("ads").read(target.spark).select("ad_id"))
    ads = catalogue_of(target, wanted, among, columns)
    ads = ads.select("ad_id", *columns, "_listed", F.col("_booked_on").alias("booked_on"))
    renamed = (F.col(name).alias(f"_{name}") for name in (*OF_VECTORS, *HASHES))
    rows = ads.join(vectors.select("ad_id", "_counts", "_shown_on", *renamed), "ad_id", "left")
    manifest, former = target.manifest, AdFiles.of(job.former.ads, target)
    swaps = Swaps(manifest, job.former.sums, target.layers_folder)

    def entries(some: pa.Table) -> pa.Table:
        return ad_entries(swaps.noted(some, former.load()), manifest)

    return layer_of(rows, target.layers_folder, "ads", entries)
