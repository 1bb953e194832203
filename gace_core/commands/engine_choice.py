"""Picks the engine for a command: the embedded one for small work, and Spark for all else."""

import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from deltalake.exceptions import DeltaError

from gace_core import storage
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.storage.delta_commits import last_commit
from gace_core.storage.delta_files import snapshot_of

# Up to these rows of work, the embedded engine holds less than 8 GB.
MOST_TRAINED_ROWS, MOST_OTHER_ROWS = 1_000_000, 4_000_000
# These baselines of the backtest are fitted by Spark ML.
NEED_SPARK_ML = {"mf", "item2vec", "deepwalk", "node2vec"}
GIVEN_A_SPARK = "it was given a Spark to run on"


class Choice(NamedTuple):
    is_embedded: bool
    reason: str


def choose_engine(
    config: Config,
    further_paths: Sequence[str],
    rows: float,
    master: str | None,
    is_frequent_refresh: bool,
    trains: bool,
) -> Choice:
    """`further_paths` are those that the command's options name, and `rows` is its work."""
    if config.engine == "spark":
        return Choice(False, "`engine` says so")
    inputs = [*config.paths[1:], *map(storage.canonical, further_paths)]
    if need := _need_for_spark(config, inputs, master, is_frequent_refresh):
        require_spark_allowed(config, need)
        return Choice(False, need)
    if config.engine == "embedded":
        return Choice(True, "`engine` says so")
    if rows <= (MOST_TRAINED_ROWS if trains else MOST_OTHER_ROWS):
        return Choice(True, "the work is small")
    return Choice(False, "the inputs or the stored rows are too large for the embedded engine")


def require_spark_allowed(config: Config, need: str) -> None:
    """Refuse a job that needs Spark if the settings insist on the embedded engine."""
    if config.engine == "embedded":
        raise InputError(f"engine: this job cannot run embedded, because {need}. Set `auto`.")


def _need_for_spark(
    config: Config, inputs: Sequence[str], master: str | None, is_frequent_refresh: bool
) -> str | None:
    if master or {"PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"} & os.environ.keys():
        return GIVEN_A_SPARK
    if sys.platform != "linux":
        return "only Linux keeps other users out of the embedded engine"
    if any(path.startswith(storage.TABLE_PREFIX) for path in inputs):
        return "an input is a table"
    tables = [match for path in inputs for match in storage.matches(path) if last_commit(match)]
    # Such a refresh reads only the Parquet files that a table has gained.
    if tables and not (is_frequent_refresh and all(map(_is_plain, tables))):
        return "an input is a table"
    if is_frequent_refresh:
        return None
    if config.training.workers > 1:
        return "Horovod trains on several workers"
    if baselines := NEED_SPARK_ML.intersection(config.evaluation.embeddings):
        return f"Spark ML fits `{min(baselines)}`"
    return None


def _is_plain(table: str) -> bool:
    try:
        return snapshot_of(table).is_plain
    except DeltaError:  # Spark reads tables with features that delta-rs does not know.
        return False
