"""What an operator's broken files do to a warehouse that is live."""

import json
from datetime import date

import pandas as pd
import pytest
from pyspark.sql import functions as F

import gace_core
from gace_core import InputError, storage
from gace_core.commands.check.stage import check
from gace_core.commands.forget import forget
from gace_core.commands.nightly import nightly
from gace_core.commands.refresh import embed_new_ads
from gace_core.commands.releases import rollback
from gace_core.commands.status import status
from gace_core.ingest.stage import ingest
from gace_core.spark.timeline import end_of
from gace_core.update.tidying import tidy
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import finished_versions
from tests.support.helpers import age, files_that_hold, full_config, state_of, table
from tests.support.nights import SETTINGS, day_like, states

NIGHT = date(2025, 3, 15)


@pytest.fixture
def config(later):
    return full_config(later, [*SETTINGS, "scoring.top=0"])


def rewrite(path, change):
    change(pd.read_csv(path)).to_csv(path, index=False)


def test_broken_inputs_are_named_and_neither_stored_nor_published(spark, nights, later, config):
    day = day_like(nights.log, 10, 15)
    day = pd.concat([day, day_like(nights.log, 9, 15)[::2]])
    day.assign(click=day["click"].where(day["page_id"] != "search", 0)).to_csv(
        later / "impressions-15.csv", index=False
    )
    day_like(nights.log, 8, 15)[:25].assign(click=1).to_csv(
        later / "impressions-c.csv", index=False
    )
    rewrite(later / "impressions-14.csv", lambda rows: rows[rows.index % 3 != 1])
    rewrite(later / "ads.csv", lambda rows: rows[: len(rows) * 6 // 10].assign(category=None))
    rewrite(later / "placements.csv", lambda rows: rows[:3])
    users = (later / "users.csv").read_bytes()
    (later / "users.csv").write_bytes(users[:-25].rstrip().rpartition(b",")[0] + b",3")
    before, pointer = states(config), (later / "warehouse/exports/live.json").read_text()
    with pytest.raises(InputError) as refusal:
        nightly(spark, config, NIGHT)
    for cause in [
        "impressions-c.csv adds 25 impressions that are all clicks",
        "impressions of 2025-03-14",
        "ads.csv has 73 ads, against 123 before",
        "ads column 'category' has a value in 0%",
        "placements.csv has 3 placements",
        "users.csv has shrunk, and ends in the middle",
    ]:
        assert cause in str(refusal.value)
    with pytest.raises(InputError, match="has 73 ads"):
        embed_new_ads(spark, config)
    check(spark, config)
    # Stored hours that turn out to begin an outage are marked even by a refusal.
    assert states(config) | {"outages": None} == before | {"outages": None}
    assert (later / "warehouse/exports/live.json").read_text() == pointer
    assert not storage.names_in(f"{config.warehouse}/scratch")


def test_a_page_column_cannot_be_dropped_after_training(spark, later):
    config = full_config(later, [*SETTINGS, "impressions.columns.page_id=null"])
    for command in (nightly, ingest):
        with pytest.raises(InputError, match=r"impressions\.columns\.page_id is null"):
            command(spark, config)


def test_each_empty_day_is_reported_and_an_accepted_night_is_published(spark, later):
    config = full_config(later, [*SETTINGS, "scoring.top=0", "text.model=another/model"])
    rewrite(later / "ads.csv", lambda rows: rows[:30])
    before, pointer = states(config), (later / "warehouse/exports/live.json").read_text()
    summary = str(nightly(spark, config, NIGHT, accept=True))
    assert "Accepted: 2025-03-15 has 0 impressions" in summary
    assert "text.model has changed" in summary
    assert states(config)["text_vectors"] == before["text_vectors"]
    assert table(spark, config, "embeddings")["is_active"].sum() == 30
    assert (later / "warehouse/exports/live.json").read_text() != pointer
    assert (later / "warehouse/exports" / json.loads(pointer)["embeddings"]).exists()
    with pytest.raises(InputError, match=r"published:\s+2025-03-16 has 0 impressions"):
        nightly(spark, config, date(2025, 3, 16))
    assert "2025-03-16 has 0 impressions" in json.loads(status(config, as_json=True))["failure"]
    nightly(spark, config, date(2025, 3, 16), accept=True)
    assert json.loads(status(config, as_json=True))["failure"] is None


def test_a_forgotten_file_leaves_what_others_delivered_and_bars_its_models(spark, later, config):
    rows = pd.read_csv(later / "impressions.csv")
    rows[-300:].to_csv(later / "impressions-tail.csv", index=False)
    ingest(spark, config)
    stored = len(table(spark, config, "impressions"))
    summary = str(forget(spark, config, source=str(later / "impressions.csv")))
    assert f"{len(rows) - 300:,} rows removed" in summary
    ingest(spark, config)
    left = table(spark, config, "impressions")
    assert len(left) == stored - len(rows) + 300
    assert not left["source_file"].str.endswith("impressions.csv").any()
    with pytest.raises(InputError, match=r"trained on rows of .*impressions\.csv"):
        rollback(spark, config, finished_versions(Warehouse(config.warehouse))[0])


def test_forgotten_users_are_in_no_file_and_do_not_come_back(spark, nights, later, config):
    # The last id of all, which Delta's statistics therefore name.
    user, rows = nights.log["user_id"].max(), day_like(nights.log, 10, 15)
    rows.loc[0, ["user_id", "click"]] = [user, None]
    rows.to_csv(later / "impressions-15.csv", index=False)
    ingest(spark, config)
    assert files_that_hold(user, later / "warehouse") >= {
        *("impressions", "users", "rejects", "recommendations", "predictions", "backtests")
    }
    others = (table(spark, config, "impressions")["user_id"] != user).sum()
    (later / "gone.csv").write_text(f"user_id\n{user}\n")
    assert "weights" in str(forget(spark, config, users=str(later / "gone.csv")))
    assert files_that_hold(user, later / "warehouse") == set()

    for name in ("impressions-15.csv", "users.csv"):
        with (later / name).open("a") as file:
            file.write("\n")
    assert len(ingest(spark, config).outputs) == 3
    assert files_that_hold(user, later / "warehouse") == set()
    assert len(table(spark, config, "impressions")) == others


def test_the_export_follows_new_ads(spark, later, config):
    with (later / "ads.csv").open("a") as ads:
        ads.write("newest,Cheap dog food,pets,1\n")
    embed_new_ads(spark, config)
    exports = later / "warehouse/exports"
    exported = pd.read_parquet(
        exports / json.loads((exports / "live.json").read_text())["embeddings"]
    )
    assert "newest" in set(exported["ad_id"])


def test_a_stray_row_does_not_move_the_end_of_the_log(spark, nights):
    log = Warehouse(nights.config.warehouse).table("impressions").read(spark).select("time", "day")
    stray = spark.sql("SELECT timestamp'2025-09-01', date'2025-09-01'")
    assert end_of(log.union(stray)) == end_of(log)
    assert end_of(log)[0] == date(2025, 3, 14)


def test_tidying_keeps_what_the_retention_says(spark, nights, later):
    limits = ["nightly.retention_days=30", "retention={impressions_days: 5, history_days: 2}"]
    config, folder = full_config(later, [*SETTINGS, *limits]), later / "warehouse"
    warehouse = Warehouse(config.warehouse)
    for name in (
        "edges",
        "nodes",
        "page_stats",
        "placements",
        "users",
        "recommendations",
        "rejects",
    ):
        storage.remove_folder(warehouse.table(name).path)
    files = {
        name: set((folder / "tables" / name).glob("*.parquet")) for name in ("ads", "ad_stats")
    }
    age(folder / "tables/ads", 10)
    age(folder / "tables/ad_stats", 40)
    (folder / "models/20250101T000000-unfinished").mkdir()
    asked = spark.sql("SELECT 'fresh' ad_id, timestamp'2025-03-13 09:00:00' AS time")
    served = gace_core.join_as_of(asked, folder).collect()
    sizes, history = (
        json.loads(status(config, True))["bytes"],
        table(spark, config, "embedding_history"),
    )
    assert 0 < sizes["embedding_history"] < sizes["versions"] < sizes["warehouse"]

    state = state_of(config).model_copy(update={"tidied": date(2025, 3, 1)})
    tidy(spark, config, state, date(2025, 3, 14))
    assert all(path.exists() for path in files["ads"])
    assert not all(path.exists() for path in files["ad_stats"])
    assert storage.names_in(warehouse.models) == finished_versions(warehouse)
    assert not (folder / "evaluation/backtests").exists()
    assert table(spark, config, "impressions")["day"].min() == date(2025, 3, 10)
    assert len(table(spark, config, "embedding_history")) < len(history)
    assert gace_core.join_as_of(asked, folder).collect() == served
    with pytest.raises(InputError, match="on 2025-03-13"):
        gace_core.join_as_of(asked.withColumn("time", F.expr("time - INTERVAL 1 DAY")), folder)
