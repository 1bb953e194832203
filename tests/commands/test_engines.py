"""The embedded engine and Spark store and serve the same, and can take turns on one warehouse."""

import re
import shutil
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from gace_core import Ranker, cli
from gace_core.commands.demo import simulation
from gace_core.config.loading import load_config
from gace_core.spark import session, tasks
from tests.support.helpers import TEXT_MODEL, command, configure, table, with_positions
from tests.support.reports import simulate_report

pytestmark = pytest.mark.spark

# Berlin's clocks go forward on 30 March, which is the log's sixth day.
FIRST_DAY, DAYS = date(2025, 3, 25), 10
SHIFT = FIRST_DAY - simulation.START.date()
SETTINGS = {"timezone": "Europe/Berlin", "vgae": {"epochs": 2}}
WITHOUT_JAVA = ("env", "JAVA_HOME=/nowhere")


def impressions_site(folder):
    """Return the files of each day, the configuration's sections, and some visits."""
    ads = simulation.simulate_ads(60, seed=0).assign(launch_day=np.arange(60) // 7)
    log = simulation.simulate_impressions(ads, simulation.simulate_placements(ads, 0), 9000, 80, 0)
    log = with_positions(log, 0)
    orders = simulation.simulate_orders(log, ads, 0)
    for rows in (log, orders):
        rows["time"] = pd.to_datetime(rows["time"]) + SHIFT
        numbers = rows["user_id"].str[-2:].astype(int)
        rows["user_id"] = (2**63 - 1 - numbers).astype(str).where(numbers > 5)
    ads.loc[:3, "title"] = ["Crème brûlée", None, 'Say "hi"\t\x1f🙂', "男士跑步鞋"]
    ads.loc[:3, "price"] = [1e-5, None, 123456789.5, 0]
    ads["look"] = list(np.random.default_rng(0).normal(size=(60, 3)) ** 5)
    ads.to_parquet(folder / "ads.parquet")
    features = {"text": ["title"], "categorical": ["category"], "numeric": ["price"]}
    sections = {
        "impressions": {"path": "log", "columns": {"position": "position"}},
        "conversions": {"path": "orders", "columns": {"value": "revenue"}, "window": "2d"},
        "ads": {"path": "ads.parquet", "vectors": ["look"], **features},
        "text": {"model": TEXT_MODEL},
        "ctr": {"epochs": 1, "model": "din", "history": 4},
    }
    days = {
        name: dict(list(rows.groupby(rows["time"].dt.tz_convert("Europe/Berlin").dt.date)))
        for name, rows in {"log": log, "orders": orders}.items()
    }
    users = [None, *map(str, (2**63 - 10, 2**63 - 20))]
    return days, sections, [{"user_id": user, "page_id": "home"} for user in users]


def totals_site(_):
    report = simulate_report(80, DAYS)
    report = report.assign(Day=report["Day"] + SHIFT, Sales=report["Clicks"] / 8)
    columns = {"user_id": None, "page_id": None, "ad_id": "Ad ID", "time": "Day", "cost": "Cost"}
    columns |= {"count": "Impressions", "click": "Clicks", "conversions": "Sales"}
    sections = {
        "impressions": {"path": "log", "columns": columns},
        "ads": {"categorical": ["Campaign"]},
        "ctr": {"epochs": 1},
    }
    return {"log": dict(list(report.groupby("Day")))}, sections, [{}]


@pytest.fixture
def on_spark(spark, monkeypatch):
    """Give a function that runs commands with production's settings, and in several tasks."""
    large = spark.newSession()
    for key, value in session._defaults(large).items():
        large.conf.set(key, value)
    monkeypatch.setattr(tasks, "ROWS_PER_TASK", 1500)
    monkeypatch.setattr(cli, "_start_engine", lambda *_: (large, ""))

    def run(folder, name, *options):
        with (folder / "spark.log").open("wb") as messages:
            arguments = [name, str(folder / "gace.yaml"), *map(str, options)]
            cli._execute(cli.parser().parse_args(arguments), messages)

    return run


def embedded(folder, name, *options):
    result = command(*WITHOUT_JAVA, "gace", name, folder / "gace.yaml", *options)
    assert result.returncode == 0, result.stderr[-3000:]
    assert "The embedded engine runs this" in result.stderr
    return result.stdout


def assert_same_tables(spark, folders, names):
    for name in names:
        first, second = (
            table(spark, load_config(folder / "gace.yaml"), name).drop(
                columns=["source_file", "_repeats"], errors="ignore"
            )
            for folder in folders
        )
        assert len(first), name
        key = [column for column in first if pd.api.types.infer_dtype(first[column]) != "mixed"]
        key.sort(key=lambda column: first[column].dtype.kind == "f")
        first, second = (rows.sort_values(key, ignore_index=True) for rows in (first, second))
        pd.testing.assert_frame_equal(first, second, rtol=1e-4, atol=1e-5, obj=name)


@pytest.mark.parametrize("site", [impressions_site, totals_site])
def test_the_engines_agree(spark, on_spark, tmp_path, site):
    folders = first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    days, sections, visits = site(first)
    configure(first, **sections, **SETTINGS)
    outcomes = ["impressions", "outcomes"]

    def deliver(since, until):
        for folder, name in ((folder, name) for folder in folders for name in days):
            (folder / name).mkdir(exist_ok=True)
            wanted = [days[name].get(FIRST_DAY + timedelta(day)) for day in range(since, until)]
            pd.concat(wanted).to_csv(folder / f"{name}/{since}.csv", index=False)

    def assert_same_answers():
        rankers = [Ranker.load(folder / "warehouse/exports") for folder in folders]
        ads = list(table(spark, load_config(first / "gace.yaml"), "ads")["ad_id"])
        time = pd.Timestamp("2025-04-05", tz="UTC")
        for visit in (visit | {"ads": ads, "time": time} for visit in visits):
            sums = (ranker.features(**visit) for ranker in rankers)
            np.testing.assert_allclose(*sums, rtol=1e-5, atol=1e-5)
            for target in ("click", "conversion"):
                scores = (ranker.score(**visit, target=target) for ranker in rankers)
                np.testing.assert_allclose(*scores, atol=1e-4)

    shutil.copytree(first, second)
    deliver(0, 7)
    embedded(first, "train-ctr")
    on_spark(second, "train-ctr")
    assert_same_tables(spark, folders, [*outcomes, "ads", "nodes", "edges"])

    # From here on, both have the version that Spark has trained.
    shutil.rmtree(first)
    shutil.copytree(second, first)
    deliver(7, 8)
    refreshed = embedded(first, "refresh", "--until", "2025-04-02")
    assert not re.search(r"[1-9]\d* edited ads", refreshed)
    on_spark(second, "refresh", "--until", "2025-04-02")
    assert_same_answers()
    deliver(8, 9)
    on_spark(first, "nightly", "--date", "2025-04-02")
    embedded(second, "nightly", "--date", "2025-04-02")
    assert_same_answers()
    assert_same_tables(spark, folders, [*outcomes, "ad_stats", "embeddings", "quality"])
    gone = ["--source", "log/8.csv"]
    if user := visits[0].get("user_id"):
        gone = ["--users", "gone.csv"]
        for folder in folders:
            (folder / "gone.csv").write_text(f"user_id\n{user}\n")
    embedded(first, "forget", gone[0], first / gone[1])
    on_spark(second, "forget", gone[0], second / gone[1])
    assert_same_answers()
    assert_same_tables(spark, folders, [*outcomes, "embeddings"])
