"""A Delta table as the log's source: appends are read alone, and every row is stored once."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from examples import streaming
from gace_core import InputError
from gace_core.ingest import stage
from gace_core.ingest.removals import start_of_unexpired
from gace_core.ingest.stage import ingest
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import configure, fail_after_commit, table

pytestmark = pytest.mark.spark

COLUMNS = ["user_id", "ad_id", "page_id", "time", "click"]


class Source:
    """Users are numbered, and each is seen in one of 50 seconds, so that all appends overlap."""

    def __init__(self, spark, folder, **columns):
        self.spark, self.url = spark, f"file://{folder}/source"
        self.config = configure(folder, impressions={"path": "source", "columns": columns})

    def append(self, users, click=0):
        rows = pd.DataFrame({"user_id": [f"u{user}" for user in users], "ad_id": "a"})
        rows["page_id"] = [["home", "my feed"][user % 2] for user in users]
        rows = rows.assign(time=[1_700_000_000 + user % 50 for user in users], click=click)
        writer = self.spark.createDataFrame(rows).coalesce(1).write.format("delta").mode("append")
        writer.partitionBy("page_id").save(self.url)

    def sql(self, statement):
        self.spark.sql(statement.format(f"delta.`{self.url}`")).collect()

    def ingest(self):
        return str(ingest(self.spark, self.config, [self.config.impressions]))

    def assert_stored(self):
        columns = [name for name in COLUMNS if name != "time"]
        true = self.spark.read.format("delta").load(self.url).toPandas()[columns]
        stored = table(self.spark, self.config, "impressions")[columns]
        assert sorted(stored.to_numpy().tolist()) == sorted(true.to_numpy().tolist())


def test_appends_are_read_alone_and_all_other_changes_give_each_row_once(
    spark, tmp_path, monkeypatch
):
    source = Source(spark, tmp_path)
    source.append(range(200))
    source.ingest()
    # An equal row that is appended later is an impression of its own.
    source.append([*range(200, 220), 7])
    source.sql("OPTIMIZE {}")
    source.append(range(220, 225))
    assert "26 rows read" in source.ingest()
    assert "rows read" not in source.ingest()
    source.assert_stored()

    source.sql("UPDATE {} SET click = 1 WHERE user_id = 'u210'")
    source.sql("DELETE FROM {} WHERE user_id = 'u221'")
    assert "225 rows read" in source.ingest()
    source.assert_stored()

    source.append(range(300, 310))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        fail_after_commit(patch)
        source.ingest()
    source.append(range(310, 315))
    source.ingest()
    source.assert_stored()

    source.append(range(400, 410))
    appended = set(tmp_path.glob("source/*/*.parquet"))
    source.sql("OPTIMIZE {}")
    for vacuumed in appended:
        vacuumed.unlink()
    source.ingest()
    source.assert_stored()

    source.append(range(500, 505))
    source.config = source.config.model_copy(update={"timezone": "Asia/Tokyo"})
    assert "255 rows read" in source.ingest()
    source.assert_stored()


class Days:
    """A source with 100 rows on each of some days, whose users are numbered by the row."""

    def __init__(self, spark, folder, days):
        self.spark, self.folder, self.url = spark, folder, f"file://{folder}/source"
        self.config = configure(
            folder, impressions={"path": "source", "columns": {"page_id": None}}
        )
        self.write(days)
        self.ingest()

    def write(self, days, mode="append", first_user=0):
        rows = self.spark.range(1000).where(f"id DIV 100 IN ({', '.join(map(str, days))})")
        rows = rows.selectExpr(
            f"id + {first_user} AS user_id",
            "id % 7 AS ad_id",
            "timestamp_seconds(1700006400 + id * 864) AS time",
            "int(id % 10 = 0) AS click",
            "id DIV 100 AS day",
        )
        rows.coalesce(1).write.format("delta").mode(mode).partitionBy("day").save(self.url)

    sql = Source.sql

    def ingest(self, accept=False):
        """Return the stored users."""
        ingest(self.spark, self.config, [self.config.impressions], accept)
        return sorted(map(int, table(self.spark, self.config, "impressions")["user_id"]))


def users_of(*days):
    return [user for day in days for user in range(100 * day, 100 * day + 100)]


@pytest.mark.parametrize("wrong_day", [0, 3], ids=["older than all", "the newest"])
def test_a_restore_takes_back_what_it_undoes(spark, tmp_path, wrong_day):
    source = Days(spark, tmp_path, [1, 2])
    source.write([wrong_day], first_user=5000)
    assert len(source.ingest()) == 300
    source.sql("RESTORE TABLE {} TO VERSION AS OF 0")
    source.write([wrong_day])
    assert source.ingest() == sorted(users_of(1, 2, wrong_day))
    source.config = source.config.model_copy(update={"timezone": "Asia/Tokyo"})
    assert source.ingest() == sorted(users_of(1, 2, wrong_day))


def test_a_deleted_day_goes_once_that_is_accepted_and_comes_back_once(spark, tmp_path):
    source = Days(spark, tmp_path, range(4))
    source.sql("DELETE FROM {} WHERE day IN (0, 2)")
    with pytest.raises(InputError, match="would remove 100 of the 100 impressions of 2023-11-17"):
        source.ingest()
    assert source.ingest(accept=True) == users_of(0, 1, 3)
    source.write([0, 2])
    assert source.ingest() == users_of(0, 1, 2, 3)
    source.sql("DELETE FROM {} WHERE user_id IN (50, 399)")
    assert source.ingest() == sorted({*users_of(0, 1, 2, 3)} - {50, 399})


def test_a_later_expiry_or_overwrite_hides_no_deletion_and_no_restore(spark, tmp_path):
    source = Days(spark, tmp_path, range(5))
    source.sql("DELETE FROM {} WHERE day = 1")
    source.sql("DELETE FROM {} WHERE day = 0")
    assert source.ingest(accept=True) == users_of(0, 2, 3, 4)
    source.write([2], first_user=5000)
    source.ingest()
    source.sql("RESTORE TABLE {} TO VERSION AS OF 2")
    source.sql("DELETE FROM {} WHERE user_id = 350")
    source.write([5], mode="overwrite")
    assert source.ingest(accept=True) == sorted({*users_of(0, 2, 3, 4, 5)} - {350})


def test_expiry_truncation_recreation_and_a_later_period_remove_nothing(spark, tmp_path):
    source = Days(spark, tmp_path, range(3))
    # A straggler of the expired day stays in the table.
    source.sql("DELETE FROM {} WHERE day = 0 AND user_id != 20")
    assert source.ingest() == users_of(0, 1, 2)
    source.sql("DELETE FROM {}")
    source.write([1])
    assert source.ingest() == users_of(0, 1, 2)
    source.write([3, 4], mode="overwrite")
    assert source.ingest() == users_of(0, 1, 2, 3, 4)
    shutil.rmtree(tmp_path / "source")
    source.write([3])
    source.sql("DELETE FROM {} WHERE user_id = 350")
    assert source.ingest() == users_of(0, 1, 2, 3, 4)
    source.sql("DELETE FROM {}")
    assert source.ingest() == users_of(0, 1, 2, 3, 4)
    source.write([2, 5])
    assert source.ingest() == users_of(0, 1, 2, 3, 4, 5)


@pytest.mark.parametrize(
    ("remaining", "start"),
    [
        pytest.param([100, 0, 100, 100], 0, id="a hole"),
        pytest.param([30, 30, 30, 30], 0, id="a share of all times"),
        pytest.param([0, 0, 100, 90], 2, id="expiry"),
        pytest.param([1, 0, 100, 0], 2, id="expiry with a straggler"),
        pytest.param([0, 20, 80, 100], 3, id="expiry by arrival"),
        pytest.param([0, 0, 0, 0], None, id="nothing remains"),
    ],
)
def test_only_rows_after_the_expired_ones_count_as_deleted(remaining, start):
    times = np.arange(4)
    assert start_of_unexpired(times, times, np.full(4, 100), np.array(remaining)) == start


def test_an_appended_click_finds_its_impression_by_id(spark, tmp_path):
    source = Source(spark, tmp_path, impression_id="user_id")
    source.append(range(100))
    source.ingest()
    source.append([3, 100], click=1)
    assert "2 rows read" in source.ingest()
    stored = table(spark, source.config, "impressions")
    assert (len(stored), set(stored.query("click == 1")["user_id"])) == (101, {"u3", "u100"})


@pytest.mark.parametrize("time", ["timestamp_seconds(second)", "second * 1000"])
def test_a_refresh_reads_a_catalogue_tables_recent_days_and_a_night_all(spark, tmp_path, time):
    config = configure(tmp_path, impressions={"path": "table:recent_log"})

    def stored_after(rows, clicked, is_refresh):
        """The log has 100 rows a day."""
        spark.range(rows).selectExpr("id", "1700006400 + id * 864 AS second").selectExpr(
            "id AS user_id",
            "id % 7 AS ad_id",
            "'home' AS page_id",
            f"{time} AS Time",
            f"id IN ({clicked}) AS click",
        ).createOrReplaceTempView("recent_log")
        inputs = [config.impressions]
        summary = stage.store_inputs(spark, config, inputs, False, stage.NO_DAYS, (), is_refresh)
        spark.catalog.dropTempView("recent_log")
        stored = table(spark, config, "impressions")
        assert sorted(map(int, stored["user_id"])) == list(range(rows))
        read = re.search(r"([\d,]+) rows read", str(summary))
        return read and int(read[1].replace(",", "")), set(stored.query("click == 1")["user_id"])

    assert stored_after(1000, "-1", is_refresh=True) == (1000, set())
    read, clicked = stored_after(1050, "5, 950", is_refresh=True)
    assert (read, clicked) == (pytest.approx(350, abs=1), {"950"})
    assert stored_after(1050, "5, 950", is_refresh=False) == (1050, {"5", "950"})
    assert stored_after(1050, "5, 950", is_refresh=True)[1] == {"5", "950"}
    assert stored_after(1050, "5, 950", is_refresh=True)[0] is None
    assert stored_after(1050, "5, 950", is_refresh=False)[1] == {"5", "950"}
    assert stored_after(1060, "5", is_refresh=True)[1] == {"5"}


def test_appends_are_read_beside_columns_that_have_only_been_null(spark, tmp_path):
    source = Source(spark, tmp_path)
    for user in ("first", "second"):
        rows = spark.sql(
            f"SELECT '{user}' user_id, 'a' ad_id, 'home' page_id, 1700000000 time, 0 click, "
            "NULL referrer, named_struct('kind', 'phone', 'maker', NULL) device"
        )
        rows.write.format("delta").mode("append").save(source.url)
        assert "1 rows read" in source.ingest()
    source.assert_stored()


def test_the_streaming_example_keeps_flags_and_milliseconds(spark, tmp_path):
    source = Source(spark, tmp_path)
    (tmp_path / "topic").mkdir()
    events = [(1_700_000_000_500, True), (1_700_000_001, 0), ("2023-11-14T22:13:22Z", False)]
    messages = (
        json.dumps({"user_id": 7, "ad_id": "a", "page_id": "p", "time": time, "click": click})
        for time, click in events
    )
    (tmp_path / "topic/0.json").write_text("\n".join(messages))
    writer = streaming.appending(spark.readStream.text(f"file://{tmp_path}/topic"))
    writer = writer.option("checkpointLocation", f"{source.url}/_checkpoint")
    writer.trigger(availableNow=True).start(source.url).awaitTermination()
    source.ingest()
    stored = Warehouse(source.config.warehouse).table("impressions").read(spark)
    assert sorted(map(tuple, stored.selectExpr("unix_millis(time)", "int(click)").collect())) == [
        (1_700_000_000_500, 1),
        (1_700_000_001_000, 0),
        (1_700_000_002_000, 0),
    ]
