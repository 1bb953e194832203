"""Brings each task the entries that it reads of a layer which is too large for it to map.

Each task writes its questions, with a record batch for each part. One task for each part writes the
answers, with a batch for each asker. So every file is read once, and none at random.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.model.arrays import record_batch, to_numpy
from gace_core.model.live.sums import Layer, Sums, last_before, mapped_sums, places_by_part
from gace_core.spark.sums import SENT, sent_row
from gace_core.spark.tasks import task_for_each
from gace_core.storage import handover


@dataclass(frozen=True)
class Questions(Layer):
    """A stand-in for a layer, which finds nothing and notes the keys and cutoffs asked of it."""

    asked: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    def read(
        self, keys: np.ndarray, cutoffs: np.ndarray, half_lives: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self.asked.append((keys, cutoffs))
        return np.empty(0, int), np.empty((0, 1)), np.empty(0, int)

    def write(self, asker: int) -> pa.RecordBatch:
        """Return the file's row of SENT."""
        keys, cutoffs = map(np.concatenate, zip(*self.asked, strict=True))
        pairs = pa.table({"key": keys, "cutoff": cutoffs}).group_by(["key", "cutoff"]).aggregate([])
        keys, cutoffs = map(to_numpy, pairs.sort_by("key").columns)
        places, path = places_by_part(keys, self.parts), _questions_of(self, asker)
        of_parts = (places.get(part, slice(0)) for part in range(self.parts))
        handover.write(path, (record_batch({"key": keys[p], "at": cutoffs[p]}) for p in of_parts))
        return sent_row(path)


@dataclass(frozen=True)
class Answers(Layer):
    """A part of a layer, which reads as the whole does for the questions of one task."""

    asker: int = 0

    @cached_property
    def mapped(self) -> dict[int, Sums]:
        names = storage.names_in(f"{self.folder}/answers")
        return {
            int(part): Sums.of(handover.read_batch(f"{self.folder}/answers/{part}", self.asker))
            for part in names
        }


def answer(spark: SparkSession, layers: Sequence[Layer], askers: int) -> None:
    """Write the answers to all questions, and delete the questions and the layers' own files."""

    def write(layer_and_part: tuple[Layer, int]) -> Iterator[pa.RecordBatch]:
        layer, part = layer_and_part
        sums, path = mapped_sums(layer.path(part)), f"{layer.folder}/answers/{part}"

        def entries_for(asker: int) -> pa.RecordBatch:
            questions = handover.read_batch(_questions_of(layer, asker), part)
            keys, cutoffs = map(to_numpy, questions.columns)
            starts, ends = last_before(sums.key, sums.at, keys, cutoffs + 1)
            return sums.take(np.unique(ends[ends > starts] - 1)).to_batch()

        handover.write(path, map(entries_for, range(askers)))
        yield sent_row(path)

    every = ((layer, part) for layer in layers for part in range(layer.parts))
    parts = [(layer, part) for layer, part in every if storage.exists(layer.path(part))]
    task_for_each(spark, parts, write, SENT).collect()
    for layer, part in parts:
        storage.remove_folder(layer.path(part))
    for layer in layers:
        storage.remove_folder(f"{layer.folder}/questions")


def _questions_of(layer: Layer, asker: int) -> str:
    return f"{layer.folder}/questions/{asker}"
