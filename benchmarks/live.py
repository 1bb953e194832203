"""DeepFM with live statistics beside LightGBM on counters, and what the graph and refreshing add.

python -m benchmarks live CONFIG [KEY.PATH=VALUE ...]
"""

import sys

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from sklearn.metrics import roc_auc_score

import gace_core
from benchmarks.grid import show
from gace_core.config import NEVER, Config
from gace_core.evaluate.arms import fitted_network
from gace_core.evaluate.grid import Grid
from gace_core.evaluate.metrics import SO_FAR
from gace_core.evaluate.prepared import prepare
from gace_core.evaluate.results import COUNTERS, Results, gain_text
from gace_core.evaluate.stage import evaluate
from gace_core.evaluate.verdict import verdict
from gace_core.model.live.clock import DAY, SECOND
from gace_core.model.training.process_group import ProcessGroup
from gace_core.warehouse.scope import Scope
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


def show_stopped(spark: SparkSession, config: Config) -> None:
    """Refreshes stop when training ends. The live model then reads the frozen model's rows."""
    backtest = Grid.plan(spark, config, Scope.production(config)).seeds[0]
    for arm in (arm for arm in backtest.intervals[1:] if arm.refresh.every == NEVER):
        data = prepare(
            spark,
            config,
            backtest.split,
            backtest.folder,
            backtest.text_model,
            False,
            [arm.refresh],
        )
        kind, folder = backtest.methods[arm.embedding]
        method = kind(arm.embedding, data[config.refresh].for_method("id"), folder)
        network, live = (
            fitted_network(ProcessGroup(), method, arm.settings)[0],
            method.data.clicks.space.live,
        )
        assert live
        shards = data[arm.refresh].counted.part("test", extra=["time"])
        rows = next(shards.batches(ProcessGroup(), shards.rows()))
        frozen = pd.read_parquet(f"{arm.folder}/test").set_index("row")["score"][rows["row"]]
        waited = rows.pop("time").astype("datetime64[us]").astype(np.int64) - int(
            backtest.split.scope.cutoff or 0
        )
        times, wait = rows["times"].copy(), waited.clip(max=live.longest_wait) / SECOND
        times[:, 0] = wait
        scores, day = network.score(rows | {"times": times}), waited // DAY
        for number in np.unique(day):
            aucs = (
                roc_auc_score(rows["label"][day == number], own[day == number])
                for own in (scores, frozen)
            )
            print(
                "Day {} without refreshes: AUC {:.4f}; trained for never, {:.4f}".format(
                    number + 1, *aucs
                )
            )


def main() -> None:
    own = ["evaluation.embeddings=[id, gace]", "evaluation.cross_page=false"]
    spark, config = (
        gace_core.start_spark(small=True),
        gace_core.load_config(sys.argv[1], own + sys.argv[2:]),
    )
    evaluate(spark, config)
    show_results(Results.load(Warehouse(config.warehouse)))
    show_stopped(spark, config)


if __name__ == "__main__":
    main()
