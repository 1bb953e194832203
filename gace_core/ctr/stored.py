"""The CTR model inside a model version."""

from functools import partial

from gace_core.config import CtrConfig
from gace_core.ctr.ad_embedding import FrozenEmbedding, ProportionalEmbedding
from gace_core.ctr.features import FeatureSpace
from gace_core.ctr.network import ClickNetwork
from gace_core.embedding.stored import encoder_type
from gace_core.embedding.vectors import map_vectors
from gace_core.embedding.versions import Manifest
from gace_core.errors import InputError
from gace_core.training.weights import load_weights

CTR_FILE = "ctr.safetensors"


def network_on(folder: str, space: FeatureSpace, config: CtrConfig, seed: int) -> ClickNetwork:
    """An untrained network that reads the vectors of the version in `folder`."""
    encoder = Manifest.load(folder)
    vectors = map_vectors(folder, encoder.ads)
    kind = ProportionalEmbedding if encoder_type(encoder).has_proportions else FrozenEmbedding
    return ClickNetwork(space, partial(kind, encoder.pool, vectors=vectors), config, seed)


def load_network(folder: str) -> ClickNetwork:
    manifest = Manifest.load(folder)
    if manifest.ctr is None:
        raise InputError(f"{folder} holds no CTR model: run `gace train-ctr`")
    space, config = FeatureSpace(**manifest.ctr["features"]), CtrConfig(**manifest.ctr["settings"])
    network = network_on(folder, space, config, seed=0)
    load_weights(network, f"{folder}/{CTR_FILE}")
    return network
