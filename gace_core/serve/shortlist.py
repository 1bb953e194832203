"""Finds the best of all ads for a visit, and runs the whole model on few of them.

A visit's logit for an ad is guessed as a stranger's, plus a linear function of the ad's content
and of the user's leanings. The model scores the best guesses, the function is fitted to those
scores, and the better guesses choose the next ads to score.
"""

import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from gace_core.errors import InputError
from gace_core.model.exploration import DRAW_WIDTH, logits_of
from gace_core.model.labels import CLICK, Label
from gace_core.serve.bids import NAME_THEM
from gace_core.serve.catalogue import Catalogue
from gace_core.serve.leanings import AdTraits, Leanings
from gace_core.serve.page_orders import PageOrder
from gace_core.serve.served_set import ServedSet
from gace_core.serve.visits import Visit

# The model scores so many ads, or so many for each that is asked for.
SCORED, SCORED_PER_WANTED = 600, 4
# For each of those, so many of the best for a stranger get a guess.
GUESSED_PER_SCORED = 16
# These shares of the scored ads are chosen by the first guesses, and among them without any.
FIRST_ROUND, FOR_STRANGERS = 0.5, 0.25
# The ridge's penalties: the variance of a guess's error over that of a weight.
LEAD_PENALTY, CONTENT_PENALTY = 0.01, 0.1


@dataclass(frozen=True)
class Wish:
    top: int
    by_bids: bool = False
    explore: bool = False
    where: Mapping[str, Any] | None = None
    exclude: Iterable[Any] | None = None
    most_scored: int = SCORED


class Shortlists:
    """One set of an export, with the orders of the pages for which it has been asked."""

    def __init__(self, served: ServedSet) -> None:
        self.served = served
        self._orders: dict[tuple[str, bool], PageOrder] = {}
        self._ordering = threading.Lock()

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.of(self.served)

    @cached_property
    def _traits(self) -> AdTraits:
        return AdTraits.of(self.catalogue)

    def best_ids(self, visit: Visit, wish: Wish) -> list[str]:
        """Return the best ads by their merit, and the best by their expected worth."""
        catalogue = self.catalogue
        if wish.by_bids and len(catalogue) and not catalogue.is_bidding.any():
            raise InputError(f"bids: the catalogue has none; {NAME_THEM}")
        is_allowed = catalogue.allowed(wish.where, wish.exclude)
        if not len(catalogue):
            return []
        # The model cannot tell unknown pages apart, and callers could name any number of them.
        is_known = visit.page in (self.served.pages or self.served.models.pages)
        order = self._order(visit.page if is_known else "", wish.by_bids)
        budget = max(wish.most_scored, SCORED_PER_WANTED * wish.top)
        places = order.first_places(is_allowed, GUESSED_PER_SCORED * budget)
        if len(places) <= budget:
            return sorted(catalogue.ids(order.ads[places]))
        leanings = Leanings.of(catalogue, self._traits, visit.user_key)
        familiar = leanings.familiar_ads()
        familiar = order.places_of(familiar[is_allowed[familiar]])
        places = np.r_[places, np.unique(familiar[familiar > places[-1]])]
        search = _Search(catalogue, order.take(places), visit, leanings, wish.explore)
        return sorted(catalogue.ids(search.best_ads(wish.top, budget)))

    def take_over(self, former: "Shortlists") -> None:
        """Order the pages that are in use now, so that no request has to wait for them."""
        for (page, by_bids), before in dict(former._orders).items():
            # A request that needs an order which cannot be made will be told why.
            with suppress(InputError):
                self.catalogue.index_like(former.catalogue)
                is_unedited = self._is_as_in(former.served)
                self._orders[page, by_bids] = PageOrder.of(
                    self.catalogue, page, by_bids, self._traits.impressions, before, is_unedited
                )

    def _is_as_in(self, former: ServedSet) -> np.ndarray:
        """Tell the ads that come from the same file and meet the same model as before."""
        is_same_model = former.models is self.served.models
        kept = {id(block) for block in former.ads.blocks if is_same_model}
        is_kept = np.array([id(block) in kept for block in self.served.ads.blocks])
        return is_kept[self.catalogue.locations.block]

    def _order(self, page: str, by_bids: bool) -> PageOrder:
        if (page, by_bids) not in self._orders:
            with self._ordering:
                if (page, by_bids) not in self._orders:
                    impressions = self._traits.impressions
                    order = PageOrder.of(self.catalogue, page, by_bids, impressions)
                    self._orders[page, by_bids] = order
        return self._orders[page, by_bids]


class _Search:
    """Guesses the logits of some ads for one visit, and replaces the best by true ones."""

    def __init__(
        self,
        catalogue: Catalogue,
        order: PageOrder,
        visit: Visit,
        leanings: Leanings,
        explore: bool,
    ) -> None:
        self.catalogue = catalogue
        self.order = order
        self.visit = visit
        self.content = leanings.traits.content.take(order.ads, axis=0)
        leads = leanings.leads(order.ads, self.content)
        of_strangers = [*order.logits.values(), order.uncertainty[CLICK]]
        level = np.ones(len(order.ads), np.float32)
        self.leads = np.array([level, *of_strangers, *(lead for lead, _ in leads)], np.float32)
        self.first_guesses = dict(order.logits)
        self.first_guesses[CLICK] = sum(
            (lead * usual for lead, usual in leads), order.logits[CLICK]
        )
        self.logits = {label: guess.copy() for label, guess in self.first_guesses.items()}
        self.is_scored = np.zeros(len(order.ads), bool)
        self.draws = {
            label: DRAW_WIDTH * uncertainty * visit.draws(label, order.keys) if explore else 0
            for label, uncertainty in order.uncertainty.items()
        }

    def best_ads(self, top: int, budget: int) -> np.ndarray:
        chosen = _highest(self._merits(self.order.logits), round(FOR_STRANGERS * budget))
        merits = self._merits(self.logits)
        merits[chosen] = np.inf
        self._score(_highest(merits, round(FIRST_ROUND * budget)))
        self._guess_again()
        merits = np.where(self.is_scored, -1, self._merits(self.logits))
        self._score(_highest(merits, budget - np.count_nonzero(self.is_scored)))
        scored = np.flatnonzero(self.is_scored)
        # `is_explored` compares a winner with the best ad that it has passed.
        measures = [self._merits(self.logits), self.order.worth(self.logits, self.visit)]
        best = [_highest(measure[scored], top) for measure in measures]
        return self.order.ads[scored[np.union1d(*best)]]

    def _merits(self, by_label: dict[Label, np.ndarray]) -> np.ndarray:
        drawn = {label: logits + self.draws[label] for label, logits in by_label.items()}
        return self.order.worth(drawn, self.visit)

    def _that_need(self, label: Label, places: np.ndarray) -> np.ndarray:
        """Conversions matter only to the ads that bid for them."""
        if label == CLICK or not self.order.bids:
            return places
        return places[self.order.bids.per_conversion[places] > 0]

    def _score(self, places: np.ndarray) -> None:
        for label, logits in self.logits.items():
            if len(needy := self._that_need(label, places)):
                rows = self.visit.rows(self.catalogue.inputs(self.order.ads[needy]))
                logits[needy] = logits_of(self.visit.predicted(label, rows).chance)
        self.is_scored[places] = True

    def _guess_again(self) -> None:
        """Fit a ridge to what the first guesses have missed. These functions wake no threads."""
        penalties = [LEAD_PENALTY] * len(self.leads) + [CONTENT_PENALTY] * self.content.shape[1]
        for label, logits in self.logits.items():
            known = self._that_need(label, np.flatnonzero(self.is_scored))
            regressors = np.vstack([self.leads[:, known], self.content[known].T], dtype=float)
            missed = logits[known] - self.first_guesses[label][known]
            products = np.einsum("ia,ja->ij", regressors, regressors) + np.diag(penalties)
            weights = cho_solve(cho_factor(products), np.einsum("ia,a->i", regressors, missed))
            of_leads, of_content = np.split(weights.astype(np.float32), [len(self.leads)])
            guesses = self.first_guesses[label] + np.einsum("ia,i->a", self.leads, of_leads)
            guesses += np.einsum("ai,i->a", self.content, of_content)
            np.copyto(logits, guesses, where=~self.is_scored)


def _highest(numbers: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(-numbers, max(count - 1, 0))[:count]
