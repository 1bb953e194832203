"""The one training loop: for every model, on one worker or many."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from gace_core.config import FitConfig
from gace_core.logs import HEARTBEAT_SECONDS, log
from gace_core.model.training.checkpoint import Checkpoint
from gace_core.model.training.devices import computing_on
from gace_core.model.training.optimizer import DistributedAdam
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Batch, Shards

# Without gradients, larger batches are faster and still fit.
VALIDATION_BATCH_FACTOR = 4


@dataclass(frozen=True)
class Clock:
    """Equal on all workers, so that randomness drawn from it does not depend on their number."""

    epoch: int = 0
    step: int = 0


class Objective(nn.Module):
    # An id has few rows, and a second pass over them overfits: it must learn from them at once.
    id_rate_factor = 4.0
    dense_rate_factor = 1.0

    def loss(self, batch: Batch, clock: Clock) -> tuple[Tensor, float]:
        """The weighted sum of the rows' losses, and the sum of their weights."""
        raise NotImplementedError


class History(BaseModel):
    training_loss: list[float] = []
    validation_loss: list[float] = []
    best_epoch: int = 0
    """Counted from 1. Its weights are the ones kept."""
    steps: int = 0
    seconds: float = 0

    def __str__(self) -> str:
        if not self.steps:
            return "fitted in closed form"
        losses = self.validation_loss or self.training_loss
        kind = "validation" if self.validation_loss else "training"
        return (
            f"{kind} loss {losses[self.best_epoch - 1]:.4f} at epoch {self.best_epoch} "
            f"of {len(losses)}, {self.seconds:.0f} s"
        )


class Progress(BaseModel):
    """How far the current epoch has come."""

    steps: int = 0
    loss: float = 0
    weight: float = 0

    @property
    def mean_loss(self) -> float:
        return self.loss / (self.weight or 1)


def fit(
    objective: Objective,
    training: Shards,
    validation: Shards | None,
    config: FitConfig,
    process_group: ProcessGroup,
    seed: int,
    checkpoint: Checkpoint | None = None,
) -> History:
    """Train in place. With validation rows, stop early and keep the best epoch's weights.

    The model is on the process group's device only meanwhile.
    """
    with computing_on(process_group.device):
        run = _Run(objective.to(process_group.device), config, process_group, checkpoint)
        run.train(training, validation, seed)
    objective.cpu().eval()
    return run.history


class _Run:
    def __init__(
        self,
        objective: Objective,
        config: FitConfig,
        process_group: ProcessGroup,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.objective, self.config = objective, config
        self.process_group, self.checkpoint = process_group, checkpoint
        self.optimizer = DistributedAdam(
            objective, config, process_group, objective.dense_rate_factor, objective.id_rate_factor
        )
        self.history, self.progress = History(), Progress()
        self.best: dict[str, Tensor] = {}
        self.started = self.reported = time.monotonic()
        if saved := checkpoint and checkpoint.load():
            objective.load_state_dict(saved["weights"])
            self.optimizer.restore(saved["optimizer"])
            self.history, self.progress = History(**saved["history"]), Progress(**saved["progress"])
            self.best = saved["best"]
            log.info("  resuming after step %d", self.history.steps)
        # Nobody saves before all have loaded.
        process_group.wait_for_all()

    def train(self, training: Shards, validation: Shards | None, seed: int) -> None:
        objective = self.objective
        config = self.config
        process_group = self.process_group
        history = self.history
        assert config.batch_size
        size = math.ceil(config.batch_size / process_group.size)
        for epoch in range(len(history.training_loss), config.epochs):
            self._epoch(training.batches(process_group, size, seed * 1000 + epoch), epoch)
            self.optimizer.end_epoch()
            _average_buffers(objective, process_group)
            self.optimizer.swap_averages()
            history.training_loss.append(self.progress.mean_loss)
            self.progress = Progress()
            self._judge(
                mean_loss(objective, validation, size, process_group) if validation else None, epoch
            )
            is_stale = epoch + 1 - history.best_epoch >= config.patience
            if is_stale or history.steps == config.max_steps or epoch + 1 == config.epochs:
                break
            self.optimizer.swap_averages()
        if self.best:
            objective.load_state_dict(self.best)
        history.seconds = time.monotonic() - self.started

    def _epoch(self, batches: Iterator[Batch], epoch: int) -> None:
        config = self.config
        history = self.history
        progress = self.progress
        self.objective.train()
        if progress.steps:
            batches = iter(()) if config.full_batch else islice(batches, progress.steps, None)
        while history.steps != config.max_steps:
            sums = _accumulate(
                self.objective, batches, Clock(epoch, history.steps), config.full_batch
            )
            # A worker whose rows have run out adds zeros, so all take the same number of steps.
            if not (totals := self.optimizer.step(sums)):
                continue
            loss, weight, batches_read = totals
            if not batches_read:
                return
            progress.loss += loss
            progress.weight += weight
            progress.steps += 1
            history.steps += 1
            _require_finite(loss, epoch)
            if time.monotonic() - self.reported > HEARTBEAT_SECONDS:
                self.reported = time.monotonic()
                log.info(
                    "  epoch %d, step %d, loss %.4f", epoch + 1, history.steps, progress.mean_loss
                )
            if self.checkpoint and self.process_group.rank == 0 and self.checkpoint.is_due:
                self.checkpoint.save(self._state())

    def _judge(self, loss: float | None, epoch: int) -> None:
        history = self.history
        if loss is None:
            history.best_epoch = epoch + 1
            return
        _require_finite(loss, epoch)
        if loss < min(history.validation_loss, default=math.inf):
            history.best_epoch = epoch + 1
            self.best = {name: value.clone() for name, value in self.objective.state_dict().items()}
        history.validation_loss.append(loss)

    def _state(self) -> dict[str, Any]:
        return {
            "weights": self.objective.state_dict(),
            "optimizer": self.optimizer.state(),
            "best": self.best,
            "history": self.history.model_dump(),
            "progress": self.progress.model_dump(),
        }


@torch.no_grad()
def mean_loss(
    objective: Objective, shards: Shards, size: int, process_group: ProcessGroup
) -> float | None:
    objective.eval()
    sums = torch.zeros(2, dtype=torch.float64)
    for batch in shards.batches(process_group, size * VALIDATION_BATCH_FACTOR):
        total, weight = objective.loss(batch, Clock())
        sums += torch.tensor([total.item(), weight])
    total_loss, total_weight = process_group.sum(sums).tolist()
    return total_loss / total_weight if total_weight else None


def _accumulate(
    objective: Objective, batches: Iterator[Batch], clock: Clock, all_batches: bool
) -> list[float]:
    """Add up gradients over the next batch, or all. Returns loss, weight and batches read."""
    sums = [0.0, 0.0, 0.0]
    for batch in batches:
        total, weight = objective.loss(batch, clock)
        total.backward()
        sums = [sums[0] + total.item(), sums[1] + weight, sums[2] + 1]
        if not all_batches:
            break
    return sums


def _average_buffers(objective: Objective, process_group: ProcessGroup) -> None:
    """Running statistics, such as Dice's, follow each worker's own rows."""
    for buffer in objective.buffers():
        buffer.copy_(process_group.sum(buffer) / process_group.size)


def _require_finite(loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise FloatingPointError(
            f"the loss became {loss} in epoch {epoch + 1}; try a lower learning_rate"
        )
