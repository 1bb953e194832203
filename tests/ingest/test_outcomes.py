"""How conversions find their clicks."""

import json
from datetime import date, timedelta
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from gace_core import InputError
from gace_core.commands.forget import forget
from gace_core.commands.status import status
from gace_core.ingest import outcomes as updating
from gace_core.ingest.outcomes import Attribution
from gace_core.ingest.stage import ingest
from gace_core.model.live.clock import DAY
from gace_core.spark.progress import Summary
from gace_core.training.features.outcomes import conversion_terms
from gace_core.warehouse.outages import stored_outages
from gace_core.warehouse.outcome_rows import end_of_outcomes, known_before, read_outcomes
from gace_core.warehouse.tables import Warehouse
from tests.ingest.test_click_events import START, at
from tests.support.helpers import configure, files_that_hold

HOUR = timedelta(hours=1)


def outcomes(spark, config):
    """Return each click's hour, with the hour, the conversions and the value of its readings."""
    rows = Warehouse(config.warehouse).table("outcomes").read(spark).toArrow().to_pylist()
    return {
        round((row["time"] - START) / HOUR, 2): [
            (round((one["time"] - START) / HOUR, 2), one["conversions"], one["value"])
            for one in row["readings"]
        ]
        for row in rows
    }


def write(path, header, rows):
    path.parent.mkdir(exist_ok=True)
    lines = (",".join([*map(str, row[:-1]), at(row[-1])]) for row in rows)
    path.write_text("\n".join([header, *lines, ""]))


def test_a_conversion_goes_to_the_last_click_whichever_file_comes_first(spark, tmp_path):
    events = {"path": "orders", "columns": {"value": "revenue"}, "window": "2d"}
    log = {"path": "log", "columns": {"page_id": None}}
    config = configure(tmp_path, ads=None, impressions=log, conversions=events)
    shown, ordered = "user_id,ad_id,click,time", "user_id,ad_id,revenue,time"

    def unmatched():
        facts = json.loads(status(config, as_json=True))["conversions"]
        return facts["waiting"], facts["without_click"]

    clicks = [("anna-k", "a", 1, 1), ("anna-k", "a", 0, 30), ("bo", "a", 1, 2), ("bot", "a", 1, 3)]
    write(tmp_path / "log/1.csv", shown, clicks)
    orders = [("anna-k", "a", 10, 40), ("anna-k", "a", 30, 41), ("bo", "a", 5, 51)]
    orders += [("cy", "a", "", 59.9), *(("bot", "a", 1, 4 + n) for n in range(9))]
    write(tmp_path / "orders/1.csv", ordered, orders)
    ingest(spark, config)
    capped = [(4, 1, 1), (5, 2, 1), (6, 3, 1)]
    assert outcomes(spark, config) == {1: [(40, 1, 10), (41, 2, 20)], 2: [], 3: capped}
    assert unmatched() == (2, 0)

    # A later click takes over, and an order that is stamped just before its click finds it.
    write(tmp_path / "log/2.csv", shown, [("anna-k", "a", 1, 40.5), ("cy", "a", 1, 60)])
    write(tmp_path / "log/3.csv", shown, [("di", "a", 0, 200)])
    ingest(spark, config)
    expected = {1: [(40, 1, 10)], 2: [], 3: capped, 40.5: [(41, 1, 30)], 60: [(60, 1, None)]}
    assert outcomes(spark, config) == expected
    assert unmatched() == (0, 1)

    (tmp_path / "gone.csv").write_text("user_id\nanna-k\n")
    forget(spark, config, users=str(tmp_path / "gone.csv"))
    assert not files_that_hold("anna-k", tmp_path / "warehouse")
    forget(spark, config, source=str(tmp_path / "orders/1.csv"))
    ingest(spark, config)
    assert outcomes(spark, config) == {2: [], 3: [], 60: []}


@pytest.mark.parametrize("link", [{"impression_id": "id"}, {}])
def test_files_in_any_order_give_the_outcomes_of_one_reading(spark, tmp_path, link):
    """Few users click few ads often, so that late rows shift caps and take over conversions."""
    random, size = np.random.default_rng(1), 400
    log = pd.DataFrame(
        {
            "id": range(size),
            "user_id": random.choice(["", *"abcde"], size),
            "ad_id": random.integers(2, size=size),
            "time": pd.Timestamp(START) + pd.to_timedelta(random.permutation(size) * 29, "min"),
            "click": random.random(size) < 0.7,
        }
    )
    orders = log.sample(size, replace=True, random_state=0).drop(columns="click")
    orders["time"] += pd.to_timedelta(random.integers(-3600, 30 * 3600, size), "s")
    deliveries = [
        (f"{name}/{part}.parquet", rows[part::3])
        for name, rows in {"log": log, "orders": orders}.items()
        for part in range(3)
    ]

    def stored_after(folder, rounds):
        impressions = {"path": "log", "columns": {"page_id": None} | link}
        events = {"path": "orders", "window": "1d"}
        config = configure(folder, ads=None, impressions=impressions, conversions=events)
        for numbers in rounds:
            for name, rows in (deliveries[number] for number in numbers):
                (folder / name).parent.mkdir(exist_ok=True)
                rows.to_parquet(folder / name, index=False)
            ingest(spark, config, accept=True)
        warehouse = Warehouse(config.warehouse)
        rows = warehouse.table("outcomes").read(spark).toArrow().sort_by("time").to_pylist()
        return rows, Attribution.load(warehouse).unmatched

    for name in ("once", "bit by bit"):
        (tmp_path / name).mkdir()
    rows, unmatched = stored_after(tmp_path / "once", [range(6)])
    assert stored_after(tmp_path / "bit by bit", [[0, 3], [4], [1], [2, 5]]) == (rows, unmatched)
    assert max(row["repeat"] for row in rows) >= 3
    assert sum(bool(row["readings"]) for row in rows) > 80
    assert sum(unmatched.values()) > 50


def test_many_clicks_are_judged_each_quarter_of_an_hour_and_after_late_rows(
    spark, tmp_path, monkeypatch
):
    monkeypatch.setattr(updating, "MANY_CLICKS", 0)
    monkeypatch.setattr(updating, "review_conversions", review := Mock(return_value=Summary()))
    log = {"path": "log", "columns": {"page_id": None}}
    config = configure(tmp_path, ads=None, impressions=log, conversions={"path": "orders"})

    def first_day_judged(folder, hour):
        review.reset_mock()
        header, row = ("click,", [1]) if folder == "log" else ("", [])
        path = tmp_path / f"{folder}/{hour}.csv"
        write(path, f"user_id,ad_id,{header}time", [("bo" if row else "cy", "a", *row, hour)])
        ingest(spark, config, accept=True)
        return review.call_args and review.call_args.args[2]

    write(tmp_path / "log/0.csv", "user_id,ad_id,click,time", [("cy", "a", 1, 1)])
    assert first_day_judged("orders", 48) == date.min
    assert not first_day_judged("orders", 48.1)
    assert not first_day_judged("log", 48.2)
    assert first_day_judged("log", 48.3) == START.date()
    assert first_day_judged("log", 30) == START.date() + timedelta(1)


def test_restated_reports_show_how_late_conversions_come(spark, tmp_path):
    columns = {"user_id": None, "page_id": None, "count": "shown", "conversions": "Conv."}
    log = {"path": "reports", "columns": columns | {"value": "Value", "cost": "Cost"}}
    config = configure(tmp_path, ads=None, impressions=log)
    for last in range(2, 5):
        came = {day: 300 * [0.5, 0.75, 1][min(last - day, 2)] for day in range(last + 1)}
        rows = [("a", 5000, 100, so_far, 2 * so_far, 9.5, 24 * day) for day, so_far in came.items()]
        rows += [("idle", 0, 0, 0.5, "", "", 0)]
        write(tmp_path / f"reports/{last}.csv", "ad_id,shown,click,Conv.,Value,Cost,time", rows)
    ingest(spark, config)

    assert outcomes(spark, config)[48] == [(48, 150, 2), (72, 225, 2), (96, 300, 2)]
    clicks = read_outcomes(spark, config, Warehouse(config.warehouse))
    end = end_of_outcomes(clicks) + DAY
    terms = conversion_terms(clicks, config, end, DAY - 1)
    assert (terms.chances, terms.values.usual) == (4, 2)
    np.testing.assert_allclose(terms.delay.maturity(np.arange(3) * DAY), [0.5, 0.75, 1], atol=0.03)
    labelled = known_before(clicks, end, terms).orderBy("ad_id", "time").collect()
    assert [row.click for row in labelled] == [300, 300, 300, 225, 150, 0.5]
    exposures = [row.exposure for row in labelled]
    np.testing.assert_allclose(exposures, [1, 1, 1, 0.75, 0.5, 1], atol=0.03)


def steady_account(folder, days=14, ads=None):
    """Return the configuration, the clicks, and the orders of 30% of them, which are not saved."""
    random, size = np.random.default_rng(0), 12_000
    times = pd.Timestamp(START) + pd.to_timedelta(random.uniform(0, days, size), "D").floor("s")
    log = pd.DataFrame({"id": range(size), "ad_id": random.integers(20, size=size), "time": times})
    log.assign(click=1).to_parquet(folder / "log.parquet")
    delays = pd.to_timedelta(random.uniform(0, 1, size) * random.choice([1, 96], size), "h")
    orders = log.assign(time=(times + delays).floor("s"))[random.random(size) < 0.3]
    (folder / "orders").mkdir()
    columns = {"user_id": None, "page_id": None, "impression_id": "id"}
    source = {"path": "log.parquet", "columns": columns}
    config = configure(folder, ads=ads, impressions=source, conversions={"path": "orders"})
    return config, log, orders


def account_of_firms(folder):
    ads = pd.DataFrame({"ad_id": range(20), "firm": np.repeat(list("abcd"), 5)})
    ads.to_csv(folder / "ads.csv", index=False)
    return steady_account(folder, ads={"path": "ads.csv", "categorical": ["firm"]})


def marked_days(config):
    """Return the start and the end of each outage in days, in one list."""
    outages = stored_outages(Warehouse(config.warehouse))
    return [at / DAY - START.timestamp() / 86_400 for one in outages for at in (one.start, one.end)]


def learnt_rate(spark, config):
    clicks = read_outcomes(spark, config, Warehouse(config.warehouse))
    end = end_of_outcomes(clicks)
    known = known_before(clicks, end, conversion_terms(clicks, config, end, 0))
    return known.selectExpr("sum(click) / sum(exposure)").first()[0]


@pytest.mark.parametrize(("days", "strays"), [(0.1, 0), (0.9, 0), (3, 0), (8.5, 40)])
def test_orders_that_begin_later_than_the_log_keep_their_rate(spark, tmp_path, days, strays):
    config, _, orders = steady_account(tmp_path)
    orders = orders[orders["time"] < START + timedelta(14)]
    is_early = orders["time"] < START + timedelta(days)
    pd.concat([orders[is_early][:strays], orders[~is_early]]).to_parquet(
        tmp_path / "orders/1.parquet"
    )
    ingest(spark, config)
    assert marked_days(config) == pytest.approx([0, days] if days > 0.25 else [], abs=0.03)
    assert learnt_rate(spark, config) == pytest.approx(0.3, abs=0.02)


def test_a_late_start_is_found_when_orders_first_come_and_moves_with_earlier_ones(spark, tmp_path):
    config, _, orders = steady_account(tmp_path, days=40)
    day = (orders["time"] - START).dt.days
    orders[day == 5][:1].to_parquet(tmp_path / "orders/stray.parquet")
    ingest(spark, config)
    for first, last, end in ((36, 39, 36), (30, 35, 30), (0, 29, 0)):
        orders[day.between(first, last)].to_parquet(tmp_path / f"orders/{first}.parquet")
        ingest(spark, config)
        assert marked_days(config) == pytest.approx([0, end] if end else [], abs=0.1)


@pytest.mark.parametrize("deliveries", [[3, 10, 14], [14]])
def test_the_days_before_one_advertiser_had_a_pixel_are_no_failures(spark, tmp_path, deliveries):
    config, log, orders = account_of_firms(tmp_path)
    log = log[(log["ad_id"] >= 5) | (log["time"] >= START + timedelta(1))]
    orders = orders[(orders["ad_id"] >= 5) | (orders["time"] >= START + timedelta(6))]
    for day in deliveries:
        end = START + timedelta(day)
        log[log["time"] < end].assign(click=1).to_parquet(tmp_path / "log.parquet")
        orders[orders["time"] < end].to_parquet(tmp_path / "orders/1.parquet")
        ingest(spark, config)
    assert marked_days(config) == pytest.approx([1, 6], abs=0.2)
    assert stored_outages(Warehouse(config.warehouse))[0].subject == "ads with firm 'a'"
    assert learnt_rate(spark, config) == pytest.approx(0.3, abs=0.02)


def test_an_advertiser_whose_orders_take_days_has_not_lacked_a_pixel(spark, tmp_path):
    config, log, orders = account_of_firms(tmp_path)
    slow = log.loc[orders.index, "time"] + timedelta(4)
    orders = orders.assign(time=orders["time"].mask(orders["ad_id"] < 5, slow))
    orders[orders["time"] < START + timedelta(14)].to_parquet(tmp_path / "orders/1.parquet")
    ingest(spark, config)
    assert not marked_days(config)


def test_a_dead_pixel_is_learnt_neither_as_a_delay_nor_as_a_lower_rate(spark, tmp_path):
    config, log, orders = steady_account(tmp_path)
    warehouse, times, size = Warehouse(config.warehouse), log["time"], len(log)
    day = (orders["time"] - START).dt.days
    orders[day < 11].to_parquet(tmp_path / "orders/1.parquet")

    assert "conversions came at 0% of their usual rate" in str(ingest(spark, config))
    (outage,) = stored_outages(warehouse)
    assert outage.start / DAY - START.timestamp() / 86_400 == pytest.approx(11, abs=0.02)
    clicks, end = read_outcomes(spark, config, warehouse), outage.end
    terms = conversion_terms(clicks, config, end, 0)
    lags = np.array([1, 2, 5]) * DAY
    np.testing.assert_allclose(terms.delay.maturity(lags), [0.625, 0.75, 1], atol=0.03)
    rate = known_before(clicks, end, terms).selectExpr("sum(click) / sum(exposure)").first()[0]
    assert rate == pytest.approx(0.3, abs=0.015)

    orders[day.between(11, 13)].to_parquet(tmp_path / "orders/2.parquet")
    ingest(spark, config)
    assert not stored_outages(warehouse)

    # No order has come since the log's end, which one click with a wrong time does not move.
    stray = log[:1].assign(id=-1, click=1, time=times.max() + pd.Timedelta("20h"))
    pd.concat([log.assign(click=1), stray]).to_parquet(tmp_path / "log.parquet")
    ingest(spark, config)
    assert not stored_outages(warehouse)

    burst = pd.Timestamp(START) + pd.to_timedelta(13 * 86_400 + np.arange(size), "s")
    log.assign(time=burst)[times > burst[0] - pd.Timedelta("6D")].to_parquet(
        path := tmp_path / "orders/3.parquet"
    )
    ingest(spark, config)
    assert stored_outages(warehouse)
    forget(spark, config, source=str(path))
    assert not stored_outages(warehouse)


@pytest.mark.parametrize(
    ("columns", "counted"), [({}, [1, 2, 2]), ({"conversion_id": "order"}, [2, 2, 2])]
)
def test_a_pixel_that_fires_twice_counts_once(spark, tmp_path, columns, counted):
    """The three clicks' second events come 2 s later, 5 minutes later, and with another value."""
    log = pd.DataFrame({"user_id": list("abc"), "ad_id": "x", "page_id": "home", "time": START})
    log.assign(click=1).to_csv(tmp_path / "log.csv", index=False)
    later = log.assign(time=START + pd.to_timedelta([2, 300, 2], "s"), value=[5, 5, 9])
    orders = pd.concat([log.assign(value=5), later]).assign(order=range(6))
    orders.to_csv(tmp_path / "orders.csv", index=False)
    conversions = {"path": "orders.csv", "columns": columns | {"value": "value"}}
    config = configure(tmp_path, ads=None, impressions={"path": "log.csv"}, conversions=conversions)
    ingest(spark, config)
    clicks = read_outcomes(spark, config, Warehouse(config.warehouse)).orderBy("user_id").collect()
    assert [click.readings[-1].conversions for click in clicks] == counted


def test_a_column_of_the_log_may_say_yes_or_count(spark, tmp_path):
    columns = {"user_id": None, "page_id": None, "conversions": "bought", "value": "paid"}
    config = configure(tmp_path, ads=None, impressions={"path": "log", "columns": columns})
    rows = [("a", 1, "Yes", 8, 1), ("a", 1, "", "", 2), ("a", 1, 2, 8, 3), ("a", 0, 1, 8, 4)]
    write(tmp_path / "log/1.csv", "ad_id,click,bought,paid,time", rows)
    ingest(spark, config)
    assert outcomes(spark, config) == {1: [(1, 1, 8)], 2: [], 3: [(3, 2, 4)]}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["conversions.window=3d"], "either conversions.path or"),
        (["conversions.path=impressions.csv"], "need a `where`"),
        (["conversions.path=o", "impressions.columns.count=n"], "totals and made-up negatives"),
        (["conversions.path=o", "impressions.columns.user_id=null"], "Name user_id"),
        (
            ["impressions.columns.position=slot", "impressions.numeric=[Slot]"],
            "cannot be a feature",
        ),
        (["impressions.columns.value=paid"], "name columns.conversions"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        configure(tmp_path, settings)
