"""What tags add: the same seeds and rows with two configurations, paired by ad.

    python -m benchmarks tags CONFIG WITHOUT WITH [KEY.PATH=VALUE ...]

WITHOUT and WITH are overrides with `;` between them.
"""

import sys
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import gace_core
from gace_core.evaluate.metrics import by_age, compare
from gace_core.evaluate.results import gain_text
from gace_core.evaluate.stage import evaluate
from gace_core.warehouse.tables import Warehouse

SETTINGS = [
    "evaluation.embeddings=[gace]",
    "evaluation.cross_page=false",
    "evaluation.intervals=false",
]


def main() -> None:
    path, without, with_tags, *overrides = sys.argv[1:]
    spark, arms = gace_core.start_spark(), []
    for name, own in {"without": without, "with": with_tags}.items():
        config = gace_core.load_config(path, [*SETTINGS, *overrides, *filter(None, own.split(";"))])
        evaluate(spark, config)
        rows = Warehouse(config.warehouse).predictions.read(spark).where("embedding = 'gace'")
        arms.append(rows.withColumn("embedding", F.lit(name)).localCheckpoint())
    found = compare(by_age(reduce(DataFrame.union, arms)))
    for ads in ("new", "old"):
        gain = gain_text(found.gain("without", embedding="with", ads=ads))
        print(f"{ads}: AUC {found.mean('auc', embedding='with', ads=ads):.4f} with tags, {gain}")


if __name__ == "__main__":
    main()
