"""The command in a notebook, on another Spark and on a full disk."""

import io
import logging
import runpy
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import deltalake
import pyspark
import pytest

from gace_core import cli
from gace_core.commands import refresh
from gace_core.logs import log
from gace_core.spark.connectors import connect_to_stores
from gace_core.spark.delta_tables import DeltaInProcess
from gace_core.spark.engines import is_embedded
from gace_core.storage import room
from tests.support.helpers import ROOT, command, configure, table, write_log
from tests.support.stores import AZURE_KEY, ROOTS


@pytest.fixture
def site(tmp_path):
    write_log(tmp_path, ads=40, impressions=500)
    configure(tmp_path)
    return tmp_path / "gace.yaml"


@pytest.mark.spark
def test_a_job_in_a_notebook_uses_its_streams_and_leaves_its_session(spark, site, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["ingest.py", str(site), "--verbose"])
    monkeypatch.setattr(cli, "log_to_stderr", lambda: None)
    with redirect_stdout(io.StringIO()) as shown, redirect_stderr(io.StringIO()):
        runpy.run_path(ROOT / "jobs/ingest.py", run_name="__main__")
    assert "Done in" in shown.getvalue()
    assert len(table(spark, configure(site.parent), "impressions")) == 500


def test_an_earlier_spark_is_refused_by_name(site):
    program = "import sys, pyspark; pyspark.__version__ = '3.5.6'; from gace_core import cli; "
    result = command("python", "-c", program + "sys.exit(cli.main(sys.argv[1:]))", "run", site)
    assert result.returncode == 2
    assert result.stderr.startswith("gace: gace needs Spark 4.0 or later, and this is 3.5.6")


def test_a_full_disk_is_one_line(site):
    state = site.parent / "warehouse/state"
    state.mkdir(parents=True)
    (state / ".format.json.partial").symlink_to("/dev/full")
    result = command("gace", "ingest", site)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("gace: No space left on device. Make room")
    assert "Traceback" not in result.stderr


def test_delta_rs_is_kept_from_a_full_disk_but_not_from_one_that_only_seems_so(
    spark, tmp_path, monkeypatch
):
    if not is_embedded(spark):
        pytest.skip("Spark writes its tables itself")
    stored, rows = DeltaInProcess(spark, str(tmp_path / "table")), spark.range(3)
    monkeypatch.setattr(room, "disk_usage", lambda _: SimpleNamespace(free=0))
    stored.overwrite(rows, [], None, {})

    monkeypatch.setattr(room, "TemporaryFile", lambda dir: open("/dev/full", "wb"))  # noqa: SIM115
    with pytest.raises(OSError, match="No space left"):
        stored.overwrite(rows, [], None, {})
    with pytest.raises(OSError, match="No space left"):
        stored.append(rows)
    assert deltalake.DeltaTable(stored.path).version() == 0


def test_a_follower_reports_a_full_disk_in_one_line(spark, site, monkeypatch):
    shown = io.StringIO()
    monkeypatch.setattr(log, "handlers", [logging.StreamHandler(shown)])
    try:
        with open("/dev/full", "wb") as full:
            full.write(b"rows")
    except OSError as error:
        refresh._report(spark, configure(site.parent), error, retry_seconds=5)
    (line,) = shown.getvalue().splitlines()
    assert "tried again in 5 s: No space left on device. Make room" in line


@pytest.mark.spark
def test_spark_gets_azures_key_without_holding_it_in_its_settings(spark, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", AZURE_KEY)
    connect_to_stores(spark, [ROOTS["azure"]])
    hadoop = spark.sparkContext._jsc.hadoopConfiguration()
    key = hadoop.getRaw("fs.azure.account.key.gacetest.dfs.core.windows.net")
    assert key == "${env.AZURE_STORAGE_ACCOUNT_KEY}"


ON_ANOTHER_SPARK = """
import gace_core
from gace_core.spark.requirements import require_shared

spark = gace_core.start_spark()
require_shared(spark, "{folder}/shared")
# Each process has a working folder of its own, as each machine has a disk.
attempts = [lambda: require_shared(spark, "/proc/self/cwd/private")]
attempts += [lambda path=path: gace_core.start_spark(paths=[path]) for path in {paths}]
for attempt in attempts:
    try:
        attempt()
    except gace_core.InputError as error:
        print(error)
"""


@pytest.mark.spark
def test_a_cluster_without_connectors_or_a_shared_disk_is_told_what_it_lacks(tmp_path):
    own, other = ROOT / pyspark.__path__[0], tmp_path / "spark"
    (other / "jars").mkdir(parents=True)
    for name in ("bin", "conf", "python"):
        (other / name).symlink_to(own / name)
    for jar in (own / "jars").iterdir():
        # The connectors' JARs have their groups in their names.
        if not jar.name.startswith(("org.", "com.", "software.")):
            (other / "jars" / jar.name).symlink_to(jar)
    job = tmp_path / "job.py"
    job.write_text(ON_ANOTHER_SPARK.format(folder=tmp_path, paths=list(ROOTS.values())))
    result = command(
        *("env", f"SPARK_HOME={other}", other / "bin/spark-submit"),
        *("--master", "local-cluster[1,1,1024]", job),
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    assert "executors cannot see /proc/self/cwd/private" in result.stdout
    for package in ("hadoop-aws:3.4", "hadoop-azure:3.4", "gcs-connector:"):
        assert package in result.stdout
    assert not list(tmp_path.glob("*/.probe-*"))
