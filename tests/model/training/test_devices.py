from functools import partial

import numpy as np
import pytest
import torch

from gace_core.config import CtrConfig
from gace_core.model.rankers.ad_embedding import IdEmbedding
from gace_core.model.rankers.models import MODELS
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.devices import computing_on
from tests.support.helpers import all_rows


def settings():
    return (
        torch.zeros(1).device.type,
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cudnn.allow_tf32,
    )


def test_only_a_fit_beside_the_cpu_changes_torchs_settings_and_only_meanwhile():
    """The meta device stands in for a GPU."""
    with computing_on(torch.device("cpu")):
        assert settings() == ("cpu", False, True)
    with computing_on(torch.device("meta")):
        assert settings() == ("meta", True, False)
    assert settings() == ("cpu", False, True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
@pytest.mark.parametrize("model", MODELS)
def test_a_gpu_computes_the_cpus_gradient(prepared, model):
    rows = all_rows(prepared, "training", behaviour=True)

    def gradient(device):
        embedding = partial(IdEmbedding, prepared.graph_size.pool)
        network = ClickNetwork(prepared.clicks.space, embedding, CtrConfig(model=model), 0)
        # A new network has layers of zeros, through which no gradient would pass.
        for weight in network.parameters():
            weight.data += 0.05 * torch.randn_like(weight)
        with computing_on(torch.device(device)):
            network.to(device).row_losses(rows).mean().backward()
        parts = [weight.grad for weight in network.parameters() if weight.grad is not None]
        return np.concatenate([part.cpu().to_dense().flatten() for part in parts])

    expected = gradient("cpu")
    assert np.linalg.norm(gradient("cuda") - expected) < 1e-4 * np.linalg.norm(expected)
