import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gace_core import load_config
from gace_core.evaluate.earnings import BY_COUNTERS, BY_GACE, SHOWN, totals_of
from gace_core.evaluate.results import COUNTERS, Results
from gace_core.evaluate.slot_errors import SlotErrors
from gace_core.evaluate.stage import evaluate
from gace_core.evaluate.table import earnings_paragraphs
from gace_core.model.positions import PositionEffect
from gace_core.warehouse.tables import Warehouse
from tests.support.listings import Listings

EFFECT = PositionEffect(top=1, exposures=[1, 0.5], mean=0.75)


def errors_with(clicks):
    """One ad has had half of its clicks in each slot."""
    cells = {"ad": "a", "page": "home", "position": [1.0, 2.0], "expected": [1.0, 2.0]}
    return SlotErrors.of(EFFECT, pd.DataFrame(cells | {"clicks": [clicks / 2] * 2}))


def test_a_click_counts_by_the_slot_that_its_ad_would_have_had():
    """The second ad was clicked and bought. gace would have put it first, and the counters not."""
    rows = pd.DataFrame(
        {"order": [BY_GACE] * 2 + [BY_COUNTERS] * 2, "score": [0.1, 0.2, 0.2, 0.1]}
        | {"user": 1, "list": 1, "lot": 0, "page_id": "home"}
        | {"position": [1.0, 2.0] * 2, "exposure": [1, 0.5] * 2}
        | {"clicks": [0.0, 1.0] * 2, "conversions": [0.0, 1.0] * 2, "value": [0.0, 30.0] * 2}
    )
    errors = errors_with(396)
    totals = totals_of(pa.Table.from_pandas(rows), EFFECT, errors)
    np.testing.assert_allclose(totals.results, [[1, 2, 1], [1, 2, 1], [30, 60, 30]])
    # The exposure's logarithm has a variance of 1 / (396 / 4 + 1), and so has the gain's.
    gain = totals.gain(0, BY_GACE, SHOWN, errors)
    assert (gain.gain, gain.high) == pytest.approx((1, 2 * np.exp(1.96 * 0.1) - 1))
    assert not errors_with(40).tells_slot_from_ad


def test_the_estimates_lie_around_the_true_gains(spark):
    listings = Listings(seed=100)
    earnings = listings.estimated(spark)
    assert [earned.measure for earned in earnings.earned] == ["clicks", "conversions", "value"]
    for earned in earnings.earned:
        for gain, name in ((earned.gace, "gace"), (earned.counters, COUNTERS)):
            assert (
                gain.low < listings.true_gains(name)[earned.measure] < gain.high < gain.low + 0.07
            )


def test_ads_that_never_change_their_slots_give_no_figure(spark):
    earnings = Listings(lists=10_000, has_fixed_slots=True).estimated(spark)
    (text,) = earnings_paragraphs(earnings)
    assert "cannot tell a slot's effect from its ad's" in text
    assert not earnings.earned


@pytest.mark.parametrize("position", ["position", "null"])
def test_the_report_gives_the_figures_or_says_why_not(spark, tmp_path, position):
    Listings(lists=6000).write(tmp_path)
    settings = [f"impressions.columns.position={position}", "evaluation.embeddings=[id]"]
    config = load_config(tmp_path / "gace.yaml", [*settings, "ctr.epochs=1"])
    printed = str(evaluate(spark, config))
    earnings = Results.load(Warehouse(config.warehouse)).earnings
    report = (tmp_path / "warehouse/evaluation/report.html").read_text()
    if position == "null":
        assert all(
            "Name that as impressions.columns.position" in text for text in (printed, report)
        )
        return
    test = pd.read_parquet(tmp_path / "impressions.parquet").sort_values("time").tail(5400)
    assert earnings.earned[0].shown == pytest.approx(test["click"].sum(), abs=3)
    for text in (printed, report):
        assert all(str(earned.gace) in text for earned in earnings.earned)
        assert "cannot judge ads that were not shown" in text
