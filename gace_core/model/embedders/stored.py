"""A version's encoder and the ads that it has learnt from, as they are used after training."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from gace_core import storage
from gace_core.model.embedders.inputs import INPUTS
from gace_core.model.embedders.neighbourhoods import FULL_VIEW, Neighbourhoods, hidden_by
from gace_core.model.features.knowledge import Nodes
from gace_core.model.manifest import ENCODER_GRAPH, NODES_FOLDER, Manifest
from gace_core.model.old_formats.nodes import lacking_node_columns
from gace_core.model.onnx_graph import OnnxGraph
from gace_core.model.training.shards import Batch, map_by_ad

if TYPE_CHECKING:
    from gace_core.model.embedders.base import Embedder


class StoredEncoder:
    """Runs the version's ONNX graph. An earlier release's version has none, and needs torch."""

    def __init__(self, folder: str, manifest: Manifest) -> None:
        self.run: Callable[[Batch], Batch]
        if storage.exists(path := f"{folder}/{ENCODER_GRAPH}"):
            self.inputs, self.run = INPUTS[manifest.method](manifest.knowledge), OnnxGraph(path)
        else:
            embedder = load_embedder(folder, manifest)
            self.inputs, self.run = embedder.inputs, embedder.results

    def __call__(self, ads: Neighbourhoods) -> Batch:
        return self.run(self.inputs(ads, *hidden_by(FULL_VIEW, len(ads.own))))


def map_pool(folder: str, manifest: Manifest) -> Nodes:
    """Return the ads with history, memory-mapped."""
    lacking = lacking_node_columns(manifest)
    columns = [name for name in Nodes.columns() if name not in lacking]
    return Nodes(**map_by_ad(f"{folder}/{NODES_FOLDER}", columns, manifest.pool), **lacking)


def load_embedder(folder: str, manifest: Manifest) -> "Embedder":
    from gace_core.model.old_formats.encoders import embedder_kind

    embedder = embedder_kind(manifest)(manifest.knowledge, manifest.width)
    embedder.load(folder)
    return embedder


def export_encoder(folder: str, manifest: Manifest) -> None:
    nodes = map_pool(folder, manifest)
    edges = np.zeros((3, manifest.neighbours), np.float32)
    # The exporter takes equal sizes, and a size of 1, for fixed ones.
    ads, neighbours = (nodes.take(np.zeros(count, int)) for count in (len(edges), 2))
    example = Neighbourhoods(ads, neighbours, edges.astype(int), edges)
    load_embedder(folder, manifest).export(example, folder)
