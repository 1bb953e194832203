"""Takes a warehouse's locks for a job that writes, and migrates the warehouse first."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from gace_core.config import Config
from gace_core.model.live.clock import now
from gace_core.spark.requirements import require_shared
from gace_core.spark.timeline import local_time
from gace_core.storage.locks import committing, sole_writer
from gace_core.warehouse.migrations.steps import migrate
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse


@contextmanager
def writing(spark: SparkSession, config: Config) -> Iterator[State]:
    """Be the warehouse's one job, with no refresh at work."""
    with sole_writer(config.warehouse), committing_to(spark, config) as state:
        yield state


@contextmanager
def committing_to(spark: SparkSession, config: Config) -> Iterator[State]:
    """Hold the lock for commits, under which nobody else changes the state."""
    with committing(config.warehouse):
        require_shared(spark, config.warehouse)
        migrate(spark, config)
        yield State.load(Warehouse(config.warehouse))


def note_failure(state: State, config: Config, cause: str) -> None:
    """Keep it for `status`. The caller holds the lock for commits."""
    state.failure = f"{local_time(now(), config.timezone)}: {cause}"
    state.save()
