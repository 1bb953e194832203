"""A version's model of one label, as `Ranker` and the batch jobs run it: without torch."""

from dataclasses import dataclass
from threading import Lock

import numpy as np

from gace_core import storage
from gace_core.model.features.space import FeatureSpace
from gace_core.model.labels import Label
from gace_core.model.manifest import Manifest
from gace_core.model.onnx_graph import OnnxGraph
from gace_core.model.training.shards import Batch

SCORING_BATCH = 4096
# torch's exporter cannot run in two threads.
_EXPORTING = Lock()


def model_name(space: FeatureSpace) -> str:
    """Return the name of a model's files in a version, and of its graph in an export."""
    if space.conversions:
        return "conversion"
    return "live" if space.live else "ctr"


def ad_vector(space: FeatureSpace) -> str:
    """Return the column of `embeddings` that a CTR model reads."""
    return "prior" if space.live else "embedding"


def stored_graph(folder: str, manifest: Manifest, label: Label) -> str:
    """Return the path of a version's ONNX graph. One that lacks it gets it now, through torch."""
    space = manifest.space_of(label)
    path = f"{folder}/{model_name(space)}.onnx"
    with _EXPORTING:
        if not storage.exists(path):
            from gace_core.model.rankers.onnx_model import write_onnx
            from gace_core.model.stored_ranker import load_network

            write_onnx(load_network(folder, label=label), space, manifest.width, path)
    return path


@dataclass(frozen=True)
class Predictor:
    space: FeatureSpace
    graph: OnnxGraph
    effect_variance: float

    def chances(self, inputs: Batch) -> np.ndarray:
        return self.graph(inputs)["score"] if len(inputs["offset"]) else np.empty(0, np.float32)
