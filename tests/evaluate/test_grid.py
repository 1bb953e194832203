"""One backtest with a baseline score, weights, a table of vectors, and code-like text."""

import logging
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from gace_core.evaluate import arms
from gace_core.evaluate.results import Results, matching
from gace_core.evaluate.stage import evaluate
from gace_core.evaluate.verdict import verdict
from gace_core.spark import launch
from gace_core.warehouse.scope import NODE_SEPARATOR
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import configure

PAGE = "<script>alert('page')</script>"
BRAND = '"><img src=x onerror=alert(1)> {{ 7*7 }}'


def settings(folder, *overrides):
    return configure(
        folder,
        overrides,
        impressions={"path": "impressions.csv", "columns": {"weight": "w", "baseline_score": "p"}},
        ads={"path": "ads.csv", "categorical": ["brand"]},
        vgae={"epochs": 2},
        evaluation={
            "seeds": 1,
            "hold_out_ads": 0.25,
            "embeddings": ["id", "features"],
            "vectors": {"mine": {"path": "mine.parquet", "columns": {"embedding": "v"}}},
            "thin_page": PAGE,
        },
        refresh={"every": "5m"},
    )


@pytest.fixture(scope="module")
def folder(spark, tmp_path_factory):
    """Clicks follow what the baseline knows and an ad's appeal, which only `mine` holds."""
    folder, random, size = tmp_path_factory.mktemp("grid"), np.random.default_rng(0), 40_000
    appeal, known = random.normal(0, 0.8, 100), random.normal(-2, 1, size)
    ad = random.integers(100, size=size)
    log = pd.DataFrame(
        {
            "user_id": random.integers(500, size=size),
            "ad_id": ad,
            "page_id": random.choice(["home", PAGE], size, p=[0.85, 0.15]),
            "time": 1_700_000_000 + np.arange(size),
            "click": known + appeal[ad] + random.logistic(size=size) > 0,
            "p": 1 / (1 + np.exp(-known)),
        }
    )
    log["w"] = np.where(log["click"], 1, 3)
    log[random.random(size) < 1 / log["w"]].to_csv(folder / "impressions.csv", index=False)
    pd.DataFrame({"ad_id": range(100), "brand": BRAND}).to_csv(folder / "ads.csv", index=False)
    vectors = np.column_stack([appeal, np.ones(100)]).tolist()
    pd.DataFrame({"ad_id": range(100), "v": vectors}).to_parquet(folder / "mine.parquet")
    evaluate(spark, settings(folder))
    return folder


@pytest.fixture
def results(folder):
    return Results.load(Warehouse(str(folder / "warehouse")))


def test_arms_start_from_the_baseline_and_the_verdict_is_the_gain_on_top(results):
    baseline = results.test.mean("auc", embedding="baseline", ads="new")
    assert baseline > 0.68
    assert results.intervals.mean("auc", embedding="never", ads="new") == pytest.approx(
        baseline, abs=0.015
    )
    choice = verdict(results)
    assert (choice.embedding, choice.helps) == ("features", False)
    gain = results.test.gain("baseline", embedding="mine", ads="new")
    assert gain["low"] > 0.01
    interval = f"{gain['gain']:+.4f} [{gain['low']:+.4f}, {gain['high']:+.4f}]"
    assert f"cannot serve: on new ads it is {interval} over your own" in str(choice)


def test_weights_undo_the_downsampling(results):
    # Ignoring them would predict about twice the clicks.
    assert results.test.mean("calibration", embedding="id", ads="old") == pytest.approx(1, abs=0.2)


def test_first_clicks_help_a_new_ad_and_so_does_refreshing(results):
    unseen, seen = (results.test.mean("auc", embedding="id", ads=ads) for ads in ("none", "21-100"))
    assert seen > unseen + 0.02
    assert results.intervals_measured == ["never", "1d", "1h", "5m"]
    assert results.intervals.gain("never", embedding="5m", ads="new")["gain"] > 0.02
    assert results.intervals.mean("auc", embedding="5m", ads="new") == results.test.mean(
        "auc", embedding="features", ads="new"
    )


def test_counters_are_paired_with_every_arm(results):
    ours, theirs = (
        results.test.mean("auc", embedding=name, ads="new") for name in ("mine", "counters")
    )
    assert theirs > results.test.mean("auc", embedding="baseline", ads="new")
    assert results.test.gain("counters", embedding="mine", ads="new")["gain"] == pytest.approx(
        ours - theirs
    )


def test_the_cross_page_study(spark, folder, results):
    warehouse = Warehouse(str(folder / "warehouse"))
    thin = matching(results.thinned.metrics, ads="thin-page")
    assert {row["embedding"] for row in thin} == {"baseline", "id", "gace", "gace-per-page"}
    assert {row["rows"] for row in thin} == {results.test.mean("rows", PAGE, ads="all")}
    assert results.thinned.gain("gace-per-page", embedding="gace", ads="new-to-page")

    def shown(name):
        nodes = warehouse.backtest(name).table("nodes").read(spark).toPandas()
        return nodes.set_index("ad_id")["counts"].map(lambda counts: sum(counts[::5]))

    apart = shown("thinned-per-page")
    on_page = apart[apart.index.str.startswith(PAGE)].sum()
    assert apart.sum() == shown("thinned").sum()
    assert on_page / (shown("seed-0").sum() - apart.sum() + on_page) == pytest.approx(
        0.05, abs=0.02
    )
    edges = warehouse.backtest("thinned-per-page").table("edges").read(spark).toPandas()
    source, target = (edges[end].str.split(NODE_SEPARATOR).str[0] for end in ("src", "dst"))
    assert (source == target).all()
    assert set(source) == {"home", PAGE}


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_offline_and_users_text_stays_text(folder, results):
    page = Page((folder / "warehouse/evaluation/report.html").read_text())
    assert PAGE in page.text
    assert BRAND in page.text
    assert verdict(results).headline in page.text
    assert not page.tags & {"script", "link", "iframe"}
    assert all(address.startswith(("#", "data:image/svg")) for address in page.addresses)
    assert sum(address.startswith("data:") for address in page.addresses) == 5


def test_an_interrupted_grid_resumes(spark, folder, results, monkeypatch, caplog):
    config = settings(folder, "evaluation.models=[deepfm, dcn]", "evaluation.at_once=1")
    fit_arm, fitted = arms._fit_arm, []

    def interrupted(process_group, method, arm):
        fitted.append((arm.settings.model, arm.embedding))
        if len(fitted) == 2:
            raise KeyboardInterrupt
        return fit_arm(process_group, method, arm)

    monkeypatch.setattr(arms, "_fit_arm", interrupted)
    # A process of its own would not see that patch.
    monkeypatch.setattr(launch, "with_torch", lambda _, call: call())
    with pytest.raises(KeyboardInterrupt):
        evaluate(spark, config)
    with caplog.at_level(logging.INFO, "gace"):
        evaluate(spark, config)
    *_, announced = (message for message in caplog.messages if "has 13 fits" in message)
    assert "2 to make" in announced
    assert fitted == [("dcn", "id"), ("dcn", "features"), ("dcn", "features"), ("dcn", "mine")]
    after = Results.load(Warehouse(config.warehouse))
    # Rows may reach a sum in another order, which changes its last digit.
    now, before = (
        pd.DataFrame(matching(one.test.metrics, model="deepfm")) for one in (after, results)
    )
    pd.testing.assert_frame_equal(now, before, rtol=1e-12, atol=0)
