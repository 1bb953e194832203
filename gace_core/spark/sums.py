"""Adds up sums in Spark. They travel as whole arrays, and never reach the driver."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame

from gace_core import storage
from gace_core.model.live.signals import AUDIENCE, TASTE, VIEWERS
from gace_core.model.live.sums import Layer, Sums

ENTRIES_PER_PART, WIDE = 2_000_000, 4
ROWS_PER_PASS = 250_000
# A piece is one row to Spark, which copies it several times within its heap.
BYTES_PER_PIECE = 2**19
PIECES = "layer int, part int, sums binary"


def layer_for(folder: str, entries: int, side: str = "") -> Layer:
    """The sums of the signals are several times as wide as the others."""
    size = entries * (WIDE if side in (VIEWERS, AUDIENCE, TASTE) else 1)
    return Layer(folder, max(1, math.ceil(size / ENTRIES_PER_PART)))


def pieces(sums: Sums, number: int, layer: Layer) -> Iterator[pa.RecordBatch]:
    """Yield the sums as PIECES of the layer with that number."""
    size = max(1, BYTES_PER_PIECE // (8 * (3 + sums.values.shape[1])))
    for part, of_part in sums.in_parts(layer.parts):
        for start in range(0, len(of_part), size):
            piece = of_part.take(slice(start, start + size)).to_bytes(float)
            cells = [pa.array([number], pa.int32()), pa.array([part], pa.int32()), [piece]]
            yield pa.record_batch(cells, ["layer", "part", "sums"])


def pieces_of_rows(
    rows: DataFrame, layers: Sequence[Layer], sums_of: Callable[[pa.Table], Sequence[Sums]]
) -> DataFrame:
    """`sums_of` gives what some rows add to each of the layers."""

    def summed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in _gathered(batches):
            for number, sums in enumerate(sums_of(table)):
                yield from pieces(sums, number, layers[number])

    return rows.mapInArrow(summed, PIECES)


def write_layers(
    summed_pieces: DataFrame, layers: Sequence[Layer], finish: Callable[[int, Sums], Sums]
) -> list[int]:
    """Write PIECES with one task for each part, and return each layer's number of entries.

    `finish` gets the number of a layer, and the sums of one of its parts.
    """

    def write(group: pa.Table) -> pa.Table:
        number, part = group["layer"][0].as_py(), group["part"][0].as_py()
        sums = finish(number, Sums.added([Sums.of(piece.as_buffer()) for piece in group["sums"]]))
        if len(sums):
            storage.write_bytes(layers[number].path(part), sums.to_bytes())
        return pa.table({"layer": [number], "entries": [len(sums)]})

    tasks = sum(layer.parts for layer in layers)
    grouped = summed_pieces.repartition(tasks, "layer", "part").groupBy("layer", "part")
    written = grouped.applyInArrow(write, "layer bigint, entries bigint").collect()
    return [sum(row.entries for row in written if row.layer == at) for at in range(len(layers))]


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= ROWS_PER_PASS:
            yield pa.Table.from_batches(held)
            held = []
    if sum(map(len, held)):
        yield pa.Table.from_batches(held)
