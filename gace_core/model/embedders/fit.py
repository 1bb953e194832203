"""A worker's part in fitting an embedder and writing every ad's vectors."""

import torch

from gace_core.model.embedders.base import Embedder, Training
from gace_core.model.embedders.neighbourhoods import Parts
from gace_core.model.embedders.vectors import write_graph_vectors
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup


def fit_embedder(
    process_group: ProcessGroup,
    kind: type[Embedder],
    knowledge: KnowledgeBase,
    training: Training,
    folder: str,
) -> History:
    torch.manual_seed(training.seed)
    embedder = kind(knowledge, training.config.width)
    history = embedder.fit(process_group, training)
    store_embedder(process_group, embedder, training.graph, folder)
    return history


def store_embedder(
    process_group: ProcessGroup, embedder: Embedder, graph: Parts, folder: str
) -> None:
    if process_group.rank == 0:
        embedder.save(folder)
    write_graph_vectors(
        process_group, folder, graph, lambda ads: embedder.views(ads, embedder.stored_views)
    )
