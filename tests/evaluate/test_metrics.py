from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from gace_core.evaluate.metrics import by_age, calibration, compare
from tests.support.intervals import false_alarms


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    ad = random.integers(150, size=6000)
    appeal = random.normal(size=150)
    frame = pd.DataFrame(
        {
            "model": "m",
            "seed": 0,
            "ad_id": ad.astype(str),
            "user_id": random.integers(900, size=6000).astype(str),
            "page_id": np.where(np.arange(6000) < 30, "quiet", "home"),
            "is_new": ad < 50,
            "is_new_to_page": ad > 140,
            "impressions": 1,
            "exposure": 1.0,
            "request": 1 + np.arange(6000) // 8,
            "weight": random.choice([1.0, 3.0], 6000),
        }
    )
    frame["click"] = (appeal[ad] + random.logistic(size=6000) > 1) & (frame["page_id"] == "home")
    frame["click"] = frame["click"].astype(int)

    def arm(name, noise):
        logit = appeal + random.normal(0, noise, 150)
        # Rounded, so that many scores tie.
        return frame.assign(embedding=name, score=(0.98 / (1 + np.exp(-logit[ad])) + 0.01).round(2))

    return pd.concat([arm("id", 2), arm("gace", 0.5)])


def frame(spark, rows):
    return by_age(spark.createDataFrame(rows.astype({"seed": "int32"})))


def weighted_auc(part, weights=1):
    return roc_auc_score(part["click"], part["score"], sample_weight=part["weight"] * weights)


def test_metrics_equal_scikit_learns(spark, rows):
    measured = compare(frame(spark, rows), per_page=True).metrics
    measured = {(m["page"], m["ads"]): m for m in measured if m["embedding"] == "gace"}
    rows = rows[rows["embedding"] == "gace"]
    slices = {
        (None, "new"): rows[rows["is_new"]],
        (None, "new-to-page"): rows[rows["is_new_to_page"]],
        ("home", "old"): rows[~rows["is_new"] & (rows["page_id"] == "home")],
    }
    for key, part in slices.items():
        users = [user for _, user in part.groupby("user_id") if user["click"].nunique() == 2]
        lists = [own for _, own in part.groupby("request") if own["click"].nunique() == 2]
        loss = partial(log_loss, part["click"], sample_weight=part["weight"])
        expected = {
            "rows": len(part),
            "auc": weighted_auc(part),
            "gauc": np.average(
                list(map(weighted_auc, users)), weights=[u["weight"].sum() for u in users]
            ),
            "request_auc": np.average(
                list(map(weighted_auc, lists)), weights=[own["weight"].sum() for own in lists]
            ),
            "log_loss": loss(part["score"]),
            "normalised_entropy": loss(part["score"])
            / loss(0 * part["score"] + np.average(part["click"], weights=part["weight"])),
            "calibration": (part["score"] @ part["weight"]) / (part["click"] @ part["weight"]),
        }
        assert {name: measured[key][name] for name in expected} == pytest.approx(expected)
    one_class = measured["quiet", "all"]
    assert (one_class["rows"], one_class["auc"], one_class["gauc"]) == (30, None, None)
    assert one_class["log_loss"] > 0


def test_the_interval_is_that_of_a_bootstrap_over_ads(spark, rows):
    # A second seed with the same result is no new evidence.
    found = compare(frame(spark, pd.concat([rows, rows.assign(seed=1)]))).gains
    found = {gain["ads"]: gain for gain in found if gain["embedding"] == "gace"}
    ours, theirs = (rows[rows["embedding"] == name] for name in ("gace", "id"))
    assert found["all"]["gain"] == pytest.approx(weighted_auc(ours) - weighted_auc(theirs))
    draws = np.random.default_rng(1).multinomial(150, [1 / 150] * 150, size=400)
    resampled = [
        weighted_auc(ours, times) - weighted_auc(theirs, times)
        for times in draws[:, ours["ad_id"].astype(int)]
    ]
    assert found["all"]["high"] - found["all"]["gain"] == pytest.approx(
        1.96 * np.std(resampled), rel=0.1
    )
    assert (found["new-to-page"]["distinct_ads"], found["new-to-page"]["low"]) == (9, None)


def test_calibration_bins_hold_every_row(spark, rows):
    bins = pd.DataFrame(calibration(frame(spark, rows.assign(weight=1.0))))
    assert bins["rows"].sum() == len(rows)
    assert bins["rows"] @ bins["real"] == pytest.approx(rows["click"].sum())
    assert bins["rows"] @ bins["predicted"] == pytest.approx(rows["score"].sum())


def test_totals_give_the_metrics_and_intervals_of_their_impressions(spark, rows):
    rows = rows.assign(user_id="", request=rows["request"] // 100 + 1)
    keys = [name for name in rows if name not in ("click", "impressions")]
    totals = rows.groupby(keys, as_index=False)[["click", "impressions"]].sum()
    assert len(totals) < 0.5 * len(rows)
    summed, single = (compare(frame(spark, own), per_page=True) for own in (totals, rows))
    for ours, theirs in zip(
        summed.metrics + summed.gains, single.metrics + single.gains, strict=True
    ):
        assert ours == pytest.approx(theirs)
    assert summed.mean("gauc") is None


def test_ten_uneven_ads_seldom_raise_a_false_alarm(spark):
    assert false_alarms(spark, ads=10, spread=1.5, tests=200) < 0.075
