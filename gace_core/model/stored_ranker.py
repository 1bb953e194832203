"""The CTR model inside a model version."""

from functools import partial

import numpy as np

from gace_core.config import CtrConfig
from gace_core.model.embedders.base import ENCODER_FILE
from gace_core.model.embedders.ridge import USUAL_VARIANCE
from gace_core.model.embedders.vectors import map_vectors
from gace_core.model.features.space import FeatureSpace
from gace_core.model.labels import CLICK, Label
from gace_core.model.manifest import Manifest
from gace_core.model.old_formats.encoders import embedder_kind
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.weights import load_weights, read_weights

CTR_FILE, LIVE_FILE = "ctr.safetensors", "live.safetensors"
CONVERSION_FILE = "conversion.safetensors"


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


def effect_variance(folder: str, label: Label = CLICK) -> float:
    """Return a new ad's variance around its prior and its group's, as fitted or else the usual."""
    fitted = read_weights(f"{folder}/{ENCODER_FILE}")
    head = "effect" if label == CLICK else "conversion_effect"
    return float(fitted.get(f"{head}.own_variance", USUAL_VARIANCE))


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
    return CONVERSION_FILE if space.conversions else LIVE_FILE if space.live else CTR_FILE
