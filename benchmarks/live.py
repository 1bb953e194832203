"""DeepFM with live statistics beside LightGBM on counters, and what the graph and refreshing add.

    python -m benchmarks live LOG DATA_FOLDER FOLDER [KEY.PATH=VALUE ...]

`benchmarks/real_logs.py` names the logs, and the files that DATA_FOLDER must have for each.
"""

import sys
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks.grid import show
from benchmarks.real_logs import config_of
from gace_core.config import Config
from gace_core.evaluate.metrics import SO_FAR
from gace_core.evaluate.results import COUNTERS, Results, gain_text
from gace_core.evaluate.stage import evaluate
from gace_core.evaluate.verdict import verdict
from gace_core.spark.embedded import start_embedded
from gace_core.warehouse.tables import Warehouse

FIGURES = ["auc", "request_auc", "log_loss", "calibration"]


def show_results(results: Results) -> None:
    test, lines = results.test, []
    for ads in ("new", "old", "all"):
        for model, name in results.arms:
            arm = {"model": model, "embedding": name, "ads": ads}
            gains = (gain_text(test.gain(other, **arm)) for other in (COUNTERS, "id"))
            lines.append([ads, name, *(test.mean(own, **arm) for own in FIGURES), *gains])
    show(["Ads", "Arm", *FIGURES, "over counters", "over id"], lines)
    gains_so_far = [gain_text(test.gain(embedding="gace", ads=ads)) for ads in SO_FAR]
    show(["Impressions so far", *SO_FAR], [["gace minus id", *gains_so_far]])
    if every := results.intervals_measured:
        aucs = (
            [ads, *(results.intervals.mean("auc", embedding=own, ads=ads) for own in every)]
            for ads in ("new", "old")
        )
        show(["Refresh", *every], list(aucs))
    bands = results.bands_of(results.models[0], "gace")
    show(
        ["Band", "Clicks", "Predicted over real", "Error"],
        [[b.name, round(b.real), b.predicted / b.real, b.error / b.real] for b in bands if b.real],
    )
    print(verdict(results))


def backtest(spark: SparkSession, log: str, data: str, folder: str, *overrides: str) -> Config:
    studies = ["embeddings=[id, gace]", "cross_page=false", "intervals=false"]
    settings = [*(f"evaluation.{setting}" for setting in studies), *overrides]
    config = config_of(log, data, Path(folder), settings)
    evaluate(spark, config)
    show_results(Results.load(Warehouse(config.warehouse)))
    return config


if __name__ == "__main__":
    backtest(start_embedded(), *sys.argv[1:])
