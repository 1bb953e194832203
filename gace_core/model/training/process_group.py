"""The interface between the training loop and the workers around it."""

from collections.abc import Callable

import torch
from torch import Tensor

# Waits for a round, and returns its tensors.
Exchange = Callable[[], list[Tensor]]


class ProcessGroup:
    """A group of one. `HorovodGroup` overrides it for several."""

    rank = 0
    size = 1
    local_rank = 0

    @property
    def device(self) -> torch.device:
        """Workers on one machine share out its GPUs."""
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        return torch.device("cuda", self.local_rank % gpus) if gpus else torch.device("cpu")

    def sum(self, tensor: Tensor) -> Tensor:
        return self.exchange(tensor, [])()[0]

    def exchange(self, summed: Tensor, listed: list[Tensor]) -> Exchange:
        """Begins a round: the sum of the first, and of each other all workers' rows by rank."""
        return lambda: [summed, *listed]

    def from_first(self, tensor: Tensor) -> Tensor:
        return tensor

    def wait_for_all(self) -> None:
        """Returns once every worker has come this far."""
