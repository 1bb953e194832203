"""Float32 matrix products on ONNX Runtime.

It picks its kernels by what a CPU can do. NumPy's BLAS picks them by the CPU's name, and runs at
half the speed on one that is newer than it.
"""

import os
from functools import cache

import numpy as np
import onnxruntime
from onnx import TensorProto, helper


def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right.T`."""
    return _session().run(["products"], {"left": left, "right": right})[0]


@cache
def _session() -> onnxruntime.InferenceSession:
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None])
        for name in ("left", "right", "products")
    )
    node = helper.make_node("Gemm", ["left", "right"], ["products"], transB=1)
    graph = helper.make_graph([node], "products", inputs, [output])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    # Spark sets this to a task's cores.
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "1"))
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
