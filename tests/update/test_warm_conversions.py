"""A warm start learns that conversions now come later, from events and from daily reports."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from gace_core import Ranker
from gace_core.commands.export import export
from gace_core.commands.refresh import refresh
from gace_core.commands.releases import promote, rollback
from gace_core.commands.training import train_ctr
from gace_core.model.live.clock import DAY
from tests.support.helpers import QUICK, configure, state_of

START, ONE_DAY = pd.Timestamp("2025-03-01", tz="UTC"), timedelta(1)
ADS, ROWS_A_DAY, RATE, TRAINING_DAYS, DAYS = [f"ad-{n}" for n in range(30)], 4000, 0.3, 8, 18


def simulated(mean_delays):
    """Return a log whose conversions have one mean delay in days at first, and another later."""
    random, size = np.random.default_rng(0), ROWS_A_DAY * DAYS
    days, is_clicked = random.uniform(0, DAYS, size), random.random(size) < 0.25
    delays = random.exponential(np.where(days < TRAINING_DAYS, *mean_delays))
    converts = is_clicked & (random.random(size) < RATE) & (delays < 4)
    log = {"id": np.arange(size), "ad_id": random.choice(ADS, size), "click": is_clicked * 1}
    return pd.DataFrame(log).assign(
        time=START + pd.to_timedelta(days, "D").round("s"),
        ordered=START + pd.to_timedelta(np.where(converts, days + delays, np.nan), "D").round("s"),
    )


def deliver_events(folder, log, first, end):
    start, stop = START + first * ONE_DAY, START + end * ONE_DAY
    rows = log[log["time"].between(start, stop, "left")].drop(columns="ordered")
    rows.to_csv(folder / f"log/{end}.csv", index=False)
    orders = log.loc[log["ordered"].between(start, stop, "left"), ["id", "ordered"]]
    orders.set_axis(["id", "time"], axis=1).to_csv(folder / f"orders/{end}.csv", index=False)


def deliver_report(folder, log, first, end):
    """A report covers the days of the window again."""
    stop = START + end * ONE_DAY
    rows = log[log["time"].between(START + (first - 4) * ONE_DAY, stop, "left")]
    rows = rows.assign(time=rows["time"].dt.date, shown=1, orders=(rows["ordered"] < stop) * 1)
    totals = rows.groupby(["time", "ad_id"])[["shown", "click", "orders"]].sum()
    totals.to_csv(folder / f"log/{end:02}.csv")


def conversion_scores(config, version=""):
    ranker = Ranker.load(f"{config.warehouse}/exports/{version}", check_every=None)
    return ranker.score(ads=ADS, time=START + DAYS * ONE_DAY, target="conversion")


@pytest.mark.parametrize("has_totals", [False, True])
def test_a_warm_start_learns_the_delays_of_late(spark, tmp_path, has_totals):
    roles = {"user_id": None, "page_id": None}
    conversions = {"window": "4d"}
    if has_totals:  # The first report alone shows the delay only roughly.
        log, deliver = simulated((1.5, 1.5)), deliver_report
        roles |= {"count": "shown", "conversions": "orders"}
    else:
        log, deliver = simulated((0.05, 1.5)), deliver_events
        roles |= {"impression_id": "id"}
        conversions |= {"path": "orders", "columns": {"impression_id": "id"}}
    impressions = {"path": "log", "columns": roles}
    config = configure(tmp_path, impressions=impressions, conversions=conversions, **QUICK)
    pd.DataFrame({"ad_id": ADS}).to_csv(tmp_path / "ads.csv", index=False)
    for name in ("log", "orders"):
        (tmp_path / name).mkdir()
    deliver(tmp_path, log, 0, TRAINING_DAYS)
    train_ctr(spark, config)
    base = state_of(config).require_live()
    at_first = 0.68 if has_totals else 1
    assert base.delay.maturity(np.array([DAY])) == pytest.approx(
        at_first, abs=0.05 + has_totals / 20
    )

    for day in range(TRAINING_DAYS, DAYS):
        deliver(tmp_path, log, day, day + 1)
        if day % 3 == 2:
            refresh(spark, config, until=(START + (day + 1) * ONE_DAY).to_pydatetime())
    before = conversion_scores(config)
    train_ctr(spark, config, warm_start=True)
    candidate, lags = state_of(config).chosen_version("candidate"), np.array([1, 2, 3])
    # A day's clicks are half a day old when its first report comes.
    true = np.expm1(-(lags + has_totals / 2) / 1.5) / np.expm1(-4 / 1.5)
    assert candidate.delay.maturity(lags * DAY) == pytest.approx(true, abs=0.05)
    weights = {
        (tmp_path / f"warehouse/models/{one.version}/conversion.safetensors").read_bytes()
        for one in (base, candidate)
    }
    assert len(weights) == 2

    export(spark, config, candidate.version)
    as_candidate = conversion_scores(config, candidate.version)
    np.testing.assert_array_equal(conversion_scores(config), before)
    assert "In conversions, on " in str(promote(spark, config))
    after = conversion_scores(config)
    assert after.mean() == pytest.approx(-RATE * np.expm1(-4 / 1.5), rel=0.1)
    np.testing.assert_allclose(after, as_candidate, atol=1e-4)

    state_of(config).discard_sums()
    export(spark, config)
    np.testing.assert_allclose(conversion_scores(config), after, atol=1e-4)
    rollback(spark, config)
    np.testing.assert_allclose(conversion_scores(config), before, atol=1e-4)
