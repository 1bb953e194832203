"""Compares a candidate with the live version, on rows that neither CTR model was fitted to."""

import math
from contextlib import ExitStack
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.compatibility import require_same_inputs
from gace_core.config import Config
from gace_core.errors import CandidateRefused, InputError
from gace_core.evaluate.metrics import compare
from gace_core.evaluate.results import Comparison
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.manifest import HELD_OUT_FOLDERS, Manifest
from gace_core.model.measures import MOST_MISCALIBRATION
from gace_core.spark.caching import cached
from gace_core.spark.parquet import read_parquet
from gace_core.spark.progress import step
from gace_core.update.comparing import inherited_corrections
from gace_core.update.scorers import replaying_scorer
from gace_core.update.target import Target
from gace_core.warehouse.log_rows import read_log, with_exposure
from gace_core.warehouse.outcome_rows import end_of_outcomes, known_before, read_outcomes
from gace_core.warehouse.state import State

FEWEST_ROWS, FEWEST_CONVERSIONS = 200, 30
# Over the root of the conversions, this is about two standard errors of a difference in AUC.
AUC_LEEWAY = 0.4
# One task measures an arm.
MOST_ROWS = 2_000_000
# In standard errors of the number of clicks.
BEYOND_CHANCE = 3


class NotComparable(CandidateRefused):
    def __init__(self, version: str, cause: str, way: str) -> None:
        self.cause = f"version {version} cannot be validated: {cause}"
        super().__init__(f"{self.cause}. Promote it {way}with --force.")


def validate(spark: SparkSession, config: Config, state: State, candidate: Manifest) -> str:
    """The figures in words. Raises if the candidate is worse, or if too few rows can tell."""
    live, log = state.require_live(), read_log(spark, config).drop("repeat")
    comparison = _compared(config, state, candidate, CLICK, log)
    if (count := round(comparison.mean("rows") or 0)) < FEWEST_ROWS or comparison.mean(
        "auc"
    ) is None:
        cause = f"only {count:,} rows are new to both CTR models, of the {FEWEST_ROWS} needed"
        raise NotComparable(candidate.version, cause, "after the next night, or ")
    figures, is_worse = _judged(comparison, config, CLICK)

    if live.conversions and config.has_conversions and not candidate.conversions:
        figures, is_worse = f"{figures}. It has no conversion model", True
    elif live.conversions and candidate.conversions:
        terms = candidate.conversions.statistics.terms
        clicks = read_outcomes(spark, config, state.warehouse)
        clicks = known_before(clicks, end_of_outcomes(clicks) + terms.period + 1, terms)
        trials = {"impressions": F.expr("impressions * exposure"), "exposure": F.lit(1.0)}
        comparison = _compared(config, state, candidate, CONVERSION, clicks.withColumns(trials))
        if (comparison.mean("clicks") or 0) < FEWEST_CONVERSIONS or comparison.mean("auc") is None:
            figures += ". Too few conversions are new to both to compare those"
        else:
            of_conversions, converts_worse = _judged(comparison, config, CONVERSION)
            figures += f". In conversions, {of_conversions}"
            is_worse |= converts_worse
    if is_worse:
        raise CandidateRefused(
            f"version {candidate.version} fails validation: {figures}. {live.version} stays live; "
            "--force replaces it all the same."
        )
    return f"Version {candidate.version} passes validation: {figures}."


def _compared(
    config: Config, state: State, candidate: Manifest, label: Label, log: DataFrame
) -> Comparison:
    live = state.require_live()
    with step(f"Validating the candidate's {label}s"), ExitStack() as cleanup:
        is_related = candidate.base_version == live.base_version
        scores_of = partial(_unfitted_scores, config, state, cleanup, is_related, label)
        new = cached(scores_of(log, candidate), cleanup)
        rows = log.join(new.withColumnRenamed("score", "candidate"), "identity")
        rows = cached(rows.sample(min(1.0, MOST_ROWS / max(new.count(), 1)), seed=0), cleanup)
        try:
            old = scores_of(rows, live).withColumnRenamed("score", "live")
        except InputError as error:
            cause = f"the live version cannot read today's inputs ({str(error).partition('. ')[0]})"
            raise NotComparable(candidate.version, cause, "") from None
        rows, arms = rows.join(old, "identity"), []
        for name, version in {"candidate": candidate, "live": live}.items():
            if label == CLICK:
                scored = with_exposure(rows, version.knowledge.positions).withColumn(
                    "score", F.col(name)
                )
            else:
                ours, theirs = (
                    one.require_conversions().terms.chances for one in (candidate, version)
                )
                scored = rows.withColumn("score", F.least(F.col(name) * theirs / ours, F.lit(1)))
            arms.append(scored.withColumn("embedding", F.lit(name)))
        labels = {"model": F.lit(""), "seed": F.lit(0), "groups": F.lit(["all"])}
        return compare(arms[0].union(arms[1]).withColumns(labels), paired=False)


def _judged(comparison: Comparison, config: Config, label: Label) -> tuple[str, bool]:
    """Return the figures in words, and whether they show the candidate to be worse."""
    count, clicks = round(comparison.mean("rows") or 0), comparison.mean("clicks") or 1
    auc, live_auc, loss, live_loss = (
        comparison.mean(figure, embedding=arm) or 0
        for figure in ("auc", "log_loss")
        for arm in ("candidate", "live")
    )
    figures = (
        f"on {count:,} rows it has AUC {auc:.4f} and log loss {loss:.4f}, "
        f"against the live version's {live_auc:.4f} and {live_loss:.4f}"
    )
    limits = config.promotion
    # On a few hundred conversions, chance alone moves an AUC by more than the limit.
    leeway = 0 if label == CLICK else AUC_LEEWAY / math.sqrt(clicks)
    is_worse = auc < live_auc - limits.max_auc_loss - leeway
    is_worse |= loss > live_loss * (1 + limits.max_log_loss_rise + leeway)
    if not config.impressions.negatives:
        ratio, live_ratio = (
            comparison.mean("calibration", embedding=arm) or 1 for arm in ("candidate", "live")
        )
        figures += f". It predicts {ratio:.2f} times the real {label}s, against {live_ratio:.2f}"
        allowed = max(MOST_MISCALIBRATION, BEYOND_CHANCE / math.sqrt(clicks), abs(live_ratio - 1))
        is_worse |= abs(ratio - 1) > allowed
    return figures, is_worse


def _unfitted_scores(
    config: Config,
    state: State,
    cleanup: ExitStack,
    is_corrected: bool,
    label: Label,
    rows: DataFrame,
    manifest: Manifest,
) -> DataFrame:
    """identity and score, of the rows held out while the version trained and of all later ones."""
    spark, warehouse = rows.sparkSession, state.warehouse
    require_same_inputs(config, manifest)
    later = rows.where(F.unix_micros("time") > manifest.ctr_trained_until)
    scores = later.select("identity", F.lit(0.0).alias("score"))
    if first := later.agg(F.unix_micros(F.min("time"))).collect()[0][0]:
        target = Target.of(spark, config, state, manifest)
        scorer = replaying_scorer(target, state, later, cleanup, label)
        corrections = inherited_corrections(target, state, label) if is_corrected else None
        trained_sums = state.trained_sums.get(manifest.version) if label == CLICK else None
        scores = scorer.replayed(F.unix_micros("time") >= first, corrections, trained_sums)
    folder = f"{warehouse.model(manifest.version)}/{HELD_OUT_FOLDERS[label]}"
    # A frozen model reads vectors that hold the clicks of all rows which its encoder has seen.
    has_seen_them = not (manifest.statistics_of(label) or manifest.warm_start)
    if storage.files_under(folder) and not has_seen_them:
        scores = scores.unionByName(read_parquet(spark, folder))
    # Rows that share an id are alike in all that a model reads.
    return scores.groupBy("identity").agg(F.avg("score").alias("score"))
