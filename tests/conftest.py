import os
import shutil
import zlib

import pytest
import torch

from gace_core.commands.training import run
from gace_core.spark.embedded import start_embedded
from gace_core.spark.session import preload_fits, start_spark
from gace_core.spark.small_jobs import JVM_OPTIONS
from tests.support.helpers import ROOT, full_config, prepared_for, write_log

pytest_plugins = ["tests.support.nights"]

# Also for the Sparks that tests submit jobs to.
os.environ["JAVA_TOOL_OPTIONS"] = f"{JVM_OPTIONS} -XX:+UseSerialGC"
# Threads that wait for each other by spinning are many times slower beside another process.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
FOR_TINY_TABLES = {
    "spark.ui.enabled": "false",
    # One session runs thousands of queries, and would keep a description of each.
    "spark.ui.retainedJobs": "20",
    "spark.ui.retainedStages": "20",
    "spark.sql.ui.retainedExecutions": "5",
    "spark.sql.maxPlanStringLength": "200",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """With `-n 2`, only one process makes `finished`. Other files go whole to whichever is free."""
    is_on_spark = config.getoption("engine") == "spark"
    if not is_on_spark or config.getoption("split"):
        items[:] = [item for item in items if bool(item.get_closest_marker("spark")) == is_on_spark]
    sharing = {item.path for item in items if "finished" in item.fixturenames}
    kept, half = [], config.getoption("half")
    for item in items:
        group = "finished" if item.path in sharing else str(item.path.relative_to(ROOT))
        item.add_marker(pytest.mark.xdist_group(group))
        if half in (None, 1 + zlib.crc32(group.encode()) % 2):
            kept.append(item)
    items[:] = kept


def pytest_addoption(parser):
    parser.addoption("--engine", choices=["embedded", "spark"], default="embedded")
    parser.addoption("--half", type=int, choices=[1, 2], help="run only that half of the files")
    parser.addoption("--split", action="store_true", help="on Spark, run only what needs it")


@pytest.fixture(scope="session")
def spark(request):
    if request.config.getoption("engine") == "spark":
        return request.getfixturevalue("real_spark")
    os.environ["PYTHONPATH"] = str(ROOT)
    session = start_embedded()
    preload_fits(session)
    return session


@pytest.fixture(autouse=True)
def active_session(request):
    """Views are looked up in the active session, which an earlier test may have left as its own."""
    if request.config.getoption("engine") == "spark" and "spark" in request.fixturenames:
        request.getfixturevalue("spark").createDataFrame([], "id int")


@pytest.fixture(scope="session")
def real_spark(tmp_path_factory):
    """As on YARN, a path without a scheme is not a local one: it leads to `elsewhere`."""
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    cluster = {
        "spark.hadoop.fs.defaultFS": "viewfs://cluster",
        "spark.hadoop.fs.viewfs.mounttable.cluster.linkFallback": elsewhere.as_uri(),
    }
    # Workers must be able to import the jobs that tests send them.
    os.environ["PYTHONPATH"] = str(ROOT)
    session = start_spark("local[2]", FOR_TINY_TABLES | cluster, small=True)
    preload_fits(session)
    yield session
    session.stop()
    assert not list(elsewhere.iterdir())


@pytest.fixture(scope="session")
def finished(spark, tmp_path_factory):
    """The folder of one whole `run`. Tests that write take `copy` instead."""
    folder = tmp_path_factory.mktemp("finished")
    write_log(folder)
    run(spark, full_config(folder))
    return folder


@pytest.fixture(scope="session")
def config(finished):
    return full_config(finished)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "a copy")


@pytest.fixture(scope="session")
def prepared(spark, config):
    """The graph and click shards of that run's backtest, with users' histories added."""
    return prepared_for(spark, config)
