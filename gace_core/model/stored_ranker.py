"""The CTR model inside a model version."""

from functools import partial

import numpy as np

from gace_core.config import CtrConfig
from gace_core.model.embedders.vectors import map_vectors
from gace_core.model.features.space import FeatureSpace
from gace_core.model.labels import CLICK, Label
from gace_core.model.manifest import Manifest
from gace_core.model.old_formats.encoders import embedder_kind
from gace_core.model.predictor import model_name
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.weights import load_weights


def settings_of(label: Label, ctr: CtrConfig) -> CtrConfig:
    """Conversions are too few for a sequence of them, so their model is always DeepFM."""
    return ctr if label == CLICK else ctr.model_copy(update={"model": "deepfm"})


def network_on(
    folder: str,
    space: FeatureSpace,
    config: CtrConfig,
    seed: int,
    vectors: np.ndarray | None = None,
) -> ClickNetwork:
    """An untrained network on the version in `folder`: its stored vectors, or newer ones."""
    encoder = Manifest.load(folder)
    vectors = map_vectors(folder, encoder.ads) if vectors is None else vectors
    kind = embedder_kind(encoder).ad_embedding_in(folder)
    return ClickNetwork(space, partial(kind, encoder.pool, vectors=vectors), config, seed)


def load_network(
    folder: str, vectors: np.ndarray | None = None, label: Label = CLICK
) -> ClickNetwork:
    manifest = Manifest.load(folder)
    space = manifest.space_of(label)
    settings = settings_of(label, manifest.require_ctr().settings)
    network = network_on(folder, space, settings, 0, vectors)
    load_weights(network, f"{folder}/{weights_file(space)}")
    return network


def weights_file(space: FeatureSpace) -> str:
    return f"{model_name(space)}.safetensors"
