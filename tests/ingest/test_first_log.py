"""The outages of the log that trains the first version."""

import json
import re
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from gace_core.commands.accept import accept
from gace_core.commands.check.stage import check
from gace_core.commands.nightly import nightly
from gace_core.commands.status import status
from gace_core.commands.training import train_ctr
from gace_core.evaluate.stage import evaluate
from gace_core.ingest.stage import on_ingested
from gace_core.model.live.clock import DAY
from gace_core.model.live.outages import SLOT, Outage
from gace_core.model.live.past_outages import past_outages
from gace_core.warehouse.outages import store_outages, stored_outages
from gace_core.warehouse.tables import Warehouse
from tests.support.mishaps import (
    ADS,
    LIVE_FROM,
    PAGES,
    deliver,
    hours_of,
    scores_at,
    settings,
    true_log,
)
from tests.support.traffic import simulated_log, traffic_of

LOG = true_log()


def marks(change=None, seed=0, rate=0.05):
    """Return the page and the days of each outage in ten days, whose rate `change` multiplies."""
    random = np.random.default_rng(seed)
    log = simulated_log(random, 10, rate, PAGES)
    if change:
        log["click"] = random.binomial(
            log["shown"], rate * change(log["time"] / DAY, log["page_id"])
        )
    traffic = traffic_of(log)
    found = past_outages(traffic, traffic.shown, [], SLOT, 2)
    return [(one.page_id, round(one.start / DAY, 1), round(one.end / DAY, 1)) for one in found]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda day, page: day < 7, [(None, 7, 10)]),
        (lambda day, page: day >= 3, [(None, 0, 3)]),
        (lambda day, page: day < 3, [(None, 3, 10)]),
        (lambda day, page: np.where(day < 7, 0.01, 1), [(None, 0, 7)]),
        (lambda day, page: ~day.between(4, 4.3), [(None, 4, 4.3)]),
        (lambda day, page: np.where(day < 7, 1, 0.1), [(None, 7, 10)]),
        (lambda day, page: np.where(day.between(5, 7), 8, 1), [(None, 5, 7)]),
        (lambda day, page: np.where(day // 1 == 4, 0.35, 1), [(None, 4, 5)]),
        (lambda day, page: (day < 7) | (page != "home"), [("home", 7, 10)]),
        (lambda day, page: np.where(day < 5, 1, 0.45), []),
        (lambda day, page: np.where(day // 1 % 7 == 2, 0.4, 1), []),
    ],
    ids=[
        "last",
        "first",
        "most",
        "strays",
        "hours",
        "trickle",
        "flood",
        "day",
        "page",
        "lasting",
        "weekend",
    ],
)
def test_an_outage_is_marked_wherever_it_lies(change, expected):
    # The edges and the smallest page are subject to chance.
    assert sum(marks(change, seed) == expected for seed in range(10)) >= 7


def test_an_outage_within_a_lasting_change_is_marked_alone():
    (mark,) = marks(lambda day, page: np.where(day < 5, 1, 0.45) * ~day.between(7, 7.5))
    assert mark[1:] == pytest.approx((7, 7.5), abs=0.2)


@pytest.mark.parametrize("rate", [0.005, 0.05, 0.7])
def test_a_sound_log_seldom_has_one(rate):
    assert sum(bool(marks(seed=seed, rate=rate)) for seed in range(20)) <= 1


def test_a_version_learns_nothing_from_three_days_without_clicks(spark, tmp_path):
    config, dead = settings(tmp_path), hours_of(LOG, 0, 72).assign(click=0)
    # Neither is the first log's volume ever refused.
    deliver(tmp_path, "first", pd.concat([LOG[LOG["time"] < LIVE_FROM], dead[::3]]))
    assert "Training will leave those rows out" in str(check(spark, config))
    said = str(train_ctr(spark, config))
    assert re.search(r"WARNING: from 2025-03-0(7 23|8 00):.. to 2025-03-11 00:00, the log", said)
    assert scores_at(config, 72)[:, :-1].mean() == pytest.approx(0.05, rel=0.15)
    deliver(tmp_path, "next", hours_of(LOG, 72, 96))
    nightly(spark, config, (LIVE_FROM + timedelta(3)).date())
    (day,) = json.loads(status(config, as_json=True))["quality"]["days"].values()
    assert day["calibration"] == pytest.approx(1, abs=0.2)
    assert scores_at(config, 96)[:, :-1].mean() == pytest.approx(0.05, rel=0.15)


def test_huge_poor_ads_are_no_outage_and_an_accepted_one_stays_so(spark, tmp_path):
    config, random = settings(tmp_path), np.random.default_rng(0)
    poor = pd.concat([hours_of(LOG, 0, 72).query("page_id == 'home'")] * 12, ignore_index=True)
    poor = poor.assign(
        ad_id=np.resize([ADS[-1], "poor"], len(poor)),
        user_id=(poor.index // 2).astype(str),
        click=(random.random(len(poor)) < 0.002).astype(int),
    )
    is_dead = LOG.index.isin(hours_of(LOG, -100, -88).index)
    deliver(tmp_path, "first", pd.concat([LOG.assign(click=LOG["click"] * ~is_dead), poor]))
    with on_ingested(spark, config) as (_, summary):
        (name,) = re.findall(r"WARNING: from 2025-03-03 .* \[outage (\w+)\]", str(summary))
        assert str(summary).count("WARNING") == 1
    accept(spark, config, name)
    deliver(tmp_path, "late", poor[:1].assign(user_id="late"))
    with on_ingested(spark, config) as (scope, summary):
        assert "WARNING" not in str(summary)
        assert scope.impressions(spark).count() == len(LOG) + len(poor) + 1


def test_the_first_outage_does_not_reach_a_training_that_has_begun(spark, tmp_path):
    config = settings(tmp_path)
    deliver(tmp_path, "first", hours_of(LOG, 0, 24))
    with on_ingested(spark, config) as (scope, _):
        store_outages(spark, Warehouse(config.warehouse), [Outage(None, 0, 21_000 * DAY, 0.0, 0.1)])
        assert stored_outages(scope.output)
        assert scope.impressions(spark).count() == 4800
        assert scope.inputs.versions(["outages"]) == {"outages": None}


def test_the_verdict_says_how_much_of_the_test_lies_in_an_outage(spark, tmp_path):
    log = pd.concat([LOG[LOG["time"] < LIVE_FROM], hours_of(LOG, 0, 24).assign(click=0)])
    deliver(tmp_path, "first", log)
    plain = {"seeds": 1, "embeddings": ["id"], "cross_page": False, "intervals": False}
    plain |= {"test_from": str(LIVE_FROM - timedelta(1))}
    said = str(evaluate(spark, settings(tmp_path, f"evaluation={json.dumps(plain)}")))
    share = re.search(r"OUTAGES LEFT OUT: ([\d.]+)% of the test's rows, with 0.0% of its", said)
    assert float(share[1]) == pytest.approx(50, abs=2)
