"""An ad embedding, as a CTR model sees it: from an ad's index and a view to a vector."""

import numpy as np
import torch
from torch import Tensor, nn

from gace_core.model.embedders.neighbourhoods import COLD_VIEW, FULL_VIEW
from gace_core.model.features.space import UNKNOWN
from gace_core.model.rankers.fields import INITIAL_SCALE, id_table

# If all ads started equal, matching one to a history would have no gradient to start from.
INITIAL_ID_SCALE = 0.02
SCALER_SAMPLE = 20_000
SMALLEST_SPREAD = 1e-6


def looked_up(mapped: Tensor, rows: Tensor) -> Tensor:
    """Rows of a memory-mapped tensor, which stays on the CPU wherever the model is."""
    return mapped.index_select(0, rows.cpu()).to(rows.device)


class IdEmbedding(nn.Module):
    """A learnt vector per ad. A new ad, like one in the cold view, gets the one that all share."""

    needs_ids = False
    """Whether it is made of the id vectors, which a model with live statistics otherwise drops."""
    replaces_ids = False
    """Whether it says all that an id would, so that a frozen model drops the id vectors too."""
    holds_effect = False
    """Whether its stored vectors begin with the ad's effect on the logit of a click."""
    has_trusted_prior = False
    """Whether content has told anything of later ads."""

    def __init__(self, ads_with_history: int, width: int) -> None:
        super().__init__()
        self.ads_with_history = ads_with_history
        self.shared = nn.Parameter(INITIAL_SCALE * torch.randn(width))
        self.ids = id_table(1 + ads_with_history, width)
        nn.init.normal_(self.ids.weight[1:, :-1], std=INITIAL_ID_SCALE)

    def forward(self, ads: Tensor, view_codes: Tensor) -> Tensor:
        """[ads] and [ads] to [ads, width]."""
        return self.shared + self.ids(torch.where(self.is_known(ads, view_codes), 1 + ads, UNKNOWN))

    def drop_ids(self) -> None:
        self.ads_with_history, self.ids = 0, id_table(1, len(self.shared)).requires_grad_(False)

    def is_known(self, ads: Tensor, view_codes: Tensor) -> Tensor:
        return (ads < self.ads_with_history) & (view_codes != COLD_VIEW)


class FrozenEmbedding(IdEmbedding):
    """The id's vector plus a learnt function, here linear, of vectors made beforehand."""

    def __init__(self, ads_with_history: int, width: int, vectors: np.ndarray) -> None:
        """`vectors` is [ads, views, length]: every view, a warm and a cold one, or one for all."""
        super().__init__(ads_with_history, width)
        self.vectors, self.pool = torch.from_numpy(vectors), ads_with_history
        some = torch.arange(0, ads_with_history, 1 + ads_with_history // SCALER_SAMPLE)
        sample = self.stored(some, torch.full_like(some, FULL_VIEW))
        spread = self.spread_of(sample)
        self.mean = nn.Buffer(sample.mean(dim=0))
        self.spread = nn.Buffer(torch.where(spread > SMALLEST_SPREAD, spread, 1))
        self.project = self.projection(vectors.shape[2], width)

    def spread_of(self, sample: Tensor) -> Tensor:
        return sample.std(dim=0, correction=0)

    def projection(self, length: int, width: int) -> nn.Module:
        linear = nn.Linear(length, width, bias=False)
        nn.init.zeros_(linear.weight)
        return linear

    def forward(self, ads: Tensor, view_codes: Tensor) -> Tensor:
        return super().forward(ads, view_codes) + self.projected(
            self.stored(ads, view_codes), ads >= self.pool
        )

    def stored(self, ads: Tensor, view_codes: Tensor) -> Tensor:
        count = self.vectors.shape[1]
        # Only vectors that have a view for each fold hold statistics, which a prior leaves out.
        is_cold = view_codes >= COLD_VIEW if count > 2 else view_codes == COLD_VIEW
        slots = torch.where(is_cold, count - 1, view_codes.clamp(max=max(count - 2, 0)))
        return looked_up(self.vectors.flatten(0, 1), ads.long() * count + slots)

    def projected(self, vectors: Tensor, is_new: Tensor) -> Tensor:
        return self.project((vectors - self.mean) / (self.spread * vectors.shape[-1] ** 0.5))


class ProportionalEmbedding(FrozenEmbedding):
    """Scales all numbers by one factor, so that the large ones are learnt from first."""

    # Ids are learnt by heart in one epoch, which stops the training before the users are known.
    replaces_ids = True
    holds_effect = True

    def __init__(
        self,
        ads_with_history: int,
        width: int,
        vectors: np.ndarray,
        trust: float = 1,
        has_trusted_prior: bool = True,
    ) -> None:
        """`trust` scales all but the first number of an ad that training has not seen."""
        super().__init__(ads_with_history, width, vectors)
        self.has_trusted_prior = has_trusted_prior
        doubt = (1 - trust) * (torch.arange(len(self.mean)) > 0)
        self.doubt = nn.Buffer(doubt.float(), persistent=False)

    def projected(self, vectors: Tensor, is_new: Tensor) -> Tensor:
        # Exact at either end, so that without trust all new ads tie.
        doubt = self.doubt * is_new[..., None]
        return super().projected(vectors * (1 - doubt) + self.mean * doubt, is_new)

    def spread_of(self, sample: Tensor) -> Tensor:
        return sample.var(dim=0, correction=0).mean().sqrt().expand(sample.shape[1])
