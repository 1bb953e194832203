"""`meta-embedding` (Pan et al. 2019): generates a first id vector that also learns quickly."""

from dataclasses import replace

import numpy as np
import torch
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F
from torch import Tensor, nn

from gace_core.evaluate.methods.served import ServedMethod
from gace_core.model.embedders.features import Features
from gace_core.model.embedders.neighbourhoods import COLD_VIEW
from gace_core.model.rankers.ad_embedding import FrozenEmbedding, IdEmbedding
from gace_core.model.rankers.fit import USUAL_BATCH
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.loop import Clock, Objective, fit
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Batch
from gace_core.spark.parquet import read_parquet
from gace_core.spark.shards import write_shards

ROWS_PER_AD = 40
COLD_LOSS_SHARE = 0.1
INNER_STEP = 0.1
EPOCHS = 3


class Generated(FrozenEmbedding):
    """The generator stands in for the id, so only an unseen or cold ad gets its output."""

    needs_ids = True

    def projection(self, length: int, width: int) -> nn.Module:
        return nn.Sequential(super().projection(length, width), nn.Tanh())

    def forward(self, ads: Tensor, view_codes: Tensor) -> Tensor:
        generated = self.projected(
            self.stored(ads, torch.full_like(view_codes, COLD_VIEW)), ads >= self.pool
        )
        return (
            IdEmbedding.forward(self, ads, view_codes)
            + generated * ~self.is_known(ads, view_codes)[:, None]
        )


class MetaLoss(Objective):
    """α × the loss on half of an ad's rows + (1 - α) × that on the rest after a step on those."""

    def __init__(self, network: ClickNetwork) -> None:
        super().__init__()
        self.network = network

    def loss(self, batch: Batch, clock: Clock) -> tuple[Tensor, float]:
        self.network.eval()
        if not self.training:
            return self.network.loss(batch, clock)
        # cuDNN's LSTM has no gradient in eval mode, and no second one in any.
        with torch.backends.cudnn.flags(enabled=False):
            return self._two_step_loss(batch, clock)

    def _two_step_loss(self, batch: Batch, clock: Clock) -> tuple[Tensor, float]:
        # Only the candidate is cold: the clicked ads keep their view.
        cold = batch | {
            "view": np.full_like(batch["view"], COLD_VIEW),
            "history_views": batch["view"][:, None],
        }
        is_first = torch.as_tensor(self.network.draws(batch, clock, 1)[:, 0] < 0.5)
        ads, rows = (
            torch.as_tensor(part) for part in np.unique(batch["ad_index"], return_inverse=True)
        )
        start = torch.zeros(len(ads), len(self.network.ads.shared), requires_grad=True)
        first = (self.network.row_losses(cold, start.index_select(0, rows)) * is_first).sum()
        (gradient,) = torch.autograd.grad(first, start, create_graph=True)
        weights = torch.zeros(len(ads)).index_add(
            0, rows, torch.tensor(batch["sample_weight"]) * is_first
        )
        stepped = -INNER_STEP * gradient / weights.clamp(min=1e-12)[:, None]
        second = (self.network.row_losses(cold, stepped.index_select(0, rows)) * ~is_first).sum()
        return COLD_LOSS_SHARE * first + (1 - COLD_LOSS_SHARE) * second, float(
            batch["sample_weight"].sum()
        ) / 2


class MetaEmbedding(ServedMethod):
    embedder = Features
    embedding = Generated

    def prepare_from_clicks(self, spark: SparkSession) -> None:
        """Episodes: a few training rows of each ad, lying together so that a batch holds them."""
        rows = read_parquet(spark, self.data.clicks.path("training"))
        rank = F.row_number().over(Window.partitionBy("ad_index").orderBy("key", "row"))
        few = rows.withColumn("rank", rank).where(F.col("rank") <= ROWS_PER_AD)
        few = few.repartition(self.data.config.training.workers, "ad_index")
        write_shards(
            few.sortWithinPartitions(F.xxhash64("ad_index"), "rank"), f"{self.folder}/episodes"
        )

    def after_fit(self, process_group: ProcessGroup, network: ClickNetwork) -> None:
        validation = self.data.clicks.part("validation", network.reads_behaviour)
        episodes = replace(validation, folder=f"{self.folder}/episodes", keeps_order=True)
        for name, weight in network.named_parameters():
            weight.requires_grad_(name.startswith("ads.project"))
        size = network.config.batch_size or USUAL_BATCH
        settings = network.config.model_copy(update={"epochs": EPOCHS, "batch_size": size})
        fit(MetaLoss(network), episodes, validation, settings, process_group, self.data.seed)
