"""A model's inputs and results by name, as torch holds them."""

import torch
from torch import Tensor

from gace_core.model.training.shards import Batch

Tensors = dict[str, Tensor]


def tensors(arrays: Batch) -> Tensors:
    return {name: torch.as_tensor(array) for name, array in arrays.items()}
