import json

import numpy as np
import pytest

import gace_core
from tests.support.helpers import command

ON_CONNECT = """
import json, sys
import gace_core
from pyspark.sql import SparkSession
from gace_core.spark.session import DELTA

builder = SparkSession.builder.config(map=DELTA)
builder = builder.config("spark.connect.grpc.binding.address", "127.0.0.1")
spark, found = builder.remote("local[1]").getOrCreate(), {}
ads = spark.sql(sys.argv[2])
found["embedded"] = gace_core.embed(ads, sys.argv[1]).head().embedding
found["joined"] = gace_core.join_as_of(ads, sys.argv[1]).head().embedding
try:
    gace_core.train({"warehouse": sys.argv[1]}, ads)
except gace_core.InputError as error:
    found["refusal"] = str(error)
print(json.dumps(found))
"""


@pytest.mark.slow
def test_spark_connect_embeds_and_joins_and_is_told_what_training_needs(spark, nights):
    query = (
        "SELECT 'ad-00020' ad_id, 'Tents for two' title, 'pets' category, 3 price, "
        "TIMESTAMP '2100-01-01' time"
    )
    warehouse = nights.folder / "warehouse"
    result = command("python", "-c", ON_CONNECT, warehouse, query, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    found = json.loads(result.stdout.splitlines()[-1])
    for name, call in {"embedded": gace_core.embed, "joined": gace_core.join_as_of}.items():
        expected = call(spark.sql(query), warehouse).head().embedding
        np.testing.assert_allclose(found[name], expected, atol=1e-5)
    assert "needs a classic Spark session" in found["refusal"]
