"""The auto-encoder's losses, one value per ad."""

import torch
from torch import Tensor
from torch.nn import functional

# Keeps a logarithm finite where softplus underflows or a row has no edge.
TINY = 1e-12


def reconstruction_loss(products: Tensor, target: Tensor, counted: Tensor) -> Tensor:
    """L_r = KL(row of A ‖ row of Â), each normalised over the counted columns.

    All are [ads, columns]. Â = softplus(zᵢ·zⱼ): ReLU would give a missed edge no gradient.
    """
    wanted = target / target.sum(dim=1, keepdim=True).clamp(min=TINY)
    decoded = functional.softplus(products) * counted + TINY
    decoded = decoded / decoded.sum(dim=1, keepdim=True)
    return (torch.xlogy(wanted, wanted) - wanted * decoded.log()).sum(dim=1)


def prior_loss(mean: Tensor, log_deviation: Tensor) -> Tensor:
    """L_n = KL(N(μ, σ²) ‖ N(0, I))."""
    return 0.5 * (mean**2 + (2 * log_deviation).exp() - 1 - 2 * log_deviation).sum(dim=1)
