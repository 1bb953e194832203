"""The whole backtest: every seed's grid and the cross-page study, and their figures."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product

from pyspark.sql import DataFrame, SparkSession

from gace_core.config import NEVER, Config
from gace_core.evaluate.arms import Arm, Fit, history_in
from gace_core.evaluate.backtest import BASELINE, Backtest
from gace_core.evaluate.bands import calibration_bands
from gace_core.evaluate.conversions import ConversionStudy, delay_of_whole_log
from gace_core.evaluate.cross_page import CrossPageStudy
from gace_core.evaluate.earnings import earnings_of, listed_rows
from gace_core.evaluate.methods import METHODS
from gace_core.evaluate.methods.base import Method
from gace_core.evaluate.methods.own_vectors import OwnVectors
from gace_core.evaluate.metrics import ARM, FIGURES, by_age, calibration, compare
from gace_core.evaluate.results import COUNTERS, MODEL, Comparison, Earnings, Record, Results
from gace_core.evaluate.samples import sample_neighbours
from gace_core.evaluate.slot_errors import SlotErrors
from gace_core.evaluate.split import splits
from gace_core.evaluate.variants import winners_picked
from gace_core.logs import log
from gace_core.model.embedders.registry import EMBEDDERS
from gace_core.model.features.text_model import TextModel
from gace_core.model.live.delays import Delay
from gace_core.model.positions import PositionEffect
from gace_core.spark.caching import cached
from gace_core.spark.engines import cores_of
from gace_core.spark.launch import launch_many
from gace_core.spark.parallel import side_by_side
from gace_core.spark.progress import step
from gace_core.spark.timeline import local_time
from gace_core.training.features.outcomes import position_cells
from gace_core.training.graph.stage import Graph
from gace_core.warehouse.log_rows import is_excess
from gace_core.warehouse.scope import Scope

INTERVALS = (NEVER, "1d", "1h", "5m")


@dataclass(frozen=True)
class Grid:
    config: Config
    seeds: list[Backtest]
    study: CrossPageStudy | None
    conversions: list[ConversionStudy]

    @classmethod
    def plan(cls, spark: SparkSession, config: Config, scope: Scope) -> "Grid":
        settings, text_model = config.evaluation, TextModel.of(config)
        impressions = scope.impressions(spark)
        methods = {name: METHODS.get(name, OwnVectors) for name in settings.all_embeddings}
        methods[COUNTERS] = Method
        seed_splits = splits(impressions, config, scope)
        seeds = [
            Backtest.plan(config, split, text_model, settings.models, methods)
            for split in seed_splits
        ]
        if settings.intervals:
            # A total is known only when its period has ended.
            has_totals = config.impressions.columns.count
            seeds[0] = seeds[0].with_intervals(INTERVALS[:2] if has_totals else INTERVALS)
        study = (
            CrossPageStudy.plan(impressions, config, seed_splits[0], text_model)
            if settings.cross_page
            else None
        )
        served = next((n for n in (config.vgae.method, *EMBEDDERS, "id") if n in methods), None)
        conversions = [
            ConversionStudy(one, served) for one in seeds if served and config.has_conversions
        ]
        return cls(config, seeds, study, conversions)

    @property
    def backtests(self) -> list[Backtest]:
        return self.seeds + ([self.study.across, self.study.apart] if self.study else [])

    @property
    def arm_folders(self) -> list[str]:
        return [arm.folder for arm in self.arms]

    @property
    def arms(self) -> list[Arm]:
        of_clicks = [arm for backtest in self.backtests for arm in backtest.all_arms]
        return of_clicks + [arm for study in self.conversions for arm in study.arms]

    def announce(self) -> None:
        settings = self.config.evaluation
        done = [arm.is_done for arm in self.arms]
        models, embeddings = len(settings.models), len(settings.all_embeddings)
        shape = f"{models} model(s) × {embeddings} embedding(s) × {settings.seeds} seed(s)"
        extra = len(done) - models * embeddings * settings.seeds
        shape += f", and {extra} for the counters and the studies"
        log.info("The backtest has %d fits (%s): %d to make", len(done), shape, done.count(False))

    def run(self, spark: SparkSession) -> None:
        config, (first, *others) = self.config, self.backtests
        at_once = min(config.evaluation.at_once, max(2, cores_of(spark)))
        # The first stores the text vectors, which all scopes share.
        vectors = first.unfitted_vectors(spark)
        for more in side_by_side((partial(one.unfitted_vectors, spark) for one in others), at_once):
            vectors += more
        with step(f"Making {len(vectors)} embedding(s)"):
            side_by_side((partial(fit.method.prepare, spark) for fit in vectors), at_once)
            launch_many(spark, config.training, vectors, at_once, Fit.announce)
        # The shards come after the vectors, since users' tastes are summed from those.
        writers = (partial(backtest.unfitted_arms, spark) for backtest in self.backtests)
        arms = [fit for fits in side_by_side(writers, at_once) for fit in fits]
        for method in {fit.method.folder: fit.method for fit in arms}.values():
            method.prepare_from_clicks(spark)
        for study in self.conversions:
            arms += study.unfinished(spark)
        with step(f"Making {len(arms)} CTR model(s)"):
            alone = config.training.model_copy(update={"workers": 1})
            if config.training != alone:  # LightGBM has no use for Horovod.
                trees = [fit for fit in arms if fit.method.name == COUNTERS]
                launch_many(spark, alone, trees, at_once, Fit.announce)
                arms = [fit for fit in arms if fit.method.name != COUNTERS]
            launch_many(spark, config.training, arms, at_once, Fit.announce)

    def predictions(self, spark: SparkSession, part: str = "test") -> DataFrame:
        return reduce(DataFrame.union, (backtest.scored(spark, part) for backtest in self.seeds))

    def conversions_scored(self, spark: SparkSession, delay: Delay) -> DataFrame | None:
        scored = [rows for study in self.conversions if (rows := study.scored(spark, delay))]
        return reduce(DataFrame.union, scored) if scored else None

    def results(self, spark: SparkSession, predictions: DataFrame) -> Results:
        config = self.config
        settings = self.config.evaluation
        first = self.seeds[0].split
        embeddings = [BASELINE] * bool(
            config.impressions.columns.baseline_score
        ) + settings.all_embeddings
        pairs = [*product(settings.models, embeddings), (MODEL, COUNTERS)]
        arms = [(*pair, backtest.split.seed) for pair in pairs for backtest in self.seeds]
        intervals = self.seeds[0].intervals
        test, validation, by_interval, thinned = side_by_side(
            [
                lambda: compare(by_age(predictions, settings.warm_up), per_page=True),
                lambda: compare(by_age(self.predictions(spark, "validation")), paired=False),
                lambda: (
                    compare(by_age(self.seeds[0].scored_by_interval(spark)))
                    if intervals
                    else Comparison()
                ),
                lambda: compare(self.study.scored(spark)) if self.study else Comparison(),
            ]
        )
        test.metrics += _empty_groups(test.metrics, arms)
        delay = delay_of_whole_log(spark, config, first.scope) if self.conversions else None
        clicks = delay and self.conversions_scored(spark, delay)
        conversions = compare(by_age(clicks)) if clicks else Comparison()
        positions = Graph.load(first.scope).knowledge.positions
        return Results(
            models=settings.models,
            embeddings=embeddings,
            seeds=settings.seeds,
            validation_from=local_time(first.scope.cutoff or 0, config.timezone),
            test_from=local_time(first.test_from, config.timezone),
            hold_out_ads=settings.hold_out_ads,
            test=test,
            validation=validation,
            refresh=config.refresh,
            intervals=by_interval,
            interval_embedding=intervals[0].embedding if intervals else None,
            thinned_page=self.study.page if self.study else None,
            thinned=thinned,
            calibration=calibration(predictions),
            bands={} if config.impressions.negatives else calibration_bands(predictions),
            losses=[
                {
                    "model": arm.settings.model,
                    "embedding": arm.embedding,
                    "seed": backtest.split.seed,
                }
                | history_in(arm.folder).model_dump()
                for backtest in self.seeds
                for arm in backtest.arms
                if arm.embedding != COUNTERS
            ],
            samples=sample_neighbours(spark, config, first.scope),
            variants=winners_picked(predictions, first.scope.ads(spark), config.ads)
            if config.ads.columns.group
            else None,
            served=(config.ctr.model, config.vgae.method),
            undescribed_share=first.undescribed_share,
            marked_shares=first.marked_shares(spark),
            sampled_negatives=config.impressions.negatives,
            conversions=conversions if delay else None,
            delay=delay,
            positions=positions,
            earnings=self._earnings(spark, predictions, positions),
        )

    def _earnings(
        self, spark: SparkSession, predictions: DataFrame, positions: PositionEffect | None
    ) -> Earnings | None:
        """Judge the first seed of the arm that would be served, or else of the nearest to it."""
        config, settings = self.config, self.config.evaluation
        split = self.seeds[0].split
        if config.impressions.has_totals or config.impressions.negatives:
            return None
        model = config.ctr.model if config.ctr.model in settings.models else settings.models[0]
        preferred = (config.vgae.method, *EMBEDDERS, *settings.all_embeddings)
        embedding = next(name for name in preferred if name in settings.all_embeddings)
        outcomes = split.scope.outcomes(spark, config) if config.has_conversions else None

        def errors_of(effect: PositionEffect) -> SlotErrors | None:
            training = split.scope.impressions(spark).where(split.training & ~is_excess())
            cells = position_cells(training)
            return None if cells is None else SlotErrors.of(effect, cells)

        rows = listed_rows(predictions.where(f"seed = {split.seed}"), outcomes, model, embedding)
        with ExitStack() as cleanup:
            return earnings_of(cached(rows, cleanup), (model, embedding), positions, errors_of)


def _empty_groups(measured: list[Record], arms: list[tuple[str, str, int]]) -> list[Record]:
    """A reader finds overall entries for new and old ads even where the test has none of them."""
    present = {(row["seed"], row["ads"]) for row in measured}
    return [
        dict(zip(ARM, arm, strict=True)) | {"ads": ads} | dict.fromkeys(FIGURES.names) | {"rows": 0}
        for ads, arm in product(("new", "old"), arms)
        if (arm[-1], ads) not in present
    ]
