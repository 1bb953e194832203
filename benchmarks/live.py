"""DeepFM with live statistics beside LightGBM on counters, and what the graph and refreshing add.

python -m benchmarks live CONFIG [KEY.PATH=VALUE ...]
"""

import sys

import gace_core
from benchmarks.grid import show
from gace_core.evaluate.metrics import SO_FAR
from gace_core.evaluate.results import COUNTERS, Results, gain_text
from gace_core.evaluate.stage import evaluate
from gace_core.evaluate.verdict import verdict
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
    print(verdict(results))


def main() -> None:
    own = ["evaluation.embeddings=[id, gace]", "evaluation.cross_page=false"]
    spark, config = (
        gace_core.start_spark(small=True),
        gace_core.load_config(sys.argv[1], own + sys.argv[2:]),
    )
    evaluate(spark, config)
    show_results(Results.load(Warehouse(config.warehouse)))


if __name__ == "__main__":
    main()
