"""Writes a torch module as an ONNX graph, so that it has one definition and runs without torch."""

import logging
import tempfile
import warnings
from pathlib import Path

import torch
from torch import nn

from gace_core import storage
from gace_core.model.tensors import Tensors

# A protobuf holds at most 2 GiB.
MOST_IN_ONE_FILE = 1_500_000_000


def export_onnx(module: nn.Module, example: Tensors, rows: dict[str, str], path: str) -> None:
    """`module` maps tensors to tensors, and `rows` names each input's first axis, which may vary.

    A large model's weights go to `path` + ".data".
    """
    # The exporter reports on its own internals, which the user can do nothing about.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            kwargs={"inputs": example},
            input_names=list(example),
            output_names=list(module(example)),
            dynamic_shapes={"inputs": {name: {0: rows[name]} for name in example}},
            verbose=False,
        )
    assert program is not None
    # Each node would otherwise carry the stack trace, with this machine's paths, that made it.
    for node in program.model.graph:
        node.metadata_props.clear()
    is_large = sum(tensor.nbytes for tensor in module.state_dict().values()) > MOST_IN_ONE_FILE
    home, _, name = path.rpartition("/")
    with tempfile.TemporaryDirectory() as scratch:
        program.save(Path(scratch, name), external_data=is_large)
        # The graph comes last, so whoever finds it finds its weights too.
        for file in sorted(Path(scratch).iterdir(), reverse=True):
            storage.upload(file, f"{home}/{file.name}")
