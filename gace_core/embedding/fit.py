"""A worker's part in training an encoder and writing every ad's vectors."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch

from gace_core import storage
from gace_core.arrays import record_batch
from gace_core.config import VgaeConfig
from gace_core.embedding.encoders import COLD_VIEW, ENCODERS, Encoder
from gace_core.embedding.objective import VgaeObjective
from gace_core.embedding.shards import GraphShards, MappedGraph
from gace_core.embedding.versions import ENCODER_FILE, VECTORS_FOLDER
from gace_core.training.loop import History, fit
from gace_core.training.team import Team
from gace_core.training.weights import save_weights

ADS_PER_CHUNK = 4096


def fit_encoder(
    team: Team, shards: GraphShards, config: VgaeConfig, reader: str, seed: int, folder: str
) -> History:
    graph = shards.mapped()
    torch.manual_seed(seed)
    encoder = ENCODERS[config.method](shards.graph.knowledge, config.width)
    training, validation = (shards.anchors(held_out, reader) for held_out in (False, True))
    history = fit(VgaeObjective(encoder, graph, seed), training, validation, config, team, seed)
    if team.rank == 0:
        save_weights(encoder, f"{folder}/{ENCODER_FILE}")
    part = f"{folder}/{VECTORS_FOLDER}/part-{team.rank}.parquet"
    storage.write_parquet(part, _vectors(encoder, graph, team))
    team.wait_for_all()
    return history


def _vectors(encoder: Encoder, graph: MappedGraph, team: Team) -> Iterator[pa.RecordBatch]:
    """`embedding`, and as `views` all those that a CTR model trains on, one after another."""
    mine = np.array_split(np.arange(len(graph.nodes), dtype=np.int32), team.size)[team.rank]
    for start in range(0, len(mine), ADS_PER_CHUNK):
        ads = mine[start : start + ADS_PER_CHUNK]
        neighbourhoods = graph.neighbourhoods(ads)
        embedding = views = encoder.embed(neighbourhoods)
        if encoder.learns_from_clicks:
            views = np.hstack(
                [encoder.embed(neighbourhoods, view) for view in range(COLD_VIEW + 1)]
            )
        if not np.isfinite(views).all():
            raise FloatingPointError("the encoder gave an embedding that is not finite")
        yield record_batch({"ad_index": ads, "embedding": embedding, "views": views})
