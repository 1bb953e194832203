"""gace's CTR models beside torch-rechub's, on the same rows, fields and layer sizes.

    pip install --no-deps --target /tmp/peers torch-rechub==0.9.0
    PYTHONPATH=/tmp/peers python -m benchmarks peers CONFIG [KEY.PATH=VALUE ...]

Both learn ad ids from scratch, and stop early on the same validation rows. No ad is held out,
since the peer does not train for unseen ads. The peer gets its rows in memory through its own
loader; gace streams them from Parquet. An epoch's time includes its validation pass.
"""

import contextlib
import io
import sys
import tempfile
import time

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from tabulate import tabulate
from torch import nn
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.models import ranking
from torch_rechub.trainers import CTRTrainer
from torch_rechub.utils.data import DataGenerator

from gace_core.config import CtrConfig
from gace_core.config.loading import load_config
from gace_core.evaluate.arms import fitted_network
from gace_core.evaluate.grid import Grid
from gace_core.evaluate.methods.base import Method, Prepared
from gace_core.evaluate.split import PARTS
from gace_core.ingest.stage import ingest
from gace_core.model.rankers.fit import USUAL_BATCH
from gace_core.model.rankers.models.base import HEADS, HIDDEN_LAYERS
from gace_core.model.rankers.network import reads_behaviour
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Batch
from gace_core.spark.session import start_spark
from gace_core.warehouse.scope import Scope

SHARED_MODELS = ("wide-deep", "deepfm", "dcn", "autoint", "din", "bst")
Run = tuple[float, int, float]  # test AUC, epochs, seconds


def whole(data: Prepared, part: str, behaviour: bool) -> Batch:
    shards = data.clicks.part(part, behaviour)
    return next(shards.batches(ProcessGroup(), shards.rows()))


def ours(data: Prepared, settings: CtrConfig) -> Run:
    started = time.perf_counter()
    network, history = fitted_network(ProcessGroup(), Method("id", data, ""), settings)
    seconds = time.perf_counter() - started
    test = whole(data, "test", network.reads_behaviour)
    return roc_auc_score(test["label"], network.score(test)), len(history.validation_loss), seconds


def peer_columns(rows: Batch, training: Batch, pool: int) -> Batch:
    """Compact ids with 0 for one that training lacks, so that the peer's dense tables are small."""
    columns = {"ad": np.where(rows["ad_index"] < pool, 1 + rows["ad_index"], 0)}
    for field, values in enumerate(rows["categories"].T):
        known = np.unique(training["categories"][:, field])
        columns[f"c{field}"] = np.where(
            np.isin(values, known), 1 + np.searchsorted(known, values), 0
        )
    numbers = [
        values for name in ("numbers", "activity") if name in rows for values in rows[name].T
    ]
    columns |= {f"n{field}": np.nan_to_num(values) for field, values in enumerate(numbers)}
    if "history" in rows:
        columns["history"] = np.where(rows["history"] < pool, 1 + rows["history"], 0)[
            :, ::-1
        ].copy()
    return columns


def peer_model(name: str, columns: Batch, pool: int, width: int) -> nn.Module:
    ad = [SparseFeature("ad", 1 + pool, width)]
    others = [SparseFeature(key, 1 + columns[key].max(), width) for key in columns if key[0] == "c"]
    dense = [DenseFeature(key) for key in columns if key[0] == "n"]
    history = [SequenceFeature("history", 1 + pool, width, "concat", "ad", padding_idx=0)]
    sparse, deep = ad + others, {"dims": list(HIDDEN_LAYERS)}
    if name == "din":
        return DinWithNumbers(others, dense, history, ad, deep)
    if name == "bst":
        model = ranking.BST(others + dense, history, ad, deep, nhead=HEADS, dropout=0)
        # Its feed-forward layer would be 2,048 wide, and the comparison of speed meaningless.
        block = model.transformer_layers.layers[0]
        block.linear1, block.linear2 = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        return model
    return {
        "wide-deep": lambda: ranking.WideDeep(sparse, sparse + dense, deep),
        "deepfm": lambda: ranking.DeepFM(sparse + dense, sparse, deep),
        "dcn": lambda: ranking.DCN(sparse + dense, 3, deep),
        "autoint": lambda: ranking.AutoInt(sparse, dense, 3, HEADS, mlp_params=deep),
    }[name]()


class DinWithNumbers(ranking.DIN):
    """The peer's DIN drops numeric fields, so they are appended to its perceptron's input."""

    def __init__(self, others: list, dense: list, history: list, ad: list, deep: dict) -> None:
        super().__init__(others + dense, history, ad, deep, {"dims": [36]})
        self.features, self.dense = others, dense
        self.mlp.register_forward_pre_hook(
            lambda _, given: torch.cat([*given, self.numbers], dim=1)
        )

    def forward(self, columns: dict[str, torch.Tensor]) -> torch.Tensor:
        self.numbers = torch.stack([columns[field.name] for field in self.dense], dim=1)
        return super().forward(columns)


def theirs(data: Prepared, settings: CtrConfig) -> Run:
    parts = [whole(data, part, reads_behaviour(settings.model)) for part in PARTS]
    pool = data.graph_size.pool
    training, validation, test = (peer_columns(rows, parts[0], pool) for rows in parts)
    loaders = DataGenerator(training, parts[0]["label"]).generate_dataloader(
        validation, parts[1]["label"], test, parts[2]["label"], batch_size=USUAL_BATCH
    )
    torch.manual_seed(data.seed)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()) as said,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        started = time.perf_counter()
        model = peer_model(settings.model, training, pool, settings.width)
        trainer = CTRTrainer(
            model, n_epoch=settings.epochs, earlystop_patience=settings.patience, model_path=folder
        )
        trainer.fit(*loaders[:2])
        seconds = time.perf_counter() - started
        model.load_state_dict(trainer.early_stopper.best_weights)
        return (
            trainer.evaluate(model, loaders[2]),
            said.getvalue().count("validation: auc"),
            seconds,
        )


def main() -> None:
    config = load_config(
        sys.argv[1], ["evaluation.hold_out_ads=0", "refresh.every=never", *sys.argv[2:]]
    )
    spark = start_spark()
    ingest(spark, config)
    data = Grid.plan(spark, config, Scope.production(config)).seeds[0].prepared(spark)
    spark.stop()
    # Neither side should pay for torch's lazy imports.
    ours(data, config.ctr.model_copy(update={"max_steps": 1}))
    lines = []
    for model in SHARED_MODELS:
        settings = config.ctr.model_copy(update={"model": model})
        auc, epochs, seconds = ours(data, settings)
        peer_auc, peer_epochs, peer_seconds = theirs(data, settings)
        epoch, peer_epoch = seconds / epochs, peer_seconds / peer_epochs
        speeds = [epoch, peer_epoch, peer_epoch / epoch, peer_seconds / seconds]
        lines.append([model, auc, peer_auc, auc - peer_auc, *speeds])
    headers = [
        "model",
        "AUC",
        "peer's",
        "difference",
        "s/epoch",
        "peer's",
        "ratio",
        "ratio, whole fit",
    ]
    print(tabulate(lines, headers, "github", floatfmt=["", ".4f", ".4f", "+.4f", *[".2f"] * 4]))


if __name__ == "__main__":
    main()
