import numpy as np

from gace_core.model.live.signals import AUDIENCE
from gace_core.model.live.sums import Layer, Sums
from gace_core.spark.sums import layer_for, pieces
from gace_core.update.layering import sizing_count


def test_a_large_part_travels_in_small_pieces_that_add_up_to_it():
    keys, times = np.arange(100_000, dtype=np.uint64) << np.uint64(47), np.zeros(100_000, int)
    sums = Sums(keys, times, times, np.random.default_rng(0).random((len(keys), 12)))
    cells = [batch["sums"][0].as_buffer() for batch in pieces(sums, 0, Layer("", 2))]
    assert max(cell.size for cell in cells) < 2**20
    np.testing.assert_array_equal(Sums.added(list(map(Sums.of, cells))).values, sums.values)


def test_a_part_gets_less_than_arrow_can_hold_when_many_rows_repeat_few_ads():
    rows, ads, bytes_per_entry = 9_000_000, 500_000, 8 * (3 + 34)
    layer = layer_for("", sizing_count(ads, rows), AUDIENCE)
    assert rows * bytes_per_entry / layer.parts < 2**30
    assert sizing_count(1000, 100_000) == 1000
