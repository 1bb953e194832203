"""Do gace's vectors help a ranker that knows nothing of gace? LightGBM on new ads.

    python -m benchmarks outside_ranker CONFIG [KEY.PATH=VALUE ...]

Every arm gets the page and one vector, and stops early on a fifth of its ads. The `later` arms
train on the validation period alone, which follows every row that the encoder has seen. The `all`
arms add the training period, and there gace gives each ad's cold vector.
"""

import sys
from collections.abc import Iterator

import lightgbm
import numpy as np
import pandas as pd
from pyspark.sql import functions as F
from tabulate import tabulate

from gace_core.config.loading import load_config
from gace_core.evaluate.backtest import Backtest
from gace_core.evaluate.grid import Grid
from gace_core.evaluate.methods.base import Prepared
from gace_core.evaluate.metrics import compare
from gace_core.evaluate.results import gain_text
from gace_core.evaluate.split import PARTS
from gace_core.ingest.stage import ingest
from gace_core.model.embedders.vectors import map_vectors, warm_view
from gace_core.spark.session import start_spark
from gace_core.warehouse.scope import Scope

SETTINGS = {"objective": "binary", "metric": "auc", "learning_rate": 0.05, "verbosity": -1}
# Rows of one ad are no independent evidence, so trees must be small. Every arm picks its size.
LEAVES = (4, 16)
SAMPLING = {"feature_fraction": 0.5, "min_data_in_leaf": 200, "max_bin": 63}


def scores(
    training: pd.DataFrame, test: pd.DataFrame, vectors: np.ndarray, seed: int
) -> np.ndarray:
    def columns(rows: pd.DataFrame) -> np.ndarray:
        pages = np.stack(rows["categories"])[:, 1]
        return np.column_stack([np.float32(pages), vectors[rows["ad_index"]]])

    held = training["ad_index"] % 5 == 0
    learn = lightgbm.Dataset(
        columns(training[~held]), training[~held]["label"], categorical_feature=[0]
    )
    stop = learn.create_valid(columns(training[held]), training[held]["label"])
    models = [
        lightgbm.train(
            SETTINGS | SAMPLING | {"num_leaves": leaves, "seed": seed},
            learn,
            1000,
            valid_sets=[stop],
            callbacks=[lightgbm.early_stopping(40, verbose=False)],
        )
        for leaves in LEAVES
    ]
    best = max(models, key=lambda model: model.best_score["valid_0"]["auc"])
    return np.asarray(best.predict(columns(test)))


def scored_arms(backtest: Backtest, data: Prepared) -> Iterator[pd.DataFrame]:
    early, later, test = (pd.read_parquet(data.clicks.path(part)) for part in PARTS)
    both, test = (
        pd.concat([early, later], ignore_index=True),
        test[test["ad_index"] >= data.graph_size.pool],
    )
    text = data.graph.mapped().nodes.semantic[:, : data.knowledge.text_width]
    views = map_vectors(backtest.methods["gace"][1], data.graph_size.ads)
    arms = {
        "text, all": (both, text),
        "gace, all": (both, views[:, -1]),
        "text, later": (later, text),
        "gace, later": (later, warm_view(views)),
    }
    for name, (rows, vectors) in arms.items():
        kept = test[["user_id", "ad_id", "page_id", "click", "impressions", "weight", "request"]]
        yield kept.assign(
            model="", embedding=name, seed=data.seed, score=scores(rows, test, vectors, data.seed)
        )


def main() -> None:
    chosen = ["seed=10", "evaluation.seeds=5", "evaluation.embeddings=[gace]"]
    chosen += ["refresh.every=never", "evaluation.intervals=false"]
    config = load_config(sys.argv[1], [*chosen, "evaluation.cross_page=false", *sys.argv[2:]])
    spark = start_spark()
    ingest(spark, config)
    grid = Grid.plan(spark, config, Scope.production(config))
    grid.run(spark)
    rows = pd.concat(arm for one in grid.seeds for arm in scored_arms(one, one.prepared(spark)))
    found = compare(spark.createDataFrame(rows).withColumn("groups", F.lit(["new"])))
    lines = [
        [
            name,
            f"{found.mean('auc', embedding=name):.4f}",
            *(gain_text(found.gain(text, embedding=name)) for text in ("text, later", "text, all")),
        ]
        for name in rows["embedding"].unique()
    ]
    headers = ["Vector, training rows", "New AUC", "minus text, later", "minus text, all"]
    print(tabulate(lines, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
