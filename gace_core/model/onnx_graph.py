"""Runs a model that was exported to ONNX."""

import numpy as np
import onnxruntime

from gace_core import storage
from gace_core.model.training.shards import Batch

TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


class OnnxGraph:
    def __init__(self, path: str, threads: int = 1) -> None:
        """Load the model. With 0 threads, it uses every core."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        with storage.local_copy(path) as file:
            self.session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        self.input_types = {given.name: TYPES[given.type] for given in self.session.get_inputs()}
        self.outputs = [output.name for output in self.session.get_outputs()]

    def __call__(self, inputs: Batch) -> Batch:
        """Inputs that the model does not read are passed over."""
        read = {name: np.asarray(inputs[name], kind) for name, kind in self.input_types.items()}
        return dict(zip(self.outputs, self.session.run(None, read), strict=True))
