"""Spark's Parquet and ORC give the instants that its Delta tables do."""

import io
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pyorc
import pytest

from gace_core.config.inputs import ImpressionsInput
from gace_core.ingest.stage import ingest
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import configure, validated

pytestmark = pytest.mark.spark

ZONE = "America/Los_Angeles"
COLUMNS = {"user_id": None, "page_id": None}
EVENING = datetime(2025, 3, 1, 20, tzinfo=UTC)
# In that zone, the clock shows 01:30 at the last two.
INSTANTS = [EVENING, *(datetime(2024, 11, 3, hour, 30, tzinfo=UTC) for hour in (8, 9))]


def read(path):
    return list(validated(path, ImpressionsInput(path="", columns=COLUMNS), ZONE)["time"])


@pytest.mark.parametrize("column", ["at.instant", "clock"])
def test_every_format_of_spark_gives_the_same_instants(spark, tmp_path, column):
    rows = spark.sql(
        f"SELECT 'a' ad_id, 1 click, named_struct('instant', timestamp'{EVENING}') at, "
        "timestamp_ntz'2025-03-01 12:00' clock"
    )
    key = "spark.sql.parquet.outputTimestampType"
    usual = spark.conf.get(key)
    spark.conf.set(key, "INT96")
    try:
        for kind in ("delta", "parquet", "orc"):
            rows.write.format(kind).save((tmp_path / kind).as_uri())
    finally:
        spark.conf.set(key, usual)
    for kind in ("delta", "parquet", "orc"):
        log = {"path": kind, "columns": COLUMNS | {"time": column}}
        config = configure(
            tmp_path, warehouse=f"of-{kind}", timezone=ZONE, impressions=log, ads=None
        )
        ingest(spark, config, [config.impressions])
        stored = Warehouse(config.warehouse).table("impressions").read(spark).toArrow()
        assert (kind, stored["time"].to_pylist()) == (kind, [EVENING])


@pytest.mark.parametrize("zone_of_jvm", ["UTC", ZONE, "Asia/Tokyo"])
def test_sparks_orc_holds_instants_in_whichever_zone_it_was_written(tmp_path, zone_of_jvm):
    content, schema = io.BytesIO(), "struct<ad_id:string,click:int,time:timestamp>"
    with pyorc.Writer(content, schema, timezone=ZoneInfo(zone_of_jvm)) as writer:
        writer.set_user_metadata(**{"org.apache.spark.version": b"4.0.0"})
        writer.writerows(("a", 1, instant) for instant in INSTANTS)
    (tmp_path / "log.orc").write_bytes(content.getvalue())
    assert read(tmp_path / "log.orc") == INSTANTS


@pytest.mark.parametrize("time", [EVENING, datetime(2025, 3, 1, 12)], ids=["zoned", "clock time"])
def test_arrows_files_say_themselves_whether_a_time_has_a_zone(tmp_path, time):
    rows = pa.table({"ad_id": ["a"], "click": [1], "time": [time]})
    pq.write_table(rows, tmp_path / "log.parquet", use_deprecated_int96_timestamps=True)
    pyarrow.orc.write_table(rows, tmp_path / "log.orc")
    assert read(tmp_path / "log.parquet") == read(tmp_path / "log.orc") == [EVENING]
