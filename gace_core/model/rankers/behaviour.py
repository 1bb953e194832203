"""A user's past for the sequence models: the clicks that were known before a cutoff."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gace_core.model.live.clock import SECOND
from gace_core.model.live.sums import last_before

BEHAVIOUR_COLUMNS = ("history", "gaps", "activity")
ACTIVITY_NUMBERS = 2
# A user's click rate so far is shrunk as if they had seen this many more ads at the usual rate.
PRIOR_IMPRESSIONS = 10
# They are named here, so that a job can ask without importing torch.
SEQUENCE_MODELS = ("din", "bst", "dsin", "bert4rec")


def reads_behaviour(model: str) -> bool:
    return model in SEQUENCE_MODELS


@dataclass(frozen=True)
class Past:
    """Some users' rows of the log, by user and time."""

    user: np.ndarray
    known: np.ndarray
    ad: np.ndarray
    impressions: np.ndarray
    """As `clicks`: of all the rows before each, and of all."""
    clicks: np.ndarray
    clicked: np.ndarray
    """The rows that have a click."""

    @classmethod
    def of(
        cls,
        user: np.ndarray,
        known: np.ndarray,
        tie: np.ndarray,
        ad: np.ndarray,
        *counts: np.ndarray,
    ) -> Self:
        """Sort rows of any order, and sum up their impressions and clicks.

        `tie` orders clicks of one time: the ads' indices would put those with history first.
        """
        order = np.lexsort((tie, known, user))
        shown, clicks = (np.r_[0, count[order].cumsum()] for count in counts)
        return cls(
            user[order], known[order], ad[order], shown, clicks, np.diff(clicks).nonzero()[0]
        )

    def before(
        self, users: np.ndarray, cutoffs: np.ndarray, length: int, click_rate: float
    ) -> dict[str, np.ndarray]:
        """The BEHAVIOUR_COLUMNS: the last clicks, the newest first, and their gaps to the cutoff.

        `activity` is the user's number of impressions and click rate so far.
        """
        starts, ends = last_before(self.user, self.known, users, cutoffs)
        seen, clicks = (
            running[ends] - running[starts] for running in (self.impressions, self.clicks)
        )
        rate = (clicks + PRIOR_IMPRESSIONS * click_rate) / (seen + PRIOR_IMPRESSIONS)
        places = np.searchsorted(self.clicked, ends)[:, None] - 1 - np.arange(length)
        is_click = places >= np.searchsorted(self.clicked, starts)[:, None]
        rows = self.clicked[places[is_click]]
        history, gaps = np.full(places.shape, -1, self.ad.dtype), np.zeros(places.shape, np.float32)
        history[is_click] = self.ad[rows]
        gaps[is_click] = (cutoffs[is_click.nonzero()[0]] - self.known[rows]) / SECOND
        activity = np.column_stack([np.log1p(seen) / 4, 2 * np.log(rate / click_rate)])
        return {"history": history, "gaps": gaps, "activity": activity.astype(np.float32)}


def gaps_after(gaps: np.ndarray, history: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Extend the gaps from the cutoff to the impression, by the live input `times`."""
    return gaps + times[:, :1] * (history >= 0)
