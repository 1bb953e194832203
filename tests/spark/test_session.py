import gc
import os
import subprocess
import sys
import weakref
from contextlib import ExitStack
from threading import Event
from unittest.mock import Mock

import pytest

from gace_core.spark import progress, session
from gace_core.spark.caching import cached
from gace_core.spark.progress import work_left

pytestmark = pytest.mark.spark


def test_local_workers_import_pyspark_from_no_zip_and_keep_the_users_path(spark):
    def seen(_):
        import pyspark

        return pyspark.__file__, sys.path

    ((origin, path),) = spark.sparkContext.parallelize([0], 1).map(seen).collect()
    assert os.path.isfile(origin)
    assert os.environ["PYTHONPATH"] in path


@pytest.mark.parametrize("has_driver", [False, True])
def test_torch_is_preloaded_only_without_a_gpu(spark, tmp_path, monkeypatch, has_driver):
    if has_driver:
        (tmp_path / "nvidia-smi").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(spark.sparkContext, "environment", {})
    monkeypatch.setattr(session, "Thread", thread := Mock())
    session.preload_fits(spark)
    assert thread.called != has_driver


def test_a_local_shuffle_has_as_many_partitions_as_its_size_needs(spark):
    large = spark.newSession()
    for key, value in session._defaults(spark).items():
        large.conf.set(key, value)
    large.conf.set("spark.sql.adaptive.advisoryPartitionSizeInBytes", "20kb")
    large.conf.set("spark.sql.adaptive.coalescePartitions.minPartitionSize", "10kb")

    def partitions(rows):
        with ExitStack() as cleanup:
            distinct = cached(large.range(rows).selectExpr("hash(id)").distinct(), cleanup)
            return distinct.selectExpr("spark_partition_id()").distinct().count()

    assert partitions(100) == 1
    assert partitions(200_000) > 10


def test_onnx_runtime_starts_no_telemetry(tmp_path):
    """It would keep a device id and its events in the user's cache folder."""
    variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    program = (
        "import numpy; from gace_core.model.graph.products import products; "
        "print(products(*numpy.ones((2, 1, 3), 'f4')))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], env=variables) == b"[[3.]]\n"
    assert not list(tmp_path.iterdir())


def test_the_time_left_comes_from_a_stage_that_has_advanced():
    assert work_left({7: (10, 100)}, {7: (25, 100)}).endswith("25% done, with about 75 s left")
    assert work_left({7: (0, 1)}, {7: (0, 1), 8: (1, 2)}) == ""


def test_a_long_step_lets_go_of_finished_queries(spark, monkeypatch, request):
    request.addfinalizer(gc.enable)
    gc.disable()
    monkeypatch.setattr(progress, "GARBAGE_SECONDS", 0.01)
    rows, is_freed = spark.range(100).repartition(2), Event()
    rows.count()
    weakref.finalize(rows._jdf, is_freed.set)
    del rows
    assert not is_freed.is_set()
    with progress.step("Waiting"):
        assert is_freed.wait(60)
