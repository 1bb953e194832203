"""How well a log tells what a slot does from what the ads in it do."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from gace_core.model.positions import FIRST_STEP, MOST_PAGES, PAGE_SHARE, PositionEffect

# Beyond this standard error of the lower slots' log exposure, they cannot be told from their ads.
MOST_ERROR = 0.2


@dataclass(frozen=True)
class SlotErrors:
    """Covariances of the exposures' logarithms, each [slots, slots]."""

    shared: np.ndarray
    pages: list[str]
    of_pages: list[np.ndarray]
    """Those of what each of the largest pages adds to the shared exposures."""
    shares: np.ndarray
    """Each slot's share of the rows."""

    @classmethod
    def of(cls, effect: PositionEffect, cells: pd.DataFrame) -> Self:
        """The cells are those that the effect was fitted to."""
        slots = len(effect.exposures)
        cells = cells.assign(slot=effect.slots_of(cells["position"].to_numpy()))
        by_page = cells.groupby("page")
        largest = by_page["clicks"].sum().nlargest(MOST_PAGES).index
        pages = list(largest) if by_page.ngroups > 1 else []
        of_pages = [
            _covariance(by_page.get_group(page), effect.pages.get(page, effect), PAGE_SHARE)
            for page in pages
        ]
        shares = np.bincount(cells["slot"], cells["expected"], slots) / cells["expected"].sum()
        return cls(_covariance(cells, effect, 1), pages, of_pages, shares)

    @property
    def tells_slot_from_ad(self) -> bool:
        lower = self.shares[1:]
        if not lower.any():
            return False
        return lower @ self.shared[1:, 1:] @ lower / lower.sum() ** 2 <= MOST_ERROR**2

    def variance_of(self, slopes: np.ndarray) -> float:
        """Return that of a figure with these slopes: [`pages` and then all others, slots]."""
        total = slopes.sum(axis=0)
        of_pages = (row @ errors @ row for row, errors in zip(slopes, self.of_pages, strict=False))
        return float(total @ self.shared @ total + sum(of_pages))


def _covariance(cells: pd.DataFrame, effect: PositionEffect, step_share: float) -> np.ndarray:
    """Only the way in which one ad's clicks spread over its slots is evidence."""
    slots, slot = len(effect.exposures), cells["slot"].to_numpy()
    placement = cells.groupby(["ad", "page"]).ngroup().to_numpy()
    exposed = cells["expected"].to_numpy() * np.array(effect.exposures)[slot]
    shares = exposed / np.maximum(np.bincount(placement, exposed), 1e-300)[placement]
    clicks = np.bincount(placement, cells["clicks"])[placement]
    spread = csr_array((shares * np.sqrt(clicks), (placement, slot)), (placement.max() + 1, slots))
    evidence = np.diag(np.bincount(slot, shares * clicks, slots)) - (spread.T @ spread).toarray()
    # The fit expects ever smaller steps from one slot to the next.
    stiffness = np.arange(1, slots) / (step_share * FIRST_STEP)
    steps = np.diff(np.eye(slots), axis=0) * stiffness[:, None]
    # The top slot's exposure is 1 by definition.
    covariance = np.zeros((slots, slots))
    covariance[1:, 1:] = np.linalg.inv((evidence + steps.T @ steps)[1:, 1:])
    return covariance
