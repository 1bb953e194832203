"""How often `ab-test`'s statistics are wrong, on simulated experiments with heavy users.

    python -m benchmarks false_alarms

A user's impressions are log-normal, and their click rate is their own, from Beta(1, 9).
"""

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from scipy import stats
from tabulate import tabulate

from gace_core.evaluate.experiments.lift import rates, relative_lift
from gace_core.spark.session import start_spark

# Experiments, users in each, σ of the logarithm of impressions, and the true lift.
CASES = [(1000, 300, 1.5, 0), (1000, 5000, 1.5, 0), (1000, 5000, 2.5, 0), (20, 500_000, 1.5, 0.03)]


def simulate(
    spark: SparkSession, tests: int, users: int, spread: float, lift: float
) -> list[float]:
    random, size = np.random.default_rng(1), tests * users
    shown, arm = np.ceil(random.lognormal(1.5, spread, size)), random.integers(2, size=size)
    clicks = random.binomial(shown.astype(int), random.beta(1, 9, size) * (1 + lift * arm))
    cells = {
        "test": np.arange(size) // users,
        "arm": arm,
        "impressions": shown,
        "clicks": 1.0 * clicks,
    }
    found = rates(spark.createDataFrame(pa.table(cells)), ["test"])
    pairs = [(found[test, 0], found[test, 1]) for test in range(tests)]
    lifts = [relative_lift(*pair) for pair in pairs]
    tables = ([[one.clicks, one.impressions - one.clicks] for one in pair] for pair in pairs)
    return [
        float(np.mean([one["p_value"] < 0.05 for one in lifts])),
        float(np.mean([stats.chi2_contingency(table).pvalue < 0.05 for table in tables])),
        float(np.mean([one["lift"] for one in lifts])),
        float(np.mean([one["low"] < lift < one["high"] for one in lifts])),
    ]


def main() -> None:
    spark = start_spark()
    headers = [
        "Tests",
        "Users",
        "σ",
        "True lift",
        "p < 0.05",
        "By impression",
        "Mean lift",
        "Covered",
    ]
    lines = [[*case, *simulate(spark, *case)] for case in CASES]
    print(tabulate(lines, headers, "github", floatfmt=["", "", ".1f", *[".1%"] * 5]))


if __name__ == "__main__":
    main()
