"""The backtest of `gace` beside `id`, the same with frozen models, and what each signal adds.

python -m benchmarks signals CONFIG [KEY.PATH=VALUE ...]
"""

import sys
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import gace_core
from benchmarks.grid import show
from benchmarks.live import show_results
from gace_core.config import CtrConfig
from gace_core.evaluate.grid import Grid
from gace_core.evaluate.methods.base import Method
from gace_core.evaluate.results import Results
from gace_core.evaluate.stage import evaluate
from gace_core.model.features.space import FeatureSpace
from gace_core.model.live.signals import SIGNALS, TASTE
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.process_group import ProcessGroup
from gace_core.training.ctr.fitting import fit_ctr_model
from gace_core.training.ctr.shards import ClickShards
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.tables import Warehouse

HIDDEN = {
    "all signals": [],
    "no audience": SIGNALS[:-2],
    "no taste": [TASTE],
}


def aucs(method: Method, shards: ClickShards, hidden: Sequence[str] = ()) -> list[float]:
    """Return those on the new ads' validation rows, and on the new and old ads' test rows."""
    shown = torch.tensor([name not in hidden for name in SIGNALS])

    def untrained(space: FeatureSpace, settings: CtrConfig) -> ClickNetwork:
        network = ClickNetwork(space, method.module, settings, method.data.seed)
        if hidden and network.live:
            network.live.register_forward_pre_hook(
                lambda _, given: (*given[:-1], given[-1] * shown)
            )
        return network

    network = fit_ctr_model(ProcessGroup(), untrained, shards, method.data.config.ctr).validated
    assert network
    found = []
    for name, is_new in [("validation", True), ("test", True), ("test", False)]:
        part = shards.part(name)
        rows = next(part.batches(ProcessGroup(), part.rows()))
        chosen = (rows["ad_index"] >= method.data.graph_size.pool) == is_new
        labels, weights = rows["label"][chosen], rows["sample_weight"][chosen]
        found.append(roc_auc_score(labels, network.score(rows)[chosen], sample_weight=weights))
    return found


def main() -> None:
    studies = ["embeddings=[id, gace]", "cross_page=false", "intervals=false"]
    settings = [*(f"evaluation.{setting}" for setting in studies), *sys.argv[2:]]
    spark, config = gace_core.start_spark(small=True), gace_core.load_config(sys.argv[1], settings)
    evaluate(spark, config)
    show_results(Results.load(Warehouse(config.warehouse)))
    figures: dict[str, list[list[float]]] = {}
    for backtest in Grid.plan(spark, config, Scope.production(config)).seeds:
        data = backtest.prepared(spark, with_histories=False)
        for name in ("id", "gace"):
            kind, folder = backtest.methods[name]
            method = kind(name, data, folder)
            figures.setdefault(f"frozen {name}", []).append(aucs(method, data.counted.frozen()))
        # Without content, the audience is all that `gace` has beyond `id`.
        live = data.counted.space.live
        for name, hidden in HIDDEN.items() if live and live.reads_content else ():
            figures.setdefault(name, []).append(aucs(method, data.counted, hidden))
    lines = [[name, *np.mean(by_seed, axis=0)] for name, by_seed in figures.items()]
    show(["Model", "New ads, validation", "New ads, test", "Old ads, test"], lines)


if __name__ == "__main__":
    main()
