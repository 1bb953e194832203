"""Scores that are fit to price with, in a market whose truth is known."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from gace_core import Ranker
from gace_core.commands.forget import forget
from gace_core.commands.releases import promote
from gace_core.commands.status import status
from gace_core.commands.training import train_ctr
from tests.support.helpers import state_of
from tests.support.market import EXPOSURES, TRAINING_DAYS, Mishap, Scenario, date_of
from tests.support.recounts import calibration_error

START = TRAINING_DAYS + 1
LATER, LAST = range(START, 99), START + 2
MISHAPS = (
    Mishap("dead_pixel", "firm-0", LATER),
    Mishap("twin_pixel", "firm-1", LATER),
    Mishap("sale", "firm-2", LATER),
    Mishap("click_sale", "firm-3", LATER),
    Mishap("daily_farm", "ad-50", LATER),
    Mishap("no_views", "late-0", range(START, START + 1)),
)


@pytest.fixture(scope="module")
def days(spark, tmp_path_factory):
    market = Scenario(tmp_path_factory.mktemp("market"), mishaps=MISHAPS)
    market.open(spark)
    alerts, scores = {}, {}
    for day in range(TRAINING_DAYS, LAST + 1):
        alerts[day], scores[day] = market.night(spark, day), market.scores(day)
    return SimpleNamespace(market=market, alerts=alerts, scores=scores)


def moved(days, subject, label, scores=None):
    """Return a subject's last scores over those from before the mishaps."""
    ads = days.market.ads
    is_theirs = (ads["advertiser"] == subject) | (ads.index == subject)
    scores = days.scores[LAST] if scores is None else scores
    return scores[label][is_theirs].sum() / days.scores[START - 1][label][is_theirs].sum()


def test_each_mishap_is_named_on_its_first_day_and_nothing_else_is(days):
    assert not days.alerts[START - 1]
    named = {text.split("'")[1] for text in days.alerts[START]}
    assert named >= {"firm-0", "firm-3", "ad-50", "late-0"}
    ever = {text.split("'")[1] for texts in days.alerts.values() for text in texts}
    assert ever == {"firm-0", "firm-2", "firm-3", "ad-50", "late-0"}


def test_broken_tracking_moves_no_score_and_a_sale_is_followed(days):
    assert moved(days, "firm-0", "conversion") == pytest.approx(1, abs=0.1)
    assert moved(days, "firm-1", "conversion") == pytest.approx(1, abs=0.1)
    assert moved(days, "ad-50", "click") == pytest.approx(1, abs=0.15)
    assert moved(days, "late-0", "click") == pytest.approx(1, abs=0.15)
    assert 1.7 < moved(days, "firm-2", "conversion") < 2.4
    assert 1.7 < moved(days, "firm-3", "click") < 2.4
    assert moved(days, "firm-7", "click") == pytest.approx(1, abs=0.1)


def test_each_page_has_its_own_slots(days):
    for page, exposures in EXPOSURES.items():
        by_slot = [days.market.scores(LAST, page, slot)["click"].sum() for slot in (1, 2, 3)]
        assert np.divide(by_slot, by_slot[0]) == pytest.approx(exposures, rel=0.1)


def test_the_parts_add_up_to_the_served_logit_with_its_corrections(days):
    ranker = Ranker.load(days.market.folder / "warehouse/exports", check_every=None)
    visit = {
        "user_id": "user-00007",
        "page_id": "home",
        "position": 2,
        "time": pd.Timestamp(date_of(LAST + 1), tz="UTC"),
    }
    why = ranker.explain("ad-30", **visit)
    assert why.score == ranker.score(ads=["ad-30"], **visit)[0]
    assert sum(why.parts.values()) == pytest.approx(logit(why.score), abs=1e-5)
    assert why.parts["correction for ads with advertiser 'firm-3'"] > 0.4
    assert why.parts["page"] == ranker.explain("ad-70", **visit).parts["page"]
    assert ranker.explain("late-2", **visit).parts["own clicks"] == 0
    assert ranker.explain("ad-30").parts is None
    corrections = json.loads(status(days.market.config, as_json=True))["quality"]["corrections"]
    assert any("'firm-3'" in line for line in corrections)


def test_corrections_follow_forget(spark, days, tmp_path):
    market = replace(days.market, folder=shutil.copytree(days.market.folder, tmp_path / "copy"))
    assert calibration_error(spark, market.config) < 1e-5
    log = pd.concat(market.log_of(day) for day in range(START, LAST + 1))
    clicks = log[log["ad_id"].str.fullmatch("ad-3.") & (log["click"] == 1)]
    clicks[["user_id"]][::2].to_csv(tmp_path / "users.csv", index=False)
    forget(spark, market.config, users=str(tmp_path / "users.csv"))
    assert calibration_error(spark, market.config) < 1e-5
    assert moved(days, "firm-3", "click", market.scores(LAST)) < 1.25


def test_forget_and_a_new_version_keep_an_earlier_sale_in_mind(spark, days, tmp_path):
    market = replace(days.market, folder=shutil.copytree(days.market.folder, tmp_path / "copy"))
    state = state_of(market.config)
    first_version, compared = state.live, state.served_by_live().compared["click"]
    sale = next(change for change in compared.corrections.served if change.value == "firm-3")
    weeks_before = {"first_day": sale.first_day - 20, "last_day": sale.first_day - 14}
    earlier_sale = sale.model_copy(update=weeks_before)
    compared.corrections = compared.corrections.model_copy(update={"remembered": [earlier_sale]})
    state.save()

    def first_days():
        corrections = state_of(market.config).served_by_live().compared["click"].corrections
        return [change.first_day for change in corrections.remembered if change.low == sale.low]

    (tmp_path / "users.csv").write_text("user_id\nuser-00007\n")
    forget(spark, market.config, users=str(tmp_path / "users.csv"))
    assert first_days() == [earlier_sale.first_day]
    assert calibration_error(spark, market.config) < 1e-5

    train_ctr(spark, market.config)
    promote(spark, market.config, force=True)
    market.night(spark, LAST + 1)
    assert state_of(market.config).live != first_version
    assert first_days() == [earlier_sale.first_day]


def test_a_dead_pixel_is_held_for_one_window_and_its_alert_stays(spark, days, tmp_path):
    market = replace(days.market, folder=shutil.copytree(days.market.folder, tmp_path / "copy"))
    for day in range(LAST + 1, START + 9):
        market.deliver(day)
    assert any(
        "on, the conversions of ads with advertiser 'firm-0'" in text
        for text in market.night(spark, START + 9)
    )
    assert moved(days, "firm-0", "conversion", market.scores(START + 9)) < 0.5
