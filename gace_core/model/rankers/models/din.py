"""Deep Interest Network (Zhou et al. 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.model.rankers.models.base import Behaviour, Inputs, SequenceModel, Shape, perceptron

UNIT_HIDDEN = 36


class Dice(nn.Module):
    """p s + (1 - p) α s, where p is the sigmoid of s standardised over the batch."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.zeros(size))
        self.running_mean = nn.Buffer(torch.zeros(size))
        self.running_var = nn.Buffer(torch.ones(size))

    def forward(self, signal: Tensor) -> Tensor:
        from_batch = self.training and len(signal) > 1
        standard = functional.batch_norm(
            signal, self.running_mean, self.running_var, training=from_batch, eps=1e-8
        )
        return signal * torch.addcmul(self.alpha, standard.sigmoid(), 1 - self.alpha)


class ActivationUnit(nn.Module):
    """Σⱼ a(eⱼ, candidate) eⱼ. No softmax, so that the sum shows how strong the interest is."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weigh = nn.Sequential(
            nn.Linear(4 * width, UNIT_HIDDEN), Dice(UNIT_HIDDEN), nn.Linear(UNIT_HIDDEN, 1)
        )

    def forward(self, candidate: Tensor, behaviour: Behaviour) -> Tensor:
        if torch.compiler.is_exporting():  # A graph has fixed shapes, and padding is zero.
            ads = candidate[:, None].expand_as(behaviour.vectors)
            weighted = self._weighted(behaviour.vectors.flatten(0, 1), ads.flatten(0, 1))
            return weighted.view_as(behaviour.vectors).sum(dim=1)
        # Padding is left out: it would cost time and distort Dice's statistics.
        slots = behaviour.present.flatten().nonzero()[:, 0]
        rows = slots // behaviour.ads.shape[1]
        clicked = behaviour.vectors.flatten(0, 1).index_select(0, slots)
        weighted = self._weighted(clicked, candidate.index_select(0, rows))
        return torch.zeros_like(candidate).index_add(0, rows, weighted)

    def _weighted(self, clicked: Tensor, ad: Tensor) -> Tensor:
        return self.weigh(torch.cat([clicked, ad, clicked - ad, clicked * ad], dim=1)) * clicked


class DIN(SequenceModel):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.interest = ActivationUnit(shape.width)
        self.deep = perceptron((shape.fields + 1) * shape.width, Dice)

    def forward(self, inputs: Inputs, behaviour: Behaviour) -> Tensor:
        interest = self.interest(inputs.candidate, behaviour)
        return self.deep(torch.cat([inputs.fields.flatten(1), interest], dim=1))
