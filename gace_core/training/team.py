"""What the training loop needs to know about the workers around it."""

from torch import Tensor


class Team:
    """A team of one. `horovod_team` overrides it for several."""

    rank = 0
    size = 1

    def sum(self, tensor: Tensor) -> Tensor:
        return tensor

    def concatenate(self, tensor: Tensor) -> Tensor:
        """Every worker's rows in rank order; their numbers may differ."""
        return tensor

    def from_first(self, tensor: Tensor) -> Tensor:
        return tensor

    def wait_for_all(self) -> None:
        """Returns once every worker has come this far."""
