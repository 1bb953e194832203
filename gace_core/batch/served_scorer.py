"""Scores Spark's rows on one set of an export, through the code that `Ranker` runs."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.model.arrays import to_numpy
from gace_core.model.inputs import combined, encoded
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.clock import now
from gace_core.model.live.statistics import AD, USER
from gace_core.model.manifest import Manifest
from gace_core.model.predictor import SCORING_BATCH
from gace_core.model.training.shards import Batch
from gace_core.serve.encoded_blocks import keys_of
from gace_core.serve.known_ads import AdBlock
from gace_core.serve.scoring import predict
from gace_core.serve.served_set import ServedSet
from gace_core.spark.parallel import side_by_side
from gace_core.spark.tasks import map_batches

OF_CONVERSIONS = ["conversion", "conversion_uncertainty", "conversion_value"]
RESULTS: dict[Label, dict[str, str]] = {
    CLICK: dict.fromkeys(["score", "uncertainty", "shift"], "double")
    | {"standing": "integer", "is_warm": "boolean"},
    CONVERSION: dict.fromkeys([*OF_CONVERSIONS, "conversion_shift"], "double")
    | {"conversion_standing": "integer"},
}

# The set that this process has last used. The next one takes over what has not changed.
_last_used: dict[str, ServedSet] = {}
_LOADING = Lock()


@dataclass(frozen=True)
class ServedScorer:
    """Scores rows on one set of an export. It only names the files, so tasks can take it."""

    root: str
    pointer: dict[str, str]
    later_ads: Sequence[str] = ()
    """Layers of ads, for those that the set lacks."""
    histories_until: int | None = None
    """An earlier end of the users' histories than the set's own."""

    def load(self) -> ServedSet:
        with _LOADING:
            served = ServedSet.in_place(self.root, self.pointer, _cores(), _last_used.get("set"))
            _last_used["set"] = served
        files = (file for layer in self.later_ads for file in storage.files_under(layer))
        return replace(
            served,
            ads=served.ads.with_later_ads(list(map(AdBlock.mapped, files))),
            histories_until=self.histories_until or served.histories_until,
        )

    def scored(
        self, rows: DataFrame, keep: Sequence[str], manifest: Manifest, labels: Sequence[Label]
    ) -> DataFrame:
        """Return `keep` and the labels' RESULTS, which are null for an unknown ad.

        The rows have user_id, ad_id, page_id and any context. Without an `instant` it is now.
        """
        types = manifest.require_ctr().features.field_types | {"baseline_score": "double"}
        read = [F.col(name).cast(kind) for name, kind in types.items() if name in rows.columns]
        instant = F.col("instant") if "instant" in rows.columns else F.lit(now())
        given = rows.select(AD, *read, instant.alias("instant"), F.struct(*keep).alias("kept"))
        results = {name: kind for label in labels for name, kind in RESULTS[label].items()}
        schema = rows.select(*keep).schema.toNullable()
        for name, kind in results.items():
            schema.add(name, kind)

        def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            served = self.load()

            def scored(some: pa.RecordBatch) -> pa.RecordBatch:
                columns = [*some["kept"].flatten(), *_results(served, some, labels)]
                return pa.RecordBatch.from_arrays(columns, [*keep, *results])

            for batch in batches:
                parts = (
                    batch.slice(at, SCORING_BATCH) for at in range(0, len(batch), SCORING_BATCH)
                )
                yield from side_by_side((partial(scored, part) for part in parts), _cores())

        return map_batches(given, score, schema)


def _cores() -> int:
    """The embedded engine runs no tasks, and leaves all cores to this process."""
    return task.cpus() if (task := TaskContext.get()) else os.cpu_count() or 1


def visit_inputs(served: ServedSet, visits: pa.RecordBatch) -> Batch:
    """Encode rows with a user, a page and any context."""
    assert served.models.space
    users = keys_of(visits[USER])
    inputs = combined(encoded(served.models.space, visits), served.profiles_of(users))
    return inputs | served.behaviour_of(users)


def _results(served: ServedSet, rows: pa.RecordBatch, labels: Sequence[Label]) -> list[pa.Array]:
    locations = served.ads.find(keys_of(rows[AD]))
    visits = rows.select([name for name in rows.schema.names if name != AD])
    inputs, columns = combined(served.ads.inputs_at(locations), visit_inputs(served, visits)), []
    for label in labels:
        prediction = predict(served, label, inputs, to_numpy(rows["instant"]))
        numbers = [prediction.scores(), prediction.uncertainty]
        if label == CONVERSION:
            value = prediction.conversion_value
            numbers.append(np.full(len(rows), np.nan) if value is None else value)
        for column in (*numbers, prediction.shift):
            columns.append(
                pa.array(column.astype(float), mask=~locations.is_known | np.isnan(column))
            )
        columns.append(pa.array(prediction.standing))
        columns += [pa.array(prediction.is_warm)] if label == CLICK else []
    return columns
