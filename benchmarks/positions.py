"""What ignoring position costs on RankLens, and how much of that gace recovers.

    python -m benchmarks positions RANKLENS_FOLDER EMPTY_FOLDER [KEY.PATH=VALUE ...]

RankLens showed its lists in random order. Before the test, a poor ranker here orders them by a
fixed random score for each film, and the n-th slot keeps 1/√n of its clicks. The test rows stay
untouched. The arm `thinned` loses as many clicks at random, which shows what that alone costs.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gace_core
from benchmarks.grid import show
from gace_core.evaluate.results import Results
from gace_core.evaluate.stage import evaluate
from gace_core.warehouse.tables import Warehouse

TEST_FROM = 0.7
ARMS = {
    "untouched": [],
    "thinned": [],
    "ignoring": [],
    "learning": ["impressions.columns.position=position"],
}


def reordered(log: pd.DataFrame, is_random: bool) -> pd.DataFrame:
    random, (film, films) = np.random.default_rng(0), pd.factorize(log["item_id"], sort=True)
    merit = pd.Series(random.random(len(films))[film], log.index)
    if is_random:
        merit[:] = random.random(len(log))
    is_earlier = log["time_ms"] <= log["time_ms"].quantile(TEST_FROM)
    slot = merit.groupby(log["ranking_id"]).rank("first").where(is_earlier, 1).astype(int)
    return log.assign(position=slot, click=log["click"] * (random.random(len(log)) < slot**-0.5))


def main() -> None:
    source, folder = (Path(argument).resolve() for argument in sys.argv[1:3])
    folder.mkdir(parents=True, exist_ok=True)
    log, spark, aucs = (
        pd.read_parquet(source / "impressions.parquet"),
        gace_core.start_spark(small=True),
        {},
    )
    for arm, settings in ARMS.items():
        rows = log if arm == "untouched" else reordered(log, is_random=arm == "thinned")
        rows.to_parquet(folder / f"{arm}.parquet")
        settings = [
            f"warehouse={folder / arm}",
            f"impressions.path={folder / arm}.parquet",
            *settings,
        ]
        studies = ["embeddings=[gace]", "cross_page=false", "intervals=false", "warm_up=false"]
        settings += ["seed=10", *(f"evaluation.{setting}" for setting in studies), *sys.argv[3:]]
        config = gace_core.load_config(source / "gace.yaml", settings)
        evaluate(spark, config)
        results = Results.load(Warehouse(config.warehouse))
        aucs[arm] = {
            ads: results.test.mean("request_auc", embedding="gace", ads=ads)
            for ads in ("new", "old", "all")
        }
    table = pd.DataFrame(aucs).eval("recovered = (learning - ignoring) / (untouched - ignoring)")
    show(["AUC within a request", *table.columns], table.reset_index().to_numpy().tolist())
    print(results.positions)


if __name__ == "__main__":
    main()
