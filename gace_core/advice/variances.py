"""Learns from an account how far its ads differ, drift and stray from day to day."""

import numpy as np

from gace_core.advice.posterior import (
    GOOD_DAYS,
    GROUP_BASIS,
    LEVEL,
    OWN_BASIS,
    STEPS,
    TREND,
    Panel,
    Posterior,
    Spreads,
)

OWN_PARTS = {"ad": LEVEL, "trend": TREND, "step": STEPS}
GROUP_PARTS = {"level": LEVEL, "group_trend": TREND, "group_step": STEPS, "day": GOOD_DAYS}
# Until the account shows otherwise, the variances are these, give or take a factor of e^DOUBT.
USUAL = {
    "trend": 0.02**2,
    "step": 0.03**2,
    "level": 0.5**2,
    "group_trend": 0.02**2,
    "group_step": 0.04**2,
    "day": 0.1**2,
    "dispersion": 1.0,
    "noise": 0.05**2,
}
DOUBT = 1.5
# An ad's steps follow Student's t with so many degrees of freedom, so one ad may wear out at once.
STEP_DEGREES = 3
# Results that have stopped altogether would otherwise make a step without end.
MOST_STEP_VARIANCE = 0.5
# All variances move at once and explain partly the same, so each takes this share of its move.
DAMPING, LONGEST_MOVE = 0.7, 1.0
SAMPLED_GROUPS, SAMPLED_ADS = 300, 1200
MOST_ROUNDS, CLOSE_ENOUGH = 30, 0.05


class Variances:
    """Maximises their posterior by Fisher's scoring of their logarithms."""

    def __init__(self, ad_variance: float, least_dispersion: float, drifts: bool = True) -> None:
        """Start from the usual ones. Only with `drifts` may an ad's steps and trend pass those."""
        self.most = {} if drifts else {name: USUAL[name] for name in ("step", "trend")}
        self.usual = USUAL | {"ad": ad_variance}
        self.values = dict(self.usual)
        self.least_dispersion = least_dispersion
        self.doubts = dict.fromkeys(self.usual, DOUBT)

    def fitted(self, panel: Panel) -> tuple[Posterior, Spreads]:
        """A sample of the ads is enough to learn the variances from."""
        sample = sampled(panel.group, panel.trials.any(axis=1))
        if len(sample) == len(panel.group):
            return self._settled(panel, learns=True)
        if len(sample):
            self._settled(panel.take(sample), learns=True)
        return self._settled(panel, learns=False)

    def _settled(self, panel: Panel, learns: bool) -> tuple[Posterior, Spreads]:
        posterior = Posterior(panel)
        step_scales = np.ones_like(posterior.of_ads[:, STEPS])
        for _ in range(MOST_ROUNDS):
            spreads = self._spreads(step_scales)
            moved = posterior.step(spreads)
            if moved > LONGEST_MOVE:
                continue
            if learns:
                moved = max(moved, self._learn(posterior, spreads))
            squares = posterior.of_ads**2 + posterior.own_covariance.diagonal(axis1=1, axis2=2)
            scales = (STEP_DEGREES + squares[:, STEPS] / self.values["step"]) / (STEP_DEGREES + 1)
            if max(moved, abs(np.log(scales / step_scales)).max() / 3) < CLOSE_ENOUGH:
                break
            step_scales = scales
        return posterior, spreads

    def _spreads(self, step_scales: np.ndarray) -> Spreads:
        of_ads = np.empty((len(step_scales), OWN_BASIS.shape[1]))
        of_groups = np.empty(GROUP_BASIS.shape[1])
        for variances, parts in ((of_ads, OWN_PARTS), (of_groups, GROUP_PARTS)):
            for name, part in parts.items():
                variances[..., part] = self.values[name]
        of_ads[:, STEPS] = (of_ads[:, STEPS] * step_scales).clip(max=MOST_STEP_VARIANCE)
        return Spreads(of_ads, of_groups, self.values["dispersion"], self.values["noise"])

    def _learn(self, posterior: Posterior, spreads: Spreads) -> float:
        """Move each variance once, and return the longest move of a logarithm."""
        of_ads = (posterior.of_ads, posterior.own_covariance, spreads.of_ads)
        shared = (posterior.of_groups, posterior.group_covariance, spreads.of_groups[None])
        scores = {name: _score_of_terms(*of_ads, part) for name, part in OWN_PARTS.items()}
        scores |= {name: _score_of_terms(*shared, part) for name, part in GROUP_PARTS.items()}
        longest = 0.0
        for name, (gradient, information) in (scores | _scores_of_days(posterior, spreads)).items():
            before = self.values[name]
            gradient -= np.log(before / self.usual[name]) / DOUBT**2
            self.doubts[name] = (information + DOUBT**-2) ** -0.5
            move = np.clip(DAMPING * gradient * self.doubts[name] ** 2, -LONGEST_MOVE, LONGEST_MOVE)
            least = self.least_dispersion if name == "dispersion" else 0
            self.values[name] = np.clip(before * np.exp(move), least, self.most.get(name))
            longest = max(longest, abs(np.log(self.values[name] / before)))
        return longest


def sampled(groups: np.ndarray, is_telling: np.ndarray) -> np.ndarray:
    """Return the places of evenly spread telling ads, in whole groups as far as those are small."""
    ads = np.flatnonzero(is_telling)
    names, group = np.unique(groups[ads], return_inverse=True)
    stride = max((len(names) - 1) // SAMPLED_GROUPS, min(len(ads) // SAMPLED_ADS, len(names) // 10))
    ads = ads[group % (1 + stride) == 0]
    return ads[:: 1 + len(ads) // (2 * SAMPLED_ADS)]


def _score_of_terms(
    values: np.ndarray, covariance: np.ndarray, variances: np.ndarray, part: slice
) -> tuple[float, float]:
    """Return the likelihood's gradient and information in the logarithm of a part's variance."""
    deviations = np.sqrt(variances[:, part])
    unsettled = covariance[:, part, part] / deviations[:, None] / deviations[..., None]
    settled = np.eye(deviations.shape[1]) - unsettled
    squares = np.square(values[:, part] / deviations).sum()
    return (squares - settled.trace(axis1=1, axis2=2).sum()) / 2, np.square(settled).sum() / 2


def _scores_of_days(posterior: Posterior, spreads: Spreads) -> dict[str, tuple[float, float]]:
    """Do as `_score_of_terms` for the two ways in which a day's hits stray."""
    has_run = posterior.expected > 0
    expected, scatter = posterior.expected[has_run], posterior.scatter[has_run]
    unfitted = (1 - (posterior.weights * posterior.day_variances)[has_run]).clip(min=0)
    excess = np.square(posterior.panel.hits[has_run] - expected) / (expected * scatter) - unfitted
    # The square of a count that is nearly always zero tells little.
    telling = expected / (expected + spreads.dispersion / 2)
    counting = spreads.dispersion / scatter
    return {
        name: (telling * share @ excess / 2, telling @ np.square(share * unfitted) / 2)
        for name, share in (("dispersion", counting), ("noise", 1 - counting))
    }
