import json

import numpy as np
import pytest

import gace_core
from tests.support.helpers import command, full_config, write_log

ON_CONNECT = """
import json, sys
from datetime import date
import gace_core
from pyspark.sql import SparkSession
from gace_core.commands.nightly import nightly
from gace_core.commands.training import run
from gace_core.spark.session import DELTA, NO_CALL_SITES
from gace_core.spark.small_jobs import SQL_SETTINGS

builder = SparkSession.builder.config(map=DELTA | NO_CALL_SITES | SQL_SETTINGS)
builder = builder.config("spark.databricks.delta.snapshotPartitions", "1")
builder = builder.config("spark.python.daemon.module", "gace_core.spark.worker_daemon")
builder = builder.config("spark.connect.grpc.binding.address", "127.0.0.1")
spark, found = builder.remote("local[1]").getOrCreate(), {}
config = gace_core.load_config(sys.argv[3], ["ctr.model=din", "evaluation.embeddings=[id, gace]"])
found["said"] = f"{run(spark, config)} {nightly(spark, config, date(2025, 3, 10), accept=True)}"
ads = spark.sql(sys.argv[2])
found["embedded"] = gace_core.embed(ads, sys.argv[1]).head().embedding
found["joined"] = gace_core.join_as_of(ads, sys.argv[1]).head().embedding
log = spark.read.csv(sys.argv[3].replace("gace.yaml", "impressions.csv"), header=True)
settings = {"warehouse": f"{config.warehouse}-of-frames", "vgae": {"epochs": 1}}
found["trained"] = gace_core.train(settings, log).count()
print(json.dumps(found))
"""


@pytest.mark.spark
def test_spark_connect_embeds_joins_trains_and_runs_a_night(spark, tmp_path):
    write_log(tmp_path, ads=60, impressions=3000)
    full_config(tmp_path)
    query = (
        "SELECT 'ad-00020' ad_id, 'Tents for two' title, 'pets' category, 3 price, "
        "TIMESTAMP '2100-01-01' AS time"
    )
    warehouse = tmp_path / "warehouse"
    result = command(
        "python", "-c", ON_CONNECT, warehouse, query, tmp_path / "gace.yaml", timeout=900
    )
    assert result.returncode == 0, result.stderr[-3000:]
    found = json.loads(result.stdout.splitlines()[-1])
    for name, call in {"embedded": gace_core.embed, "joined": gace_core.join_as_of}.items():
        expected = call(spark.sql(query), warehouse).head().embedding
        np.testing.assert_allclose(found[name], expected, atol=1e-5)
    assert "report.html" in found["said"]
    assert "recommendations" in found["said"]
    assert found["trained"] == 60
