"""A live version that has conversions and positions."""

import json
import shutil
import socket
import threading
from contextlib import ExitStack
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import requests
import uvicorn
from pyspark.sql import functions as F

from gace_core import InputError, Ranker
from gace_core.commands.demo import simulation
from gace_core.commands.refresh import refresh
from gace_core.commands.releases import promote
from gace_core.commands.score import score
from gace_core.commands.training import train_ctr
from gace_core.evaluate.results import Results
from gace_core.evaluate.stage import evaluate
from gace_core.model.live.corrections import shifted
from gace_core.serve.application import application
from gace_core.update.scorers import replaying_scorer
from gace_core.update.target import Target
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import QUICK, configure, state_of, table, with_positions

VISIT = {"user_id": "user-00007", "page_id": "home"}
ADS = ["ad-00003", "unshown", {"ad_id": "x1", "category": "pets"}]


def settings(folder, *overrides):
    return configure(
        folder,
        ["ctr.model=din", "ctr.history=4", *overrides],
        impressions={"path": "log", "columns": {"position": "position"}},
        conversions={"path": "orders.csv", "columns": {"value": "revenue"}, "window": "3d"},
        ads={"path": "ads.csv", "categorical": ["category"]},
        evaluation={"seeds": 1, "cross_page": False, "intervals": False, "embeddings": ["gace"]},
        **QUICK,
    )


def midnight(day):
    return (simulation.START + timedelta(day)).to_pydatetime()


def deliver(folder, log, first, end):
    days = (pd.to_datetime(log["time"]) - simulation.START).dt.days
    log[days.between(first, end, "left")].to_csv(folder / f"log/{first}.csv", index=False)


@pytest.fixture(scope="module")
def site(spark, tmp_path_factory):
    """Ten days of training and two refreshes. All orders are stored before their time."""
    folder, ads = tmp_path_factory.mktemp("conversions"), simulation.simulate_ads(60, seed=2)
    placements = simulation.simulate_placements(ads, seed=2)
    log = simulation.simulate_impressions(ads, placements, 40_000, 2000, seed=2, days=(0, 12))
    log, config = with_positions(log, seed=2), settings(folder)
    orders = simulation.simulate_orders(log, ads, seed=2)
    orders.to_csv(folder / "orders.csv", index=False)
    unshown = pd.DataFrame({"ad_id": ["unshown"], "category": "pets"})
    pd.concat([ads[["ad_id", "category"]], unshown]).to_csv(folder / "ads.csv", index=False)
    (folder / "log").mkdir()
    deliver(folder, log, 0, 10)
    train_ctr(spark, config)
    for day in (10, 11):
        deliver(folder, log, day, day + 1)
        refresh(spark, config, until=midnight(day + 1))
    ranker = Ranker.load(folder / "warehouse/exports")
    return SimpleNamespace(folder=folder, config=config, ranker=ranker, ads=ads)


def test_replay_gives_what_was_served_and_both_know_only_earlier_conversions(spark, site):
    config, state = site.config, state_of(site.config)
    live = state.require_live()
    with ExitStack() as cleanup:
        target = Target.of(spark, config, state, live)
        scorer = replaying_scorer(target, state, target.log(), cleanup, "conversion")
        replayed = scorer.replayed(F.unix_micros("time") > live.trained_until).toPandas()
    both = replayed.merge(table(spark, config, "served_scores"), on="identity", suffixes=("", "_"))
    assert (len(both), both["day"].nunique()) == (len(replayed), 2)
    corrected = shifted(both["score"].to_numpy(), both["conversion_shift"].to_numpy())
    np.testing.assert_allclose(corrected, both["conversion"], atol=1e-5)

    sums, served = live.require_conversions(), site.ranker._served.statistics["conversion"]
    ids = site.ads[["ad_id"]]
    keys, cutoffs = sums.hashes(pa.table(ids)), np.full(len(ids), served.cutoff)
    counted = sums.ad_counts(sums.read(served.stores, keys, cutoffs, cutoffs)["sums"])[:, 1].sum()
    readings = Warehouse(config.warehouse).table("outcomes").read(spark)
    times = readings.selectExpr("explode(readings.time) AS time").selectExpr("unix_micros(time)")
    is_earlier = [time < served.cutoff for (time,) in times.collect()]
    assert counted == sum(is_earlier) < len(is_earlier)


def test_the_ranker_agrees_with_the_batch_job_in_each_slot(spark, site):
    ads = ADS[:2]
    pairs = pd.DataFrame([VISIT | {"ad_id": ad, "position": at} for at in (1, 3) for ad in ads])
    pairs.to_csv(site.folder / "pairs.csv", index=False)
    score(spark, site.config, str(site.folder / "pairs.csv"))
    batch = table(spark, site.config, "scores").sort_values("source_row")

    top, third = (site.ranker.score(**VISIT, ads=ads, position=at) for at in (None, 3))
    np.testing.assert_allclose(batch["score"], np.r_[top, third], atol=1e-5)
    np.testing.assert_allclose(third / top, simulation.EXPOSURES[2], atol=0.06)
    for target, column in {"conversion": "conversion", "value": "conversion_value"}.items():
        served = site.ranker.score(**VISIT, ads=ads, target=target)
        np.testing.assert_allclose(batch[column][:2], served, rtol=1e-4)
    with pytest.raises(InputError, match="the top one is 1"):
        site.ranker.score(**VISIT, ads=ads, position=0)


def test_bids_rank_by_value_in_python_and_over_http(site):
    bids = [{"cpc": 0.4}, {"cpm": 3}, {"cpa": 20}]
    clicks, conversions = (
        site.ranker.score(**VISIT, ads=ADS, target=target) for target in ("click", "conversion")
    )
    values = [0.4 * clicks[0], 0.003, 20 * clicks[2] * conversions[2]]
    ranked = site.ranker.rank(**VISIT, ads=ADS, bids=bids)
    assert [ad.position for ad in ranked] == [2, 0, 1]
    np.testing.assert_allclose([ad.value for ad in ranked], sorted(values)[::-1], rtol=1e-6)

    server = uvicorn.Server(uvicorn.Config(application(site.ranker, ["*"]), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener, requests.Session() as client:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        client.trust_env, url = False, f"http://127.0.0.1:{listener.getsockname()[1]}/rank"
        try:
            answer, refused = (
                client.post(url, json=VISIT | {"ads": ADS, "bids": given})
                for given in (bids, bids[:1])
            )
        finally:
            server.should_exit = True
            thread.join()
    assert answer.json()["ranked"] == json.loads(json.dumps([ad._asdict() for ad in ranked]))
    assert (refused.status_code, "each of the 3 ads" in refused.text) == (422, True)


def test_exploring_draws_the_value_and_leaves_a_sure_bid_alone(site):
    firsts = []
    for user in range(60):
        visit = VISIT | {"user_id": f"new-{user}", "ads": ADS[1:]}
        expected = site.ranker.rank(**visit, bids=[{"cpm": 0}, {"cpa": 20}])[0].value
        bids = [{"cpm": 1010 * expected}, {"cpa": 20}]
        firsts.append(site.ranker.rank(**visit, bids=bids, explore=True)[0])
    assert 15 < sum(ad.ad_id == "x1" for ad in firsts) < 45
    assert all(ad.is_explored == (ad.ad_id == "x1") for ad in firsts)


def test_quality_allows_for_the_conversions_that_are_still_to_come(spark, site):
    cells = table(spark, site.config, "conversion_quality")
    assert cells["predicted"].sum() / cells["conversions"].sum() == pytest.approx(1, abs=0.3)
    older, newer = cells.groupby("day")["maturity"].mean()
    assert 0.5 < newer < older < 1


def test_a_version_refuses_to_go_on_without_its_conversions(spark, site):
    with pytest.raises(InputError, match="with a window of 3d"):
        refresh(spark, site.config.model_copy(update={"conversions": None}))


@pytest.mark.spark
def test_horovod_trains_a_candidate_whose_conversions_are_validated(spark, site, tmp_path):
    folder = shutil.copytree(site.folder, tmp_path / "copy")
    config = settings(folder, "training.workers=2", "promotion.max_auc_loss=0.05")
    train_ctr(spark, config)
    assert "In conversions, on " in str(promote(spark, config))
    train_ctr(spark, settings(folder, "refresh.every=never"))
    promote(spark, config, force=True)
    frozen = Ranker.load(folder / "warehouse/exports")
    assert frozen.score(**VISIT, ads=ADS, target="conversion").min() > 0.03


def test_the_report_compares_conversions_and_draws_the_positions(spark, site, tmp_path):
    config = settings(shutil.copytree(site.folder, tmp_path / "copy"))
    evaluate(spark, config)
    figures = Results.load(Warehouse(config.warehouse)).conversions
    ratios = {
        name: figures.mean("calibration", embedding=name, ads="all")
        for name in ("gace", "counters", "counters-waiting")
    }
    assert ratios["counters"] < ratios["gace"] == pytest.approx(1, abs=0.2)
    assert ratios["counters-waiting"] == pytest.approx(1, abs=0.25)
    report = (tmp_path / "copy/warehouse/evaluation/report.html").read_text()
    assert ('id="conversions"' in report, 'id="positions"' in report) == (True, True)
