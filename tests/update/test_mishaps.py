"""No broken hour, stray row or bot moves a score."""

import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest

from gace_core.commands.check.stage import check
from gace_core.commands.nightly import nightly
from gace_core.commands.status import status
from gace_core.commands.training import train_ctr
from gace_core.errors import InputError
from gace_core.ingest.stage import ingest
from tests.support.helpers import embeddings, matrix, table
from tests.support.mishaps import (
    ADS,
    HOUR,
    LIVE_FROM,
    deliver,
    hours_of,
    prepare,
    refresh_at,
    scores_at,
    settings,
    true_log,
)
from tests.support.recounts import miscount

LOG = true_log()


@pytest.fixture(scope="module")
def prepared(spark, tmp_path_factory):
    return prepare(spark, tmp_path_factory.mktemp("mishaps") / "prepared", LOG)


@pytest.fixture
def folder(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "copy")


def facts_of(config):
    return json.loads(status(config, as_json=True))


def test_a_day_without_clicks_is_held_back_in_any_cut_and_for_every_command(spark, folder):
    config, dead = settings(folder, "refresh.every=1h"), hours_of(LOG, 0, 24).assign(click=0)
    before, stored = scores_at(config, 1), len(table(spark, config, "impressions"))
    # One hour lacks ten clicks, which may be chance.
    deliver(folder, "00", hours_of(dead, 0, 1))
    assert "held back" not in refresh_at(spark, config, 1)
    assert abs(scores_at(config, 1) / before - 1).max() > 0.001
    for hour in range(1, 24):
        deliver(folder, f"{hour:02}", hours_of(dead, hour, hour + 1))
    assert refresh_at(spark, config, 24).count("is held back") == 23
    assert miscount(config, LOG[LOG["time"] < LIVE_FROM], ["ad_id"]) < 1e-4
    facts = facts_of(config)
    assert not facts["quality"]["days"]
    assert [alert["kind"] for alert in facts["quality"]["alerts"]] == ["outage"]

    for command in (ingest, train_ctr, partial(nightly, day=LIVE_FROM.date())):
        with pytest.raises(
            InputError, match=r"01\.parquet: from 2025-03-08 00:00 .* CTR of 0\.000%"
        ):
            command(spark, config)
    assert len(table(spark, config, "impressions")) == stored + 200

    for hour in range(24):
        deliver(folder, f"{hour:02}", hours_of(LOG, hour, hour + 1))
    assert "held back" not in refresh_at(spark, config, 24)
    assert not facts_of(config)["outages"]
    assert miscount(config, LOG, ["ad_id"]) < 1e-4


def test_outages_inside_good_files_are_reported_and_not_learnt_until_accepted(
    spark, prepared, folder
):
    config, rows = settings(folder), hours_of(LOG, 0, 48)
    is_dead = rows.index.isin(hours_of(rows, 8, 16).index) | (rows["page_id"] == "small")
    rows = rows.assign(click=rows["click"] * ~is_dead)
    deliver(folder, "two days", rows)
    said = refresh_at(spark, config, 48)
    assert "the log has a CTR of 0.000%" in said
    assert "page 'small' has a CTR of 0.000%" in said
    other = shutil.copytree(prepared, folder.with_name("never got them"))
    deliver(other, "two days", rows[~is_dead])
    refresh_at(spark, settings(other), 48)
    np.testing.assert_allclose(scores_at(config, 48), scores_at(settings(other), 48), rtol=0.1)
    assert len(facts_of(config)["outages"]) == 2

    assert refresh_at(spark, config, 48, accept=True).count("Accepted") == 2
    assert (
        miscount(config, pd.concat([LOG[LOG["time"] < LIVE_FROM], rows]), ["ad_id", "page_id"])
        < 1e-4
    )
    assert table(spark, config, "quality")["rows"].sum() == len(rows)


def test_a_stray_row_leaves_the_cutoff_and_quality_says_what_came_too_late(spark, folder):
    config, second = settings(folder), hours_of(LOG, 24, 48)
    deliver(folder, "1", pd.concat([hours_of(LOG, 0, 24), second[:1]]))
    refresh_at(spark, config, 48)
    assert facts_of(config)["freshness"]["clicks_until"].startswith("2025-03-09 00:00")
    deliver(folder, "2", second[1:].drop(second.index[1::4]))
    refresh_at(spark, config, 48)
    deliver(folder, "late", second[1::4])
    refresh_at(spark, config, 48)
    days = facts_of(config)["quality"]["days"]
    assert [(day["rows"], day["left_out"]) for day in days.values()] == [(4800, 0), (3600, 0.25)]


def test_a_users_200_clicks_or_views_count_as_their_first_and_are_shown(spark, prepared, folder):
    day, scores = hours_of(LOG, 0, 24), {}
    for repeats, home in {
        1: shutil.copytree(prepared, folder.with_name("once")),
        200: folder,
    }.items():
        times = LIVE_FROM + 12 * HOUR + pd.to_timedelta(np.arange(repeats), "s")
        bot = pd.DataFrame({"user_id": "bot", "page_id": "home", "time": times})
        bots = [bot.assign(ad_id=ADS[-1], click=1), bot.assign(ad_id=ADS[0], click=0)]
        deliver(home, "day", pd.concat([day, *bots]))
        config = settings(home)
        assert "WARNING" not in refresh_at(spark, config, 24)
        scores[repeats] = scores_at(config, 24), matrix(embeddings(spark, config)["embedding"])
    for once, often in zip(scores[1], scores[200], strict=True):
        np.testing.assert_allclose(often, once, rtol=1e-4, atol=1e-6)
    measured = facts_of(config)["quality"]["days"]["2025-03-08"]
    assert (measured["excess_rows"], measured["excess_clicks"]) == (197 + 150, 197)
    assert "above all 'bot'" in str(check(spark, config))
