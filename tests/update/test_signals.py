"""Behavioural edges and the user's own content vectors, from training to another ranker."""

import shutil
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import gace_core
from gace_core import InputError, Ranker
from gace_core.commands.export import export
from gace_core.commands.forget import forget
from gace_core.commands.refresh import refresh
from gace_core.commands.training import train_ctr
from gace_core.model.live.signals import SIGNALS
from gace_core.spark import sums, tasks
from gace_core.training.ctr import replay
from gace_core.update import counting
from gace_core.warehouse.state import State
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import configure
from tests.support.recounts import KEY, replay_difference, served

START, HOURS, PER_HOUR, USERS = pd.Timestamp("2025-03-01", tz="UTC"), 4 * 24, 80, 40
# Even users click even ads, and odd users odd ones. The pictures show which an ad is.
ADS = pd.DataFrame({"ad_id": [f"ad{number}" for number in range(42)]})
ADS["picture"] = list(np.random.default_rng(0).normal(np.eye(6)[ADS.index % 2] * 5 + 3))
EVEN, ODD = NEW_ADS = list(ADS["ad_id"][-2:])


def hour(number):
    return (START + pd.Timedelta(hours=HOURS + number)).to_pydatetime()


def settings(folder):
    return configure(
        folder,
        impressions={"path": "log"},
        ads={"path": "ads.parquet", "vectors": ["picture"]},
        vgae={"epochs": 20},
        ctr={"epochs": 2},
        refresh={"every": "1h"},
    )


def features(folder, user, ads=NEW_ADS, at=2):
    ranker = Ranker.load(folder / "warehouse/exports")
    return ranker.features(user_id=user, page_id="home", ads=ads, time=hour(at))


@pytest.fixture(scope="module")
def day(spark, tmp_path_factory):
    """Four days train. Two ads arrive after them, and get half of the next hours' rows."""
    folder, random = tmp_path_factory.mktemp("signals"), np.random.default_rng(0)
    size = (HOURS + 3) * PER_HOUR
    user, ad = random.integers(USERS, size=size), random.integers(len(ADS) - 2, size=size)
    ad[HOURS * PER_HOUR :: 2] = len(ADS) - 1 - random.integers(2, size=3 * PER_HOUR // 2)
    log = pd.DataFrame(
        {
            "user_id": user.astype(str),
            "ad_id": ADS["ad_id"].to_numpy()[ad],
            "page_id": "home",
            "time": START + pd.to_timedelta(np.arange(size) * 3600 // PER_HOUR, "s"),
            "click": (random.random(size) < np.where(user % 2 == ad % 2, 0.6, 0.05)).astype(int),
        }
    )
    (folder / "log").mkdir()
    log[log["time"] < hour(0)].to_csv(folder / "log/first.csv", index=False)
    ADS[:-2].to_parquet(folder / "ads.parquet")
    train_ctr(spark, config := settings(folder))
    ADS.to_parquet(folder / "ads.parquet")
    log[log["time"] >= hour(0)].to_csv(folder / "log/later.csv", index=False)
    refresh(spark, config, until=hour(0))
    before = features(folder, "0", at=0)
    refresh(spark, config, until=hour(1))
    scores = served(config, log[log["time"].between(hour(1), hour(2), "left")])
    refresh(spark, config, until=hour(2))
    last = log[log["time"] >= hour(2)]
    return SimpleNamespace(folder=folder, config=config, last=last, before=before, scores=scores)


def joined_and_served(spark, config, rows):
    ranker = Ranker.load(f"{config.warehouse}/exports")
    given = spark.createDataFrame(rows[KEY].rename(columns={"user_id": "who"}))
    joined = gace_core.join_as_of(given, config.warehouse, statistics=True, user_id="who")
    expected = pd.concat(
        ranker.features(user_id=user, page_id=page, ads=[ad], time=time)
        for user, ad, page, time in rows[KEY].to_numpy()
    )
    return joined.orderBy("time").toPandas()[expected.columns], expected


def test_a_new_ad_goes_to_users_by_its_picture_and_then_by_who_clicked_it(day):
    audience = day.before.filter(like="audience")
    assert audience.shape == (2, 6)
    assert not audience.any(axis=None)
    assert day.before["taste"][0] > 0.1 > -0.1 > day.before["taste"][1]
    for user, sign in [("0", 1), ("1", -1)]:
        found = sign * features(day.folder, user)["audience_1"]
        assert found[0] > 0.05 > -0.05 > found[1]
        even, odd = Ranker.load(day.folder / "warehouse/exports").score(
            user_id=user, page_id="home", ads=NEW_ADS, time=hour(2)
        )
        assert sign * (even - odd) > 0.2
    assert not features(day.folder, "a stranger")[list(SIGNALS[:-1])].any(axis=None)


def test_a_described_ad_is_read_by_its_vector(day):
    picture = list(ADS["picture"].iloc[-2])
    found = features(day.folder, "0", [EVEN, {"picture": picture}, {"picture": str(picture)}])
    np.testing.assert_allclose(found["taste"], found["taste"][0], atol=1e-3)
    with pytest.raises(InputError, match=r"'picture' has a vector of 2 numbers.*trained on 6"):
        features(day.folder, "0", [{"picture": [0.5, 1.0]}])


def test_the_replay_and_join_as_of_give_what_is_served(spark, day):
    assert replay_difference(spark, day.config, day.scores) < 1e-5
    joined, expected = joined_and_served(spark, day.config, day.last)
    assert (expected[list(SIGNALS[:-1])].std() > 0).all()
    np.testing.assert_allclose(joined, expected, atol=1e-4, rtol=1e-4)


def test_signals_follow_an_edit_late_rows_and_forgetting(spark, day, tmp_path):
    folder = shutil.copytree(day.folder, tmp_path / "copy")
    config, before = settings(folder), features(folder, "0")
    ADS.assign(picture=[*ADS["picture"][1::-1], *ADS["picture"][2:]]).to_parquet(
        folder / "ads.parquet"
    )
    late = day.last[:10].assign(time=lambda rows: rows["time"] - pd.Timedelta("3601s"))
    late.to_csv(folder / "log/late.csv", index=False)
    refresh(spark, config, until=hour(2))
    assert abs(features(folder, "0") - before)["taste"].min() > 1e-3
    np.testing.assert_allclose(*joined_and_served(spark, config, day.last), atol=1e-4, rtol=1e-4)

    (folder / "gone.csv").write_text("user_id\n0\n")
    forget(spark, config, users=str(folder / "gone.csv"))
    pd.testing.assert_frame_equal(features(folder, "0"), features(folder, "a stranger"))
    assert features(folder, "2")["viewer_strength"].all()


@pytest.mark.parametrize("is_large", [False, True])
def test_late_rows_from_before_the_fit_reach_the_users_vectors(
    spark, day, tmp_path, monkeypatch, is_large
):
    folder = shutil.copytree(day.folder, tmp_path / "copy")
    config, before = settings(folder), features(folder, "0")["viewer_strength"][0]
    monkeypatch.setattr(counting, "MOST_RECOUNTED_IN_REFRESH", 0 if is_large else 10**6)
    late = {"user_id": "0", "ad_id": ADS["ad_id"][:20], "page_id": "home", "time": hour(-60)}
    pd.DataFrame(late).assign(click=[1, 0] * 10).to_csv(folder / "log/late.csv", index=False)
    refresh(spark, config, until=hour(2))
    if is_large:
        assert features(folder, "0")["viewer_strength"][0] == before
        export(spark, config)
    followed = features(folder, "0")
    assert followed["viewer_strength"][0] > before + 0.01

    State.load(Warehouse(config.warehouse)).discard_sums()
    export(spark, config)
    np.testing.assert_allclose(followed, features(folder, "0"), atol=1e-5, rtol=1e-5)


@pytest.mark.spark
def test_tasks_that_look_up_the_shared_sums_read_what_mapping_them_gives(spark, day, monkeypatch):
    log = pd.read_csv(day.folder / "log/later.csv")
    given = spark.createDataFrame(log.assign(time=pd.to_datetime(log["time"]))[KEY])
    monkeypatch.setattr(tasks, "ROWS_PER_TASK", 3000)
    monkeypatch.setattr(sums, "ENTRIES_PER_PART", 4000)
    monkeypatch.setattr(replay, "answer", answer := Mock(wraps=replay.answer))

    def joined():
        rows = gace_core.join_as_of(given, day.config.warehouse, statistics=True)
        return rows.orderBy("time").toPandas().select_dtypes("float32")

    mapped = joined()
    monkeypatch.setattr(replay, "MOST_MAPPED_BYTES", 0)
    pd.testing.assert_frame_equal(joined(), mapped, atol=1e-5)
    assert mapped["audience_1"].abs().max() > 0.05
    (_, layers, askers), _ = answer.call_args
    assert (answer.call_count, askers) == (1, 3)
    assert max(layer.parts for layer in layers) > 2
