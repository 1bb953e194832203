"""How often the backtest's interval excludes zero for two equally good arms, with few, uneven ads.

    python benchmarks/intervals.py

Each arm knows each ad's effect with an error of its own. An ad's impressions are log-normal.
"""

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from scipy.special import expit

import gace_core
from gace_core.evaluate.metrics import compare
from gace_core.evaluate.results import gain_sign, matching

TESTS = 1000


def false_alarms(spark: SparkSession, ads: int, spread: float, tests: int = TESTS) -> float:
    random, size = np.random.default_rng(0), tests * ads
    effect, shown = (
        random.normal(-2.5, 0.5, size),
        np.ceil(random.lognormal(5.5, spread, size)).astype(int),
    )
    rows = pd.DataFrame(
        {
            "model": (np.arange(size) // ads).astype(str),
            "ad_id": np.arange(size),
            "impressions": shown,
        }
    )
    rows["click"] = random.binomial(shown, expit(effect))
    arms = [
        rows.assign(embedding=name, score=expit(effect + random.normal(0, 0.5, size)))
        for name in ("id", "gace")
    ]
    constants = {
        "seed": 0,
        "user_id": "",
        "page_id": "",
        "weight": 1.0,
        "request": 0,
        "groups": ["new"],
    }
    scored = spark.createDataFrame(pd.concat(arms)).withColumns(
        {name: F.lit(own) for name, own in constants.items()}
    )
    return float(
        np.mean(
            [gain_sign(gain) != 0 for gain in matching(compare(scored).gains, embedding="gace")]
        )
    )


if __name__ == "__main__":
    session = gace_core.start_spark()
    for count in (10, 30, 300):
        rates = (
            f"{false_alarms(session, count, spread):.1%} at σ = {spread}" for spread in (0.5, 1.5)
        )
        print(f"{count} ads: {', '.join(rates)}", flush=True)
