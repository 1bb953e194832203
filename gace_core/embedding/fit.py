"""A worker's part in training an encoder and writing every ad's vectors."""

import torch

from gace_core.config import VgaeConfig
from gace_core.embedding.encoders import Encoder
from gace_core.embedding.neighbourhoods import MappedGraph
from gace_core.embedding.objective import VgaeObjective
from gace_core.embedding.shards import GraphShards
from gace_core.embedding.vectors import write_vectors
from gace_core.embedding.versions import ENCODER_FILE
from gace_core.training.checkpoint import Checkpoint
from gace_core.training.loop import History, fit
from gace_core.training.team import Team
from gace_core.training.weights import save_weights


def fit_encoder(
    team: Team,
    kind: type[Encoder],
    shards: GraphShards,
    config: VgaeConfig,
    seed: int,
    folder: str,
    objective: type[VgaeObjective] = VgaeObjective,
    checkpoint: Checkpoint | None = None,
) -> History:
    graph = shards.mapped()
    torch.manual_seed(seed)
    encoder = kind(shards.graph.knowledge, config.width)
    training, validation = shards.anchors(held_out=False), shards.anchors(held_out=True)
    history = fit(
        objective(encoder, graph, seed), training, validation, config, team, seed, checkpoint
    )
    finish_encoder(team, encoder, graph, folder)
    return history


def finish_encoder(team: Team, encoder: Encoder, graph: MappedGraph, folder: str) -> None:
    encoder.finish(graph, team)
    if team.rank == 0:
        save_weights(encoder, f"{folder}/{ENCODER_FILE}")
    write_vectors(
        team,
        folder,
        len(graph.nodes),
        lambda ads: encoder.views(graph.neighbourhoods(ads), encoder.stored_views),
    )
