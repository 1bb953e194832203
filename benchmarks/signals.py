"""What each part of `gace` adds to a real log's AUC, and the same for frozen models.

    python -m benchmarks signals LOG DATA_FOLDER FOLDER [KEY.PATH=VALUE ...]

It first runs `live` with these arguments. Each model is then fitted again without one part, and
scored without corrections. The figures are means over the seeds.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.grid import show
from benchmarks.live import backtest
from gace_core.config import CtrConfig
from gace_core.evaluate.grid import Grid
from gace_core.evaluate.methods.base import Method
from gace_core.model.features.space import FeatureSpace
from gace_core.model.live.signals import SIGNALS, TASTE
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.process_group import ProcessGroup
from gace_core.spark.embedded import start_embedded
from gace_core.training.ctr.fitting import fit_ctr_model
from gace_core.training.ctr.shards import ClickShards
from gace_core.warehouse.scope import Scope

HIDDEN_SIGNALS = {"no audience": SIGNALS[:-2], "no taste": [TASTE]}


def auc_of(scores: np.ndarray, click_shares: np.ndarray, weights: np.ndarray) -> float:
    """Each row counts once as its clicks, and once as its other impressions."""
    both = np.r_[weights * click_shares, weights * (1 - click_shares)]
    return roc_auc_score(np.repeat([1, 0], len(scores)), np.tile(scores, 2), sample_weight=both)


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
        columns = (network.score(rows), rows["label"], rows["sample_weight"])
        found.append(auc_of(*(column[chosen] for column in columns)))
    return found


def main() -> None:
    spark = start_embedded()
    config = backtest(spark, *sys.argv[1:])
    figures: dict[str, list[list[float]]] = {}
    for seed in Grid.plan(spark, config, Scope.production(config)).seeds:
        data = seed.prepared(spark, with_histories=False)
        for name in ("id", "gace"):
            kind, folder = seed.methods[name]
            method = kind(name, data, folder)
            figures.setdefault(f"frozen {name}", []).append(aucs(method, data.counted.frozen()))
        # Without content, the audience is all that `gace` has beyond `id`.
        shards, space = data.counted, data.counted.space
        if not space.reads_content:
            continue
        unaided = replace(shards, space=space.model_copy(update={"adds_effect": False}))
        figures.setdefault("whole", []).append(aucs(method, shards))
        figures.setdefault("prior only as a field", []).append(aucs(method, unaided))
        for name, hidden in HIDDEN_SIGNALS.items():
            figures.setdefault(name, []).append(aucs(method, shards, hidden))
    lines = [[name, *np.mean(by_seed, axis=0)] for name, by_seed in figures.items()]
    show(["Model", "New ads, validation", "New ads, test", "Old ads, test"], lines)


if __name__ == "__main__":
    main()
