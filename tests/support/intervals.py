"""Simulates backtests of two arms that are equally good."""

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from scipy.special import expit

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
        "exposure": 1.0,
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
