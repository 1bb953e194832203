import numpy as np
import pandas as pd
import pytest

from gace_core import InputError
from gace_core.commands.check.leaks import giveaway
from gace_core.commands.check.stage import check
from gace_core.training.features.statistics import require_unclicked
from tests.support.helpers import configure

RANDOM, ROWS = np.random.default_rng(0), 4000
CLICKS = pd.Series(RANDOM.random(ROWS) < 0.1)
NOISE = pd.Series(RANDOM.random(ROWS))


@pytest.mark.parametrize(
    ("feature", "leaks"),
    [
        pytest.param((~CLICKS).astype(str), True, id="the label inverted"),
        pytest.param(NOISE.where(CLICKS), True, id="filled in only after a click"),
        pytest.param(CLICKS & (NOISE < 0.4), True, id="some clicks convert"),
        pytest.param(NOISE + 0.2 * CLICKS, False, id="informative"),
        pytest.param(NOISE.astype(str), False, id="a value per row"),
        pytest.param(NOISE * np.nan, False, id="empty"),
    ],
)
def test_a_feature_that_gives_the_label_away(feature, leaks):
    assert bool(giveaway(feature, CLICKS)) == leaks


def test_a_log_of_clicks_alone_is_refused():
    with pytest.raises(InputError, match=r"all 7 rows are clicks.*impressions\.negatives"):
        require_unclicked(7, 7)


def test_the_report(spark, tmp_path):
    row = np.arange(1000)
    log = {
        "user_id": row % 50,
        "ad_id": np.where(row >= 850, "late", row % 4),
        "page_id": np.where(row % 2, "feed", "home"),
        "time": 1_700_000_000 + row,
        "click": (row % 10 == 0).astype(int),
        "position": row % 3,
    }
    pd.DataFrame(log).eval("nonclk = 1 - click").to_csv(tmp_path / "impressions.csv")
    (tmp_path / "ads.csv").write_text("ad_id,brand\n0,a\n1,a\n2,a\n3,a\nunshown,a\n")
    features = ["impressions.categorical=[position, nonclk]", "ads.categorical=[brand]"]
    said = " ".join(str(check(spark, configure(tmp_path, features))).split())
    for fact in [
        "1,000 impressions of 5 ads to 50 users, with 100 clicks",
        "from 2023-11-14 22:13:20+00:00 to 2023-11-14 22:29:59+00:00",
        "feed 500 0.00% home 500 20.00%",
        "1 ad_id values of impressions are not in ads, on 15.0% of its rows, such as 'late'",
        "1 ad_id values of ads are not in impressions",
        "have 50.0% of its 300 test rows",
        "column 'nonclk' seems to give the label away",
    ]:
        assert fact in said
    assert said.count("WARNING") == 1


@pytest.mark.parametrize("cost", ["", "--", "0"])
def test_blank_costs_in_a_report_are_named(spark, tmp_path, cost):
    rows = [f"{ad},2025-03-0{day},100,5,2.50" for ad in "ab" for day in range(1, 8)]
    rows += [f"b,2025-03-08,100,7,{cost}", "a,2025-03-08,0,0,"]
    (tmp_path / "report.csv").write_text("\n".join(["ad_id,time,shown,click,Spend", *rows]))
    columns = {"count": "shown", "cost": "Spend", "user_id": None, "page_id": None}
    config = configure(tmp_path, ads=None, impressions={"path": "report.csv", "columns": columns})
    said = str(check(spark, config))
    assert "In all: cost 35.00 (Spend)" in said
    warning = "'Spend' is blank in 1 row(s) with impressions and 7 click(s), such as of the ad 'b'"
    assert (warning in said) == (cost != "0")
