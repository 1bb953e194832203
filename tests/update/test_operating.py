"""A version that runs unattended: watched, corrected, and trained on day by day."""

import json
import shutil
from datetime import UTC, date, datetime
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gace_core
from gace_core import InputError
from gace_core.commands.nightly import nightly
from gace_core.commands.refresh import refresh
from gace_core.commands.releases import promote, rollback
from gace_core.commands.status import status
from gace_core.commands.training import train_ctr
from gace_core.model.labels import CLICK
from gace_core.model.manifest import HELD_OUT_FOLDERS
from gace_core.spark.progress import Summary
from gace_core.training.features.budget import within_budget
from gace_core.warehouse.scope import Scope
from tests.support.helpers import configure, embeddings, state_of, table
from tests.support.recounts import (
    alerts,
    largest_difference,
    own_quality,
    replay_difference,
    served,
)

SHOP, VISITS, SHOWN = "<b>shop", 200, 20
WAITING = [f"waiting-{number}" for number in range(60)]


def march(day):
    return date(2025, 3, day)


def rows_of(day):
    """Ten ads arrive each day, and live for two. From the 7th on, the shop gets half its clicks."""
    random = np.random.default_rng(day)
    visits = pd.DataFrame(
        {
            # Each user comes once a day, so that all rows count.
            "user_id": random.permutation(VISITS).astype(str),
            "page_id": np.resize(["home", SHOP], VISITS),
            "time": pd.Timestamp(2025, 3, day, tz="UTC")
            + pd.to_timedelta(np.arange(VISITS) * 420, "s"),
        }
    )
    rows = visits.merge(pd.DataFrame({"ad_id": 10 * day + np.arange(SHOWN)}), how="cross")
    rate = expit(rows["ad_id"] % 4 / 2 - 1.2) / (1 + (day >= 7) * (rows["page_id"] == SHOP))
    return rows.assign(
        click=(random.random(len(rows)) < rate).astype(int), ad_id=rows["ad_id"].astype(str)
    )


def settings(folder, *overrides):
    return configure(
        folder,
        overrides,
        impressions={"path": "log"},
        ads={"path": "ads.csv", "categorical": ["kind"]},
        vgae={"epochs": 1},
        ctr={"epochs": 2},
        scoring={"candidates": 10, "top": 3},
    )


def deliver(folder, *days):
    for day in days:
        rows_of(day).to_csv(folder / f"log/{day}.csv", index=False)


@pytest.fixture(scope="module")
def week(spark, tmp_path_factory):
    """Trained through the 5th, with the nights of the 6th to the 8th."""
    folder = tmp_path_factory.mktemp("operating")
    (folder / "log").mkdir()
    kinds = {str(ad): ad % 4 for ad in range(10, 130)} | dict.fromkeys(WAITING, 3)
    pd.Series(kinds, name="kind").to_csv(folder / "ads.csv", index_label="ad_id")
    deliver(folder, *range(1, 6))
    train_ctr(spark, config := settings(folder))
    own, warned = {}, {}
    for day in (6, 7, 8):
        if day > 6:
            scored = served(config, rows_of(day)).assign(click=rows_of(day)["click"])
            own[day] = own_quality(scored, embeddings(spark, config).query("is_warm").index)
        deliver(folder, day)
        summary = nightly(spark, config, march(day), accept=True)
        warned[day] = alerts(config), str(summary), (folder / "warehouse/quality.html").read_text()
    return SimpleNamespace(folder=folder, config=config, own=own, warned=warned)


@pytest.fixture
def folder(week, tmp_path):
    return shutil.copytree(week.folder, tmp_path / "copy")


def test_quality_is_that_of_the_rankers_scores_from_before_each_night(spark, week):
    quality = table(spark, week.config, "quality")
    assert len(quality) == 3 * 2 * 2
    for day, own in week.own.items():
        assert largest_difference(own, quality, march(day)) < 1e-4
    trend = json.loads(status(week.config, as_json=True))["quality"]["days"]
    assert [own["rows"] for own in trend.values()] == [VISITS * SHOWN] * 3
    assert "2025-03-08" in status(week.config).splitlines()[-1]


def test_a_halved_click_rate_is_reported_that_night_and_corrected(week):
    assert not week.warned[6][0]
    (alert,), summary, page = week.warned[7]
    assert (alert["kind"], alert["page_id"]) == ("calibration", SHOP)
    assert alert["text"] in summary
    assert "&lt;b&gt;shop" in page
    assert SHOP not in page
    before, after = (week.own[day].loc[SHOP, "calibration"].mean() for day in (7, 8))
    assert before > 1.7
    assert after == pytest.approx(1, abs=0.25)


def test_new_ads_share_the_slots_and_scores_stay_the_models(spark, week):
    found = table(spark, week.config, "recommendations").sort_values("rank")
    assert len(set(found["ad_id"]) & set(WAITING)) > 40
    # The best kind's new ads nearly tie, so a draw among them seldom passes over a better one.
    assert found["is_explored"].mean() < 0.1
    ranker = gace_core.Ranker.load(week.folder / "warehouse/exports")
    for (user, page), own in list(found.groupby(["user_id", "page_id"]))[:10]:
        visit = {"user_id": user, "page_id": page, "ads": list(own["ad_id"])[::-1]}
        ranked = pd.DataFrame(ranker.rank(**visit, explore=True))
        assert list(ranked["ad_id"]) == list(own["ad_id"])
        figures = ["score", "uncertainty"]
        np.testing.assert_allclose(ranked[figures], own[figures], atol=1e-5)
    shown, waiting = (ranker.rank(**visit | {"ads": [ad]})[0] for ad in ("83", WAITING[0]))
    assert shown.uncertainty < waiting.uncertainty / 1.5


@pytest.mark.spark
def test_warm_starts_follow_each_other_on_the_new_rows_alone(spark, week, folder):
    config = settings(folder, "scoring.explore=false")
    base = state_of(config).chosen_version(None).version
    with pytest.raises(InputError, match="keeps the live version's, deepfm"):
        train_ctr(spark, settings(folder, "ctr.model=dcn"), warm_start=True)
    assert "after 12,000 new rows" in str(train_ctr(spark, config, warm_start=True))
    assert "passes validation" in str(promote(spark, config))
    assert "No row is new" in str(train_ctr(spark, config, warm_start=True))
    found = table(spark, config, "recommendations")
    # Users differ little here, so nearly all get the same three ads on each of the two pages.
    assert found["ad_id"].value_counts(normalize=True).head(6).sum() > 0.9
    assert not found["is_explored"].any()

    # From the sums at which it ended, a replay gives the scores of one over the whole log.
    scores = served(config, rows_of(9))
    on_shop = scores["page_id"] == SHOP
    assert scores["served"][on_shop].sum() == pytest.approx(
        rows_of(9)["click"][on_shop].sum(), rel=0.2
    )
    deliver(folder, 9)
    refresh(spark, config, until=datetime(2025, 3, 10, tzinfo=UTC), accept=True)
    assert replay_difference(spark, config, scores) < 1e-5
    on_horovod = settings(folder, "training.workers=2")
    assert "after 4,000 new rows" in str(train_ctr(spark, on_horovod, warm_start=True))
    second = state_of(config).chosen_version("candidate")
    assert second.base_version == base
    state_of(config).discard_sums()
    assert replay_difference(spark, config, scores) < 1e-5

    for held_out in (
        folder / "warehouse/models" / second.version / HELD_OUT_FOLDERS[CLICK]
    ).iterdir():
        rows = pd.read_parquet(held_out)
        rows.assign(score=rows["score"] * 1.5).to_parquet(held_out)
    with pytest.raises(InputError, match=r"fails validation.*predicts 1\.[3-9]\d times"):
        promote(spark, settings(folder, "promotion={max_auc_loss: 1, max_log_loss_rise: 9}"))

    asked = spark.sql("SELECT '70' ad_id, timestamp'2025-03-07 12:00' AS time")
    assert gace_core.join_as_of(asked, config.warehouse).first().embedding
    rollback(spark, config)
    assert gace_core.Ranker.load(folder / "warehouse/exports").version == base


def test_training_keeps_to_the_newest_days_within_its_budget(spark, week):
    config, summary = settings(week.folder, "training.max_rows=9000"), Summary()
    scope = within_budget(spark, config, Scope.production(config), summary)
    assert {row.day for row in scope.impressions(spark).collect()} == {march(7), march(8)}
    assert "leaves out the oldest 24,000 rows, from 2025-03-01 to 2025-03-06" in str(summary)


def test_a_frozen_model_on_clicks_alone_is_measured_and_trained_on(spark, tmp_path):
    (tmp_path / "log").mkdir()
    pd.DataFrame({"ad_id": range(10, 60), "kind": 0}).to_csv(tmp_path / "ads.csv", index=False)
    config = settings(tmp_path, "refresh.every=never", "impressions.negatives=2", "scoring.top=0")
    for day in (1, 2, 3):
        rows_of(day).query("click == 1").to_csv(tmp_path / f"log/{day}.csv", index=False)
        if day == 2:
            train_ctr(spark, config, accept=True)
    nightly(spark, config, march(3), accept=True)
    quality = table(spark, config, "quality")
    assert quality["clicks"].sum() == rows_of(3)["click"].sum()
    assert quality["auc"].notna().all()
    assert quality["calibration"].isna().all()
    assert "new rows" in str(train_ctr(spark, config, warm_start=True))
    assert "real clicks" not in str(promote(spark, config))
