"""Tables that someone has altered, or whose upkeep has failed."""

from importlib.metadata import version

import pytest

from gace_core import InputError, storage
from gace_core.storage.delta_files import as_frame, read_batches
from gace_core.warehouse import tables
from gace_core.warehouse.tables import Table, day_of
from gace_core.warehouse.vacuuming import purge_history
from tests.support.helpers import age

pytestmark = pytest.mark.spark


def written(spark, folder, *partitions, **properties):
    rows = spark.range(4, numPartitions=1).selectExpr("string(id) AS ad_id", "id % 2 AS day")
    writer = rows.write.format("delta").partitionBy(*partitions)
    writer.options(**{f"delta.{name}": value for name, value in properties.items()})
    writer.save(f"file://{folder}")
    return Table("ads", str(folder))


def test_rows_that_a_deletion_vector_marks_are_left_out(spark, tmp_path):
    table = written(spark, tmp_path, enableDeletionVectors=True)
    table.delta(spark).delete("ad_id = '2'")
    assert list(tmp_path.glob("deletion_vector*"))
    assert list(as_frame(read_batches(table.path, ["ad_id", "absent"]))["ad_id"]) == list("013")


@pytest.mark.skipif(version("delta-spark") == "4.0.0", reason="it writes folders of days anyway")
def test_a_table_with_random_prefixes_is_read_whole_but_has_no_days(spark, tmp_path):
    table = written(spark, tmp_path, "day", randomizeFilePrefixes=True)
    assert sorted(row.day for row in table.read(spark).collect()) == [0, 0, 1, 1]
    with pytest.raises(InputError, match="randomizeFilePrefixes"):
        day_of(table.files()[0])


def test_a_pinned_version_outlasts_a_commit_to_a_quiet_table(spark, tmp_path, monkeypatch):
    table = written(spark, tmp_path, "day")
    age(tmp_path, days=10)
    spark.sql("SELECT '9' AS ad_id, 1L AS day").write.save(table.url, "delta", "append")
    monkeypatch.setattr(tables, "MOST_LISTED_FILES", 1)
    assert Table("ads", table.path, pinned=0).read(spark).where("day = 1").count() == 2
    assert table.read(spark).count() == 5


def test_a_purge_without_a_checkpoint_is_no_success(spark, tmp_path, monkeypatch):
    table = written(spark, tmp_path)
    monkeypatch.setattr(storage, "read_json", lambda _: {"version": 0})
    with pytest.raises(OSError, match="no checkpoint"):
        purge_history(spark, table, 7)
