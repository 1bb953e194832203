"""Each user's best cold ads on each page. A task holds a few thousand (user, ad) rows at a time."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from gace_core.batch.served_scorer import ServedScorer, visit_inputs
from gace_core.config import Config, ScoringConfig
from gace_core.errors import require_known
from gace_core.model.arrays import to_numpy
from gace_core.model.exploration import DRAW_WIDTH, best_places, draws, sampled, visit_keys
from gace_core.model.inputs import combined
from gace_core.model.labels import CLICK
from gace_core.model.live.clock import now
from gace_core.model.live.statistics import hashed
from gace_core.model.manifest import Manifest
from gace_core.model.predictor import SCORING_BATCH
from gace_core.model.training.shards import Batch
from gace_core.readers.values import NO_USER
from gace_core.serve.scoring import predict
from gace_core.serve.served_set import ServedSet
from gace_core.spark.engines import cores_of
from gace_core.spark.local_rows import from_arrow
from gace_core.spark.progress import Summary, step
from gace_core.spark.tasks import map_batches, shared
from gace_core.spark.timeline import end_of, in_windows
from gace_core.spark.visitors import is_identified
from gace_core.training.features.statistics import MAX_PAGES
from gace_core.warehouse.log_rows import as_trained, read_log
from gace_core.warehouse.scope import draw
from gace_core.warehouse.tables import Warehouse, listed

RESULT = (
    "user_id string, page_id string, rank int, ad_id string, score float, "
    "uncertainty float, is_explored boolean"
)
# Each user's draws choose the candidates from so many times as many ads.
POOL_FACTOR = 10
LOGISTIC_DEVIATION = math.pi / math.sqrt(3)


@dataclass(frozen=True)
class Candidates:
    """One page's ads, with every field that is not the ad's own unknown."""

    ids: pa.Array
    inputs: Batch
    scores: np.ndarray
    """As `uncertainty`: for an unknown user."""
    uncertainty: np.ndarray


@dataclass(frozen=True)
class Chooser:
    settings: ScoringConfig
    time: int
    refresh: int
    seed: int

    def best(
        self, served: ServedSet, visits: pa.RecordBatch, page: str, ads: Candidates
    ) -> pa.RecordBatch:
        """Return each visit's top ads. Among equal merits, the lower ad id comes first."""
        inputs, count = visit_inputs(served, visits), min(len(ads.ids), self.settings.candidates)
        keys = visit_keys(to_numpy(visits["user_id"]), page, self.refresh, self.seed)
        hashes = hashed(to_numpy(ads.ids))
        size = max(1, SCORING_BATCH // count)
        parts = []
        for users in (slice(start, start + size) for start in range(0, len(visits), size)):
            drawn = draws(keys[users], hashes) * self.settings.explore
            chosen = np.argpartition(-sampled(ads.scores, ads.uncertainty, drawn), count - 1)
            chosen = np.sort(chosen[:, :count])
            user_inputs = {name: column[users] for name, column in inputs.items()}
            rows = _crossed(user_inputs, ads.inputs, chosen)
            clicks = predict(served, CLICK, rows, np.full(chosen.size, self.time))
            scores, uncertainty = (
                column.reshape(-1, count).astype(float)
                for column in (clicks.chance, clicks.uncertainty)
            )
            merits = sampled(scores, uncertainty, np.take_along_axis(drawn, chosen, axis=1))
            places, is_explored = best_places(
                scores, merits if self.settings.explore else scores, self.settings.top
            )
            picked = [
                np.take_along_axis(column, places, axis=1)
                for column in (chosen, scores, uncertainty)
            ]
            parts.append([*picked, is_explored])
        ad, scores, uncertainty, is_explored = map(np.concatenate, zip(*parts, strict=True))
        visit, place = np.indices(ad.shape, np.int32).reshape(2, -1)
        return pa.RecordBatch.from_pydict(
            {
                "user_id": visits["user_id"].take(visit),
                "page_id": visits["page_id"].take(visit),
                "rank": place + 1,
                "ad_id": ads.ids.take(ad.ravel()),
                "score": scores.ravel().astype(np.float32),
                "uncertainty": uncertainty.ravel().astype(np.float32),
                "is_explored": is_explored.ravel(),
            }
        )


def why_no_recommendations(config: Config, manifest: Manifest) -> str | None:
    if not config.scoring.top:
        return "scoring.top is 0"
    if not (config.has_users and config.ads.path):
        return "they need a log with users, and a catalogue of ads"
    if not manifest.ctr:
        return "the live version has no CTR model, which `gace train-ctr` makes"
    if manifest.configuration.impressions.columns.baseline_score:
        return "the CTR model corrects your ranker's score, so it needs `gace score --pairs`"
    return None


def recommend(
    spark: SparkSession, config: Config, live: Manifest, scorer: ServedScorer, day: date | None
) -> Summary:
    """Write `recommendations`, knowing the log through `day` or to its end."""
    warehouse = Warehouse(config.warehouse)
    settings = config.scoring
    summary = Summary()
    log = as_trained(read_log(spark, config), live.configuration.impressions)
    day = day or end_of(log)[0]
    recent = log.where(in_windows(day, day, config.nightly.window_days))
    last = recent.agg(F.unix_micros(F.max("time"))).collect()[0][0]
    pages = sorted(
        {
            *live.knowledge.pages,
            *(row[0] for row in recent.select("page_id").distinct().head(MAX_PAGES)),
        }
    )
    require_known("scoring.pages", settings.pages, pages)
    table = warehouse.table("recommendations")
    with step(f"Choosing each user's top {settings.top} cold ads"), ExitStack() as cleanup:
        refresh = scorer.load().cutoff or day.toordinal()
        chooser = Chooser(settings, now(), refresh, live.configuration.seed)
        slots = _slots(spark, config, settings.pages or pages, (last or 0) + 1)
        candidates = _candidates(scorer, live, chooser, slots)
        served = _page_ids(spark, list(candidates))
        if settings.audience == "visitors":
            visits = recent.select("user_id", "page_id").join(served, "page_id", "semi").distinct()
        else:
            users = recent.select("user_id").distinct()
            if config.users:
                profiles = warehouse.table("users").read(spark).select("user_id")
                users = profiles.union(users.join(profiles, "user_id", "anti"))
            visits = users.crossJoin(served)
        candidates_by_page = shared(spark, candidates, cleanup)

        def choose(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            served_set = scorer.load()
            for batch in batches:
                for page in batch["page_id"].unique().to_pylist():
                    on_page = batch.filter(pc.equal(batch["page_id"], page))
                    yield chooser.best(served_set, on_page, page, candidates_by_page()[page])

        rows = visits.where(is_identified()).select("user_id", "page_id")
        # Rows are small and their work is large, which Spark's own partitioning cannot know.
        rows = map_batches(rows.repartition(2 * cores_of(spark)), choose, RESULT)
        table.replace(rows.withColumn("model_version", F.lit(live.version)))
    ads = len({ad for page in candidates.values() for ad in page.ids.to_pylist()})
    summary.wrote(
        table.path, f"the top {settings.top} of {ads:,} cold ads, on {len(candidates):,} page(s)"
    )
    return summary


def _page_ids(spark: SparkSession, pages: list[str]) -> DataFrame:
    return F.broadcast(from_arrow(spark, pa.table({"page_id": pa.array(pages, pa.string())})))


def _slots(spark: SparkSession, config: Config, pages: list[str], end: int) -> DataFrame:
    """Return ad_id and page_id of each cold ad on each page on which it may run by that time."""
    warehouse, served = Warehouse(config.warehouse), _page_ids(spark, pages)
    ads = warehouse.table("embeddings").read(spark).where("is_active AND NOT is_warm")
    ads = ads.select("ad_id")
    if not config.placements:
        return ads.crossJoin(served)
    booked = listed(warehouse.table("placements").read(spark))
    allowed = booked.where(F.isnull("time") | (F.unix_micros("time") < end))
    allowed = allowed.select("ad_id", "page_id").distinct()
    allowed = allowed.join(ads, "ad_id", "semi").join(served, "page_id", "semi")
    return allowed.unionByName(ads.join(booked, "ad_id", "anti").crossJoin(served))


def _candidates(
    scorer: ServedScorer, live: Manifest, chooser: Chooser, slots: DataFrame
) -> dict[str, Candidates]:
    """Return each page's ads; of too many, those that are best for an unknown user."""
    visits = slots.withColumn("user_id", F.lit(NO_USER))
    scored = scorer.scored(visits, ["page_id", "ad_id"], live, [CLICK])
    merit, most = F.col("score"), chooser.settings.candidates
    if chooser.settings.explore:
        # The logistic curve stands in for the normal one, which Spark cannot invert.
        even = draw(chooser.seed, F.lit(chooser.refresh), "page_id", "ad_id")
        drawn = F.log(even / (1 - even)) / LOGISTIC_DEVIATION
        merit = (
            F.log(F.expr("score / nullif(1 - score, 0)"))
            + DRAW_WIDTH * F.col("uncertainty") * drawn
        )
        most *= POOL_FACTOR
    rank = F.row_number().over(Window.partitionBy("page_id").orderBy(F.desc("merit"), "ad_id"))
    best = scored.withColumn("merit", merit).withColumn("rank", rank).where(F.col("rank") <= most)
    rows = best.select("page_id", "ad_id", "score", "uncertainty").toArrow().sort_by("ad_id")
    ads, candidates = scorer.load().ads, {}
    for page in rows["page_id"].unique().to_pylist():
        on_page = rows.filter(pc.equal(rows["page_id"], page))
        ids = on_page["ad_id"].combine_chunks()
        candidates[page] = Candidates(
            ids,
            ads.inputs_at(ads.find(hashed(to_numpy(ids)))),
            *(to_numpy(on_page[name]) for name in ("score", "uncertainty")),
        )
    return candidates


def _crossed(users: Batch, ads: Batch, chosen: np.ndarray) -> Batch:
    """Every user with their row of `chosen` ads."""
    rows = {name: column.repeat(chosen.shape[1], axis=0) for name, column in users.items()}
    tiled = {name: column[chosen.ravel()] for name, column in ads.items()}
    return combined(rows, tiled)
