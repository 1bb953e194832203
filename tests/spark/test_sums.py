import math
import re

import numpy as np
import pyarrow as pa
import pytest

from gace_core import storage
from gace_core.model.live.sums import Layer, Sums
from gace_core.spark import sums as exchange
from gace_core.spark.sums import paths_in, send, write_layers
from gace_core.spark.tasks import map_tables
from gace_core.storage import handover


def random_sums(seed, size=2000):
    random, times = np.random.default_rng(seed), np.zeros(size, int)
    keys = random.integers(500, size=size).astype(np.uint64) << np.uint64(54)
    return Sums.added([Sums(keys, times, times, random.random((size, 3)))])


def test_pieces_add_up_to_each_part_and_leave_no_file_behind(spark, tmp_path):
    layer, unused = Layer(f"{tmp_path}/a", 3), Layer(f"{tmp_path}/ab", 2)
    pieces = [random_sums(0), random_sums(1, size=1), random_sums(2, size=0), random_sums(3)]
    sent = [send(piece, layer)["path"][0].as_py() for piece in pieces]
    # A task that failed after it had written is not among those that were sent.
    send(pieces[0], layer)
    expected = Sums.added(pieces)
    assert write_layers(spark, sent, [layer, unused], lambda _, sums: sums) == [len(expected), 0]
    present, values, _ = layer.read(expected.key, expected.at, np.array([np.inf]))
    np.testing.assert_allclose(values[np.argsort(present)], expected.values, rtol=1e-6)
    assert storage.names_in(layer.folder) == ["0.arrow", "1.arrow", "2.arrow"]


def test_a_smaller_layers_pieces_are_gone_before_a_larger_one_is_written(spark, tmp_path):
    layers = [Layer(f"{tmp_path}/large", 3), Layer(f"{tmp_path}/small", 1)]
    sent = [send(random_sums(0), layer)["path"][0].as_py() for layer in layers]

    def once_there_is_room(number, sums):
        return sums if number or not storage.exists(sent[1]) else sums.take(slice(0))

    assert write_layers(spark, sent, layers, once_there_is_room) == [len(random_sums(0))] * 2


@pytest.mark.spark
def test_the_shuffles_behind_what_was_sent_leave_the_disk_at_once(spark):
    def shuffle_files():
        blocks = spark._jvm.org.apache.spark.SparkEnv.get().blockManager().diskBlockManager()
        return set(re.findall(r"shuffle_\w+", blocks.getAllFiles().mkString(" ")))

    sent = spark.range(10).repartition(3, "id").selectExpr("string(id % 2) AS path").distinct()
    before = shuffle_files()
    assert sorted(paths_in(sent)) == ["0", "1"]
    assert shuffle_files() <= before
    sent.collect()
    assert shuffle_files() - before


def test_a_file_handed_over_is_compressed_and_gives_all_its_batches(tmp_path):
    batches = [pa.record_batch([[number] * 10_000], ["number"]) for number in range(3)]
    handover.write(path := f"{tmp_path}/new/rows", batches)
    assert handover.read_table(path) == pa.Table.from_batches(batches)
    assert handover.read_batch(path, 2) == batches[2]
    assert storage.size(path) < batches[0].nbytes


def test_a_part_holds_few_pieces_at_once_however_many_repeat_its_keys(monkeypatch):
    piece, added, held = random_sums(0), Sums.added, []
    monkeypatch.setattr(exchange, "MOST_WAITING", 3 * piece.values.size)
    monkeypatch.setattr(Sums, "added", lambda parts: held.append(len(parts)) or added(parts))
    assert exchange._added([piece] * 100).values == pytest.approx(100 * piece.values)
    assert max(held) == 5


@pytest.mark.parametrize(("at_once", "sizes"), [(math.inf, [25_000]), (15_000, [20_000, 5000])])
def test_a_task_gets_its_rows_whole_or_in_passes_and_an_empty_one_none(spark, at_once, sizes):
    rows = spark.range(50_000, numPartitions=2).where("id < 25000")

    def size_of(table):
        yield pa.record_batch([[len(table)]], ["size"])

    assert [row.size for row in map_tables(rows, size_of, "size long", at_once).collect()] == sizes
