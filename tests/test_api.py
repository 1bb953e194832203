import runpy

import numpy as np
import pytest

import gace_core
from gace_core import InputError, api
from gace_core.evaluation.results import Results
from gace_core.warehouse import Warehouse
from tests.helpers import ROOT, matrix


def test_the_example(spark, tmp_path):
    """Also a log with fewer ads than neighbours."""
    main = runpy.run_path(ROOT / "examples/dataframes.py")["main"]
    old, new = (rows.toPandas() for rows in main(spark, str(tmp_path)))
    vectors = matrix(old.sort_values("ad_id")["embedding"])
    assert vectors[:, 0].argmax() == 0
    assert list(new.columns) == ["item", "title", "embedding"]
    assert np.linalg.norm((vectors - new["embedding"][0])[:, 1:], axis=1).argmin() == 0
    assert not spark.catalog.listTables()


def test_a_backtests_metrics_come_as_rows_and_the_callers_cache_stays(spark, config, monkeypatch):
    seen = []
    monkeypatch.setattr(api, "evaluate", lambda _, given: seen.append(given.users.path))
    rows = spark.range(3).cache()
    found = gace_core.backtest({"warehouse": config.warehouse}, rows, rows, users=rows).collect()
    assert seen == ["table:gace_users"]
    expected = Results.load(Warehouse(config.warehouse)).by_age
    assert [row.auc for row in found] == [row["auc"] for row in expected]
    assert rows.storageLevel.useMemory


def test_faults_are_named(spark, tmp_path):
    rows = spark.range(3)
    with pytest.raises(InputError, match="table:gace_impressions: no column 'user_id'"):
        gace_core.train({"warehouse": tmp_path}, rows, rows)
    with pytest.raises(InputError, match="the nearest is 'users'"):
        gace_core.train({"warehouse": tmp_path}, rows, rows, user=rows)
