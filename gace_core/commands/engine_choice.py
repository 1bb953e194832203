"""Picks the engine for a command: the embedded one for small work, and Spark for all else."""

import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from gace_core import storage
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.spark.small_jobs import PACKING, are_small
from gace_core.storage.delta_files import snapshot_of
from gace_core.warehouse.tables import INPUT_TABLES, Warehouse, last_commit

# That is about 700,000 impressions, on which a `run` holds 3 GB.
MOST_EMBEDDED_BYTES = 32 * 2**20
# These baselines of the backtest are fitted by Spark ML.
NEED_SPARK_ML = {"mf", "item2vec", "deepwalk", "node2vec"}


class Choice(NamedTuple):
    is_embedded: bool
    reason: str


def choose_engine(
    config: Config, further_paths: Sequence[str], master: str | None, follows: bool
) -> Choice:
    """`further_paths` are those that the command's options name."""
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
    if is_within(MOST_EMBEDDED_BYTES, config, further_paths):
        return Choice(True, "the work is small")
    return Choice(False, "the inputs or the stored rows are too large for the embedded engine")


def is_within(most_bytes: int, config: Config, further_paths: Sequence[str]) -> bool:
    """Tell whether the inputs and the stored rows would each take at most so much as plain text."""
    if storage.is_remote(config.warehouse):
        return False
    tables = map(Warehouse(config.warehouse).table, (*INPUT_TABLES, "embeddings"))
    stored = sum(snapshot_of(table.path).size for table in tables if table.exists())
    inputs = [*config.paths[1:], *further_paths]
    return PACKING * stored <= most_bytes and are_small(inputs, most_bytes)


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
