"""Adam over a process group: dense gradients in one allreduce, sparse ones by allgather."""

from typing import Any

import torch
from torch import Tensor, nn

from gace_core.config import FitConfig
from gace_core.model.training.process_group import Exchange, ProcessGroup
from gace_core.model.training.row_adam import RowAdam, summed_by_row


class DistributedAdam:
    def __init__(
        self,
        model: nn.Module,
        config: FitConfig,
        process_group: ProcessGroup,
        dense_rate_factor: float,
        id_rate_factor: float,
    ) -> None:
        self.process_group = process_group
        self.is_late = process_group.size > 1 and not config.full_batch
        self.travelling: Exchange | None = None
        tables = [part for part in model.modules() if isinstance(part, nn.Embedding)]
        sparse = [table.weight for table in tables if table.sparse and table.weight.requires_grad]
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        dense = [
            weight
            for weight in trained
            if all(weight is not sparse_weight for sparse_weight in sparse)
        ]
        # The gradients are views into one buffer, which ends with the step's three sums.
        self.buffer = torch.zeros(sum(weight.numel() for weight in dense) + 3)
        slices = self.buffer[:-3].split([weight.numel() for weight in dense])
        for weight, buffer_slice in zip(dense, slices, strict=True):
            weight.data.copy_(process_group.from_first(weight.data))
            weight.grad = buffer_slice.view_as(weight)
        self.dense = [weight.data for weight in dense]
        self.averages = [weight.clone() for weight in self.dense]
        self.steps, self.averaged_steps = 0, config.averaged_steps
        self.adam = torch.optim.Adam(dense, dense_rate_factor * config.learning_rate, fused=True)
        self.tables = [RowAdam(table, id_rate_factor * config.learning_rate) for table in sparse]

    def step(self, sums: list[float]) -> list[float] | None:
        """Take this worker's loss, weight and batch count; step, and return all workers'.

        Several workers compute their next gradient while the last one travels, so that none waits
        for the network or a slower worker. Each step is then one call late, and the first is None.
        """
        self.buffer[-3:] = torch.tensor(sums)
        table_gradients = [part for table in self.tables for part in table.gradient()]
        due: Exchange | None = self.process_group.exchange(self.buffer.clone(), table_gradients)
        if self.is_late:
            due, self.travelling = self.travelling, due
        totals = self._apply(*due()) if due else None
        self.buffer.zero_()
        return totals

    def end_epoch(self) -> None:
        """Drop the exchange that is under way, which is empty or lies past the last step."""
        if self.travelling:
            self.travelling()
        self.travelling = None

    def _apply(self, summed: Tensor, *gathered: Tensor) -> list[float]:
        self.buffer.copy_(summed)
        totals = self.buffer[-3:].tolist()
        # Dividing by all workers' weight, not each one's, is what makes unequal shards exact.
        weight = totals[1]
        if weight > 0:
            self.buffer /= weight
            self.adam.step()
            self.steps += 1
            for table, rows, values in zip(self.tables, gathered[::2], gathered[1::2], strict=True):
                if self.process_group.size > 1:
                    rows, values = summed_by_row(rows, values)
                table.step(rows, values / weight, self.steps)
            # A short memory at first, so that the random start is soon forgotten.
            share = 1 / min(self.averaged_steps, 1 + self.steps // 4)
            for average, current in zip(self.averages, self.dense, strict=True):
                average.lerp_(current, share)
        return totals

    def state(self) -> dict[str, Any]:
        moments = [table.moments for table in self.tables]
        return {
            "adam": self.adam.state_dict(),
            "moments": moments,
            "averages": self.averages,
            "steps": self.steps,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.adam.load_state_dict(state["adam"])
        for table, moments in zip(self.tables, state["moments"], strict=True):
            table.moments.copy_(moments)
        for average, saved in zip(self.averages, state["averages"], strict=True):
            average.copy_(saved)
        self.steps = state["steps"]

    def swap_averages(self) -> None:
        """Exchange the dense weights with their moving averages."""
        for average, current in zip(self.averages, self.dense, strict=True):
            held = current.clone()
            current.copy_(average)
            average.copy_(held)
