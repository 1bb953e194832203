"""A worker's part in training a CTR model."""

import torch
from torch import Tensor

from gace_core.model.rankers.models.bert4rec import BERT4Rec
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.checkpoint import Checkpoint
from gace_core.model.training.loop import Clock, History, Objective, fit
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Batch, Shards

# A small log gets smaller batches, or its epochs would be too few steps to learn from.
FEWEST_STEPS_PER_EPOCH = 50
SMALLEST_BATCH = 32
# A worker's default batch, which grows with a log of over STEPS_PER_EPOCH of them.
USUAL_BATCH = 1024
LARGEST_BATCH = 4096
STEPS_PER_EPOCH = 1000
# Workers enlarge the default batch only while an epoch keeps so many steps. Two always may.
FEWEST_SCALED_STEPS = 250
PRETRAINING_EPOCHS = 2
MASKED_SHARE = 0.2


class MaskedItems(Objective):
    """BERT4Rec's pre-training."""

    def __init__(self, network: ClickNetwork, model: BERT4Rec) -> None:
        super().__init__()
        self.network, self.model = network, model

    def loss(self, batch: Batch, clock: Clock) -> tuple[Tensor, float]:
        # A history changes with each click, so the clicked rows hold each history about once.
        chosen = (batch["label"] == 1) & (batch["history"][:, 0] >= 0)
        if not chosen.any():
            return torch.zeros((), requires_grad=True), 0
        batch = {name: column[chosen] for name, column in batch.items()}
        masked = self.network.draws(batch, clock, batch["history"].shape[1]) < MASKED_SHARE
        # The newest click is always masked: the CTR head asks for that slot.
        masked[:, 0] = True
        masked &= batch["history"] >= 0
        losses = self.model.masked_item_losses(
            self.network.behaviour(batch), torch.as_tensor(masked)
        )
        return losses.sum(), len(losses)


def batching(given: int | None, rows: int, workers: int) -> tuple[int, float]:
    """The batch of all workers, and the factor of the dense weights' step size.

    The id tables keep theirs: a rare id is alone in its step, however large the batch.
    """
    per_worker = min(max(USUAL_BATCH, rows // STEPS_PER_EPOCH), LARGEST_BATCH)
    default = min(workers * per_worker, max(2 * USUAL_BATCH, rows // FEWEST_SCALED_STEPS))
    size = min(given or default, max(SMALLEST_BATCH, rows // FEWEST_STEPS_PER_EPOCH))
    return size, 1 if given else max(1, size / USUAL_BATCH) ** 0.5


def fit_network(
    process_group: ProcessGroup,
    network: ClickNetwork,
    training: Shards,
    validation: Shards | None,
    checkpoint: Checkpoint | None = None,
    pretrains: bool = True,
) -> History:
    size, factor = batching(network.config.batch_size, training.rows(), process_group.size)
    config = network.config.model_copy(update={"batch_size": size})
    network.dense_rate_factor = factor
    if pretrains and isinstance(network.model, BERT4Rec):
        briefly = config.model_copy(update={"epochs": PRETRAINING_EPOCHS})
        masked_checkpoint = checkpoint.of("masked") if checkpoint else None
        fit(
            MaskedItems(network, network.model),
            training,
            None,
            briefly,
            process_group,
            network.seed,
            masked_checkpoint,
        )
    return fit(network, training, validation, config, process_group, network.seed, checkpoint)
