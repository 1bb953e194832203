"""Sets a version's CTR model up for scoring in Spark: as it is served, or for a replay."""

from contextlib import ExitStack
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.batch.embedding import trained_rows
from gace_core.batch.scorer import Scorer
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.calibration import Calibration
from gace_core.model.live.layers import Counted
from gace_core.spark.caching import cached
from gace_core.update.changed_vectors import with_missing_ads
from gace_core.update.counting import served_sums
from gace_core.update.target import Target
from gace_core.update.vectors import stored_vectors
from gace_core.warehouse.state import State


def served_scorer(
    target: Target, state: State, cleanup: ExitStack, vectors: DataFrame | None = None
) -> Scorer:
    """Return the scorer of what the state serves, on all its vectors unless some are given."""
    vectors = stored_vectors(target, state) if vectors is None else vectors
    counted = served_sums(target, state)
    scorer = Scorer.of(target.config, target.manifest, vectors, cleanup, counted, state.calibration)
    if not target.manifest.conversions:
        return scorer
    return replace(
        scorer, further=(scorer.conversion_model(served_sums(target, state, CONVERSION)),)
    )


def replaying_scorer(
    target: Target, state: State, rows: DataFrame, cleanup: ExitStack, label: Label = CLICK
) -> Scorer:
    """Today's `embedding` holds these rows' clicks, so it gives way to the one from training."""
    vectors = with_missing_ads(stored_vectors(target, state), rows, target)
    trained = trained_rows(target.spark, target.warehouse, target.manifest)
    vectors = vectors.join(trained.selectExpr("ad_id", "embedding AS _trained"), "ad_id", "left")
    vectors = cached(vectors.withColumn("embedding", F.coalesce("_trained", "prior")), cleanup)
    scorer = Scorer.of(target.config, target.manifest, vectors, cleanup, None, Calibration())
    if label == CLICK:
        return scorer
    return replace(scorer, model=scorer.conversion_model(Counted(cutoff=0)))
