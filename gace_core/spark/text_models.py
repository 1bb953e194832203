"""Gets a sentence model to Spark's tasks."""

import tarfile
import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from pyspark import SparkFiles, TaskContext
from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.model.features.text_model import TextEncoder, TextModel, text_encoder
from gace_core.spark.engines import is_connect, is_embedded, runs_in_driver


def ship(model: TextModel, spark: SparkSession) -> None:
    """Executors on other machines may reach neither the driver's folders nor the hub."""
    folder, name = model.folder(), _archive_name(model)
    if is_embedded(spark) or runs_in_driver(spark):
        return
    if is_connect(spark):
        with tempfile.TemporaryDirectory() as scratch:
            spark.addArtifacts(_archive(folder, scratch, name), archive=True)
    else:
        context = spark.sparkContext
        if not any(name in one for one in context.listArchives):
            # Spark serves the file from here for as long as the session lasts.
            served = tempfile.mkdtemp(dir=SparkFiles.getRootDirectory())
            context.addArchive(_archive(folder, served, name))


def _archive(folder: Path, home: str, name: str) -> str:
    with tarfile.open(f"{home}/{name}.tar", "w") as archive:
        # One by one: Hadoop refuses an archive with an entry for the folder itself.
        for part in sorted(folder.iterdir()):
            archive.add(part, part.name)
    return f"{home}/{name}.tar#{name}"


def encode_in_task(model: TextModel, texts: Sequence[str]) -> np.ndarray:
    return _encoder(model)(list(texts))


def _archive_name(model: TextModel) -> str:
    return f"text-model-{model.revision}"


@lru_cache(maxsize=1)
def _encoder(model: TextModel) -> TextEncoder:
    """Once per worker process: a model captured in a closure would travel with every task."""
    if not (task := TaskContext.get()):
        return model.encode
    shipped = SparkFiles.get(_archive_name(model))
    folder = Path(shipped) if storage.exists(shipped) else model.folder()
    assigned = task.resources().get("gpu")
    return text_encoder(folder, task.cpus(), assigned.addresses if assigned else None)
