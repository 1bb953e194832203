"""A worker's part in training an encoder and writing every ad's vectors."""

import torch

from gace_core.config import VgaeConfig
from gace_core.embedding.encoders import Encoder
from gace_core.embedding.neighbourhoods import Parts
from gace_core.embedding.objective import VgaeObjective
from gace_core.embedding.parts import PartShards
from gace_core.embedding.vectors import write_graph_vectors
from gace_core.embedding.versions import ENCODER_FILE
from gace_core.training.checkpoint import Checkpoint
from gace_core.training.loop import History, fit
from gace_core.training.team import Team
from gace_core.training.weights import save_weights


def fit_encoder(
    team: Team,
    kind: type[Encoder],
    shards: PartShards,
    config: VgaeConfig,
    seed: int,
    folder: str,
    objective: type[VgaeObjective] = VgaeObjective,
    checkpoint: Checkpoint | None = None,
) -> History:
    graph = shards.opened()
    torch.manual_seed(seed)
    encoder = kind(shards.whole.graph.knowledge, config.width)
    training, validation = shards.first.anchors(held_out=False), shards.first.anchors(held_out=True)
    history = fit(
        objective(encoder, graph.first, seed), training, validation, config, team, seed, checkpoint
    )
    finish_encoder(team, encoder, graph, folder)
    return history


def finish_encoder(team: Team, encoder: Encoder, graph: Parts, folder: str) -> None:
    encoder.finish(graph, team)
    if team.rank == 0:
        save_weights(encoder, f"{folder}/{ENCODER_FILE}")
    write_graph_vectors(team, folder, graph, lambda ads: encoder.views(ads, encoder.stored_views))
