import hashlib
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gace_core
from gace_core import InputError
from gace_core.evaluate.experiments.lift import rates, relative_lift
from gace_core.evaluate.experiments.stage import ab_test
from gace_core.ingest.stage import ingest
from tests.support.helpers import configure

ARMS = np.array(["control", "treatment"])


def heavy_users(random, size):
    """A few users make most impressions, and each has a click rate of their own."""
    return np.ceil(random.lognormal(1.5, 1.5, size)).astype(int), random.beta(1, 9, size)


def test_a_thousand_a_a_tests_reach_significance_by_chance_alone(spark):
    random, tests, users = np.random.default_rng(0), 1000, 1000
    shown, chance = heavy_users(random, tests * users)
    cells = {
        "test": np.arange(tests).repeat(users),
        "arm": random.choice(ARMS, tests * users),
        "impressions": shown.astype(float),
        "clicks": random.binomial(shown, chance).astype(float),
    }
    found = rates(spark.createDataFrame(pa.table(cells)), ["test"])
    lifts = [relative_lift(*(found[test, arm] for arm in ARMS)) for test in range(tests)]
    assert 0.035 <= np.mean([lift["p_value"] < 0.05 for lift in lifts]) <= 0.065
    assert all((lift["p_value"] < 0.05) == (lift["low"] * lift["high"] > 0) for lift in lifts)


def experiment(folder, change=lambda log: log, users=3000):
    """Three days. Ad `fresh` appears with the experiment on the second, and gains 50% on `home`."""
    random = np.random.default_rng(0)
    shown, chance = heavy_users(random, users)
    user = np.arange(users).repeat(shown)
    day = random.integers(3, size=len(user))
    log = pd.DataFrame(
        {
            "user_id": user,
            "ad_id": np.where((day > 0) & (random.random(len(user)) < 0.5), "fresh", "known"),
            "page_id": random.choice(["home", "$\\x$"], len(user)),
            "time": 1_700_006_400 + 86_400 * day,
            "Arm": np.where(day > 0, np.array(["Control", "$\\b$"])[user % 2], ""),
        }
    )
    gains = (log["ad_id"] == "fresh") & (log["page_id"] == "home") & (user % 2 == 1)
    log["click"] = random.random(len(log)) < chance[user] * np.where(gains, 1.5, 1)
    change(log).to_csv(folder / "impressions.csv", index=False)
    return log


def test_a_planted_lift_is_found_where_it_is(spark, tmp_path):
    log = experiment(tmp_path)
    assert "as planned" in str(ab_test(spark, configure(tmp_path)))
    folder = tmp_path / "warehouse/experiments/ab-test"
    results = json.loads((folder / "results.json").read_text())
    lifts = {(row["ads"], row["page"]): row for row in results["lifts"]}
    planted = lifts["new", "home"]
    assert 0 < planted["low"] < 0.5 < planted["high"]
    ctr = log.query("ad_id == 'fresh' and page_id == 'home'").groupby("Arm")["click"].mean()
    assert planted["lift"] == pytest.approx(ctr["$\\b$"] / ctr["Control"] - 1)
    assert lifts["old", None]["low"] < 0 < lifts["old", None]["high"]
    so_far = [row for row in results["cumulative"] if row["ads"] == "new"]
    assert [row["day"] for row in so_far] == ["2023-11-16", "2023-11-17"]
    assert so_far[-1]["lift"] == pytest.approx(lifts["new", None]["lift"])
    assert (folder / "cumulative.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("is_column", [False, True], ids=["events", "columns"])
def test_conversions_and_value_are_measured_for_each_user(spark, tmp_path, is_column):
    log, random = experiment(tmp_path), np.random.default_rng(1)
    log = log.assign(time=log["time"] + 60 * (log.groupby("user_id").cumcount() % 1400))
    log["orders"] = (log["click"] & (random.random(len(log)) < 0.4)).astype(int)
    # No user reaches the cap on one ad's conversions of a day.
    visits = log.groupby(["user_id", "ad_id", log["time"] // 86_400])
    log["orders"] *= visits["orders"].cumsum() <= 1
    log["revenue"] = log["orders"] * np.where(log["user_id"] % 2, 30.0, 10.0)
    log.to_csv(tmp_path / "impressions.csv", index=False)
    log.query("orders > 0").to_csv(tmp_path / "orders.csv", index=False)
    columns = {"conversions": "orders", "value": "revenue"}
    sections = {"impressions": {"path": "impressions.csv", "columns": columns}}
    if not is_column:
        sections = {"conversions": {"path": "orders.csv", "columns": {"value": "revenue"}}}
    assert "for each user" in str(ab_test(spark, configure(tmp_path, **sections)))
    results = json.loads((tmp_path / "warehouse/experiments/ab-test/results.json").read_text())
    by_user = log[log["Arm"] != ""].groupby(["Arm", "user_id"])[["orders", "revenue"]].sum()
    means = by_user.groupby("Arm").mean()
    for row, column in zip(results["per_user"], means, strict=True):
        expected = means[column]["Control"], means[column]["$\\b$"]
        assert (row["control"], row["treatment"]) == pytest.approx(expected)
        assert row["low"] < row["lift"] < row["high"]
    assert results["per_user"][1]["low"] > 1


def test_ads_stay_old_when_the_files_that_showed_them_are_gone(spark, tmp_path):
    log, config = experiment(tmp_path, users=600), configure(tmp_path)
    ingest(spark, config, [config.impressions])
    log.dropna(subset="Arm").to_csv(tmp_path / "impressions.csv", index=False)
    ab_test(spark, config)
    results = json.loads((tmp_path / "warehouse/experiments/ab-test/results.json").read_text())
    assert {row["ads"] for row in results["lifts"]} == {"old", "new"}


def test_lost_users_are_a_sample_ratio_mismatch(spark, tmp_path):
    experiment(tmp_path, lambda log: log[log["user_id"] % 4 != 1], users=600)
    assert "SAMPLE RATIO MISMATCH" in str(ab_test(spark, configure(tmp_path)))


def test_an_experiment_without_any_click_is_refused(spark, tmp_path):
    experiment(tmp_path, lambda log: log.assign(click=log["click"] * (log["Arm"] == "")), users=100)
    with pytest.raises(InputError, match="no row of the experiment has a click"):
        ab_test(spark, configure(tmp_path))


def test_a_user_in_two_arms_is_refused(spark, tmp_path):
    experiment(tmp_path, lambda log: log.assign(user_id=log["user_id"] // 2), users=100)
    with pytest.raises(InputError, match="in several arms"):
        ab_test(spark, configure(tmp_path))


def test_assignment_follows_the_documented_hash(spark):
    def place(user):
        return int.from_bytes(hashlib.sha256(f"spring:{user}".encode()).digest()[:4]) / 2**32

    arms = [gace_core.assign_arm("id", salt) for salt in ("spring", "autumn")]
    rows = spark.range(20_000).select("id", *arms).collect()
    for user, arm, _ in rows:
        assert arm == (
            "control" if place(user) < 0.1 else "treatment" if place(user) < 0.2 else None
        )
    assert np.mean([row[1] == row[2] == "control" for row in rows]) == pytest.approx(
        0.01, abs=0.003
    )
