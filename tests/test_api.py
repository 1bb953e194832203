import pkgutil
import runpy

import numpy as np
import pandas as pd
import pytest

import gace_core
from gace_core import InputError
from tests.support.helpers import ROOT, matrix

pytestmark = pytest.mark.spark


def test_the_example(spark, tmp_path):
    """Also a log with fewer ads than neighbours."""
    main = runpy.run_path(ROOT / "examples/dataframes.py")["main"]
    old, new = (rows.toPandas() for rows in main(spark, str(tmp_path)))
    vectors = matrix(old.sort_values("ad_id")["embedding"])
    assert vectors[:, 0].argmax() == 0
    assert list(new.columns) == ["item", "title", "embedding"]
    assert np.linalg.norm((vectors - new["embedding"][0])[:, 1:], axis=1).argmin() == 0
    assert not spark.catalog.listTables()


def test_a_backtest_measures_dataframes_and_leaves_the_callers_cache(spark, tmp_path):
    random = np.random.default_rng(0)
    ad = random.integers(60, size=6000)
    log = {"user_id": random.integers(99, size=6000), "ad_id": ad, "page_id": "home"}
    log |= {
        "time": 1_700_000_000 + np.arange(6000),
        "click": random.random(6000) < 0.1 + ad % 2 / 2,
    }
    rows = spark.createDataFrame(pd.DataFrame(log)).cache()
    ads = spark.range(60).selectExpr("id AS ad_id", "id % 2 AS brand")
    evaluation = {"seeds": 1, "hold_out_ads": 0.3, "embeddings": ["features"]}
    settings = {"warehouse": tmp_path, "ads": {"categorical": ["brand"]}}
    settings["evaluation"] = evaluation | {
        "warm_up": False,
        "cross_page": False,
        "intervals": False,
    }
    (new,) = (
        gace_core.backtest(settings, rows, ads)
        .where("ads = 'new' AND page IS NULL AND model = 'deepfm'")
        .collect()
    )
    assert (new.model, new.embedding) == ("deepfm", "features")
    assert new.auc > 0.7
    assert (tmp_path / "evaluation/report.html").exists()
    assert rows.storageLevel.useMemory


def test_faults_are_named(spark, tmp_path):
    rows = spark.range(3)
    with pytest.raises(InputError, match="table:gace_impressions: no column 'user_id'"):
        gace_core.train({"warehouse": tmp_path}, rows, rows)
    with pytest.raises(InputError, match="the nearest is 'users'"):
        gace_core.train({"warehouse": tmp_path}, rows, rows, user=rows)


def test_no_package_hides_a_public_name():
    """Importing a package sets its name in `gace_core`, in place of a function of that name."""
    modules = {module.name for module in pkgutil.iter_modules(gace_core.__path__)}
    assert not modules & set(gace_core.__all__)
