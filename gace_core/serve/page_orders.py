"""A page's ads in the order of what they are worth for a stranger, made once and then patched."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit

from gace_core.model.exploration import DRAW_WIDTH, logits_of
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.predictor import SCORING_BATCH
from gace_core.readers.values import NO_USER
from gace_core.serve.bids import Bids
from gace_core.serve.catalogue import Catalogue
from gace_core.serve.visits import Visit

# An uncertain ad stands where a draw of so many deviations would put it, so that it gets its turn.
OPTIMISM = 2
# After a refresh, an ad is scored again if its impressions have changed by this share.
NEWS = 0.1
# So are this many others, beginning with those that have waited longest.
MOST_RESCORED = 20_000


@dataclass(frozen=True)
class PageOrder:
    """Each array has an entry for each ad, the best first."""

    ads: np.ndarray
    """Their numbers in the catalogue."""
    keys: np.ndarray
    logits: dict[Label, np.ndarray]
    uncertainty: dict[Label, np.ndarray]
    bids: Bids | None
    impressions: np.ndarray
    """Those that the ad had had when it was scored."""
    refreshes_since: np.ndarray

    @classmethod
    def of(
        cls,
        catalogue: Catalogue,
        page: str,
        by_bids: bool,
        impressions: np.ndarray,
        former: Self | None = None,
        is_unedited: np.ndarray | None = None,
    ) -> Self:
        """Score the ads, but for those whose score in the `former` order still holds.

        `impressions` and `is_unedited` have an entry for each ad of the catalogue.
        """
        served, ads = catalogue.served, catalogue.booked_on(page)
        ads = ads[catalogue.is_bidding[ads]] if by_bids else ads
        bids = catalogue.bids.take(ads) if by_bids else None
        labels: list[Label] = [CLICK]
        if bids and bids.per_conversion.any():
            served.models.manifest.require_conversions()
            labels.append(CONVERSION)
        order = cls(
            ads=ads,
            keys=catalogue.keys[ads],
            logits={label: np.zeros(len(ads), np.float32) for label in labels},
            uncertainty={label: np.zeros(len(ads), np.float32) for label in labels},
            bids=bids,
            impressions=impressions[ads],
            refreshes_since=np.zeros(len(ads), np.int32),
        )
        is_due = np.ones(len(ads), bool)
        if former and is_unedited is not None and former.logits.keys() == order.logits.keys():
            is_due[order._take_over(former, is_unedited[ads])] = False
        stranger = Visit(served, NO_USER, page, served.known_until)
        order._score(catalogue, stranger, np.flatnonzero(is_due))
        hopes = {
            label: order.logits[label] + OPTIMISM * DRAW_WIDTH * order.uncertainty[label]
            for label in labels
        }
        return order.take(np.argsort(-order.worth(hopes, stranger), kind="stable"))

    def take(self, places: np.ndarray) -> Self:
        return type(self)(
            ads=self.ads[places],
            keys=self.keys[places],
            logits={label: column[places] for label, column in self.logits.items()},
            uncertainty={label: column[places] for label, column in self.uncertainty.items()},
            bids=self.bids.take(places) if self.bids else None,
            impressions=self.impressions[places],
            refreshes_since=self.refreshes_since[places],
        )

    def first_places(self, is_allowed: np.ndarray, count: int) -> np.ndarray:
        """Return those of the best allowed ads. Most requests allow nearly all, and look at few."""
        places = np.flatnonzero(is_allowed.take(self.ads[: 2 * count]))
        if len(places) < count:
            places = np.flatnonzero(is_allowed.take(self.ads))
        return places[:count]

    def places_of(self, ads: np.ndarray) -> np.ndarray:
        """Return where these ads stand, and -1 for one that is not in the order."""
        return self._places.take(ads, mode="clip")

    @cached_property
    def _places(self) -> np.ndarray:
        """The last entry stands for all ads with higher numbers."""
        places = np.full(self.ads.max() + 2, -1, np.int32)
        places[self.ads] = np.arange(len(self.ads))
        return places

    def worth(self, logits: dict[Label, np.ndarray], visit: Visit) -> np.ndarray:
        """Return what the ads would be ranked by, if they had these logits."""
        scores: dict[Label, np.ndarray] = {
            CLICK: np.minimum(expit(logits[CLICK]) * visit.exposure, 1)
        }
        if CONVERSION in logits:
            chances = visit.served.models.manifest.require_conversions().terms.chances
            scores[CONVERSION] = expit(logits[CONVERSION]) * chances
        return self.bids.values(scores) if self.bids else scores[CLICK]

    def _score(self, catalogue: Catalogue, stranger: Visit, due: np.ndarray) -> None:
        for start in range(0, len(due), SCORING_BATCH):
            places = due[start : start + SCORING_BATCH]
            rows = stranger.rows(catalogue.inputs(self.ads[places]))
            for label, logits in self.logits.items():
                prediction = stranger.predicted(label, rows)
                logits[places] = logits_of(prediction.chance)
                self.uncertainty[label][places] = prediction.uncertainty

    def _take_over(self, former: Self, is_unedited: np.ndarray) -> np.ndarray:
        """Copy the scores that still hold, and return their places."""
        _, places, before = np.intersect1d(self.keys, former.keys, True, return_indices=True)
        then = former.impressions[before]
        holds = is_unedited[places] & (abs(self.impressions[places] - then) <= NEWS * then)
        places, before = places[holds], before[holds]
        # Of those that have waited equally long, the best are scored first.
        kept = np.lexsort([before, -former.refreshes_since[before]])[MOST_RESCORED:]
        places, before = places[kept], before[kept]
        for label, logits in self.logits.items():
            logits[places] = former.logits[label][before]
            self.uncertainty[label][places] = former.uncertainty[label][before]
        self.impressions[places] = former.impressions[before]
        self.refreshes_since[places] = former.refreshes_since[before] + 1
        return places
