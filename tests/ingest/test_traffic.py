import pickle
from collections import Counter
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from gace_core import storage
from gace_core.commands.nightly import nightly
from gace_core.commands.training import train_ctr, train_vgae
from gace_core.errors import InputError
from gace_core.ingest import stored_traffic
from gace_core.ingest.alarms import Alarm, BrokenInputs
from gace_core.ingest.stage import ingest
from gace_core.ingest.traffic import daily_traffic, few_ads_explain, traffic_alarms
from gace_core.warehouse import file_caches
from gace_core.warehouse.outages import stored_outages
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import configure

USUAL = 10_000
# These give the impressions a day of each ad.
SMALL_ADS = {f"small-{number}": 100 for number in range(20)}
HUGE_ADS = {"huge-0": 6000, "huge-1": 6000}
ALL_ADS = SMALL_ADS | HUGE_ADS
FOUR_ADS = dict.fromkeys("abcd", 1000)


def alarms(*days, is_over=True):
    """Return those of the last of these days' impressions."""
    dates = [date(2025, 3, 1) + timedelta(day) for day in range(len(days))]
    traffic = {day: Counter({None: shown}) for day, shown in zip(dates, days, strict=True) if shown}
    return [alarm.text for alarm in traffic_alarms(traffic, dates[-1], is_over, 2)]


@pytest.mark.parametrize("today", [5000, 20_000, 0])
def test_a_halving_or_doubling_is_named(today):
    (alarm,) = alarms(*[USUAL] * 7, today)
    assert f"{today:,} impressions" in alarm


@pytest.mark.parametrize(
    "days",
    [
        pytest.param([USUAL], id="first day"),
        pytest.param([USUAL, 5100], id="within the factor"),
        pytest.param([8, 20], id="chance"),
        pytest.param([2000, *[USUAL] * 6, 2000], id="weekend"),
        pytest.param([*[USUAL] * 7, 2000, 2000], id="an accepted change lasts"),
        pytest.param([*[USUAL] * 7, 0, USUAL], id="an outage ends"),
    ],
)
def test_no_alarm(days):
    assert alarms(*days) == []


def test_every_empty_day_is_named():
    for empty in range(1, 10):
        assert len(alarms(*[USUAL] * 7, *[0] * empty)) == 1


def test_a_day_that_is_not_over_may_be_short():
    assert alarms(USUAL, 1000, is_over=False) == []


def test_a_page_that_loses_its_rows_is_named():
    days = {date(2025, 3, 1): Counter(home=7200, search=2800), date(2025, 3, 2): Counter(home=7200)}
    (alarm,) = traffic_alarms(days, date(2025, 3, 2), True, 2)
    assert "page 'search' on 2025-03-02 has no" in alarm.text


def test_a_large_file_is_summed_once_and_a_late_row_counts_beside_it(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(file_caches, "FEWEST_CACHED_ROWS", 100)
    (tmp_path / "log").mkdir()
    config = configure(tmp_path, ads=None, impressions={"path": "log"})
    warehouse, first = Warehouse(config.warehouse), date(2025, 3, 2)

    def clicks_by_day(name, times):
        rows = {"user_id": name, "ad_id": "a", "page_id": "home", "time": times}
        pd.DataFrame(rows | {"click": 1}).to_csv(tmp_path / f"log/{name}.csv", index=False)
        ingest(spark, config)
        traffic = stored_traffic.stored_traffic(spark, warehouse, config.impressions, first)
        sums = traffic.groupBy("day").sum("click").orderBy("day").collect()
        summed = storage.files_under(f"{warehouse.table('impressions').caches}/traffic")
        return [clicks for _, clicks in sums], summed

    minutes = pd.date_range("2025-03-01", "2025-03-05", freq="2min", inclusive="left")
    clicks, summed = clicks_by_day("ann", minutes)
    assert (clicks, len(summed)) == ([720, 720, 720], 3)
    assert clicks_by_day("bob", ["2025-03-04 12:00:01"]) == ([720, 720, 721], summed)
    assert clicks_by_day("cy", ["2025-03-02 12:00:01"]) == ([721, 720, 721], summed)


def test_the_sums_of_large_days_judge_a_new_one_and_are_kept(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(file_caches, "FEWEST_CACHED_ROWS", 100)
    (tmp_path / "log").mkdir()
    config = configure(tmp_path, ads=None, impressions={"path": "log"})

    def deliver(first_day, days, rows_a_day):
        times = pd.date_range(
            first_day, periods=days * rows_a_day, freq=pd.Timedelta(1, "D") / rows_a_day
        )
        rows = {"user_id": times.asi8, "ad_id": "a", "page_id": "home", "time": times}
        rows = pd.DataFrame(rows).assign(click=lambda rows: (rows.index % 10 == 0).astype(int))
        rows.to_csv(tmp_path / f"log/{first_day}.csv", index=False)
        ingest(spark, config)
        return set(storage.files_under(Warehouse(config.warehouse).caches))

    deliver("2025-03-01", 8, 1440)
    train_vgae(spark, config)  # Traffic is judged once a version is live.
    summed = deliver("2025-03-09", 1, 1440)
    summed_later = deliver("2025-03-10", 1, 1440)
    assert len(summed & summed_later) >= 5
    with pytest.raises(InputError, match="2025-03-11"):
        deliver("2025-03-11", 1, 14_400)


def scaled(ads, factor):
    return {ad: round(shown * factor) for ad, shown in ads.items()}


@pytest.mark.parametrize(
    ("usual", "today", "is_explained"),
    [
        pytest.param(ALL_ADS, SMALL_ADS, True, id="huge ads end"),
        pytest.param(SMALL_ADS, ALL_ADS, True, id="huge ads begin"),
        pytest.param(ALL_ADS, SMALL_ADS | scaled(HUGE_ADS, 0.1), True, id="huge ads shrink"),
        pytest.param(FOUR_ADS | HUGE_ADS, FOUR_ADS, True, id="they end among few ads"),
        pytest.param(ALL_ADS, scaled(ALL_ADS, 0.4), False, id="truncated"),
        pytest.param(ALL_ADS, scaled(ALL_ADS, 2), False, id="doubled"),
        pytest.param(ALL_ADS, scaled(SMALL_ADS, 0.6), False, id="truncated as they end"),
        pytest.param(SMALL_ADS, scaled(ALL_ADS, 2), False, id="doubled as they begin"),
        pytest.param(FOUR_ADS, scaled(FOUR_ADS, 0.4), False, id="few ads, truncated"),
        pytest.param(FOUR_ADS, scaled(FOUR_ADS, 2), False, id="few ads, doubled"),
        pytest.param(FOUR_ADS, {"a": 1000, "b": 1000}, False, id="sorted by ad and truncated"),
        pytest.param(
            {"huge": 9000, "a": 9, "b": 9}, {"huge": 3000, "a": 3, "b": 3}, False, id="tiny others"
        ),
    ],
)
def test_only_a_change_of_a_few_ads_is_explained(spark, usual, today, is_explained):
    dates = [date(2025, 3, 1) + timedelta(day) for day in range(8)]
    cells = [
        (False, day, "home", ad, shown)
        for day, ads in zip(dates, [*[usual] * 7, today], strict=True)
        for ad, shown in ads.items()
    ]
    schema = "is_stored boolean, day date, page_id string, ad_id string, impressions bigint"
    rows = spark.createDataFrame(cells, schema)
    _, days = daily_traffic(rows)
    (alarm,) = traffic_alarms(days, dates[-1], True, 2)
    assert alarm.is_of_volume
    assert few_ads_explain(rows, days, dates[-1], True, 2) == is_explained


@pytest.mark.parametrize("user_id", ["user_id", None])
@pytest.mark.parametrize(
    ("usual", "later"), [(ALL_ADS, SMALL_ADS), (SMALL_ADS, ALL_ADS)], ids=["end", "launch"]
)
def test_nights_go_on_when_huge_and_poor_ads_come_or_go(spark, tmp_path, usual, later, user_id):
    def log_of(day, ads):
        random = np.random.default_rng(day)
        shown = pd.Series(ads).index.repeat(list(ads.values()))
        is_huge, size = shown.isin(HUGE_ADS), len(shown)
        seconds = pd.to_timedelta(random.uniform(0, 86_400, size).round(3), "s")
        rows = {
            "user_id": random.integers(1000, size=size).astype(str),
            "ad_id": shown,
            "page_id": np.where(is_huge | (random.random(size) < 0.75), "home", "search"),
            "time": pd.Timestamp(2025, 3, day) + seconds,
            "click": (random.random(size) < np.where(is_huge, 0.001, 0.08)).astype(int),
        }
        return pd.DataFrame(rows)

    def night(day, rows):
        rows.to_parquet(tmp_path / f"log/{day}.parquet")
        nightly(spark, config, date(2025, 3, day))

    (tmp_path / "log").mkdir()
    log = {"path": "log", "columns": {"user_id": user_id}}
    config = configure(tmp_path, ads=None, impressions=log, vgae={"epochs": 2}, ctr={"epochs": 1})
    for day in range(1, 9):
        log_of(day, usual).to_parquet(tmp_path / f"log/{day}.parquet")
    train_ctr(spark, config)

    rows = log_of(9, later)
    for broken in (rows[rows["time"].dt.hour < 12], rows[rows["page_id"] == "home"], rows[:0]):
        with pytest.raises(BrokenInputs, match=r"2025-03-09 has \S+ impressions"):
            night(9, broken)
    night(9, rows)
    # This night judges rows that are stored already.
    log_of(10, later).to_parquet(tmp_path / "log/10.parquet")
    ingest(spark, config)
    nightly(spark, config, date(2025, 3, 10))
    assert not stored_outages(Warehouse(config.warehouse))


def test_a_refusal_keeps_its_message_and_causes_across_processes():
    alarms = [Alarm("is cut", file="a.csv"), Alarm("is empty", is_of_empty_day=True)]
    error = pickle.loads(pickle.dumps(BrokenInputs("the inputs look broken", alarms)))
    assert str(error) == "the inputs look broken"
    assert (error.causes, error.has_empty_days) == ({"a.csv": "is cut"}, True)
