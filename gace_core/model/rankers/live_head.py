"""The part of a CTR model that reads live statistics."""

import math

import torch
from torch import Tensor, nn

from gace_core.model.live.clock import SECOND
from gace_core.model.live.creatives import CREATIVE
from gace_core.model.live.signals import SIGNALS, SignalStatistics
from gace_core.model.live.statistics import AD, PAGE, SIDES, TIMES, LiveStatistics

HIDDEN = (96, 48)
# The clicks' worth with which every prior starts, before training fits it.
PRIOR_CLICKS = 3.0
# The same for an ad's difference from its copies.
COPY_PRIOR_CLICKS = 20.0
# A prior's logarithm must move far in few steps.
PRIOR_STEP = 10.0
EVIDENCE_SCALE = 0.4
# What each of the SIGNALS adds to the logit before training, and how fast that is learnt.
SIGNAL_WEIGHTS, SIGNAL_STEP = (2.0, 2.0, 2.0, 1.0, 1.0, 1.0, 0.0, 2.0, 1.0), 20.0
SIGNAL_SCALE = 3.0


def _raised(shown: Tensor, expected: Tensor, odds_ratio: Tensor) -> Tensor:
    """Return the expected clicks once their odds have been multiplied."""
    raised = expected * odds_ratio
    return shown * raised / (shown - expected + raised).clamp(min=1e-6)


class Copies(nn.Module):
    """Lets an ad's copies speak for it, until its own clicks tell it from them.

    Without copies this changes nothing, so it needs none in the training rows.
    """

    def __init__(self, statistics: LiveStatistics) -> None:
        super().__init__()
        self.shape, shared = statistics.shape, statistics.keys[SIDES[0]]
        keys = [*shared, *statistics.keys[SIDES[1]]]
        kept = [key for key in keys if CREATIVE not in key]
        self.own = [keys.index(key) for key in kept]
        self.of_copies = [keys.index((CREATIVE, *key[1:]) if key[0] == AD else key) for key in kept]
        self.pooled_shape = (len(kept), *self.shape[1:])
        self.log_prior = nn.Parameter(torch.zeros(1))

    def pooled(self, sums: Tensor) -> Tensor:
        """A creative's sums hold the ad's own, unless it has no creative."""
        by_key = sums.view(-1, *self.shape)
        return torch.maximum(by_key[:, self.own], by_key[:, self.of_copies])

    def forward(self, sums: Tensor) -> Tensor:
        """[rows, 1]: the effect of an ad's own clicks, against those that its copies let expect."""
        _, clicks, expected = sums.view(-1, *self.shape)[:, 0, -1].unbind(1)
        _, all_clicks, all_expected = self.pooled(sums)[:, 0, -1].unbind(1)
        due = expected * all_clicks / all_expected.clamp(min=1e-9)
        prior = COPY_PRIOR_CLICKS * (PRIOR_STEP * self.log_prior).exp()
        return ((clicks + prior) / (due + prior)).log()[:, None]


class LiveHead(nn.Module):
    """Turns a row's sums into a further field and a term of the logit."""

    def __init__(self, statistics: LiveStatistics, width: int, context: int) -> None:
        super().__init__()
        self.copies = Copies(statistics) if statistics.pools_copies else None
        self.shape = self.copies.pooled_shape if self.copies else statistics.shape
        self.odds = statistics.click_rate / (1 - statistics.click_rate)
        self.longest = (statistics.longest_wait / SECOND + 1, statistics.span / SECOND + 1)
        effects = self.shape[0] * self.shape[1]
        signals = len(SIGNALS) * isinstance(statistics, SignalStatistics)
        self.signal_steps = nn.Parameter(torch.zeros(signals)) if signals else None
        self.log_priors = nn.Parameter(torch.zeros(self.shape[:2]))
        self.linear = nn.Linear(effects, 1, bias=False)
        self.hidden = nn.Sequential(
            nn.Linear(2 * effects + TIMES + 2 + context + signals, HIDDEN[0]),
            nn.ReLU(),
            nn.Linear(*HIDDEN),
            nn.ReLU(),
        )
        self.output = nn.Linear(HIDDEN[1], width)
        # On a small log, the ad's effect over all time must count before training has found it.
        nn.init.zeros_(self.linear.weight).data[0, self.shape[1] - 1] = 1
        is_read = torch.ones(self.shape[:2])
        is_read[statistics.keys[SIDES[0]].index((PAGE,))] = statistics.reads_pages
        self.is_read = nn.Buffer(is_read.flatten(), persistent=False)
        keys = [key for side in SIDES for key in statistics.keys[side] if CREATIVE not in key]
        # Workers average their buffers, so this one holds numbers.
        is_remembered = torch.zeros(self.shape[:2])
        is_remembered[[key[0] == AD for key in keys], :-1] = statistics.remembers_ads
        self.is_remembered = nn.Buffer(is_remembered, persistent=False)

    def effects(self, sums: Tensor, ad_prior: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """ln((c + a) / (e + a)) for clicks, less the same for the unclicked; and the evidence.

        With its prior effect, an ad's own clicks tell only what that has missed. In the same way,
        its recent clicks tell only what its effect over all time has missed.
        """
        shown, clicks, expected = sums.view(-1, *self.shape).unbind(3)
        if ad_prior is not None:
            of_ad = _raised(shown[:, :1], expected[:, :1], ad_prior.exp()[:, None, None])
            expected = torch.cat([of_ad, expected[:, 1:]], dim=1)
        prior = PRIOR_CLICKS * (PRIOR_STEP * self.log_priors).exp()
        lasting = self._odds_ratio(*(of[..., -1:] for of in (shown, clicks, expected, prior)))
        centre = torch.where(self.is_remembered > 0, lasting, 1)
        ratio = centre * self._odds_ratio(shown, clicks, _raised(shown, expected, centre), prior)
        return ratio.log().flatten(1), EVIDENCE_SCALE * shown.log1p().flatten(1)

    def _odds_ratio(self, shown: Tensor, clicks: Tensor, expected: Tensor, prior: Tensor) -> Tensor:
        skips = shown + prior / self.odds
        ratio = (clicks + prior) / (expected + prior) * ((skips - expected) / (skips - clicks))
        return ratio.clamp(1e-6, 1e6)

    def forward(
        self,
        sums: Tensor,
        times: Tensor,
        context: Tensor,
        ad_prior: Tensor | None = None,
        signals: Tensor | None = None,
    ) -> Tensor:
        """[rows, width], of which the last number is the term of the logit."""
        effects, evidence = self.effects(
            self.copies.pooled(sums) if self.copies else sums, ad_prior
        )
        spans = [times[:, at] / longest for at, longest in enumerate(self.longest)]
        logs = [(1 + 1000 * span).log() / math.log(30) for span in spans]
        clocks = torch.stack([*spans, *logs, times[:, 2]], dim=1)
        effects, evidence = effects * self.is_read, evidence * self.is_read
        read, term = [effects, evidence, clocks, context], self.linear(effects)
        if self.copies:
            term = term + self.copies(sums)
        if self.signal_steps is not None and signals is not None:
            read.append(SIGNAL_SCALE * signals)
            weights = torch.tensor(SIGNAL_WEIGHTS) + SIGNAL_STEP * self.signal_steps
            term = term + signals @ weights[:, None]
        output = self.output(self.hidden(torch.cat(read, dim=1)))
        term = term + output[:, -1:]
        term = term if ad_prior is None else term + ad_prior[:, None]
        return torch.cat([0.3 * output[:, :-1], term], dim=1)
