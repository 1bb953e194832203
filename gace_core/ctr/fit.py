"""A worker's part in training a CTR model."""

from dataclasses import dataclass

import torch

from gace_core.config import CtrConfig
from gace_core.ctr.ad_embedding import FrozenEmbedding, IdEmbedding
from gace_core.ctr.features import FeatureSpace
from gace_core.ctr.network import ClickNetwork, vector_width
from gace_core.embedding.versions import VECTORS_FOLDER
from gace_core.training.loop import History, fit
from gace_core.training.shards import Shards, map_by_ad
from gace_core.training.team import Team

# A small log gets smaller batches, or its epochs would be too few steps to learn from.
FEWEST_STEPS_PER_EPOCH = 50
SMALLEST_BATCH = 32


@dataclass(frozen=True)
class EncoderVectors:
    """Where a trained encoder left its vectors."""

    folder: str
    ads: int
    width: int


def build_network(
    space: FeatureSpace, vectors: EncoderVectors | None, config: CtrConfig, seed: int
) -> ClickNetwork:
    torch.manual_seed(seed + 1)
    shape = (space.ads_with_history, vector_width(config))
    if vectors is None:
        return ClickNetwork(space, IdEmbedding(*shape), config, seed)
    views = map_by_ad(f"{vectors.folder}/{VECTORS_FOLDER}", ["views"], vectors.ads)["views"]
    ads = FrozenEmbedding(*shape, views.reshape(vectors.ads, -1, vectors.width))
    return ClickNetwork(space, ads, config, seed)


def fit_network(
    team: Team, network: ClickNetwork, training: Shards, validation: Shards | None
) -> History:
    config = network.config
    size = min(config.batch_size, max(SMALLEST_BATCH, training.rows() // FEWEST_STEPS_PER_EPOCH))
    sized = config.model_copy(update={"batch_size": size})
    return fit(network, training, validation, sized, team, network.seed)
