"""The backtest of the conversion model, beside two ways of doing without a model of the delays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.evaluate.arms import Arm, Fit
from gace_core.evaluate.backtest import Backtest
from gace_core.evaluate.correcting import SCORES, SERVED_CLICKS, corrected, served_parts
from gace_core.evaluate.methods.base import Prepared
from gace_core.evaluate.prepared import SPACE_FILE
from gace_core.evaluate.results import COUNTERS, MODEL, TREES, WAITING
from gace_core.evaluate.split import PARTS
from gace_core.model.features.space import FeatureSpace
from gace_core.model.labels import CONVERSION
from gace_core.model.live.clock import Replay, Schedule
from gace_core.model.live.conversions import ConversionTerms
from gace_core.model.live.delays import Delay
from gace_core.model.stored_ranker import settings_of
from gace_core.spark.parallel import side_by_side
from gace_core.spark.parquet import read_parquet
from gace_core.spark.progress import step
from gace_core.training.ctr.examples import conversion_statistics
from gace_core.training.ctr.shards import UNWRITTEN, ClickShards
from gace_core.training.ctr.steps import ClickSteps
from gace_core.training.graph.stage import Graph
from gace_core.warehouse.outcome_rows import (
    end_of_outcomes,
    fit_delay_of_all,
    known_before,
)
from gace_core.warehouse.scope import Scope

# An arm's way with delays: it may change the clicks, and what has been learnt of them.
Treatment = Callable[[DataFrame, ConversionTerms], tuple[DataFrame, ConversionTerms]]
KEPT = [
    "user_id",
    "ad_id",
    "page_id",
    "time",
    "day",
    "clicks",
    "impressions",
    "click",
    "weight",
    "lag",
    "value",
    "readings",
]
SCORED_CLICKS = (
    "row bigint, user_id string, ad_id string, page_id string, time timestamp, clicks int, "
    "click double, weight double, lag bigint, value double, ad_impressions float"
)


def as_learnt(clicks: DataFrame, terms: ConversionTerms) -> tuple[DataFrame, ConversionTerms]:
    return clicks, terms


def as_failures(clicks: DataFrame, terms: ConversionTerms) -> tuple[DataFrame, ConversionTerms]:
    """A click counts in full at once, and so as a failure until it converts."""
    return clicks, terms.model_copy(update={"delay": Delay(window=terms.delay.window)})


def without_delay(clicks: DataFrame, terms: ConversionTerms) -> tuple[DataFrame, ConversionTerms]:
    """All of a click's conversions are known with the click."""
    at_once = F.transform("readings", lambda reading: reading.withField("time", F.col("time")))
    return as_failures(clicks.withColumn("readings", at_once), terms)


def after_waiting(clicks: DataFrame, terms: ConversionTerms) -> tuple[DataFrame, ConversionTerms]:
    """A click is known only once its window has ended, and then with all its conversions."""
    clicks, terms = without_delay(clicks, terms)
    return clicks, terms.model_copy(update={"period": terms.period + terms.delay.window})


@dataclass(frozen=True)
class ConversionStudy:
    backtest: Backtest
    embedding: str
    further: Mapping[str, Treatment] = field(default_factory=dict)
    """Other ways for the network to treat the delays, by name."""

    @property
    def treatments(self) -> dict[str, Treatment]:
        return {
            self.embedding: as_learnt,
            COUNTERS: as_failures,
            WAITING: after_waiting,
            **self.further,
        }

    @property
    def arms(self) -> list[Arm]:
        config, arms = self.backtest.config, []
        of_clicks = next(arm for arm in self.backtest.arms if arm.embedding == self.embedding)
        for name in self.treatments:
            settings = settings_of(CONVERSION, config.ctr)
            settings = settings.model_copy(update={"model": MODEL}) if name in TREES else settings
            arms.append(
                Arm(name, settings, config.refresh, f"{of_clicks.folder}-conversions/{name}")
            )
        return arms

    def unfinished(self, spark: SparkSession) -> list[Fit]:
        """Write the shards of the arms still to fit. One without a conversion is left out."""
        arms = [arm for arm in self.arms if not arm.is_done]
        if not (arms and Graph.load(self.backtest.split.scope).knowledge.conversions):
            return []
        data = self.backtest.prepared(spark, with_histories=False)
        with step("Writing the shards of conversions"):
            fits = side_by_side((partial(self._prepared, spark, data, arm) for arm in arms), 2)
        return list(filter(None, fits))

    def _shards_folder(self, arm: Arm) -> str:
        """No seed changes these shards."""
        home = self.backtest.preparation.shared_folder
        return f"{home}/conversions-with-{self.embedding}/{arm.embedding}"

    def _prepared(self, spark: SparkSession, data: Prepared, arm: Arm) -> Fit | None:
        folder = self._shards_folder(arm)
        if not storage.exists(marker := f"{folder}/{SPACE_FILE}"):
            space = self._write_shards(spark, data, arm)
            storage.write_json(marker, space and space.model_dump())
        if not (stored := storage.read_json(marker)):
            return None
        shards = replace(data.counted, folder=folder, space=FeatureSpace(**stored))
        name = COUNTERS if arm.embedding in TREES else self.embedding
        kind, vectors = self.backtest.methods[name]
        return Fit(kind(name, replace(data, counted=shards), vectors), arm)

    def _write_shards(self, spark: SparkSession, data: Prepared, arm: Arm) -> FeatureSpace | None:
        config = data.config
        split = self.backtest.split
        learnt = data.knowledge.conversions
        scope, clicks = split.scope, split.scope.outcomes(spark, config)
        assert learnt
        assert scope.cutoff
        ends = [scope.cutoff, split.test_from, end_of_outcomes(clicks) + learnt.period + 1]
        clicks, terms = self.treatments[arm.embedding](clicks, learnt)
        # The arm that waits would have no validation row yet, so it may stop early by later labels.
        ends[1:] = [end + terms.period - learnt.period for end in ends[1:]]
        end = (
            f"CASE WHEN unix_micros(time) < {scope.cutoff} THEN {ends[0]} "
            f"WHEN unix_micros(time) < {split.test_from} THEN {ends[1]} ELSE {ends[2]} END"
        )
        rows = known_before(clicks, end, terms)
        live = conversion_statistics(
            rows.where(split.training), config, scope, terms, self.embedding
        )
        if not live:
            return None
        replay = Replay(Schedule.of(config), scope.cutoff, live.span)
        space = data.counted.space.of_conversions(live)
        shards = ClickShards(self._shards_folder(arm), space, config.training.reader)
        is_known = F.col("exposure") > 0
        parts = {
            "training": split.training & is_known,
            "validation": split.validation & is_known,
            "test": split.test,
            UNWRITTEN: split.training | split.validation,
        }
        steps = ClickSteps(spark, config, scope, data.knowledge, data.graph_size)
        kept = dict.fromkeys(PARTS[1:], KEPT)
        steps.write_shards(shards, steps.examples(rows, space), replay, parts, kept)
        return space

    def _scores(self, spark: SparkSession, arm: Arm) -> DataFrame:
        """Return an arm's test scores. Those of the network are corrected as in production."""
        if arm.embedding != self.embedding or not arm.refresh.is_live:
            return read_parquet(spark, f"{arm.folder}/test", schema=SCORES)
        folder, backtest = self._shards_folder(arm), self.backtest
        parts = [name for name in PARTS[1:] if storage.files_under(f"{arm.folder}/{name}")]
        scores = read_parquet(spark, *(f"{arm.folder}/{name}" for name in parts), schema=SCORES)
        rows = served_parts(spark, folder, parts, SERVED_CLICKS)
        live = FeatureSpace(**storage.read_json(f"{folder}/{SPACE_FILE}")).live
        assert live
        return corrected(scores, rows, live, backtest.config, backtest.split.scope)

    def scored(self, spark: SparkSession, delay: Delay) -> DataFrame | None:
        """Return the test clicks, each as the share of a trial that it was when the log ended."""
        scope, by_arm = self.backtest.split.scope, []
        for arm in self.arms:
            if arm.is_done and storage.files_under(f"{arm.folder}/test"):
                folder = f"{self._shards_folder(arm)}/test"
                clicks = read_parquet(spark, folder, schema=SCORED_CLICKS)
                scores = self._scores(spark, arm)
                by_arm.append(self.backtest.split.measured(clicks).join(scores, "row"))
        terms = Graph.load(scope).knowledge.conversions
        if not (by_arm and terms):
            return None
        nodes = (
            scope.output.table("nodes").read(spark).selectExpr("ad_id", "!has_history AS is_new")
        )
        derived = {
            "impressions": F.expr(f"clicks * {terms.chances} * {delay.maturity_in_sql('lag')}"),
            "seed": F.lit(self.backtest.split.seed),
            "is_new_to_page": F.lit(False),
            "request": F.lit(None).cast("bigint"),
            "exposure": F.lit(1.0),
        }
        return reduce(DataFrame.union, by_arm).join(nodes, "ad_id").withColumns(derived)


def delay_of_whole_log(spark: SparkSession, config: Config, scope: Scope) -> Delay:
    """This judges how mature the test's labels are, for all arms alike. No score uses it."""
    clicks = scope.outcomes(spark, config)
    return fit_delay_of_all(clicks, config, end_of_outcomes(clicks))
