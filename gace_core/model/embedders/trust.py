"""How far what the older ads teach holds for ads that arrive after them."""

import numpy as np
import torch
from torch import Tensor

from gace_core.model.embedders.cohorts import Cohorts
from gace_core.model.embedders.neighbourhoods import FULL_VIEW, visible_counts
from gace_core.model.embedders.ridge import LATER, Evidence
from gace_core.model.features.knowledge import Nodes
from gace_core.model.labels import CLICK, Label

# These three are in standard errors.
CERTAIN = 3
CLEAR = 2
LIKELY = 1
# Where less than this lasts of what content tells in its own time, it tells of fashions.
LASTING_SHARE = 0.5
# Estimates that differ by rounding alone have no slope.
SMALLEST_SPREAD = 1e-6
TINY = 1e-12


class Outcomes:
    """The effects of some ads, to hold estimates against. Standard errors are over cohorts."""

    def __init__(
        self, ads: Nodes, chosen: np.ndarray | bool, cohort_variance: float, label: Label
    ) -> None:
        seen = Evidence.of(visible_counts(ads, FULL_VIEW, np.logical_not(chosen), label)).damped()
        self.weights = seen.precision
        self.cohorts = Cohorts.of(ads)
        self.variance = cohort_variance
        self.effects = seen.weighted / (seen.precision + TINY)

    def slope(self, estimates: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slope of the effects on the estimates, and its standard error."""
        spread = self._products(estimates, estimates).sum() + SMALLEST_SPREAD
        slope = self._products(estimates, self.effects).sum() / spread
        left = self.effects - slope * estimates
        return slope, self._products(estimates, left).norm() / spread

    def gains(self, estimates: Tensor) -> Tensor:
        """Return the squared error that the estimates remove in each cohort."""
        return self._products(estimates, 2 * self.effects - estimates)

    def _products(self, left: Tensor, right: Tensor) -> Tensor:
        shares = self.weights / (self.weights.sum() + TINY)
        left, right = left - shares @ left, right - shares @ right
        levers = self.cohorts.centred((self.weights * left)[:, None], self.weights, self.variance)
        return self.cohorts.sums(levers[:, 0] * right)


def trust_in(
    ads: Nodes,
    priors: Tensor,
    forecasts: Tensor,
    of_their_time: Tensor,
    cohort_variance: float,
    label: Label = CLICK,
) -> Tensor:
    """Return a trust from 0 to 1. None of the three estimates has seen an ad's cohort.

    `priors` come from all other ads, `forecasts` from the earlier ones, and `of_their_time` from
    the later ones.
    """
    slope, error = Outcomes(ads, True, cohort_variance, label).slope(priors)
    later = Outcomes(ads, ads.arrival >= LATER, cohort_variance, label)
    later_slope, later_error = later.slope(forecasts)
    lasting, passing = later.gains(forecasts), later.gains(of_their_time)
    lost = passing - lasting
    is_fashion = lost.sum() > CLEAR * lost.norm() and lasting.sum() < LASTING_SHARE * passing.sum()
    if not (slope > CLEAR * error and later_slope > LIKELY * later_error):
        return torch.tensor(0.0)
    # Near copies that ran together also look like a fashion, so what has certainly lasted stays.
    if is_fashion:
        return (later_slope - CERTAIN * later_error).clamp(0, 1)
    # A slope that falls short of 1 by chance would cost a steady log its gain.
    return (later_slope + CLEAR * later_error).clamp(max=1)
