"""Replays a log in Spark. Its rows leave the JVM once, and wait in files for the shared sums."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.model.features.space import FeatureSpace
from gace_core.model.live.clock import Replay
from gace_core.model.live.corrections import Corrections
from gace_core.model.live.examples import USERS_SIDES, Replayer, sums_in_time
from gace_core.model.live.signals import VIEWERS
from gace_core.model.live.statistics import SIDES, Stores
from gace_core.model.live.sums import Layer, Sums
from gace_core.spark.lookups import Answers, Questions, answer
from gace_core.spark.sums import SENT, layer_for, paths_in, send, sent_row, write_layers
from gace_core.spark.tasks import Spread, map_tables, task_for_each
from gace_core.spark.visitors import VISITOR
from gace_core.storage import handover

# Rows with one identity can still differ in these, and must come in the same order in every run.
TIE_BREAKERS = ("baseline_score", "weight", "impressions", "click", "repeat", "exposure")
ROWS_FOLDER = "rows"
# Tasks read the shared sums at random, so they map only as many bytes as surely stay in memory.
MOST_MAPPED_BYTES = 3 * 2**30
ROWS_ASKED_AT_ONCE = 32_768


@dataclass(frozen=True)
class LogReplay:
    """Gives rows of the log their inputs as of their own time. One task has all of a user's."""

    space: FeatureSpace
    replay: Replay
    history: int
    """How many clicks a history has; 0 for none."""
    config: Config
    earlier: Stores = field(default_factory=dict)
    """The sums of the log before the rows that it is given."""
    profiles: DataFrame | None = None
    """user_id and the users' fields, where the rows lack them."""
    factors: str = ""
    """For statistics with signals, the folder of the ads' factors."""
    count: int | None = None
    """How many rows it will be given, where that is known."""
    corrections: Corrections | None = None

    def mapped(
        self,
        rows: DataFrame,
        workers: int,
        folder: str,
        work: Callable[[pa.Table, Replayer], Iterator[pa.RecordBatch]],
        schema: str,
    ) -> DataFrame:
        """`work` gets a task's rows in the order of `identity`, and the replayer for them.

        All the rows count in statistics and histories. The result reads files in `folder`.
        """
        spark, count = rows.sparkSession, self.count or rows.count()
        rows = Spread.by_user(count, self.config.has_users, workers)(rows)
        # Between the two, since Spark may replace a shuffle that directly feeds a join.
        rows = rows.withColumn("draw", F.coalesce("request", "identity"))
        if self.profiles:  # Joined only now, they need not travel with every row.
            profiles = self.profiles.withColumnRenamed("user_id", "_user").hint("shuffle_hash")
            rows = rows.join(profiles, F.expr(f"{VISITOR} = _user"), "left").drop("_user")
        # A task cannot be sent a DataFrame.
        in_tasks = replace(self, profiles=None)
        stored = paths_in(map_tables(rows, partial(in_tasks._store, folder), SENT))
        layers = self._shared_layers(count, folder)
        if live := self.space.live:
            # In a pass of its own, so that the pieces and the shuffled log never share the disk.
            sent = paths_in(task_for_each(spark, stored, partial(in_tasks._send, layers), SENT))
            lives = list(map(live.lives_of, layers))
            write_layers(
                spark, sent, list(layers.values()), lambda at, sums: sums.running(lives[at])
            )
        askers, is_looked_up = list(enumerate(stored)), _is_looked_up(layers, len(stored))
        if is_looked_up:
            paths_in(task_for_each(spark, askers, partial(in_tasks._ask, layers, folder), SENT))
            answer(spark, list(layers.values()), len(askers))

        def run(asker: tuple[int, str]) -> Iterator[pa.RecordBatch]:
            number, path = asker
            read: Mapping[str, Layer] = {
                side: Answers(layer.folder, layer.parts, asker=number) if is_looked_up else layer
                for side, layer in layers.items()
            }
            return work(handover.read_table(path), in_tasks._replayer(read, folder, path))

        return task_for_each(spark, askers, run, schema)

    @property
    def _fits_viewers(self) -> bool:
        return bool(self.space.signals and not self.earlier)

    def _shared_layers(self, count: int, folder: str) -> dict[str, Layer]:
        """Return a layer for each side whose sums come from the rows of many tasks."""
        if not (live := self.space.live):
            return {}
        return {
            side: layer_for(f"{folder}/{side}", count * live.keys_per_row(side))
            for side in live.sides
            if side not in USERS_SIDES
        }

    def _store(self, folder: str, rows: pa.Table) -> Iterator[pa.RecordBatch]:
        live, path = self.space.live, f"{folder}/{ROWS_FOLDER}/{uuid.uuid4().hex}"
        ties = [n for n in (*self.space.field_types, *TIE_BREAKERS) if n in rows.column_names]
        rows = rows.sort_by([(name, "ascending") for name in ("identity", *ties)])
        rows = (live.with_hashes(rows) if live else rows).combine_chunks()
        handover.write(path, rows.to_batches())
        yield sent_row(path)

    def _send(self, layers: dict[str, Layer], path: str) -> Iterator[pa.RecordBatch]:
        """Store the numbers of a task's users, and send what its rows add to the layers."""
        live = self.space.live
        stores = self.earlier
        rows = handover.read_table(path)
        assert live
        if self.space.signals and self._fits_viewers:
            numbers = self.space.signals.viewer_numbers(rows, self.factors)
            handover.write(f"{path}-{VIEWERS}", [numbers.to_batch()])
            stores = {VIEWERS: [numbers]}
        for side, layer in layers.items():
            yield send(sums_in_time(live, self.replay, rows, side, stores), layer)

    def _ask(
        self, layers: dict[str, Layer], folder: str, asker: tuple[int, str]
    ) -> Iterator[pa.RecordBatch]:
        """Replay a task's rows without any sums, to note all that they read of the layers."""
        number, path = asker
        questions = {side: Questions(layer.folder, layer.parts) for side, layer in layers.items()}
        rows, replayer = handover.read_table(path), self._replayer(questions, folder, path)
        inputs_of = replayer.on(rows[:1])
        for start in range(0, len(rows), ROWS_ASKED_AT_ONCE):
            some = rows[start : start + ROWS_ASKED_AT_ONCE]
            inputs_of(some)
            replayer.as_served(some)
        return (of_side.write(number) for of_side in questions.values())

    def _replayer(self, layers: Mapping[str, Layer], folder: str, path: str) -> Replayer:
        stores = dict(self.earlier)
        for side in layers.keys() - {SIDES[0]}:
            stores[side] = [layers[side], *self.earlier.get(side, [])]
        if self._fits_viewers:
            stores[VIEWERS] = [Sums.of(handover.read_batch(f"{path}-{VIEWERS}"))]
        shared = layers.get(SIDES[0], Layer(folder, 1))
        return Replayer(
            self.space, self.replay, shared, self.history, stores, self.config, self.corrections
        )


def _is_looked_up(layers: Mapping[str, Layer], tasks: int) -> bool:
    """Tell whether tasks get only their own entries. From an object store each would fetch all."""
    folders = [layer.folder for layer in layers.values()]
    is_fetched = tasks > 1 and any(map(storage.is_remote, folders))
    return is_fetched or sum(map(storage.total_size, folders)) > MOST_MAPPED_BYTES
