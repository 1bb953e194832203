from math import exp, log

import pytest
import torch

from gace_core.model.embedders.attention import WeightedAttention, normalized_weights
from gace_core.model.embedders.losses import prior_loss, reconstruction_loss


def test_theta_has_a_self_loop():
    theta = normalized_weights(torch.tensor([[0.75, 0.25], [0.0, 0.0]]))
    assert theta.tolist() == [[0.5, 0.375, 0.125], [1, 0, 0]]


def test_attention_by_hand():
    layer = WeightedAttention(1, 2)
    layer.transform.weight.data = torch.tensor([[1.0], [2.0]])
    layer.attend.data = torch.tensor([[1.0, 0.0], [0.0, 0.5]])
    own, pool = torch.tensor([[1.0], [5.0]]), torch.tensor([[-3.0], [2.0]])
    weights = torch.tensor([[0.75, 0.25], [0.0, 0.0]])
    result, gamma = layer(own, pool, torch.tensor([[1, 0], [0, 0]]), weights)
    # aᵀ[Wxᵢ ‖ Wxⱼ] = xᵢ + xⱼ: 2 for itself, 3, and -2, which LeakyReLU makes -0.4.
    shares = [0.5 * exp(2), 0.375 * exp(3), 0.125 * exp(-0.4)]
    mixed = (shares[0] * 1 + shares[1] * 2 + shares[2] * -3) / sum(shares)
    assert result.flatten().tolist() == pytest.approx([mixed, 2 * mixed, 5, 10])
    of_first = [shares[1] / sum(shares), shares[2] / sum(shares)]
    assert gamma.flatten().tolist() == pytest.approx([*of_first, 0, 0])


def test_reconstruction_loss_by_hand():
    # Softplus turns these into 1, 1, 2 and 9. The last is not counted, so Â is ¼, ¼, ½.
    products = torch.tensor([[log(exp(value) - 1) for value in (1, 1, 2, 9)]] * 2)
    target = torch.tensor([[0.6, 0.2, 0, 0], [0, 0, 0, 0]])
    counted = torch.tensor([[True, True, True, False]] * 2)
    assert reconstruction_loss(products, target, counted).tolist() == pytest.approx(
        [0.75 * log(3), 0]
    )


def test_a_missed_edge_has_a_finite_loss_and_a_gradient():
    products = torch.tensor([[-10.0, 1.0]], requires_grad=True)
    loss = reconstruction_loss(products, torch.tensor([[1.0, 0]]), torch.ones(1, 2, dtype=bool))
    loss.backward()
    assert loss.item() == pytest.approx(10 + log(log(1 + exp(1))), abs=1e-3)
    assert products.grad[0, 0] == pytest.approx(-1, abs=1e-3)


def test_prior_loss_by_hand():
    loss = prior_loss(torch.tensor([[0.0, 0], [1, 0]]), torch.tensor([[0.0, 0], [0, log(2)]]))
    assert loss.tolist() == pytest.approx([0, 0.5 + (4 - 1) / 2 - log(2)])
