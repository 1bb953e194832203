"""The one training loop: for every model, on one worker or many."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from gace_core.config import FitConfig
from gace_core.progress import HEARTBEAT_SECONDS, log
from gace_core.training.optimizer import TeamOptimizer
from gace_core.training.shards import Batch, Shards
from gace_core.training.team import Team

# Without gradients, larger batches are faster and still fit.
VALIDATION_BATCH_FACTOR = 4


@dataclass(frozen=True)
class Clock:
    """Equal on all workers, so that randomness drawn from it does not depend on their number."""

    epoch: int = 0
    step: int = 0


class Objective(nn.Module):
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
        losses = self.validation_loss or self.training_loss
        kind = "validation" if self.validation_loss else "training"
        return (
            f"{kind} loss {losses[self.best_epoch - 1]:.4f} at epoch {self.best_epoch} "
            f"of {len(losses)}, {self.seconds:.0f} s"
        )


def fit(
    objective: Objective,
    training: Shards,
    validation: Shards | None,
    config: FitConfig,
    team: Team,
    seed: int,
) -> History:
    """Train in place. With validation rows, stop early and keep the best epoch's weights."""
    optimizer = TeamOptimizer(objective, config, team)
    size = math.ceil(config.batch_size / team.size)
    history, best = History(), None
    started = reported = time.monotonic()
    for epoch in range(config.epochs):
        objective.train()
        if epoch:
            optimizer.swap_averages()
        batches = training.batches(team, size, seed * 1000 + epoch)
        total = weight = 0.0
        while history.steps != config.max_steps:
            sums = _accumulate(objective, batches, Clock(epoch, history.steps), config.full_batch)
            # A worker whose rows have run out adds zeros, so all take the same number of steps.
            step_total, step_weight, batches_read = optimizer.step(sums)
            if not batches_read:
                break
            total, weight = total + step_total, weight + step_weight
            history.steps += 1
            _require_finite(total, epoch)
            if time.monotonic() - reported > HEARTBEAT_SECONDS:
                reported = time.monotonic()
                mean = total / (weight or 1)
                log.info("  epoch %d, step %d, loss %.4f", epoch + 1, history.steps, mean)
        _average_buffers(objective, team)
        optimizer.swap_averages()
        history.training_loss.append(total / (weight or 1))
        loss = mean_loss(objective, validation, size, team) if validation else None
        if loss is None:
            history.best_epoch = epoch + 1
        else:
            _require_finite(loss, epoch)
            if loss < min(history.validation_loss, default=math.inf):
                history.best_epoch = epoch + 1
                best = {name: value.clone() for name, value in objective.state_dict().items()}
            history.validation_loss.append(loss)
        if epoch + 1 - history.best_epoch >= config.patience or history.steps == config.max_steps:
            break
    if best:
        objective.load_state_dict(best)
    objective.eval()
    history.seconds = time.monotonic() - started
    return history


@torch.no_grad()
def mean_loss(objective: Objective, shards: Shards, size: int, team: Team) -> float | None:
    objective.eval()
    sums = torch.zeros(2, dtype=torch.float64)
    for batch in shards.batches(team, size * VALIDATION_BATCH_FACTOR):
        total, weight = objective.loss(batch, Clock())
        sums += torch.tensor([total.item(), weight])
    total_loss, total_weight = team.sum(sums).tolist()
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


def _average_buffers(objective: Objective, team: Team) -> None:
    """Running statistics, such as Dice's, follow each worker's own rows."""
    for buffer in objective.buffers():
        buffer.copy_(team.sum(buffer) / team.size)


def _require_finite(loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise FloatingPointError(
            f"the loss became {loss} in epoch {epoch + 1}; try a lower learning_rate"
        )
