"""Sessions and schedulers as other people have set them up."""

import shutil

import numpy as np
import pandas as pd
import pytest

import gace_core
from gace_core.errors import CandidateRefused
from gace_core.spark.settings import KEPT_AT_DEFAULT
from gace_core.storage.delta_files import snapshot_of
from tests.support.helpers import ROOT, command, matrix

DEFAULTS = "spark.databricks.delta.properties.defaults"
UNUSUAL = {
    "spark.sql.sources.partitionOverwriteMode": "dynamic",
    "spark.sql.files.ignoreCorruptFiles": "true",
    "spark.sql.files.ignoreMissingFiles": "true",
    "spark.sql.ansi.enabled": "false",
    "spark.sql.caseSensitive": "true",
    "spark.sql.jsonGenerator.ignoreNullFields": "false",
    "spark.sql.parser.escapedStringLiterals": "true",
    "spark.sql.parser.quotedRegexColumnNames": "true",
    "spark.sql.timestampType": "TIMESTAMP_NTZ",
    "spark.sql.execution.arrow.useLargeVarTypes": "true",
    "spark.sql.parquet.writeLegacyFormat": "true",
    f"{DEFAULTS}.appendOnly": "true",
    f"{DEFAULTS}.columnMapping.mode": "name",
    f"{DEFAULTS}.enableDeletionVectors": "true",
    f"{DEFAULTS}.randomizeFilePrefixes": "true",
    # These stay in force.
    "spark.sql.session.timeZone": "Asia/Kathmandu",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "7",
    "spark.sql.parquet.outputTimestampType": "INT96",
    "spark.databricks.delta.schema.autoMerge.enabled": "true",
}


def test_a_sessions_settings_change_no_result_and_are_left_as_they_were(spark, tmp_path):
    assert UNUSUAL.keys() >= set(KEPT_AT_DEFAULT)
    log = pd.DataFrame({"user_id": np.arange(300) % 17, "ad_id": np.arange(300) % 20})
    log = log.assign(page_id="home", time=1_700_000_000 + 900 * log.index, click=log.index % 7 == 0)
    ads = pd.DataFrame({"ad_id": range(22), "brand": [None, *"abc" * 7]})

    def trained(name):
        settings = {"warehouse": tmp_path / name, "ads": {"categorical": ["brand"]}}
        frames = map(spark.createDataFrame, (log, ads))
        rows = gace_core.train(settings | {"vgae": {"epochs": 2}}, *frames)
        return rows.toPandas().sort_values("ad_id", ignore_index=True)

    usual, before = trained("usual"), {key: spark.conf.get(key, None) for key in UNUSUAL}
    try:
        for key, value in UNUSUAL.items():
            spark.conf.set(key, value)
        unusual = trained("unusual")
        embedded = gace_core.embed(spark.createDataFrame(ads), tmp_path / "unusual").toPandas()
        assert {key: spark.conf.get(key).lower() for key in UNUSUAL} == {
            key: value.lower() for key, value in UNUSUAL.items()
        }
    finally:
        for key, value in before.items():
            spark.conf.set(key, value) if value else spark.conf.unset(key)
    assert unusual["content_hash"].equals(usual["content_hash"])
    for rows in (unusual, embedded.astype({"ad_id": str}).sort_values("ad_id")):
        np.testing.assert_allclose(matrix(rows["embedding"]), matrix(usual["embedding"]), atol=1e-4)
    assert all(snapshot_of(str(own)).is_plain for own in (tmp_path / "unusual/tables").iterdir())


IN_AIRFLOW = """
import runpy, sys
import pendulum
from airflow.sdk import DAG
from airflow.serialization.encoders import coerce_to_core_timetable
from airflow.timetables.base import TimeRestriction

dags, enter = {}, DAG.__enter__
DAG.__enter__ = lambda dag: enter(dags.setdefault(dag.dag_id, dag))
runpy.run_path(sys.argv[1])
dag = dags["gace_nightly"]
run = coerce_to_core_timetable(dag.timetable).next_dagrun_info(
    last_automated_data_interval=None,
    restriction=TimeRestriction(pendulum.datetime(2025, 3, 10), None, catchup=True),
)
print(*{status for dag in dags.values() for task in dag.tasks for status in task.skip_on_exit_code})
print(run.run_after.date(), dag.user_defined_macros["eve"](run))
"""


def test_airflow_runs_the_night_that_has_just_ended_and_retries_no_refusal(tmp_path):
    if not (uv := shutil.which("uv", path=ROOT / ".installer/bin") or shutil.which("uv")):
        pytest.skip("Airflow's own environment needs uv, which infra/install fetches")
    result = command(
        *("env", f"AIRFLOW_HOME={tmp_path}", "AIRFLOW__SCHEDULER__CREATE_CRON_DATA_INTERVALS=True"),
        *(uv, "run", "--isolated", "--no-project", "--with", "apache-airflow==3.3.2"),
        *("python", "-c", IN_AIRFLOW, ROOT / "infra/airflow_dag.py"),
        cwd=tmp_path,
    )
    expected = [str(CandidateRefused.exit_status), "2025-03-10", "2025-03-09"]
    assert result.stdout.split()[-3:] == expected, result.stderr[-3000:]
