"""`export`: files for a service that has no Spark."""

from contextlib import ExitStack

from pyspark.sql import SparkSession

from gace_core.batch.compatibility import require_same_inputs
from gace_core.batch.embedding import stored_statistics
from gace_core.config import Config
from gace_core.spark.progress import Summary
from gace_core.update.advance import advance
from gace_core.update.changed_vectors import changed_vectors
from gace_core.update.counting import count, count_conversions
from gace_core.update.export import write_export
from gace_core.update.history import VectorHistory
from gace_core.update.log_changes import Changes
from gace_core.update.target import Target
from gace_core.update.vectors import stored_vectors
from gace_core.warehouse.writing import writing


def export(spark: SparkSession, config: Config, version: str | None = None) -> Summary:
    with writing(spark, config) as state, ExitStack() as cleanup:
        manifest = state.chosen_version(version)
        target, base = Target.of(spark, config, state, manifest), manifest.base_version
        if base == state.require_live().base_version:
            # A warm start shares its sums and vectors with the live version.
            summary = advance(Target.of(spark, config, state, state.require_live()), state)
            if manifest.version == state.live:
                return summary
            vectors = stored_vectors(target, state)
        else:
            require_same_inputs(config, manifest)
            state.positions[base] = count(Changes.since(state.positions.get(base), target))
            state.conversion_positions |= count_conversions(target, state)
            history, summary = VectorHistory.of(target), Summary()
            statistics, before = (
                stored_statistics(spark, state.warehouse, manifest),
                history.in_force(),
            )
            vectors = changed_vectors(history, before, statistics, cleanup).applied_to(before)
        summary += write_export(target, state, lambda: vectors, is_live=False)[1]
        state.save()
        return summary
