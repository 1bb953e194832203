"""How often frozen models pick the better of two headlines in the Upworthy Research Archive.

    python -m benchmarks wording TOTALS.parquet FOLDER [KEY.PATH=VALUE ...]

The pairs are counted here, apart from the report's own count.
"""

import sys
from pathlib import Path

import pandas as pd

import gace_core
from benchmarks.grid import show
from gace_core.evaluate.stage import evaluate
from gace_core.spark.embedded import start_embedded
from gace_core.warehouse.tables import Warehouse
from tests.support.recounts import in_order

CONFIGURATION = """\
warehouse: warehouse
impressions:
  path: totals.parquet
  columns: {user_id: null, page_id: null, count: impressions, click: clicks}
ads: {columns: {group: test_id}, text: [headline]}
refresh: {every: never}
evaluation: {intervals: false, cross_page: false}
"""


def main() -> None:
    totals, folder = pd.read_parquet(sys.argv[1]), Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    totals.to_parquet(folder / "totals.parquet")
    (folder / "gace.yaml").write_text(CONFIGURATION)
    spark, config = (
        start_embedded(),
        gace_core.load_config(folder / "gace.yaml", sys.argv[3:]),
    )
    print(evaluate(spark, config))
    scores = Warehouse(config.warehouse).predictions.read(spark)
    scored = (
        scores.select("embedding", "seed", "ad_id", "score").toArrow().to_pandas().merge(totals)
    )
    # The default cut counts impressions. One that counts the file's rows leaves a shorter test.
    later = totals["time"].quantile(0.7)
    lines = [
        [name, *in_order(own), *in_order(own[own["time"] > later])]
        for name, own in scored.groupby("embedding")
    ]
    show(["Arm", "Pairs", "In order", "Pairs in the last 30% of rows", "In order"], lines)


if __name__ == "__main__":
    main()
