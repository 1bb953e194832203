"""A Delta table as the log's source: appends are read alone, and every row is stored once."""

import re

import pandas as pd
import pytest

from gace_core.ingest import stage
from gace_core.ingest.stage import ingest
from tests.support.helpers import configure, fail_after_commit, table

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
