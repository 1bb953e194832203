import numpy as np
import pytest
import torch

from gace_core.model.embedders.inputs import INPUTS
from gace_core.model.embedders.neighbourhoods import FULL_VIEW, MappedGraph, hidden_by
from gace_core.model.embedders.registry import EMBEDDERS
from gace_core.model.manifest import ENCODER_GRAPH
from gace_core.model.onnx_graph import OnnxGraph
from tests.support.by_hand import KNOWLEDGE, nodes


def test_each_embedder_is_served_with_the_inputs_that_it_was_trained_on():
    assert {name: kind.reads for name, kind in EMBEDDERS.items()} == INPUTS


@pytest.mark.parametrize("method", EMBEDDERS)
def test_the_exported_encoder_gives_torchs_results_for_any_number_of_ads(method, tmp_path):
    torch.manual_seed(0)
    random, size = np.random.default_rng(0), 40
    weights = np.float32(random.random((size, 4)) * (random.random((size, 4)) < 0.7))
    weights[0] = 0
    neighbours = np.where(weights > 0, random.integers(size, size=(size, 4)), -1)
    ads = nodes(random.normal(size=size), random.integers(30, size=size))
    graph, embedder = MappedGraph(ads, neighbours, weights, size), EMBEDDERS[method](KNOWLEDGE, 8)
    for tensor in embedder.state_dict().values():
        tensor += 0.2 * torch.randn_like(tensor) if tensor.is_floating_point() else size // 2

    embedder.export(graph.neighbourhoods(np.arange(1, 4)), str(tmp_path))
    exported = OnnxGraph(f"{tmp_path}/{ENCODER_GRAPH}")
    for count in (1, size):
        some = graph.neighbourhoods(np.arange(count))
        inputs = embedder.inputs(some, *hidden_by(FULL_VIEW, count))
        results, expected = exported(inputs), embedder.results(inputs)
        assert results.keys() == expected.keys()
        for name, result in results.items():
            np.testing.assert_allclose(result, expected[name], 1e-4, 1e-5, err_msg=name)
        np.testing.assert_allclose(results["embedding"], embedder.embed(some), 1e-4, 1e-5)
