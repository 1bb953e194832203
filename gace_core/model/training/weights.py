"""Weights are stored as safetensors: opening a model runs no code from it."""

import safetensors.torch
from torch import Tensor, nn

from gace_core import storage


def save_weights(model: nn.Module, path: str) -> None:
    state = {name: value.contiguous() for name, value in model.state_dict().items()}
    storage.write_bytes(path, safetensors.torch.save(state))


def read_weights(path: str) -> dict[str, Tensor]:
    return safetensors.torch.load(storage.read_bytes(path))


def load_weights(model: nn.Module, path: str) -> None:
    model.load_state_dict(read_weights(path))
    model.eval()
