"""Adds up sums over Spark's tasks. They travel as files, and pass neither the JVM nor the driver.

A task sends its sums to a layer as one piece, which has a record batch for each part. Then one
task for each part adds up that batch of all pieces.
"""

import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from gace_core import storage
from gace_core.model.live.signals import AUDIENCE, TASTE, VIEWERS
from gace_core.model.live.sums import Layer, Sums
from gace_core.spark.engines import is_connect
from gace_core.spark.tasks import task_for_each
from gace_core.storage import handover

ENTRIES_PER_PART, WIDE = 2_000_000, 4
# So many numbers of pieces may wait before they are added to those that came earlier.
MOST_WAITING = 30_000_000
PIECES_FOLDER = "_pieces"
SENT = "path string"


def layer_for(folder: str, entries: int, side: str = "") -> Layer:
    """The sums of the signals are several times as wide as the others."""
    size = entries * (WIDE if side in (VIEWERS, AUDIENCE, TASTE) else 1)
    return Layer(folder, max(1, math.ceil(size / ENTRIES_PER_PART)))


def send(sums: Sums, layer: Layer) -> pa.RecordBatch:
    """Write a piece for the layer, and return its row of SENT."""
    # A task that is tried again writes under another name, and only one try's rows come back.
    path = f"{layer.folder}/{PIECES_FOLDER}/{uuid.uuid4().hex}.arrow"
    handover.write(path, (part.to_batch() for part in sums.in_parts(layer.parts)))
    return sent_row(path)


def sent_row(path: str) -> pa.RecordBatch:
    return pa.record_batch([[path]], ["path"])


def paths_in(sent: DataFrame) -> list[str]:
    """Run the tasks that give rows of SENT. Each sends a few files, however many rows it has."""
    if is_connect(sent.sparkSession):
        return [row.path for row in sent.collect()]
    rows = sent.rdd
    paths = [row.path for row in rows.collect()]
    # The shuffled log would otherwise stay on the disk beside all that is made from it.
    rows.cleanShuffleDependencies(blocking=True)
    return paths


def write_layers(
    spark: SparkSession,
    sent: Sequence[str],
    layers: Sequence[Layer],
    finish: Callable[[int, Sums], Sums],
) -> list[int]:
    """Add up the pieces, and return each layer's number of entries.

    `finish` gets the number of a layer, and the sums of one of its parts.
    """
    pieces = [[path for path in sent if path.startswith(f"{layer.folder}/")] for layer in layers]

    def write(number_and_part: tuple[int, int]) -> Iterator[pa.RecordBatch]:
        number, part = number_and_part
        sums = _added(Sums.of(handover.read_batch(path, part)) for path in pieces[number])
        if sums and (sums := finish(number, sums)):
            storage.write_batch(layers[number].path(part), sums.to_batch())
            yield pa.record_batch([[number], [len(sums)]], ["layer", "entries"])

    entries = [0] * len(layers)
    # The larger layers come later, when the others' pieces have made room on the disk.
    for size in sorted({layer.parts for at, layer in enumerate(layers) if pieces[at]}):
        numbers = [at for at, layer in enumerate(layers) if pieces[at] and layer.parts == size]
        parts = list(product(numbers, range(size)))
        for row in task_for_each(spark, parts, write, "layer bigint, entries bigint").collect():
            entries[row.layer] += row.entries
        for number in numbers:
            storage.remove_folder(f"{layers[number].folder}/{PIECES_FOLDER}")
    return entries


def _added(pieces: Iterable[Sums]) -> Sums | None:
    """Add as they come, since many pieces repeat the same keys and may not fit in memory."""
    held: list[Sums] = []
    waiting = 0
    for piece in filter(len, pieces):
        held.append(piece)
        waiting += piece.values.size
        if waiting > max(MOST_WAITING, held[0].values.size):
            held, waiting = [Sums.added(held)], 0
    return Sums.added(held) if held else None
