"""Matrix products on ONNX Runtime.

It picks its kernels by what a CPU can do. NumPy's BLAS picks them by the CPU's name, and runs at
half the speed on one that is newer than it.
"""

import os
from collections.abc import Sequence
from functools import cache

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, helper

UNSIGNED_ZERO = 128


def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right.T`."""
    return _float_session().run(["products"], {"left": left, "right": right})[0]


def whole_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`(left - UNSIGNED_ZERO) @ right` in int32, from uint8 and int8."""
    zero = np.array(UNSIGNED_ZERO, np.uint8)
    return _whole_session().run(["products"], {"left": left, "right": right, "zero": zero})[0]


@cache
def _float_session() -> onnxruntime.InferenceSession:
    node = helper.make_node("Gemm", ["left", "right"], ["products"], transB=1)
    return _session(node, [TensorProto.FLOAT] * 3)


@cache
def _whole_session() -> onnxruntime.InferenceSession:
    node = helper.make_node("MatMulInteger", ["left", "right", "zero"], ["products"])
    kinds = [TensorProto.UINT8, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32]
    return _session(node, kinds)


def _session(node: NodeProto, kinds: Sequence[int]) -> onnxruntime.InferenceSession:
    """`kinds` are those of the node's inputs and its output."""
    *inputs, output = (
        helper.make_tensor_value_info(name, kind, None)
        for name, kind in zip([*node.input, *node.output], kinds, strict=True)
    )
    graph = helper.make_graph([node], "products", inputs, [output])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    # Spark sets this to a task's cores.
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "1"))
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
