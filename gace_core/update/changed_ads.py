"""A refresh's work on ads: it embeds those that are new or edited, and reads no other."""

from collections.abc import Iterator
from functools import partial, reduce

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.batch.as_of import REFRESH
from gace_core.model.arrays import to_arrow, to_numpy
from gace_core.model.features.space import UNKNOWN
from gace_core.model.labels import CLICK
from gace_core.serve.encoded_blocks import keys_of
from gace_core.serve.known_ads import OF_VECTORS
from gace_core.spark.caching import cached
from gace_core.spark.progress import Summary, step
from gace_core.spark.tasks import ROWS_PER_TASK, map_tables
from gace_core.storage.blocks import newest_only
from gace_core.update.ad_layers import HASHES, AdFiles, layer_of_ads
from gace_core.update.block_layers import with_layer
from gace_core.update.changed_vectors import changed_vectors
from gace_core.update.history import VectorHistory
from gace_core.update.job import Job
from gace_core.update.log_changes import TableChanges
from gace_core.update.vectors import note_vector_tables, shown_ads

AS_SERVED = (
    "ad_id string, embedding array<float>, prior array<float>, ad_row bigint, is_warm boolean, "
    "content_hash string, statistics_hash bigint, _counts array<float>, _shown_on array<string>, "
    "has_vector boolean"
)


def reads(job: Job) -> object:
    return [job.target.warehouse.states("impressions", "ads", "placements"), job.target.cutoff]


def embed_changed_ads(job: Job) -> Summary:
    """New ads are added to `embeddings`. An edit would rewrite it, and so waits for a whole run."""
    target = job.target
    vectors = job.state.vectors
    summary = Summary()
    asked = _ads_to_compare(job)
    if target.manifest.configuration.placements:
        vectors.booked_until = target.until
    if not asked:
        return summary
    look_up = partial(_as_served, AdFiles.of(job.served.ads, target))
    ads = cached(map_tables(asked, look_up, AS_SERVED, ROWS_PER_TASK), job.cleanup)
    if ads.isEmpty():
        return summary
    with step("Embedding new and edited ads"):
        labels = {"is_active": F.lit(True), "model_version": F.lit(target.manifest.version)}
        table = target.warehouse.table("embeddings")
        before = table.conform(ads.where("has_vector").withColumns(labels))
        history = VectorHistory(target, vectors.history_start, vectors.history_last)
        statistics, among = ads.select("ad_id", "_counts", "_shown_on"), ads.select("ad_id")
        changed = changed_vectors(history, before, statistics, job.cleanup, among=among)
        history = history.record(before, changed.rows, changed.moved, changed.new, REFRESH)
        if changed.new:
            table.append(changed.rows.where("_is_new"))
        if changed.moved > changed.new:
            vectors.lags_since = vectors.lags_since or history.last
        note_vector_tables(job.state, history)
        kept = ads.select("ad_id", "ad_row", "_counts", "_shown_on")
        rows = changed.applied_to(before).join(kept, "ad_id", "left").fillna({"ad_row": UNKNOWN})
        layer = layer_of_ads(rows, job, among)
        folder = target.layers_folder
        job.served.ads = with_layer(target.spark, job.served.ads, layer, folder, newest_only)
    if changed.moved:
        summary.wrote(target.warehouse.table("embedding_history").path, str(changed))
    return summary


def _ads_to_compare(job: Job) -> DataFrame | None:
    """Return ad_id, and `is_described_anew` unless the ad has merely been shown."""
    described = [ids for changes in job.catalogues for ids in _described_anew(changes, job)]
    parts = [ids.select("ad_id", F.lit(True).alias("is_described_anew")) for ids in described]
    if job.logs[CLICK].days and (shown := shown_ads(job)):
        parts.append(shown.select("ad_id", F.lit(False).alias("is_described_anew")))
    if not parts:
        return None
    flag = F.max("is_described_anew").alias("is_described_anew")
    return reduce(DataFrame.union, parts).groupBy("ad_id").agg(flag)


def _described_anew(changes: TableChanges, job: Job) -> Iterator[DataFrame]:
    """Yield the rows of `ads` or `placements` that have come or gone, or have taken effect."""
    if changes.gone.files:  # A table that is written anew mostly holds the same rows.
        both = changes.read(changes.added).union(changes.read(changes.gone))
        yield both.groupBy(*both.columns).agg(F.count("*").alias("_rows")).where("_rows = 1")
    elif changes.added.files:
        yield changes.read(changes.added)
    since, until = job.state.vectors.booked_until, job.target.until
    if changes.table.name == "placements" and since < until:
        files = changes.snapshot.between(since, until)
        yield changes.read(files).where(F.unix_micros("time").between(since, until - 1))


def _as_served(files: AdFiles, asked: pa.Table) -> list[pa.RecordBatch]:
    """Return AS_SERVED for the ads that are described anew or that have no vector."""
    ads = files.load()
    locations = ads.find(keys_of(asked["ad_id"]))
    is_due = to_numpy(asked["is_described_anew"]) | ~locations.is_known
    locations = locations.take(is_due)
    content = ads.content_at(locations, [*(f"_{name}" for name in HASHES), "_counts", "_shown_on"])
    columns = [
        asked["ad_id"].filter(is_due),
        *map(to_arrow, ads.inputs_at(locations, OF_VECTORS).values()),
        *content.columns,
        pa.array(locations.is_known),
    ]
    names = ["ad_id", *OF_VECTORS, *HASHES, "_counts", "_shown_on", "has_vector"]
    return pa.table(columns, names).to_batches()
