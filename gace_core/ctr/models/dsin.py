"""Deep Session Interest Network (Feng et al. 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.ctr.fields import INITIAL_SCALE
from gace_core.ctr.models.base import (
    HEADS,
    Behaviour,
    Inputs,
    SequenceModel,
    Shape,
    perceptron,
    transformer_block,
)

SESSION_GAP_SECONDS = 30 * 60
SESSIONS = 5
# Finite, so that a softmax over no session at all stays finite.
MASKED_LOGIT = -1e4


def sessions_of(gaps: Tensor) -> tuple[Tensor, Tensor]:
    """Each click's session and its place in that session, both counted from the newest."""
    starts = functional.pad(gaps.diff(dim=1) > SESSION_GAP_SECONDS, (1, 0))
    slots = torch.arange(gaps.shape[1])
    return starts.cumsum(dim=1), slots - (starts * slots).cummax(dim=1).values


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
        self.block = transformer_block(shape.width, functional.relu)
        self.newest_first = nn.LSTM(shape.width, shape.width, batch_first=True)
        self.oldest_first = nn.LSTM(shape.width, shape.width, batch_first=True)
        self.attend_interests = SessionAttention(shape.width)
        self.attend_evolution = SessionAttention(shape.width)
        self.deep = perceptron((shape.fields + 2) * shape.width)

    def forward(self, inputs: Inputs, behaviour: Behaviour) -> Tensor:
        interests, used = self._interests(behaviour)
        parts = [
            inputs.fields.flatten(1),
            # Layer normalisation leaves values near 1, which would drown the other fields.
            INITIAL_SCALE * self.attend_interests(interests, used, inputs.candidate),
            self.attend_evolution(self._evolution(interests, used), used, inputs.candidate),
        ]
        return self.deep(torch.cat(parts, dim=1))

    def _interests(self, behaviour: Behaviour) -> tuple[Tensor, Tensor]:
        """Self-attention within each session, then its mean; and which sessions there are."""
        session, place = sessions_of(behaviour.gaps)
        # Padding and older sessions form one more group, which no real click attends to.
        session = torch.where(behaviour.present, session, SESSIONS).clamp(max=SESSIONS)
        items = behaviour.vectors + self.bias(session.clamp(max=SESSIONS - 1), place)
        apart = session[:, :, None] != session[:, None, :]
        encoded = self.block(items, src_mask=apart.repeat_interleave(HEADS, dim=0))
        members = (session[:, None, :] == torch.arange(SESSIONS)[:, None]).float()
        sizes = members.sum(dim=2, keepdim=True)  # [rows, sessions, 1]
        return members @ encoded / sizes.clamp(min=1), sizes[..., 0] > 0

    def _evolution(self, interests: Tensor, used: Tensor) -> Tensor:
        """The Bi-LSTM. Each direction starts at a real session, so padding reaches neither."""
        reverse = (used.sum(dim=1, keepdim=True) - 1 - torch.arange(SESSIONS)) % SESSIONS
        reverse = reverse[..., None].expand_as(interests)
        onward = self.oldest_first(interests.gather(1, reverse))[0].gather(1, reverse)
        return (onward + self.newest_first(interests)[0]) / 2
