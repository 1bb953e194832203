"""Picks the engine for a command: the embedded one for small work, and Spark for all else."""

import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from gace_core import storage
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.warehouse.tables import last_commit

# Up to these rows of work, the embedded engine holds less than 8 GB.
MOST_TRAINED_ROWS, MOST_OTHER_ROWS = 1_000_000, 4_000_000
# These baselines of the backtest are fitted by Spark ML.
NEED_SPARK_ML = {"mf", "item2vec", "deepwalk", "node2vec"}


class Choice(NamedTuple):
    is_embedded: bool
    reason: str


def choose_engine(
    config: Config,
    further_paths: Sequence[str],
    rows: float,
    master: str | None,
    follows: bool,
    trains: bool,
) -> Choice:
    """`further_paths` are those that the command's options name, and `rows` is `rows_of_work`."""
    if config.engine == "spark":
        return Choice(False, "`engine` says so")
    if need := _need_for_spark(config, [*config.paths[1:], *further_paths], master):
        if config.engine == "embedded":
            raise InputError(f"engine: this job cannot run embedded, because {need}. Set `auto`.")
        return Choice(False, need)
    if config.engine == "embedded":
        return Choice(True, "`engine` says so")
    if follows:
        return Choice(False, "the log may grow while it is followed")
    if rows <= (MOST_TRAINED_ROWS if trains else MOST_OTHER_ROWS):
        return Choice(True, "the work is small")
    return Choice(False, "the inputs or the stored rows are too large for the embedded engine")


def _need_for_spark(config: Config, inputs: Sequence[str], master: str | None) -> str | None:
    if master or {"PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"} & os.environ.keys():
        return "it was given a Spark to run on"
    if sys.platform != "linux":
        return "only Linux keeps other users out of the embedded engine"
    if any(path.startswith(("s3://", storage.S3)) for path in [config.warehouse, *inputs]):
        return "it works on S3"
    if any(map(_has_table, inputs)):
        return "an input is a table"
    if config.training.workers > 1:
        return "Horovod trains on several workers"
    if baselines := NEED_SPARK_ML.intersection(config.evaluation.embeddings):
        return f"Spark ML fits `{min(baselines)}`"
    return None


def _has_table(path: str) -> bool:
    if path.startswith(storage.TABLE_PREFIX):
        return True
    return any(os.path.isdir(match) and last_commit(match) for match in storage.matches(path))
