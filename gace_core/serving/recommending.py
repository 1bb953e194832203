"""Each user's best new ads on each page. A task holds a few thousand (user, ad) rows at a time."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.errors import require_known
from gace_core.model.arrays import to_numpy
from gace_core.model.features.space import UNKNOWN
from gace_core.model.features.values import NO_USER
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.network import SCORING_BATCH
from gace_core.model.training.shards import Batch
from gace_core.pipeline.features.statistics import MAX_PAGES
from gace_core.registry.live import live_rows
from gace_core.serving.scorer import Model, Scorer
from gace_core.spark.log_rows import read_log
from gace_core.spark.progress import Summary, step
from gace_core.spark.timeline import end_of, in_windows
from gace_core.storage.warehouse import Warehouse

RESULT = "user_id string, page_id string, rank int, ad_id string, score float"


@dataclass(frozen=True)
class Candidates:
    """One page's ads, with every field that is not the ad's own unknown."""

    ids: pa.Array
    inputs: Batch


def why_no_recommendations(config: Config, manifest: Manifest) -> str | None:
    if not config.scoring.top:
        return "scoring.top is 0"
    if not (config.has_users and config.ads.path):
        return "they need a log with users, and a catalogue of ads"
    if not manifest.ctr:
        return "the live version has no CTR model, which `gace train-ctr` makes"
    if manifest.configuration["impressions"]["columns"]["baseline_score"]:
        return "the CTR model corrects your ranker's score, so it needs `gace score --pairs`"
    return None


def withdraw_other_versions(spark: SparkSession, warehouse: Warehouse, live: Manifest) -> None:
    """Recommendations must not outlast the version that made them."""
    table = warehouse.table("recommendations")
    is_own = F.col("model_version") == live.version
    if table.exists() and not table.read(spark).where(~is_own).isEmpty():
        table.replace(table.read(spark).where(is_own))


def recommend(spark: SparkSession, config: Config, live: Manifest, day: date | None) -> Summary:
    """Write `recommendations`, knowing the log through `day` or to its end."""
    warehouse, settings, summary = Warehouse(config.warehouse), config.scoring, Summary()
    log = read_log(spark, config)
    day = day or end_of(log)[0]
    recent = log.where(in_windows(day, day, config.nightly.window_days))
    last = recent.agg(F.unix_micros(F.max("time"))).collect()[0][0]
    now = F.timestamp_micros(F.lit((last or 0) + 1))
    pages = sorted(
        {
            *live.knowledge.pages,
            *(row[0] for row in recent.select("page_id").distinct().head(MAX_PAGES)),
        }
    )
    require_known("scoring.pages", settings.pages, pages)
    table = warehouse.table("recommendations")
    with step(f"Choosing each user's top {settings.top} new ads"), ExitStack() as cleanup:
        scorer = Scorer.of(config, live, live_rows(spark, warehouse, live), cleanup)
        candidates = _candidates(scorer, config, settings.pages or pages, now)
        served = _page_ids(spark, list(candidates))
        if settings.audience == "visitors":
            visits = recent.select("user_id", "page_id").join(served, "page_id", "semi").distinct()
        else:
            users = recent.select("user_id").distinct()
            if config.users:
                profiles = warehouse.table("users").read(spark).select("user_id")
                users = profiles.union(users.join(profiles, "user_id", "anti"))
            visits = users.crossJoin(served)
        visits = scorer.with_users(visits, (last or 0) + 1)
        model, top, shared = scorer.model, settings.top, spark.sparkContext.broadcast(candidates)
        cleanup.callback(shared.unpersist)

        def choose(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for page in batch["page_id"].unique().to_pylist():
                    on_page = batch.filter(pc.equal(batch["page_id"], page))
                    yield _best(model, on_page, shared.value[page], top)

        rows = visits.select(*scorer.model_columns(visits))
        # Rows are small and their work is large, which Spark's own partitioning cannot know.
        rows = rows.repartition(2 * spark.sparkContext.defaultParallelism).mapInArrow(
            choose, RESULT
        )
        table.replace(rows.withColumn("model_version", F.lit(live.version)))
    ads = len({ad for page in candidates.values() for ad in page.ids.to_pylist()})
    summary.wrote(table.path, f"the top {top} of {ads:,} new ads, on {len(candidates):,} page(s)")
    return summary


def _page_ids(spark: SparkSession, pages: list[str]) -> DataFrame:
    return F.broadcast(spark.createDataFrame(pa.table({"page_id": pa.array(pages, pa.string())})))


def _candidates(
    scorer: Scorer, config: Config, pages: list[str], now: Column
) -> dict[str, Candidates]:
    """The new ads that may run on each page; of too many, those best for an unknown user."""
    ads = scorer.ads.where("is_active AND NOT is_warm").select("ad_id")
    spark, served = ads.sparkSession, _page_ids(ads.sparkSession, pages)
    slots = ads.crossJoin(served)
    if config.placements:
        booked = scorer.warehouse.table("placements").read(spark)
        allowed = (
            booked.where(F.isnull("time") | (F.col("time") < now))
            .select("ad_id", "page_id")
            .distinct()
        )
        allowed = allowed.join(ads, "ad_id", "semi").join(served, "page_id", "semi")
        slots = allowed.unionByName(ads.join(booked, "ad_id", "anti").crossJoin(served))
    scored = scorer.scored(slots.withColumn("user_id", F.lit(NO_USER)), ["page_id", "ad_id"])
    rank = F.row_number().over(Window.partitionBy("page_id").orderBy(F.desc("score"), "ad_id"))
    best = scored.withColumn("rank", rank).where(F.col("rank") <= config.scoring.candidates)
    best = scorer.with_ads(best.selectExpr("page_id AS page", "ad_id", "'' AS user_id"))
    found = best.select("page", "ad_index", *scorer.model_columns(best)).toArrow()
    candidates = {}
    for rows in (
        found.sort_by([("page", "ascending"), ("ad_id", "ascending")]).combine_chunks().to_batches()
    ):
        if not len(rows):
            continue
        inputs = scorer.space.encode(rows) | {"ad_index": to_numpy(rows["ad_index"])}
        inputs["categories"][:, 0] = UNKNOWN
        inputs |= scorer.space.live.hashes(rows) if scorer.space.live else {}
        names, starts = np.unique(to_numpy(rows["page"]), return_index=True)
        for page, own in zip(names, np.split(np.arange(len(rows)), starts[1:]), strict=True):
            candidates[page] = Candidates(
                rows["ad_id"].take(own), {name: column[own] for name, column in inputs.items()}
            )
    return candidates


def _best(model: Model, visits: pa.RecordBatch, ads: Candidates, top: int) -> pa.RecordBatch:
    """Of equal scores, the lower ad id comes first."""
    inputs, count = model.inputs(visits), len(ads.ids)
    users, top = max(1, SCORING_BATCH // count), min(top, count)
    places, scores = [], []
    for start in range(0, len(visits), users):
        own = {name: column[start : start + users] for name, column in inputs.items()}
        scored = model.score(_crossed(own, ads.inputs)).reshape(-1, count)
        places.append(np.argsort(-scored, axis=1, kind="stable")[:, :top])
        scores.append(np.take_along_axis(scored, places[-1], axis=1))
    visit = np.arange(len(visits)).repeat(top)
    return pa.RecordBatch.from_pydict(
        {
            "user_id": visits["user_id"].take(visit),
            "page_id": visits["page_id"].take(visit),
            "rank": np.tile(np.arange(1, top + 1, dtype=np.int32), len(visits)),
            "ad_id": ads.ids.take(np.concatenate(places).ravel()),
            "score": np.concatenate(scores).ravel().astype(np.float32),
        }
    )


def _crossed(users: Batch, ads: Batch) -> Batch:
    """Every user with every ad. Each field is known on at most one side."""
    rows = {name: column.repeat(len(ads["ad_index"]), axis=0) for name, column in users.items()}
    tiled = {
        name: np.tile(column, (len(users["view"]), 1)[: column.ndim])
        for name, column in ads.items()
    }
    # UNKNOWN and NO_KEY are the lowest, and fmax passes over a missing number.
    return rows | {
        name: np.fmax(rows[name], column) if name in rows else column
        for name, column in tiled.items()
    }
