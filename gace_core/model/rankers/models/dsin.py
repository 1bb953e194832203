"""Deep Session Interest Network (Feng et al. 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.model.rankers.models.base import Behaviour, Inputs, SequenceModel, Shape, perceptron
from gace_core.model.rankers.models.transformer import PADDING, Transformer

SESSION_GAP_SECONDS = 30 * 60
SESSIONS = 5
# Finite, so that a softmax over no session at all stays finite.
MASKED_LOGIT = -1e4


def sessions_of(gaps: Tensor) -> tuple[Tensor, Tensor]:
    """Each click's session and its place in that session, both counted from the newest."""
    starts = functional.pad(gaps.diff(dim=1) > SESSION_GAP_SECONDS, (1, 0))
    session = starts.long().cumsum(dim=1)
    newer = (session[:, None, :] < session[:, :, None]).sum(dim=2)
    return session, torch.arange(gaps.shape[1]) - newer


class BiasEncoding(nn.Module):
    """BE(k, t, c) = w_k + w_t + w_c, for session k, place t and coordinate c."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.session = nn.Parameter(torch.zeros(SESSIONS, 1))
        self.place = nn.Parameter(torch.zeros(shape.history, 1))
        self.coordinate = nn.Parameter(torch.zeros(shape.width))

    def forward(self, session: Tensor, place: Tensor) -> Tensor:
        by_session = functional.embedding(session, self.session)
        return by_session + functional.embedding(place, self.place) + self.coordinate


class SessionAttention(nn.Module):
    """Σₖ softmaxₖ(Iₖ W x) Iₖ, from [rows, sessions, width] to [rows, width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.match = nn.Linear(width, width, bias=False)

    def forward(self, interests: Tensor, used: Tensor, candidate: Tensor) -> Tensor:
        logits = (interests * self.match(candidate)[:, None]).sum(dim=2)
        weights = logits.masked_fill(~used, MASKED_LOGIT).softmax(dim=1) * used
        return (weights[..., None] * interests).sum(dim=1)


class DSIN(SequenceModel):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.bias = BiasEncoding(shape)
        self.transformer = Transformer(shape.width, 1, nn.ReLU())
        self.newest_first = nn.LSTM(shape.width, shape.width, batch_first=True)
        self.oldest_first = nn.LSTM(shape.width, shape.width, batch_first=True)
        self.attend_interests = SessionAttention(shape.width)
        self.attend_evolution = SessionAttention(shape.width)
        self.deep = perceptron((shape.fields + 2) * shape.width)

    def forward(self, inputs: Inputs, behaviour: Behaviour) -> Tensor:
        interests, used = self._interests(behaviour)
        parts = [
            inputs.fields.flatten(1),
            self.attend_interests(interests, used, inputs.candidate),
            self.attend_evolution(self._evolution(interests, used), used, inputs.candidate),
        ]
        return self.deep(torch.cat(parts, dim=1))

    def _interests(self, behaviour: Behaviour) -> tuple[Tensor, Tensor]:
        """Self-attention within each session, then its mean; and which sessions there are."""
        session, place = sessions_of(behaviour.gaps)
        items = behaviour.vectors + self.bias(session.clamp(max=SESSIONS - 1), place)
        session = torch.where(behaviour.present & (session < SESSIONS), session, PADDING)
        encoded = self.transformer(items, session)
        members = (session[:, None, :] == torch.arange(SESSIONS)[:, None]).float()
        sizes = members.sum(dim=2, keepdim=True)  # [rows, sessions, 1]
        return members @ encoded / sizes.clamp(min=1), sizes[..., 0] > 0

    def _evolution(self, interests: Tensor, used: Tensor) -> Tensor:
        """The Bi-LSTM. Each direction starts at a real session, so padding reaches neither."""
        reverse = (used.sum(dim=1, keepdim=True) - 1 - torch.arange(SESSIONS)) % SESSIONS
        reverse = reverse[..., None].expand_as(interests)
        onward = self.oldest_first(interests.gather(1, reverse))[0].gather(1, reverse)
        return (onward + self.newest_first(interests)[0]) / 2
