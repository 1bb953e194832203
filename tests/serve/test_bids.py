import numpy as np
import pytest

from gace_core import InputError
from gace_core.model.labels import CLICK, CONVERSION
from gace_core.serve.bids import Bids


def test_bids_of_all_kinds_become_the_value_of_an_impression():
    bids = Bids.of([{"cpc": 0.4}, {"CPA": 20}, {"cpm": np.float32(3)}], 3)
    scores = {CLICK: np.full(3, 0.01), CONVERSION: np.full(3, 0.1)}
    np.testing.assert_allclose(bids.values(scores), [0.004, 0.02, 0.003])


@pytest.mark.parametrize(
    "bid",
    [0.4, {}, {"cpx": 1}, {"cpc": 1, "cpa": 1}]
    + [
        {"cpc": amount}
        for amount in (-1, -1.0, "0.4", None, True, False, float("nan"), float("inf"))
    ],
    ids=str,
)
def test_a_bad_bid_is_refused_by_its_place(bid):
    with pytest.raises(InputError, match=r"bids\[1\]"):
        Bids.of([{"cpc": 1.0}, bid], 2)
